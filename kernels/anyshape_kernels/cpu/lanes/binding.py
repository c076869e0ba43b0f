"""The Numba type of a vector, and the step from a function that emits IR to an intrinsic."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import errors
from numba.extending import intrinsic, models, register_model

from anyshape_kernels.cpu.lanes.vector import SCALAR, Vec, constant, emitting, llvm_type

# In an emitter's signature: an address or a count, which Numba converts to int64. `Vec` itself is passed as it comes.
Word = Vec
_LITERALS = ("str", "int")


class Lanes(types.Type):
    def __init__(self, dtype: str, n: int):
        self.element, self.n = dtype, n
        super().__init__(f"Lanes({dtype}, {n})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes):
        super().__init__(manager, lanes, llvm_type(lanes.element, lanes.n))


def expose(emit: Callable[..., Vec | None]) -> Any:
    """Makes an intrinsic of `emit`, whose parameters annotated `str` or `int` take literals."""
    parameters = list(inspect.signature(emit).parameters.values())

    def typer(_context: Any, *given: Any, **named: Any) -> tuple[Any, Callable[..., Any]]:
        bound = inspect.Signature(parameters).bind(*given, **named)
        bound.apply_defaults()
        accepted = [_accept(parameter, bound.arguments[parameter.name]) for parameter in parameters]

        def codegen(context: Any, into: ir.IRBuilder, _signature: Any, values: Sequence[ir.Value]) -> ir.Value:
            with emitting(into):
                result = emit(*map(_argument, parameters, accepted, values))
            return context.get_dummy_value() if result is None else result.value

        return _result_type(emit, parameters, accepted)(*accepted), codegen

    typer.__name__ = typer.__qualname__ = emit.__name__
    typer.__doc__ = emit.__doc__
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)
    typer.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
    return intrinsic(prefer_literal=True)(typer)


def _accept(parameter: inspect.Parameter, given: Any) -> Any:
    if parameter.annotation in _LITERALS:
        literal = types.literal(given) if isinstance(given, str) else given
        if not isinstance(literal, types.Literal):
            raise errors.RequireLiteralValue(f"{parameter.name} must be a literal, got {given}")
        return literal
    if given is None:
        return types.none
    if parameter.annotation.startswith("Word"):
        return given if isinstance(given, types.IntegerLiteral) else types.int64
    return types.unliteral(given)


def _layout(numba_type: Any) -> tuple[str, int]:
    return (numba_type.element, numba_type.n) if isinstance(numba_type, Lanes) else (numba_type.name, SCALAR)


def _argument(parameter: inspect.Parameter, numba_type: Any, value: ir.Value) -> Any:
    if isinstance(numba_type, types.Literal):
        literal = numba_type.literal_value
        return literal if parameter.annotation in _LITERALS else constant(literal, "int64", SCALAR)
    return None if numba_type == types.none else Vec(value, _layout(numba_type)[0])


def _result_type(
    emit: Callable[..., Vec | None], parameters: Sequence[inspect.Parameter], accepted: Sequence[Any]
) -> Any:
    """Emits once into a module that is thrown away, so that no function needs a typing rule of its own."""
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "trial")
    values = [
        None if isinstance(each, types.Literal | types.NoneType) else llvm_type(*_layout(each))(ir.Undefined)
        for each in accepted
    ]
    with emitting(ir.IRBuilder(function.append_basic_block())):
        result = emit(*map(_argument, parameters, accepted, values))
    if result is None:
        return types.none
    return Lanes(result.dtype, result.n) if result.n else getattr(types, result.dtype)
