"""What a row of the table is, and how it becomes a case."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anyshape_kernels.dtypes import FLOATS, NUMPY
from anyshape_kernels.ops import OPS
from tests.ops.case import Case, map_items
from tests.ops.table.values import anything, between, few, with_extremes


class T:
    """A tensor input: its shape, how to fill it, and its dtype where that is not the case's own."""

    def __init__(self, *shape, values=anything, dtype=None):
        self.shape, self.values, self.dtype = shape, values, dtype

    def array(self, rng, dtype, extremes):
        dtype = self.dtype or dtype
        array = np.asarray(self.values(rng, self.shape, dtype))
        if extremes and dtype in FLOATS and self.values in (anything, few):
            array = with_extremes(rng, array)
        return array.astype(NUMPY[dtype])


def call(**arguments):
    """Inputs and attributes together. `dtype=...` stands for the dtype of the case."""
    return arguments


def index(*shape, into, negative=False, dtype="int64"):
    return T(*shape, values=between(-into if negative else 0, into), dtype=dtype)


@dataclass(frozen=True)
class Form:
    """One way to call an op. `build` takes sizes, any of which may be 0, and gives inputs and attributes."""

    build: Callable[..., dict]
    dtypes: tuple[str, ...] | None = None
    gradient: bool = True

    @property
    def size_names(self):
        return tuple(inspect.signature(self.build).parameters)


def floats(build):
    return Form(build, FLOATS)


def forward_only(build, dtypes=None):
    return Form(build, dtypes, gradient=False)


class Row:
    """An op, its reference, and its forms.

    The reference takes the op's arguments with floats as float64. A float64 result stands for the op's float dtype;
    any other must have the right dtype itself. `finite` keeps NaN and infinities out of the inputs.
    The benchmark times the first form, so its tensors grow as the square of a size.
    """

    def __init__(self, op, reference, *forms, finite=False):
        self.op, self.reference, self.finite = op, reference, finite
        self.forms = [form if isinstance(form, Form) else Form(form) for form in forms]

    def dtypes(self, form, gradient=False):
        """The dtypes that the form runs in. None of them, for a gradient that is not defined."""
        if gradient and not (form.gradient and f"{self.op}_grad" in OPS):
            return []
        return [d for d in OPS[self.op].dtypes if d in (form.dtypes or [d]) and (d in FLOATS or not gradient)]

    def arguments(self, form, dtype, sizes):
        """Inputs (each a T, a list of them or a number) and attributes. Sizes may be symbolic."""
        arguments = form.build(*sizes)
        names = [operand.name for operand in OPS[self.op].inputs]
        attrs = {name: value for name, value in arguments.items() if name not in names}
        if attrs.get("dtype") is ...:
            attrs["dtype"] = dtype
        return {name: arguments[name] for name in names if name in arguments}, attrs

    def case(self, form, dtype, sizes, rng, extremes=False):
        inputs, attrs = self.arguments(form, dtype, sizes)
        extremes = extremes and not self.finite
        arrays = map_items(lambda item: item.array(rng, dtype, extremes) if isinstance(item, T) else item, inputs)
        return Case(self.op, arrays, attrs, self.reference)
