"""Result specs, from the very op functions that the server traces, with no request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from anyshape.client.errors import as_invalid
from anyshape.client.specs import Spec, as_dim
from anyshape_kernels import tensor
from anyshape_kernels.dims import Sizes
from anyshape_kernels.program import Program
from anyshape_kernels.runtime.recent import Recent
from anyshape_kernels.untyped import NON_FINITE

Results = dict[str, Spec | list[Spec]]

# A model repeats its layers, and a loop its body.
_known: Recent[Results] = Recent(4096)


def infer(op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> Results:
    """Each input is a Spec, a number, or a list of those. The attributes are JSON."""
    # Unlike a tuple of the same values, the text tells 1, 1.0 and True apart.
    key = repr((op, inputs, attrs))
    if (results := _known.get(key)) is None:
        with as_invalid():
            results = _traced(op, inputs, attrs)
        _known.put(key, results, 1)
    return results


def _traced(op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> Results:
    # Not at the top, so that a program which only sends arrays never waits for these.
    from anyshape_kernels.ops import OPS
    from anyshape_kernels.tracing import trace

    specs = {}

    def argument(name: str, given: Any) -> Any:
        if isinstance(given, list):
            return [argument(f"{name}.{index}", item) for index, item in enumerate(given)]
        if not isinstance(given, Spec):
            return given
        specs[name] = tensor.Spec(given.dtype, given.shape)
        return name

    arguments = {name: argument(name, given) for name, given in inputs.items()}
    attrs = {name: _with_dims(value) if OPS[op].takes_dims(name) else value for name, value in attrs.items()}
    with Sizes.inferring():
        outputs = trace(Program.of_op(op, arguments, attrs), specs).outputs
    return {
        name: [Spec(item.dtype, item.shape) for item in out] if isinstance(out, list) else Spec(out.dtype, out.shape)
        for name, out in outputs.items()
    }


def _with_dims(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_dims(item) for item in value]
    return as_dim(value) if isinstance(value, str) and value not in NON_FINITE else value
