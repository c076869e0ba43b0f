"""Primitives with no inputs."""

from collections.abc import Hashable

from anyshape_kernels.dtypes import FLOATS, DType
from anyshape_kernels.ir import Primitive
from anyshape_kernels.tensor import Shape, Spec
from anyshape_kernels.value import Scalar, Value, emit

INPUT = Primitive("input", lambda key, dtype, shape: Spec(dtype, shape))
CONSTANT = Primitive("constant", lambda value, dtype, shape: Spec(dtype, shape))
IOTA = Primitive("iota", lambda shape, axis: Spec("int64", shape))


def input_value(key: Hashable, dtype: DType, shape: Shape) -> Value:
    return emit(INPUT, key=key, dtype=dtype, shape=tuple(shape))


def constant(value: Scalar, dtype: DType, shape: Shape = ()) -> Value:
    if isinstance(value, int):
        value = float(value) if dtype in FLOATS else bool(value) if dtype == "bool" else int(value)
    return emit(CONSTANT, value=value, dtype=dtype, shape=shape)


def zeros_like(x: Value) -> Value:
    return constant(0, x.dtype, x.shape)


def number_in(x: Value) -> Scalar | None:
    """What every element of `x` holds, if `x` is a constant."""
    return x.node.params["value"] if x.node.primitive is CONSTANT else None


def iota(shape: Shape, axis: int) -> Value:
    """Each element's coordinate along `axis`."""
    return emit(IOTA, shape=shape, axis=axis)
