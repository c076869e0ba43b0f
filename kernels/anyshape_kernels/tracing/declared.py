"""A graph's declared inputs: what their dimension names stand for, and whether the real inputs fit."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from anyshape_kernels.dims import MAX_SIZE, Dim, Inferring, all_of, eq, parse, require, show
from anyshape_kernels.errors import AnyshapeError, Invalid, InvalidShape
from anyshape_kernels.program import Declaration
from anyshape_kernels.tensor import Shape, Spec
from anyshape_kernels.untyped import Untyped
from anyshape_kernels.wording import nearest


@contextmanager
def blaming_input(name: str) -> Iterator[None]:
    try:
        yield
    except AnyshapeError as error:
        raise type(error)(f"input {name!r}: {error.detail}", field=f"inputs.{name}") from None


def symbolic_shape(shape: Sequence[int | str], names: Mapping[str, Dim], sizes: Inferring) -> Shape:
    dims = tuple(parse(d).evaluate(names) if isinstance(d, str) else sizes.unknown() if d == -1 else d for d in shape)
    if any(isinstance(dim, int) and abs(dim) > MAX_SIZE for dim in dims):
        raise InvalidShape("one of its dimensions does not fit in 64 bits")
    require(all_of(*(dim >= 0 for dim in dims)), lambda: f"its shape {show(dims)} has a negative dimension")
    return dims


class DimensionNames:
    """Binds each name that a declared shape has alone, or as the one unbound name of a linear expression."""

    def __init__(self, declared: Mapping[str, Declaration], inputs: Mapping[str, Spec | Untyped]):
        self._declared, self._inputs = declared, inputs
        self._missing = [name for name in declared if name not in inputs]
        self.bound: dict[str, Dim] = {}
        # Each input, one of its declared expressions, and the dimension found there.
        self._places: list[tuple[str, str, Dim]] = []
        for name, (_, shape) in declared.items():
            if shape is not None and name in inputs:
                with blaming_input(name):
                    if len(shape) != len(inputs[name].shape):
                        raise InvalidShape(self._mismatch(name))
                    for wanted, dim in zip(shape, inputs[name].shape):
                        if isinstance(wanted, str):
                            self._places.append((name, wanted, dim))
                            if parse(wanted).names == (wanted,):
                                self.bound.setdefault(wanted, dim)
        self._solve()

    def stand_ins(self, sizes: Inferring) -> dict[str, Spec]:
        """The specs that the declarations give to inputs which were left out."""
        specs = {}
        for name in self._missing:
            dtype, shape = self._declared[name]
            if dtype is not None and shape is not None:
                with blaming_input(name):
                    for label in (label for d in shape if isinstance(d, str) for label in parse(d).names):
                        self.bound.setdefault(label, sizes.name(label))
                    specs[name] = Spec(dtype, symbolic_shape(shape, self.bound, sizes))
        self._missing = [name for name in self._missing if name not in specs]
        return specs

    def check(self) -> None:
        for name in self._missing:
            advice = nearest(name, (other for other in self._inputs if other not in self._declared))
            raise Invalid(f"the graph declares the input {name!r}, which was not given{advice}", field=f"inputs.{name}")
        self._solve()
        for name in self._declared:
            if name in self._inputs:
                with blaming_input(name):
                    self._check(name)

    def _check(self, name: str) -> None:
        (dtype, shape), given = self._declared[name], self._inputs[name]
        if isinstance(given, Spec) and dtype not in (None, given.dtype):
            raise Invalid(f"it is {given.dtype}, but the graph declares {dtype}")
        for wanted, dim in zip(shape or (), given.shape):
            if isinstance(wanted, int):
                fits = wanted == -1 or eq(dim, wanted)
            else:
                expression = parse(wanted)
                fits = any(n not in self.bound for n in expression.names) or eq(dim, expression.evaluate(self.bound))
            require(fits, lambda: self._mismatch(name))

    def _solve(self) -> None:
        for name, text, dim in self._places:
            expression = parse(text)
            unbound = [label for label in expression.names if label not in self.bound]
            if len(unbound) == 1 and expression.is_linear_in(unbound[0]):
                with blaming_input(name):
                    start, end = (expression.evaluate(ChainMap({unbound[0]: n}, self.bound)) for n in (0, 1))
                    if end != start:
                        value = (dim - start) // (end - start)
                        require(value >= 0, lambda name=name: self._mismatch(name))  # type: ignore[misc]
                        self.bound[unbound[0]] = value

    def _mismatch(self, name: str) -> str:
        shape = self._declared[name][1] or ()
        labels = dict.fromkeys(label for d in shape if isinstance(d, str) for label in parse(d).names)
        values = ", ".join(f"{label} is {show([self.bound[label]])[1:-1]}" for label in labels if label in self.bound)
        declared = f"[{', '.join(map(str, shape))}]" + (f", where {values}" if values else "")
        return f"its shape is {show(self._inputs[name].shape)}, but the graph declares {declared}"
