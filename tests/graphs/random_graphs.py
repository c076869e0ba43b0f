"""Makes random graphs over the dimensions A, B and C. A node is kept if `infer` takes it at a few sizes from 2 up."""

import math
import random

from anyshape_kernels.dtypes import FLOATS, INDICES
from anyshape_kernels.errors import Invalid
from anyshape_kernels.program import Call, Program
from anyshape_kernels.tracing import Described, infer
from tests.dims.texts import admits, value_of
from tests.ops.case import flatten

SHAPES = [("A", "B"), ("A", "B"), ("B", "C"), ("B",), ("A", 1), ("C", "A", "B"), ("A", 4), ()]
# Each holds indices into the dimension that ends its name.
INDEX_INPUTS = {"into A": ("C",), "into B": ("A",)}
PROBES = [{"A": 2, "B": 3, "C": 5}, {"A": 7, "B": 2, "C": 3}, {"A": 9, "B": 11, "C": 2}]


class Builder:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.dtype = rng.choice(["float32", "float32", "float32", "float64", "float16", "bfloat16"])
        self.inputs = {f"x{k}": Described(self.dtype, shape) for k, shape in enumerate(rng.sample(SHAPES, 4))}
        self.inputs |= {name: Described("int64", shape) for name, shape in INDEX_INPUTS.items()}
        self.values = dict(self.inputs)
        self.calls = []

    def program(self, outputs):
        return Program(tuple(self.calls), tuple(outputs), self.inputs)

    def add(self, op, inputs, **attrs):
        """The name of the new node, or None if it does not fit."""
        name = f"n{len(self.calls)}"
        self.calls.append(Call(name, op, inputs, attrs))
        try:
            inference = infer(self.program([name]), self.inputs)
            results = flatten(inference.outputs)
            if all(admits(inference.constraints, sizes) for sizes in PROBES) and all(map(is_small, results.values())):
                self.values |= results
                return name
        except Invalid:
            pass
        self.calls.pop()
        return None

    def pick(self, dtypes=FLOATS):
        """Mostly a recent value, so that chains grow long, but often one that is used already."""
        names = [name for name, value in self.values.items() if value.dtype in dtypes] or ["x0"]
        return self.rng.choice(names[-2:] if self.rng.random() < 0.5 else names)

    def grow(self, count):
        while len(self.calls) < count:
            x = self.pick()
            family = self.rng.choice([maps, maps, pairs, pairs, views, views, reductions, products, indexing, parts])
            axis = self.rng.randrange(len(self.values[x].shape) or 1)
            op, inputs, attrs = self.rng.choice(family(self, x, self.values[x].shape, axis))
            if not self.add(op, inputs, **attrs):
                self.retry(op, inputs, attrs)

    def retry(self, op, inputs, attrs):
        """Looks for a second operand that fits, or else ops of two operands would be rare."""
        if second := next((name for name in list(inputs)[:0:-1] if isinstance(inputs[name], str)), None):
            dtype = self.values[inputs[second]].dtype
            for name in self.rng.sample(list(self.values), len(self.values)):
                if self.values[name].dtype == dtype and self.add(op, inputs | {second: name}, **attrs):
                    return

    def loss(self, names):
        total = 0.0
        for name in names:
            wide = self.add("cast", {"x": name}, dtype="float64" if self.dtype == "float64" else "float32")
            total = self.add("add", {"x": self.add("sum", {"x": self.add("sin", {"x": wide})}), "y": total})
        return total


def is_small(value):
    return len(value.shape) <= 4 and math.prod(value_of(dim, dict.fromkeys("ABC", 10)) for dim in value.shape) <= 4000


def maps(b, x, shape, axis):
    return [
        *((op, {"x": x}, {}) for op in ("tanh", "sin", "neg", "sigmoid", "silu", "gelu", "assign", "stop_gradient")),
        ("multiply", {"x": x, "y": 0.5}, {}),
        ("cast", {"x": x}, {"dtype": b.dtype}),
        ("cast", {"x": x}, {"dtype": b.rng.choice(FLOATS)}),
        ("swiglu", {"x": x}, {}),
        ("tril", {"x": x}, {"diagonal": b.rng.choice([0, 1, "B - A"])}),
        ("full", {}, {"shape": list(shape), "fill_value": 0.25, "dtype": b.dtype}),
    ]


def pairs(b, x, shape, axis):
    return [
        *((op, {"x": x, "y": b.pick()}, {}) for op in ("add", "add", "subtract", "multiply", "multiply", "swiglu")),
        ("less_than", {"x": b.rng.choice(["x0", "x1", "x2"]), "y": 0.0}, {}),
        ("where", {"condition": b.pick(["bool"]), "x": x, "y": b.pick()}, {}),
    ]


def views(b, x, shape, axis):
    start, end, stride = b.rng.choice([(1, 99, 1), (0, -1, 1), (0, 1, 1), (-2, 99, 1), (1, 99, 2), (-1, -99, -2)])
    return [
        ("transpose", {"x": x}, {"perm": b.rng.sample(range(len(shape)), len(shape))}),
        ("transpose", {"x": x}, {"perm": list(range(len(shape)))[::-1]}),
        ("reshape", {"x": x}, {"shape": b.rng.sample(shape, len(shape))}),
        ("reshape", {"x": x}, {"shape": [-1, b.rng.choice([2, "A", "B"])]}),
        ("flatten", {"x": x}, {"start_axis": b.rng.randint(0, axis), "stop_axis": b.rng.choice([axis, -1])}),
        ("unsqueeze", {"x": x}, {"axis": axis}),
        ("flip", {"x": x}, {"axis": axis}),
        ("expand", {"x": x}, {"shape": [b.rng.choice([2, "C"]), *("B" if dim == 1 else dim for dim in shape)]}),
        ("tile", {"x": x}, {"repeat_times": [2 if k == axis else 1 for k in range(len(shape))]}),
        ("strided_slice", {"x": x}, {"axes": [axis], "starts": [start], "ends": [end], "strides": [stride]}),
        ("pad", {"x": x}, {"pad": [b.rng.randint(0, 2) for _ in range(2 * len(shape))], "value": 0.5}),
    ]


def reductions(b, x, shape, axis):
    over = {"axis": b.rng.choice([axis, axis, -1, None, [0, -1]]), "keepdim": b.rng.random() < 0.6}
    return [
        *((op, {"x": x}, over) for op in ("sum", "sum", "mean", "max", "logsumexp")),
        ("var", {"x": x}, over | {"correction": 0}),
        *((op, {"x": x}, {"axis": axis}) for op in ("softmax", "log_softmax", "cumsum")),
        ("rms_norm", {"x": x}, {"normalized_shape": list(shape[-1:]), "eps": 0.5}),
    ]


def products(b, x, shape, axis):
    flags = {"transpose_x": b.rng.random() < 0.3, "transpose_y": b.rng.random() < 0.5}
    return [("matmul", {"x": x, "y": b.pick([b.values[x].dtype])}, flags)]


def indexing(b, x, shape, axis):
    index = f"into {shape[axis] if shape else None}"
    if index not in INDEX_INPUTS:
        return maps(b, x, shape, axis)
    ranked = b.rng.choice(["x0", "x1", "x2"])
    return [
        ("index_select", {"x": x, "index": index}, {"axis": axis}),
        ("index_add", {"x": x, "index": index, "value": b.pick()}, {"axis": axis}),
        ("argsort", {"x": ranked}, {"axis": axis}),
        ("topk", {"x": ranked}, {"k": 2, "axis": axis}),
        ("take_along_axis", {"x": x, "indices": b.pick(INDICES)}, {"axis": axis}),
        ("put_along_axis", {"x": x, "indices": b.pick(INDICES), "values": b.pick()}, {"axis": axis, "reduce": "add"}),
    ]


def parts(b, x, shape, axis):
    return [
        ("concat", {"x": [x, b.pick(), x][: b.rng.randint(2, 3)]}, {"axis": axis}),
        ("concat", {"x": [b.pick(), x]}, {"axis": axis}),
        ("stack", {"x": [x, b.pick()]}, {"axis": axis}),
        ("split", {"x": x}, {"num_or_sections": b.rng.choice([2, [1, -1]]), "axis": axis}),
    ]
