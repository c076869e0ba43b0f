import numpy as np
import pytest
from ml_dtypes import bfloat16

from anyshape_kernels.compiler.fuse import MOST_STORES
from anyshape_kernels.errors import InvalidData
from anyshape_kernels.program import Program
from tests.compiler.graphs import graph, kernels, node, normal, run, tensors

HAND_WRITTEN_NORM = graph(
    node("square", "multiply", x="x", y="x"),
    node("mean", "mean", {"axis": -1, "keepdim": True}, x="square"),
    node("shifted", "add", x="mean", y=1e-5),
    node("scale", "rsqrt", x="shifted"),
    node("unit", "multiply", x="x", y="scale"),
    node("out", "multiply", x="unit", y="w"),
)


@pytest.mark.parametrize(
    ("op", "names"),
    [
        ("swiglu", ["x"]),
        ("swiglu_grad", ["x", "y", "out_grad"]),
        ("softmax", ["x"]),
        ("softmax_grad", ["x", "out_grad"]),
        ("log_softmax_grad", ["x", "out_grad"]),
    ],
)
def test_an_op_of_many_primitives_is_one_kernel(engine, op, names):
    program = Program.of_op(op, {name: name for name in names}, {})
    assert len(kernels(engine, program, **{name: normal(3, 5, 34) for name in names})) == 1


def test_a_norm_written_by_hand_is_one_kernel_with_no_temporary(engine):
    x, w = normal(3, 5, 67), normal(67)
    plan = engine.explain(HAND_WRITTEN_NORM, tensors(x=x, w=w))
    assert [set(kernel["nodes"]) for kernel in plan["kernels"]] == [{call.name for call in HAND_WRITTEN_NORM.calls}]
    assert plan["peak_memory"] == x.nbytes
    want = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w
    np.testing.assert_allclose(run(engine, HAND_WRITTEN_NORM, x=x, w=w)["out"], want, rtol=1e-5)


@pytest.mark.parametrize("awaited", [False, True])
def test_a_total_joins_its_first_reader_unless_another_waits_for_it(engine, awaited):
    rows = {"axis": -1, "keepdim": True}
    program = graph(
        node("peak", "max", rows, x="x"),
        node("early", "matmul", {"transpose_x": True}, x="peak" if awaited else "y", y="y"),
        node("total", "sum", rows, x="y"),
        node("shifted", "subtract", x="x", y="peak"),
        node("scaled", "multiply", x="y", y="total"),
        node("out", "add", x="shifted", y="scaled"),
        outputs=("out", "early"),
    )
    x, y = normal(2, 5, 67)
    assert len(kernels(engine, program, x=x, y=y)) == 2 + awaited
    out, peak = run(engine, program, x=x, y=y), x.max(-1, keepdims=True)
    np.testing.assert_allclose(out["out"], x - peak + y * y.sum(-1, keepdims=True), atol=1e-4)
    np.testing.assert_allclose(out["early"], (peak if awaited else y).T @ y, atol=1e-4)


def test_loops_with_many_results_stay_apart(engine):
    nodes = [node(f"{name}_total", "sum", {"axis": 1, "keepdim": True}, x=name) for name in "xy"]
    many = [node(f"{name}{k}", "add", x=f"{name}_total", y=float(k)) for name in "xy" for k in range(MOST_STORES - 4)]
    last = [node(f"{name}_part", "multiply", x=name, y=f"{name}_total") for name in "xy"]
    last.append(node("out", "add", x="x_part", y="y_part"))
    program = graph(*nodes, *many, *last, outputs=(*(each.name for each in many), "out"))
    assert len(kernels(engine, program, x=normal(5, 67), y=normal(5, 67))) == 2


def test_dead_and_repeated_nodes_are_dropped(engine):
    program = graph(
        node("dead", "sin", x="x"),
        node("once", "exp", x="x"),
        node("again", "exp", x="x"),
        node("out", "add", x="once", y="again"),
    )
    (kernel,) = kernels(engine, program, x=normal(40))
    assert kernel["source"].count("exp(") == 1
    assert "sin(" not in kernel["source"]


def test_a_cast_and_a_transpose_are_read_in_place_by_matmul(engine):
    program = graph(
        node("wide", "cast", {"dtype": "float32"}, x="w"),
        node("turned", "transpose", {"perm": [1, 0]}, x="wide"),
        node("out", "matmul", x="x", y="turned"),
    )
    x, w = normal(2, 1024), normal(2048, 1024, dtype=bfloat16)
    plan = engine.explain(program, tensors(x=x, w=w))
    assert len(plan["kernels"]) == 1
    assert plan["peak_memory"] < w.nbytes / 2
    np.testing.assert_allclose(run(engine, program, x=x, w=w)["out"], x @ w.astype(np.float64).T, atol=1e-3)


def test_buffers_are_reused_along_a_chain(engine):
    nodes = [node(f"h{k + 1}", "matmul", x=f"h{k}", y="w") for k in range(50)]
    x = normal(4096, 64)
    assert engine.explain(graph(*nodes), tensors(h0=x, w=normal(64, 64)))["peak_memory"] < 5 * x.nbytes


def test_a_chain_of_twenty_thousand_nodes_runs(engine):
    nodes = [node(f"h{k + 1}", "add", x=f"h{k}", y=1.0) for k in range(20_000)]
    assert run(engine, graph(*nodes), h0=np.arange(3, dtype=np.float32))["h20000"].tolist() == [20_000, 20_001, 20_002]


def test_source_holds_no_text_or_number_of_the_caller(engine):
    program = graph(node("import os", "scale", {"scale": 98765.0, "bias": 4321.0}, x="secret"))
    (kernel,) = kernels(engine, program, secret=normal(777))
    assert not [text for text in ("import os", "secret", "98765", "4321", "777") if text in kernel["source"]]


@pytest.mark.parametrize(("shape", "axis"), [((2, 300_001), 1), ((70_001, 5), 0), ((3, 9_001, 70), 1), ((5, 4_500), 0)])
def test_row_programs_are_right_when_a_long_axis_is_split(engine, shape, axis):
    program = graph(node("out", "softmax", {"axis": axis}, x="x"))
    x = normal(*shape)
    exps = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(run(engine, program, x=x)["out"], exps / exps.sum(axis, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    "cut",
    [
        [node("out", "slice", {"axes": [0], "starts": [0], "ends": [1]}, x="rows")],
        [node("parts", "split", {"num_or_sections": 2}, x="rows"), node("out", "assign", x="parts.0")],
    ],
)
def test_a_bad_index_is_found_in_the_part_that_a_later_node_leaves_out(engine, cut):
    program = graph(node("rows", "embedding", x="ids", weight="table"), *cut)
    table = normal(2, 3)
    np.testing.assert_array_equal(run(engine, program, ids=np.array([1, 0]), table=table)["out"], table[1:])
    with pytest.raises(InvalidData, match=r"'rows'.* 7 "):
        run(engine, program, ids=np.array([1, 7]), table=table)


@pytest.mark.parametrize("op", ["isnan", "isinf", "isfinite"])
def test_a_bad_index_is_found_where_no_integer_could_change_the_result(engine, op):
    program, x = graph(node("picked", "gather", x="x", index="index"), node("out", op, x="picked")), np.arange(3)
    assert run(engine, program, x=x, index=np.array([2, 0]))["out"].tolist() == [op == "isfinite"] * 2
    with pytest.raises(InvalidData, match=" 7 "):
        run(engine, program, x=x, index=np.array([2, 7]))


def test_the_copy_of_a_view_is_credited_to_its_own_node(engine):
    program = graph(node("t", "transpose", {"perm": [1, 0]}, x="x"), node("e", "exp", x="y"), outputs=("t", "e"))
    assert [kernel["nodes"] for kernel in kernels(engine, program, x=normal(2, 3), y=normal(4))] == [["t"], ["e"]]


@pytest.mark.parametrize("shape", [(9, 257), (3, 1031), (2100, 2051)])
def test_rows_that_start_off_a_cache_line_and_results_that_are_streamed(engine, shape):
    program = graph(
        node("peak", "max", {"axis": 1, "keepdim": True}, x="x"),
        node("below", "subtract", x="x", y="peak"),
        node("shifted", "add", x="x", y="row"),
        outputs=("below", "shifted"),
    )
    x, row = normal(*shape), normal(shape[1])
    out = run(engine, program, x=x, row=row)
    np.testing.assert_array_equal(out["below"], x - x.max(1, keepdims=True))
    np.testing.assert_array_equal(out["shifted"], x + row)


@pytest.mark.parametrize("shape", [(5, 37), (5000, 3), (3, 5000)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_sum_from_the_end_is_one_kernel_and_right_whether_or_not_it_is_flipped_back(engine, shape, axis):
    x, along = normal(*shape, dtype=np.float64), {"axis": axis}
    nodes = node("a", "flip", along, x="x"), node("b", "cumsum", along, x="a"), node("c", "flip", along, x="b")
    totals = np.flip(x, axis).cumsum(axis)
    assert len(kernels(engine, graph(*nodes), x=x)) == 1
    np.testing.assert_allclose(run(engine, graph(*nodes), x=x)["c"], np.flip(totals, axis), atol=1e-10)
    np.testing.assert_allclose(run(engine, graph(*nodes[:2]), x=x)["b"], totals, atol=1e-10)


def test_the_gradient_of_a_norm_keeps_no_copy_of_its_input(engine):
    x, names = normal(100, 300), ("x", "weight", "bias", "out_grad")
    program = Program.of_op("layer_norm_grad", {name: name for name in names}, {"normalized_shape": [300]})
    given = tensors(x=x, weight=x[0], bias=x[0], out_grad=x)
    assert engine.explain(program, given)["peak_memory"] < 1.1 * x.nbytes
