"""How a graph's names, declarations and dimension names are read, and what is said when they are wrong."""

import numpy as np
import pytest

from anyshape_kernels.errors import Invalid, TooLarge
from anyshape_kernels.program import Program
from anyshape_kernels.tracing import MAX_NODES, Described, infer
from anyshape_kernels.untyped import Untyped
from tests.compiler.graphs import graph, node, normal, run


def floats(*shape):
    return Described("float32", shape)


def refusal(program, **inputs):
    with pytest.raises(Invalid) as caught:
        infer(program, inputs)
    return caught.value


TOP = node("top", "topk", {"k": 2}, x="x")
PARTS = node("parts", "split", {"num_or_sections": 2, "axis": 1}, x="x")


def test_results_are_named_after_their_node():
    joined = node("joined", "concat", {"axis": 1}, x=["top.values", "parts.1", "pair.0"])
    program = graph(TOP, PARTS, node("all", "stack", x="pair"), joined, outputs=("top", "parts", "joined", "x"))
    found = infer(program, {"x": floats("B", 6), "pair.0": floats("B", 1), "pair.1": floats("B", 1)})
    several = {"top.values": floats("B", 2), "top.indices": Described("int64", ("B", 2)), "parts": [floats("B", 3)] * 2}
    assert found.outputs == several | {"joined": floats("B", 6), "x": floats("B", 6)}
    assert found.values == several | {"joined": floats("B", 6), "all": floats(2, "B", 1)}


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("hidden", "exp", x="x"), node("y", "exp", x="hiden")], "did you mean 'hidden'?"),
        ([node("y", "exp", x="z"), node("z", "exp", x="x")], "'z' is not defined yet"),
        ([node("y", "exp", x="y")], "'y' is not defined yet"),
        ([node("y", "exp", x="x"), node("y", "sin", x="x")], "belongs to an earlier node"),
        ([node("x", "exp", x="x")], "belongs to an input"),
        ([PARTS, node("parts.0", "exp", x="x")], "belongs to an earlier node"),
        ([TOP, node("y", "exp", x="top")], "gives 'top.values', 'top.indices'"),
        ([TOP, node("y", "exp", x="top.value")], "gives 'top.values', 'top.indices'"),
        ([PARTS, node("y", "exp", x="parts.2")], "is a list of 2"),
        ([PARTS, node("y", "exp", x="parts")], "must be one tensor"),
        ([PARTS, node("y", "concat", x=["x", "parts"])], "'parts' is a list"),
        ([node("y", "exp", x="x.0")], "is a single tensor"),
        ([node("y", "SUM", x="x")], "did you mean 'sum'?"),
        ([node("y", "matmull", x="x")], "did you mean 'matmul'?"),
        ([node("y", "reshape", {"shape": ["Batches", 6]}, x="x")], "did you mean 'Batch'?"),
        ([node("y", "reshape", {"shape": ["Batch +", 6]}, x="x")], "cannot read the dimension 'Batch +'"),
        ([node("y", "reshape", {"shape": ["-1"]}, x="x")], "shape must be int[]"),
    ],
)
def test_a_wrong_name_is_blamed_on_its_node(nodes, words):
    error = refusal(graph(*nodes), x=floats("Batch", 6))
    blamed = next(call for call in nodes[::-1] if call.name == error.node)
    assert words in error.detail
    assert error.detail.startswith(f"node {blamed.name!r} (") and error.op == blamed.op


def test_an_unknown_output_is_refused():
    error = refusal(graph(node("loss", "sum", x="x"), outputs=("los",)), x=floats(2))
    assert error.field == "graph.outputs" and "did you mean 'loss'?" in error.detail


def test_an_error_names_the_op_and_in_a_graph_the_shapes_received():
    error = refusal(Program.of_op("reshape", {"x": "x"}, {"shape": [2, 0, -1]}), x=floats(0, 2))
    assert error.detail == "reshape: cannot reshape [0, 2] to [2, 0, -1]: the -1 could be any number"
    assert (error.op, error.node) == ("reshape", None)

    program = graph(node("a", "matmul", x="x", y="v"), node("b", "matmul", x="x", y="w"))
    error = refusal(program, x=floats("B", "K"), v=floats(64, 10), w=floats(32, 10))
    assert error.detail.startswith("node 'b' (matmul) on x float32[B, K], y float32[32, 10]: ")
    assert error.detail.endswith(", given that K == 64")


def test_declared_names_take_the_sizes_of_the_inputs(engine):
    heads = node("heads", "reshape", {"shape": ["B*(T + 1)", 2, "H"]}, x="x")
    program = graph(heads, x=("B", "T + 1", "2*H"))
    for b, t, h in [(2, 3, 4), (3, 5, 2), (1, 0, 1), (0, 2, 3)]:
        x = normal(b, t + 1, 2 * h)
        np.testing.assert_array_equal(run(engine, program, x=x)["heads"], x.reshape(b * (t + 1), 2, h), strict=True)
    assert infer(program, {"x": floats("N", 4, 8)}).outputs == {"heads": floats("4*N", 2, 4)}
    assert infer(program, {"x": floats(-1, 4, 8)}).outputs == {"heads": floats(-1, 2, 4)}


DECLARED = Program((node("z", "add", x="x", y="y"),), ("z",), {"x": floats("B", 4), "y": floats("B", "2*H")})


def test_infer_takes_the_declaration_of_an_input_that_is_left_out():
    assert infer(DECLARED, {}) == ({"z": floats("B", 4)}, {"z": floats("B", 4)}, ["H == 2"])
    assert infer(DECLARED, {"x": floats(3, 4)}).outputs == {"z": floats(3, 4)}


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (normal(2, 4), "its shape is [2, 4], but the graph declares [B, 2*H], where B is 3"),
        (normal(3, 5), "its shape is [3, 5], but the graph declares [B, 2*H]"),
        (normal(3), "its shape is [3], but"),
        (normal(3, 4, dtype=np.float64), "it is float64, but the graph declares float32"),
        (None, "declares the input 'y', which was not given"),
    ],
)
def test_an_input_must_fit_its_declaration(engine, y, words):
    with pytest.raises(Invalid) as caught:
        run(engine, DECLARED, x=normal(3, 4), **({} if y is None else {"y": y}))
    assert words in caught.value.detail and caught.value.field == "inputs.y"


def test_an_expression_in_an_input_may_not_be_negative():
    assert infer(Program.of_op("exp", {"x": "x"}, {}), {"x": floats("N - 2")}).constraints == ["2 <= N"]


def test_data_with_no_dtype_takes_one_for_each_use_unless_it_is_declared():
    program = graph(node("a", "add", x="half", y="w"), node("b", "add", x="byte", y="w"), outputs=("a", "b", "w"))
    inputs = {"half": Described("float16", (2,)), "byte": Described("uint8", (2,)), "w": Untyped([1, 2], (2,))}
    assert [x.dtype for x in infer(program, inputs).outputs.values()] == ["float16", "uint8", "int64"]
    declared = Program((), ("w",), {"w": ("float64", None)})
    assert infer(declared, inputs).outputs["w"].dtype == "float64"


def test_the_number_of_nodes_is_limited():
    with pytest.raises(TooLarge, match=str(MAX_NODES)):
        infer(graph(*[node("y", "exp", x="x")] * (MAX_NODES + 1)), {"x": floats(1)})


def test_dimensions_stay_short_through_many_layers():
    nodes, x = [], "x"
    for layer in range(40):
        nodes += [
            node(f"table{layer}", "slice", {"axes": [0], "starts": [0], "ends": ["T"]}, x="positions"),
            node(f"placed{layer}", "add", x=x, y=f"table{layer}"),
            node(f"heads{layer}", "reshape", {"shape": [0, 0, 2, 4]}, x=f"placed{layer}"),
            node(f"merged{layer}", "reshape", {"shape": ["B", "T", 8]}, x=f"heads{layer}"),
            node(f"x{layer}", "add", x=x, y=f"merged{layer}"),
        ]
        x = f"x{layer}"
    found = infer(graph(*nodes), {"x": floats("B", "T", 8), "positions": floats(512, 8)})
    assert found.outputs == {x: floats("B", "T", 8)}
    assert found.constraints == ["T <= 512"]


def test_a_named_size_must_fit_the_dtype_that_it_fills(engine):
    program = graph(node("out", "full", {"shape": [1], "fill_value": "B", "dtype": "int8"}), x=("B",))
    assert run(engine, program, x=normal(127))["out"].tolist() == [127]
    with pytest.raises(Invalid, match="128 does not fit int8"):
        run(engine, program, x=normal(128))


@pytest.mark.parametrize("call", [node("out", "unsqueeze", {"axis": [0]}, x="x"), node("out", "stack", x=["x", "x"])])
def test_no_result_passes_the_limit_on_rank(call):
    assert "33 dimensions" in refusal(graph(call), x=floats(*[1] * 32)).detail
