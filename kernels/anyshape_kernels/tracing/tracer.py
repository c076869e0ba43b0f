"""Calls the ops of a program, one after another, inside one trace."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from anyshape_kernels import primitives
from anyshape_kernels.collector import collector_paused
from anyshape_kernels.dims import Dim, parse, show
from anyshape_kernels.dtypes import DType
from anyshape_kernels.errors import AnyshapeError, Invalid, TooLarge
from anyshape_kernels.interrupts import checkpoint, timed_as_tracing
from anyshape_kernels.ir import Origin, Trace
from anyshape_kernels.ops import OPS
from anyshape_kernels.program import Call, Program
from anyshape_kernels.tensor import Spec
from anyshape_kernels.tracing.declared import DimensionNames
from anyshape_kernels.tracing.grad import Grads
from anyshape_kernels.tracing.scope import Operand, Result, Scope
from anyshape_kernels.untyped import DEFAULT_DTYPES, Untyped, spelled_number
from anyshape_kernels.value import Value, Weak
from anyshape_kernels.wording import brief, nearest

MAX_NODES = 100_000
# Gradients of gradients double a graph each time, and one name may stand for a long list.
MAX_PRIMITIVES = 1_000_000
MAX_STEPS = 10_000_000

Results = dict[str, Result]
# (call, its operands, what traces it on any operands) -> its results. It lets a caller mark where each call lies.
Around = Callable[[Call, dict[str, Any], Callable[[dict[str, Any]], Results]], Results]


@dataclass(frozen=True)
class Traced:
    trace: Trace
    outputs: dict[str, Result]
    # The results of every named call.
    values: dict[str, Result]


@timed_as_tracing()
def trace(program: Program, inputs: Mapping[str, Spec | Untyped], around: Around | None = None) -> Traced:
    """Call it inside a `Sizes` context if the inputs' shapes are symbolic."""
    names = DimensionNames(program.declared, inputs)
    names.check()
    return Tracer(program, inputs, names.bound).run(around)


class Tracer:
    def __init__(self, program: Program, inputs: Mapping[str, Spec | Untyped], dimensions: Mapping[str, Dim]):
        if len(program.calls) > MAX_NODES:
            raise TooLarge(f"the graph has {len(program.calls)} nodes, and the limit is {MAX_NODES}")
        self._program, self._inputs, self._dimensions = program, inputs, dimensions
        self._trace = Trace()
        self._grads = Grads(program)
        self._steps = 0

    def run(self, around: Around | None) -> Traced:
        values: dict[str, Result] = {}
        results: dict[str, Result] = {}
        with self._trace, collector_paused():
            scope = Scope(self._program, {name: self._input(name, given) for name, given in self._inputs.items()})
            for call in self._program.calls:
                checkpoint()
                operands = None
                try:
                    operands = {key: scope.resolve(given, f"inputs.{key}") for key, given in call.inputs.items()}
                    shapes = tuple((key, x.shape) for key, x in operands.items() if not isinstance(x, list))
                    self._trace.origin = Origin(call.op, call.name, shapes)
                    apply = partial(self._apply, call, scope=scope)
                    results = around(call, operands, apply) if around else apply(operands)
                    if call.name is not None:
                        operands = None
                        values |= scope.define(call.name, results)
                except AnyshapeError as error:
                    raise _blamed(error, call, operands) from None
            outputs = results if self._program.outputs is None else self._outputs(self._program.outputs, scope)
        return Traced(self._trace, outputs, values)

    def _input(self, name: str, given: Spec | Untyped) -> Operand:
        def typed(dtype: DType) -> Value:
            return primitives.input_value(name, dtype, given.shape)

        dtype = given.dtype if isinstance(given, Spec) else self._program.declared.get(name, (None,))[0]
        if dtype is not None:
            return typed(dtype)
        assert isinstance(given, Untyped)
        return self._grads.watch(name, Weak(given.kind, given.shape, typed))

    def _apply(self, call: Call, operands: dict[str, Any], scope: Scope) -> dict[str, Result]:
        if op := OPS.get(call.op):
            attrs = {
                key: self._with_dimensions(value, f"attrs.{key}") if _has_text(value) and op.takes_dims(key) else value
                for key, value in call.attrs.items()
            }
            results = op.apply(operands, attrs)
        elif call.op == "grad":
            results = self._grads.apply(call, operands, scope)
        else:
            raise Invalid(f"there is no such op{nearest(call.op, [*OPS, 'grad'])}", field="op")

        for listed in (*operands.values(), *results.values()):
            if type(listed) is list:
                self._steps += len(listed)
        if len(self._trace.nodes) > MAX_PRIMITIVES or self._steps + self._grads.steps > MAX_STEPS:
            raise TooLarge(f"the graph grows past the limit of {MAX_PRIMITIVES} primitives or {MAX_STEPS} steps")
        return self._grads.set_apart(call.name, results)

    def _with_dimensions(self, value: Any, field: str) -> Any:
        """An integer attribute, with the expressions in it worked out."""
        if isinstance(value, list | tuple):
            return [self._with_dimensions(item, field) if isinstance(item, str) else item for item in value]
        if spelled_number(value) is not None:
            return value
        try:
            expression = parse(value)
            for name in expression.names:
                if name not in self._dimensions:
                    advice = nearest(name, self._dimensions)
                    raise Invalid(f"{field} uses {name}, but no input's shape gives that dimension a size{advice}")
            # "3" is text where a number belongs, and the op refuses it.
            return expression.evaluate(self._dimensions) if expression.names else value
        except AnyshapeError as error:
            error.field = field
            raise

    def _outputs(self, names: tuple[str, ...], scope: Scope) -> dict[str, Result]:
        outputs: dict[str, Result] = {}
        for name in chain.from_iterable(map(scope.expand, names)):
            try:
                found = scope.resolve(name, "graph.outputs")
            except Invalid as error:
                raise Invalid(f"graph.outputs: {error.detail}", field=error.field) from None
            outputs[name] = [_typed(item) for item in found] if isinstance(found, list) else _typed(found)
        return outputs


def _typed(operand: Operand) -> Value:
    return operand.typed(DEFAULT_DTYPES[operand.kind]) if isinstance(operand, Weak) else operand


def _has_text(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list | tuple) and str in map(type, value))


def _blamed(error: AnyshapeError, call: Call, operands: Mapping[str, Any] | None) -> AnyshapeError:
    op = call.op if call.op in OPS or call.op == "grad" else brief(call.op)
    where = op if call.name is None else f"node {brief(call.name)} ({op})"
    if call.name is not None and operands:
        where += " on " + ", ".join(f"{key[:40]} {_received(x)}" for key, x in list(operands.items())[:8])
    return type(error)(f"{where}: {error.detail}", op=call.op, node=call.name, field=error.field)


def _received(operand: Operand | list[Operand]) -> str:
    if isinstance(operand, list):
        return f"({', '.join(map(_received, operand[:6]))}{', ...' if len(operand) > 6 else ''})"
    if isinstance(operand, Weak) and operand.number is not None:
        return brief(operand.number)
    return f"{operand.dtype if isinstance(operand, Value) else ''}{show(operand.shape)}"
