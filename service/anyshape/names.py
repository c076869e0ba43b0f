"""The names that callers may choose."""

from anyshape import limits
from anyshape_kernels.errors import Invalid
from anyshape_kernels.untyped import NON_FINITE
from anyshape_kernels.wording import brief

# A graph's own tensors become inputs whose names begin with these.
REF, EMBEDDED = "@", "#"
_RESERVED = (*NON_FINITE, "__metadata__")


def check_name(name: str, field: str) -> str:
    if not (0 < len(name) <= limits.NAME_CHARS and name.isprintable()):
        message = f"{field}: a name is 1 to {limits.NAME_CHARS} printable characters, not {brief(name)}"
        raise Invalid(message, field=field)
    return name


def check_value_name(name: str, field: str) -> str:
    """For a graph's input or node."""
    if check_name(name, field)[0] in (REF, EMBEDDED) or name in _RESERVED:
        rule = f"begin with {REF} or {EMBEDDED}, or be one of {', '.join(_RESERVED)}"
        raise Invalid(f"{field}: a name may not {rule}, and this is {brief(name)}", field=field)
    return name
