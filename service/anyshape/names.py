"""The names that callers may choose."""

from anyshape import limits
from anyshape_kernels.errors import Invalid
from anyshape_kernels.untyped import spelled_number
from anyshape_kernels.wording import brief

# A graph's own tensors become inputs whose names begin with these.
REF, EMBEDDED = "@", "#"


def check_name(name: str, field: str) -> str:
    if not (0 < len(name) <= limits.NAME_CHARS and name.isprintable()):
        message = f"{field}: a name is 1 to {limits.NAME_CHARS} printable characters, not {brief(name)}"
        raise Invalid(message, field=field)
    return name


def check_value_name(name: str, field: str) -> str:
    """For a graph's input or node."""
    if check_name(name, field)[0] in (REF, EMBEDDED) or name == "__metadata__" or spelled_number(name) is not None:
        rule = f"begin with {REF} or {EMBEDDED}, be __metadata__, or spell a number as NaN and Infinity do"
        raise Invalid(f"{field}: a name may not {rule}, and this is {brief(name)}", field=field)
    return name
