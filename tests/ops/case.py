"""One call of an op on NumPy arrays: running it, and what it should give."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anyshape_kernels.dtypes import FLOATS, FROM_NUMPY, NUMPY
from anyshape_kernels.program import Program
from anyshape_kernels.tensor import Tensor

_PROGRAMS = {}


def map_items(function, named):
    return {name: list(map(function, x)) if isinstance(x, list) else function(x) for name, x in named.items()}


def flatten(named):
    """Names the items of a list "x" as the engine does: "x.0", "x.1"."""
    flat = {}
    for name, x in named.items():
        flat |= {f"{name}.{i}": item for i, item in enumerate(x)} if isinstance(x, list) else {name: x}
    return flat


def is_float(x):
    return isinstance(x, np.ndarray) and FROM_NUMPY[x.dtype] in FLOATS


def widen(x):
    return x.astype(np.float64) if is_float(x) else x


@dataclass(frozen=True)
class Case:
    op: str
    inputs: dict  # arrays, lists of arrays and bare numbers
    attrs: dict
    reference: Callable | None = None

    @property
    def program(self):
        """The same object for the same call at any size, so that later sizes meet the plans of earlier ones."""
        wiring = {name: x if isinstance(x, bool | int | float) else name for name, x in self.inputs.items()}
        key = repr((self.op, wiring, self.attrs))
        return _PROGRAMS.setdefault(key, Program.of_op(self.op, wiring, self.attrs))

    @property
    def arrays(self):
        return {name: x for name, x in flatten(self.inputs).items() if isinstance(x, np.ndarray)}

    @property
    def tensors(self):
        return {name: Tensor.from_numpy(array) for name, array in self.arrays.items()}

    def run(self, engine, device=None):
        """The outputs as arrays, under flat names."""
        return {name: x.numpy() for name, x in flatten(engine.execute(self.program, self.tensors, device)).items()}

    def evaluate(self, wide_inputs):
        """The reference's outputs, under flat names."""
        with np.errstate(all="ignore"):
            result = self.reference(**wide_inputs, **self.attrs)
        outputs = flatten(result if isinstance(result, dict) else {"out": result})
        return {name: np.array(x) for name, x in outputs.items()}

    def expected(self):
        return self.evaluate(map_items(widen, self.inputs))

    def dtype_of(self, expected):
        """The dtype of the output that the reference gave as `expected`."""
        if expected.dtype != np.float64:
            return expected.dtype
        if self.attrs.get("dtype"):
            return NUMPY[self.attrs["dtype"]]
        floats = {x.dtype for x in self.arrays.values() if is_float(x)}
        if len(floats) == 1:
            return floats.pop()
        return NUMPY["float64" if NUMPY["float64"] in floats else "float32"]

    def random_cotangents(self, rng):
        """A gradient for each float output, under the output's flat name."""
        floats = {name: x for name, x in self.expected().items() if is_float(x)}
        return {name: rng.normal(size=x.shape).astype(self.dtype_of(x)) for name, x in floats.items()}

    def gradient(self, cotangents):
        """The call of `<op>_grad`."""
        first = next(iter(cotangents))
        name, is_list, _ = first.partition(".")
        given = {f"{name}_grad": list(cotangents.values()) if is_list else cotangents[first]}
        return Case(f"{self.op}_grad", self.inputs | given, self.attrs)


def run(engine, op, inputs, **attrs):
    """The output of one op, or a tuple of them when it has several."""
    outputs = tuple(Case(op, inputs, attrs).run(engine).values())
    return outputs[0] if len(outputs) == 1 else outputs
