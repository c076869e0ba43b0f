"""A small job as a function with no loops, since Python's loops take longer than a small op's kernel.

It covers only the run in which all goes well. For anything else it gives None, and `Job.run` deals with that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from anyshape_kernels.errors import Busy
from anyshape_kernels.program import Inputs
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.runtime.plan import Output
from anyshape_kernels.runtime.target import Launcher
from anyshape_kernels.tensor import Tensor

MOST_TENSORS = 16

Unrolled = Callable[[Inputs], dict[str, Any] | None]

TEMPLATE = """\
def bind(take, launch, grouped, {constants}):
    def run(inputs):
        try:
            {reads}
            if len(inputs) != {count}{mismatches}:
                return None
            {takes}
        except (KeyError, Busy):
            return None
        if {failure}:
            return None
        {wrapping}
        return {outputs}

    return run
"""


def unrolled(
    inputs: Inputs,
    feeds: Sequence[str],
    allocations: Sequence[int],
    outputs: Sequence[Output],
    pool: Pool,
    launch: Launcher | None,
    grouped: Callable[[dict[str, Any]], dict[str, Any]] | None,
) -> Unrolled | None:
    """For CPU tensors with the names, dtypes and shapes of `inputs`. `grouped` makes lists of flat outputs."""
    tensors = {name: given for name, given in inputs.items() if type(given) is Tensor}
    if len(tensors) < len(inputs):
        return None
    constants: list[Any] = []

    def constant(value: Any) -> str:
        """Names and sizes are data, and never source."""
        constants.append(value)
        return f"c{len(constants) - 1}"

    variables = {name: f"x{k}" for k, name in enumerate(tensors)}
    blocks = [f"block{k}" for k in range(len(allocations))]
    bases = [*(variables[name] for name in feeds), *blocks]

    def mismatch(name: str) -> str:
        x, shape, dtype = variables[name], constant(tensors[name].shape), constant(tensors[name].dtype)
        return f" or type({x}) is not Tensor or {x}.shape != {shape} or {x}.dtype != {dtype} or {x}.device != 'cpu'"

    wrapping: list[str] = []

    def made(output: Output) -> str:
        base, is_input = bases[output.base], output.base < len(feeds)
        if is_input and tensors[feeds[output.base]].shape == output.shape:
            return base
        fields = {"dtype": constant(output.dtype), "shape": constant(output.shape), "device": "'cpu'"}
        fields |= {"address": f"{base}.address", "owner": f"{base}.owner" if is_input else base}
        # Calling `Tensor.__init__` would add a twelfth to a small op.
        y = f"y{len(wrapping)}"
        wrapping.append(
            "; ".join([f"{y} = new(Tensor)", *(f"{y}.{slot} = {fields[slot]}" for slot in Tensor.__slots__)])
        )
        return y

    flat = "{" + ", ".join(f"{constant(output.name)}: {made(output)}" for output in outputs) + "}"
    parts = {
        "reads": "; ".join(f"{x} = inputs[{constant(name)}]" for name, x in variables.items()),
        "count": len(inputs),
        "mismatches": "".join(map(mismatch, tensors)),
        "takes": "; ".join(f"{block} = take({constant(size)})" for block, size in zip(blocks, allocations)),
        "failure": f"launch([{', '.join(f'{base}.address' for base in bases)}], None)" if launch else "False",
        "wrapping": "; ".join(wrapping),
        "outputs": f"grouped({flat})" if grouped else flat,
    }
    source = TEMPLATE.format(constants=", ".join(f"c{k}" for k in range(len(constants))), **parts)
    return binder(source)(pool.take_class, launch, grouped, *constants)


@functools.lru_cache(256)
def binder(source: str) -> Callable[..., Unrolled]:
    scope: dict[str, Any] = {"Tensor": Tensor, "Busy": Busy, "new": object.__new__}
    exec(source, scope)
    return scope["bind"]
