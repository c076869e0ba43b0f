"""The op `grad`, which differentiates one node of a graph with respect to inputs and other nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from anyshape_kernels import autodiff, primitives
from anyshape_kernels.dims import show
from anyshape_kernels.dtypes import FLOATS, DType
from anyshape_kernels.errors import Invalid, InvalidShape
from anyshape_kernels.program import Argument, Call, Program
from anyshape_kernels.tracing.scope import Result, Scope
from anyshape_kernels.value import Value, Weak
from anyshape_kernels.wording import brief, nearest

INPUTS = ("of", "wrt")


def _names(argument: Argument | None) -> list[str]:
    return [name for name in (argument if isinstance(argument, list) else [argument]) if isinstance(name, str)]


class Grads:
    """The `grad` nodes of one program. What they ask for must be known when it is defined, long before they run."""

    def __init__(self, program: Program):
        # By the name of what is differentiated, so that all of its `grad` nodes share one backward pass.
        self._wanted: dict[str, list[str]] = defaultdict(list)
        for call in program.calls:
            if call.op == "grad":
                self._wanted[str(call.inputs.get("of"))] += _names(call.inputs.get("wrt"))
        self._targets = {name for names in self._wanted.values() for name in names}
        # The nodes that those may be results of: "parts" for "parts.0".
        self._owners = {name.rsplit(".", depth)[0] for name in self._targets for depth in range(3)}
        self._uses: dict[Weak, dict[DType, Value]] = {}
        self._found: dict[tuple[Value, Value], Value] = {}
        # At most how many primitives the backward passes have walked.
        self.steps = 0

    def watch(self, name: str, weak: Weak) -> Weak:
        """An input with no dtype. If it has a gradient it is of floats, and the dtype that it is used as is noted."""
        if self._targets.isdisjoint((name, name.rpartition(".")[0])):
            return weak
        uses: dict[DType, Value] = {}
        watched = Weak("float", weak.shape, lambda dtype: uses.setdefault(dtype, weak.typed(dtype)))
        self._uses[watched] = uses
        return watched

    def set_apart(self, node: str | None, results: dict[str, Result]) -> dict[str, Result]:
        """A node's results. Equal nodes trace to one value, so one that has a gradient is given a value of its own."""
        if node not in self._owners:
            return results
        return {
            key: [primitives.alias(item, label=(node, key, index)) for index, item in enumerate(result)]
            if isinstance(result, list)
            else primitives.alias(result, label=(node, key))
            for key, result in results.items()
        }

    def apply(self, call: Call, operands: Mapping[str, Any], scope: Scope) -> dict[str, Result]:
        for name in call.attrs:
            raise Invalid(f"there is no attribute {brief(name)}; it takes none", field=f"attrs.{name}")
        for name in operands.keys() - INPUTS:
            raise Invalid(f"there is no input {brief(name)}{nearest(name, INPUTS)}", field=f"inputs.{name}")
        for name in INPUTS:
            if name not in operands:
                raise Invalid(f"the input {name} is missing", field=f"inputs.{name}")
        of = self._float(operands["of"], "of")
        if of.shape:
            raise InvalidShape(f"of must be 0-d, but has the shape {show(of.shape)}", field="inputs.of")
        listed = isinstance(operands["wrt"], list)
        wrt = [self._float(item, "wrt") for item in (operands["wrt"] if listed else [operands["wrt"]])]

        if any((of, value) not in self._found for value in wrt):
            others = map(scope.get, self._wanted.pop(str(call.inputs["of"]), ()))
            values = [*dict.fromkeys([*wrt, *(x for x in others if isinstance(x, Value) and x.dtype in FLOATS)])]
            found = autodiff.gradients([of], [primitives.constant(1.0, of.dtype)], values)
            self._found |= {(of, value): gradient for value, gradient in zip(values, found)}
            self.steps += of.node.position
        gradients = [self._found[of, value] for value in wrt]
        return {"out": gradients if listed else gradients[0]}

    def _float(self, operand: object, name: str) -> Value:
        if isinstance(operand, Weak) and operand in self._uses:
            operand, *others = list(self._uses[operand].values()) or [operand.typed("float32")]
            if others:
                raise Invalid(
                    f"{name} names an input that is used as several dtypes; give it one", field=f"inputs.{name}"
                )
        if isinstance(operand, Value) and operand.dtype in FLOATS:
            return operand
        found = operand.dtype if isinstance(operand, Value) else "a list" if isinstance(operand, list) else "bare data"
        raise Invalid(f"{name} must be a float tensor, but is {found}", field=f"inputs.{name}")
