"""Input types: the annotations that op functions use, and the rules that settle the dtypes of what callers send."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from anyshape_kernels.dtypes import FLOATS, INDICES, DType
from anyshape_kernels.errors import Invalid
from anyshape_kernels.untyped import DEFAULT_DTYPES, Kind
from anyshape_kernels.value import Value, Weak, element

# An input that is often a bare number. It then has no gradient.
Operand = Annotated[Value, "number"]
# An input with dtypes of its own, which stays out of the op's promotion.
Index = Annotated[Value, INDICES]


@dataclass(frozen=True)
class Input:
    name: str
    optional: bool
    is_list: bool
    takes_number: bool
    dtypes: tuple[DType, ...]
    # Whether it is one of the inputs that share the op's dtype.
    shares_dtype: bool

    def check(self, dtype: DType) -> None:
        if dtype not in self.dtypes:
            raise Invalid(f"{self.name} cannot be {dtype}; it takes {', '.join(self.dtypes)}", field=self.name)

    def dtype_alone(self, data: Weak, floats: DType) -> DType:
        """The dtype of weak data that has no typed operand to follow. `floats` is the float dtype to prefer."""
        if 0 in data.shape and not self.shares_dtype:
            return self.dtypes[0]
        dtype = floats if data.kind == "float" else DEFAULT_DTYPES[data.kind]
        if dtype not in self.dtypes and data.kind != "bool":
            # People and JavaScript write 1 for 1.0, and converting refuses an index of 1.5.
            dtype = floats if floats in self.dtypes else self.dtypes[-1]
        self.check(dtype)
        return dtype


def beside(dtype: DType, kinds: Iterable[Kind]) -> DType:
    """The dtype of a tensor together with weak data: its own, unless the data is of a higher kind."""
    for kind in kinds:
        if (kind == "float" and dtype not in FLOATS) or (kind == "int" and dtype == "bool"):
            dtype = DEFAULT_DTYPES[kind]
    return dtype


def shared_dtype(operands: Sequence[tuple[Input, Value | Weak]], promotes: bool, floats: DType) -> DType:
    """The one dtype that `operands` are converted to."""
    first, dtype = operands[0][0], None
    weak = []
    for declared, operand in operands:
        if isinstance(operand, Weak):
            weak.append(operand)
            continue
        declared.check(operand.dtype)
        if dtype is None:
            first, dtype = declared, operand.dtype
        elif dtype != operand.dtype:
            if not (promotes and dtype in FLOATS and operand.dtype in FLOATS):
                names = f"the items of {first.name}" if first is declared else f"{first.name} and {declared.name}"
                message = f"{names} must have one dtype, but are {dtype} and {operand.dtype}; cast one of them"
                raise Invalid(message, field=declared.name)
            dtype = "float64" if "float64" in (dtype, operand.dtype) else "float32"
    # An empty list is of no kind in particular.
    telling = [data for data in weak if 0 not in data.shape]
    if dtype is None:
        return first.dtype_alone(max(telling or weak, key=lambda data: list(DEFAULT_DTYPES).index(data.kind)), floats)
    raised = beside(dtype, [data.kind for data in telling])
    return raised if raised in first.dtypes else dtype


def filling(number: bool | int | float, dtype: DType) -> bool | int | float:
    """A value to fill with. Like a cast it drops a fraction, but it must be in the dtype's range."""
    if dtype not in FLOATS and math.isfinite(number):
        number = bool(number) if dtype == "bool" else int(number)
    return element(number, dtype)


def to_float(dtype: DType, attrs: Mapping[str, Any]) -> DType:
    """The conversion of an op whose results are fractions."""
    return dtype if dtype in FLOATS else "float32"


def to_float_attr(dtype: DType, attrs: Mapping[str, Any]) -> DType:
    """The conversion of an op that takes only floats, and whose attribute `dtype` may name another."""
    if attrs["dtype"] not in (None, *FLOATS):
        raise Invalid(f"dtype must be a float, but is {attrs['dtype']}", field="dtype")
    return attrs["dtype"] or dtype
