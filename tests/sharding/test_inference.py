"""Which layouts a request is given, and what they cost."""

import itertools
import math

import numpy as np
import pytest

from anyshape_kernels.errors import Invalid
from anyshape_kernels.program import Program
from anyshape_kernels.sharding.cost import cost
from anyshape_kernels.sharding.inference import infer_layouts
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.tracing import Described
from anyshape_kernels.untyped import Untyped
from tests.compiler.graphs import graph, node
from tests.ops.case import flatten
from tests.sharding.samples import every_layout, layout, pick


def plan_of(op, mesh, inputs, attrs):
    """The layouts that the inputs need, and that of the first output. An input is (shape, layout, maybe a dtype)."""
    tensors = flatten({name: given for name, given in inputs.items() if isinstance(given, tuple | list)})
    program = Program.of_op(op, inputs | {name.split(".")[0]: name.split(".")[0] for name in tensors}, attrs)
    specs = {name: Described((*dtype, "float32")[0], shape) for name, (shape, _, *dtype) in tensors.items()}
    found = infer_layouts(program, specs, {name: layout(mesh, given[1]) for name, given in tensors.items()})
    required = flatten(found.required[None])
    return [required[name] for name in tensors], next(iter(flatten(found.outputs).values()))


@pytest.mark.parametrize(
    ("op", "mesh", "inputs", "attrs", "required", "out"),
    [
        ("matmul", (2, 3), {"x": ((8, 6), "01"), "y": ((6, 4), "1.")}, {}, ["01", "1."], "0.+1"),
        # Batch axes are folded into rows and back, however they are cut.
        ("matmul", (2, 3), {"x": ((5, 7, 4), "10."), "y": ((4, 4), "..")}, {}, ["10.", ".."], "10."),
        # The smaller operand gives way.
        ("matmul", (4,), {"x": ((8, 64), "0."), "y": ((64, 64), ".0")}, {}, ["..", ".0"], ".0"),
        ("matmul", (4,), {"x": (("B", 64), "0."), "y": ((64, 64), ".0")}, {}, ["0.", ".."], "0."),
        ("matmul", (2,), {"x": ((-1, "K"), ".0"), "y": ((64, 8), "0.")}, {}, [".0", "0."], "..+0"),
        (
            "linear",
            (2,),
            {"x": ((4, 6), ".0"), "weight": ((6, 8), "0."), "bias": ((8,), ".")},
            {},
            [".0", "0.", ".+0"],
            "..+0",
        ),
        ("softmax", (3,), {"x": ((7, 12), ".0")}, {}, ["0."], "0."),
        ("softmax", (2,), {"x": ((1, 12), "..+0")}, {}, [".."], ".."),
        ("swiglu", (2,), {"x": ((8,), "0")}, {}, ["."], "."),
        ("embedding", (2, 2), {"x": ((5,), "0", "int64"), "weight": ((9, 4), "1.")}, {}, ["0", "1."], "0.+1"),
        ("mean", (3,), {"x": ((7,), "0")}, {}, ["0"], "+0"),
        ("max", (3,), {"x": ((7,), "0")}, {}, ["."], ""),
        ("tril", (2, 2), {"x": ((5, 5), "01")}, {}, ["01"], "01"),
        *((op, (2,), {"x": ((8,), "0", "int32")}, {}, ["0"], "0") for op in ("isnan", "isinf", "isfinite")),
        ("add", (2,), {"x": ((4,), ".+0"), "y": 1.5}, {}, [".+0"], ".+0"),
        ("add", (2,), {"x": (("B", 8), "0."), "y": (("N", 8), "0.")}, {}, ["0.", "0."], "0."),
        ("multiply", (2,), {"x": ((), "+0"), "y": math.inf}, {}, [""], ""),
        ("sum", (2,), {"x": ((), "+0", "int8")}, {}, [""], ""),
        ("cast", (2,), {"x": ((), "+0", "int32")}, {"dtype": "int8"}, ["+0"], "+0"),
        ("concat", (2,), {"x": [((4, 3), "0."), ((4, 5), "..")]}, {"axis": 1}, ["0.", "0."], "0."),
        ("reshape", (2,), {"x": ((12, 24), "0.")}, {"shape": [8, 36]}, ["0."], "0."),
        ("reshape", (2,), {"x": ((7, 12), "0.")}, {"shape": [84]}, [".."], "."),
        ("reshape", (3,), {"x": ((0, 12), "0.")}, {"shape": [-1]}, ["0."], "0"),
        ("reshape", (3,), {"x": (("B", "S", 8), "0..")}, {"shape": [0, 0, 2, 4]}, ["0.."], "0..."),
        ("reshape", (2,), {"x": (("B", "S", 8), "..0")}, {"shape": [0, 0, 2, 4]}, ["..0"], "..0."),
        # Blocks line up only if the size is known to be even.
        ("flatten", (2,), {"x": (("B", 3), "0.")}, {}, [".."], "."),
        ("flatten", (2,), {"x": (("2*B", 3), "0.")}, {}, ["0."], "0"),
        ("matmul", (3,), {"x": (("B", "T", 4), ".0."), "y": ((4, 4), "..")}, {}, [".0.", ".."], ".0."),
        ("matmul", (2,), {"x": ((5, 0, 4), "0.."), "y": ((4, 4), "..")}, {}, ["0..", ".."], "0.."),
        (
            "matmul_grad",
            (2,),
            {"x": ((5, 4), "0."), "y": ((4, 3), ".."), "out_grad": ((5, 3), "0.")},
            {},
            ["0.", "..", "0."],
            "0.",
        ),
        ("relu", (2,) * 10, {"x": ((64,) * 9, "012345678+9")}, {}, ["012345678"], "012345678"),
    ],
)
def test_the_cheapest_plan(op, mesh, inputs, attrs, required, out):
    needed, result = plan_of(op, mesh, inputs, attrs)
    assert needed == [layout(mesh, text) for text in required]
    assert result == layout(mesh, out)


def test_a_long_list_is_planned_as_one_input():
    items = [((4, 6), "0."), *[((4, 6), "..")] * 2000, ((4, 6), "..+1")]
    needed, result = plan_of("concat", (2, 3), {"x": items}, {"axis": 1})
    assert {*needed, result} == {layout((2, 3), "0.+1")}


def test_a_graph_reports_each_node_and_the_first_use_of_each_input():
    program = graph(
        node("h", "matmul", x="x", y="w"),
        node("parts", "split", {"num_or_sections": 2}, x="h"),
        node("whole", "reshard", {"dist": layout((2,), "..").as_json()}, x="parts.0"),
        node("twice", "add", x="x", y="x"),
    )
    found = infer_layouts(
        program, {"x": Untyped([1] * 8, (2, 4)), "w": Described("float32", (4, 6))}, {"w": layout((2,), "0.")}
    )
    partial, copies = layout((2,), "..+0"), layout((2,), "..")
    assert found.values == {"h": partial, "parts": [partial] * 2, "whole": copies, "twice": copies}
    assert found.inputs == {"x": layout((2,), ".0"), "w": layout((2,), "0.")}
    assert found.required["whole"] == {"x": copies}


@pytest.mark.parametrize(
    ("dist", "reason"),
    [
        (Layout((2,), (0,)), "needs 2 entries"),
        (Layout((2,), (-1, 1)), "has no axis 1"),
        (Layout((2,), (-2, 0)), "has no axis -2"),
        (Layout((2,), (-1, -1), (-1,)), "has no axis -1"),
        (Layout((2, 3), (1, 1)), "axis 1 is used twice"),
        (Layout((2, 3), (0, -1), (0,)), "axis 0 is used twice"),
        (Layout((2, 3), (0, -1), (1, 1)), "axis 1 is used twice"),
        (Layout((2, 0), (0, -1)), "at least one rank"),
        (Layout((2**20,), (0, -1)), "65536 ranks"),
    ],
)
def test_a_refusal_names_the_layout_and_the_shape(dist, reason):
    x = {"x": Described("float32", ("B", 5))}
    for op, attrs, layouts in ("assign", {}, {"x": dist}), ("reshard", {"dist": dist.as_json()}, {}):
        with pytest.raises(Invalid, match=rf"dims_mapping \[{dist.dims_mapping[0]}.*the shape \[B, 5\].*{reason}"):
            infer_layouts(Program.of_op(op, {"x": "x"}, attrs), x, layouts)


@pytest.mark.parametrize(
    ("dist", "message"),
    [
        ([0], "dist must be an object"),
        ({"mesh": [2], "dims_mapping": [0]}, "mesh must be an object"),
        ({"mesh": {"shape": [2]}, "dim_mapping": [0]}, "did you mean 'dims_mapping'"),
        ({"mesh": {"shape": [2]}, "dims_mapping": [True]}, "dims_mapping must be a list of integers"),
        ({"mesh": {"shape": [3]}, "dims_mapping": [0]}, r"only one mesh.*'x' has the mesh \[2\].*\[3\]"),
    ],
)
def test_a_wrong_dist_is_refused(dist, message):
    program = Program.of_op("reshard", {"x": "x"}, {"dist": dist})
    with pytest.raises(Invalid, match=message):
        infer_layouts(program, {"x": Described("float32", (4,))}, {"x": layout((2,), "0")})


@pytest.mark.parametrize(("size", "parts", "sizes"), [(7, 3, [3, 3, 1]), (5, 4, [2, 2, 1, 0]), (0, 2, [0, 0])])
def test_shards_are_full_until_the_dimension_runs_out(size, parts, sizes):
    assert [layout((parts,), "0").local_shape((size,), rank)[0] for rank in range(parts)] == sizes


def test_the_cost_is_what_the_ranks_receive():
    rng = np.random.default_rng(0)
    for mesh, _ in itertools.product([(4,), (2, 3), (3, 4), (2, 3, 2)], range(200)):
        shape = tuple(rng.integers(1, 10, 3).tolist())
        old, new = (pick(every_layout(mesh, 3), rng) for _ in range(2))
        terms, total = math.prod(mesh[axis] for axis in {*old.partial} - {*new.partial}), 0
        for rank in range(math.prod(mesh)):
            blocks = zip(old.block(shape, rank), new.block(shape, rank))
            total += terms * math.prod(new.local_shape(shape, rank)) - math.prod(len({*a} & {*b}) for a, b in blocks)
        assert cost(shape, old, new) == total, (shape, old, new)
