"""Which collectives a program takes, and how its ranks run."""

import numpy as np
import pytest

from anyshape_kernels.dtypes import NUMPY
from anyshape_kernels.errors import Invalid, InvalidData, TooLarge
from anyshape_kernels.program import Program
from anyshape_kernels.sharding.in_process import execute
from anyshape_kernels.sharding.local import LocalTrace
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.untyped import Untyped
from tests.compiler.graphs import graph, node, normal, tensors
from tests.sharding.samples import Sample, in_process, layout


def moved(name, x, mesh, text):
    return node(name, "reshard", {"dist": layout(mesh, text).as_json()}, x=x)


def elsewhere(dtype="float32", **shapes):
    return {name: Tensor(dtype, shape, 0, None) for name, shape in shapes.items()}


def layouts(mesh, **texts):
    return {name: layout(mesh, text) for name, text in texts.items()}


def kinds(plan):
    return [(each["kind"], each["mesh_axis"]) for each in plan.collectives]


def swiglu_block(mesh):
    program = graph(
        node("gate", "matmul", x="x", y="w1"),
        node("up", "matmul", x="x", y="w3"),
        node("gated", "swiglu", x="gate", y="up"),
        node("down", "matmul", x="gated", y="w2"),
        moved("out", "down", mesh, ".."),
    )
    return program, layouts(mesh, w1=".0", w3=".0", w2="0.")


def test_columns_then_rows_take_one_all_reduce_and_the_kernels_of_one_rank(sharder):
    program, cuts = swiglu_block((2,))
    arrays = {"x": normal(3, 8), "w1": normal(8, 7), "w3": normal(8, 7, seed=1), "w2": normal(7, 8)}
    Sample(program, arrays, cuts).check(sharder)
    explained = sharder.explain(sharder.plan(program, tensors(**arrays), cuts))
    assert [(each["kind"], each["node"], each["bytes"]) for each in explained["collectives"]] == [
        ("all_reduce", "out", 2 * 24 * 4)
    ]
    assert explained["kernels"] == sharder.engine.explain(program, tensors(**arrays))["kernels"]


def test_a_thousand_ranks_are_costed_without_running(sharder):
    program, cuts = swiglu_block((1024,))
    inputs = elsewhere(x=(4096, 8192), w1=(8192, 2**20), w3=(8192, 2**20), w2=(2**20, 8192))
    explained = sharder.explain(sharder.plan(program, inputs, cuts))
    assert [each["bytes"] for each in explained["collectives"]] == [1024 * 1023 * 4096 * 8192 * 4]
    assert 2 * 4096 * 8192 * 4 <= explained["peak_memory"] < 2**29


def test_training_on_uneven_batches_sums_only_the_gradients(sharder):
    program = graph(
        node("h", "linear", x="x", weight="w", bias="b"),
        node("y", "tanh", x="h"),
        node("loss", "mean", x="y"),
        node("g", "grad", of="loss", wrt=["w", "b"]),
        moved("w_grad", "g.0", (2,), ".."),
        moved("b_grad", "g.1", (2,), "."),
        outputs=("w_grad", "b_grad"),
    )
    arrays = {"x": normal(3, 5, 4), "w": normal(4, 6), "b": normal(6)}
    for text in "0..", ".0.":
        plan = sharder.plan(program, tensors(**arrays), layouts((2,), x=text))
        assert [(each["kind"], each["shape"]) for each in plan.collectives] == [
            ("all_reduce", [4, 6]),
            ("all_reduce", [6]),
        ]
    Sample(program, arrays, layouts((2,), x=".0.")).check(sharder)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("0.", ".0", [("all_to_all", 0)]),
        ("..+0", ".0", [("reduce_scatter", 0)]),
        ("0.+1", "..", [("all_reduce", 1), ("all_gather", 0)]),
        ("01", "10", [("all_gather", 0), ("all_to_all", 1)]),
        ("..", "0.+1", []),
        ("0.", "..+0", []),
    ],
)
def test_the_steps_of_a_reshard(sharder, old, new, expected):
    program = graph(moved("out", "x", (2, 3), new))
    assert kinds(sharder.plan(program, elsewhere(x=(6, 6)), layouts((2, 3), x=old))) == expected
    assert not sharder.plan(program, elsewhere(x=(6, 0)), layouts((2, 3), x=old)).collectives


def test_a_value_is_moved_once_and_only_if_it_is_needed(sharder):
    nodes = node("a", "softmax", x="x"), node("b", "cumsum", {"axis": 0}, x="x"), node("unused", "max", x="y")
    plan = sharder.plan(graph(*nodes, outputs=("a", "b")), elsewhere(x=(8,), y=(8,)), layouts((2,), x="0", y="0"))
    assert kinds(plan) == [("all_gather", 0)]
    assert [feed.name for feed in plan.feeds] == ["x"]


def test_counts_pass_two_to_the_31(sharder):
    plan = sharder.plan(
        graph(moved("out", "x", (2,), ".0")), elsewhere("int8", x=(3, 2**32 + 1)), layouts((2,), x="0.")
    )
    (gap,) = LocalTrace(plan, 1).gaps
    assert (gap.send_counts, gap.receive_counts) == ((2**31 + 1, 2**31), (2**32, 2**31))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_summed_in_float32_and_rounded_once(sharder, dtype):
    # Each 1 is lost if it is added to the large term alone.
    large = {"float16": 2048, "bfloat16": 256}[dtype]
    pieces = [[Tensor.from_numpy(np.full(2, term, NUMPY[dtype]))] for term in (large, 1, 1, 0)]
    request = graph(moved("out", "x", (2, 2), ".")), elsewhere(dtype, x=(2,)), layouts((2, 2), x=".+01")
    for order in pieces, [pieces[k] for k in (0, 1, 3, 2)]:
        assert [out["out"].numpy().tolist() for out in in_process(sharder)(*request, order)] == [[large + 2] * 2] * 4


def test_an_uninitialised_tensor_takes_layouts_and_moves_nothing(sharder):
    program = graph(node("same", "assign", x="x"), moved("other", "same", (2,), ".0"), outputs=("same", "other"))
    inputs, cuts = {"x": Spec("float32", (4, 6))}, layouts((2,), x="0.")
    plan = sharder.plan(program, inputs, cuts)
    assert [output.layout for output in plan.outputs.values()] == [layout((2,), "0."), layout((2,), ".0")]
    assert sharder.explain(plan) == {"kernels": [], "peak_memory": 0, "collectives": []}
    assert execute(sharder, program, inputs, cuts) == {"same": inputs["x"], "other": inputs["x"]}
    with pytest.raises(Invalid, match="no data"):
        sharder.plan(graph(node("y", "exp", x="x")), inputs, cuts)


def test_whole_tensors_go_in_and_come_out(sharder):
    program = graph(
        node("sum", "add", x="x", y="y"), node("parts", "split", {"num_or_sections": 2, "axis": 1}, x="sum")
    )
    inputs = {"x": Untyped(list(range(6)), (3, 2)), **tensors(y=np.full((3, 2), 10, np.int16))}
    parts = execute(sharder, program, inputs, layouts((2, 2), x=".0", y="1.+0"))["parts"]
    assert [part.numpy().tolist() for part in parts] == [[[10], [12], [14]], [[11], [13], [15]]]


def test_a_bad_index_on_one_rank_fails_the_request_with_the_size_of_the_whole(sharder):
    program, cuts = Program.of_op("embedding", {"x": "x", "weight": "w"}, {}), layouts((2, 2), x="0", w="1.")
    with pytest.raises(InvalidData, match="embedding: id 9 is outside an axis of size 9"):
        execute(sharder, program, tensors(x=np.array([0, 1, 2, 9]), w=normal(9, 4)), cuts)
    out = execute(sharder, program, tensors(x=np.array([0, 4, 5, 8]), w=normal(9, 4)), cuts)["out"]
    np.testing.assert_array_equal(out.numpy(), normal(9, 4)[[0, 4, 5, 8]])


def test_a_repeated_request_is_not_planned_again(sharder):
    program, cuts = graph(node("y", "assign", x="x")), layouts((2,), x="0")
    assert sharder.cached(program, elsewhere(x=(4,)), cuts) is None
    plan = sharder.plan(program, elsewhere(x=(4,)), cuts)
    assert sharder.cached(program, elsewhere(x=(4,)), layouts((2,), x="0")) is plan
    assert sharder.rank(plan, 1) is sharder.rank(plan, 1)
    assert sharder.cached(program, elsewhere(x=(4,)), layouts((2,), x=".")) is None


def test_one_process_refuses_a_mesh_that_is_too_large(sharder):
    with pytest.raises(TooLarge, match="has 8192 ranks"):
        execute(sharder, graph(node("y", "assign", x="x")), tensors(x=normal(4)), layouts((8192,), x="0"))
