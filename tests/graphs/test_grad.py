import numpy as np
import pytest

from anyshape_kernels.errors import Invalid, TooLarge
from anyshape_kernels.tracing import Described, infer, tracer
from anyshape_kernels.untyped import Untyped
from tests.compiler.graphs import graph, node, normal, run, tensors
from tests.ops.judge import assert_close

X = normal(5)


def gradients(engine, *nodes, wrt, inputs=None):
    program = graph(*nodes, node("loss", "sum", x=nodes[-1].name), node("g", "grad", of="loss", wrt=wrt))
    return [g.numpy() for g in engine.execute(program, inputs or tensors(x=X))["g"]]


@pytest.mark.parametrize("same", [node("a", "assign", x="x"), node("a", "reshape", {"shape": [5]}, x="x")])
def test_a_node_that_does_nothing_has_a_gradient_of_its_own(engine, same):
    of_x, of_a = gradients(engine, same, node("y", "multiply", x="a", y="x"), wrt=["x", "a"])
    assert_close(of_x, 2 * X)
    assert_close(of_a, X)


def test_equal_nodes_have_gradients_of_their_own(engine):
    nodes = node("a", "neg", x="x"), node("b", "neg", x="x"), node("y", "subtract", {"alpha": 3}, x="a", y="b")
    for got, slope in zip(gradients(engine, *nodes, wrt=["a", "b", "x"]), (1, -3, 2), strict=True):
        assert_close(got, np.full(5, slope))


def test_items_of_a_list_have_gradients_and_what_is_unused_has_zeros(engine):
    nodes = node("parts", "split", {"num_or_sections": [2, 3]}, x="x"), node("y", "square", x="parts.1")
    first, second = gradients(engine, *nodes, wrt="parts")
    assert_close(first, np.zeros(2))
    assert_close(second, 2 * X[2:])


def test_gradients_have_gradients_and_stop_gradient_has_none(engine):
    program = graph(
        node("fixed", "stop_gradient", x="x"),
        node("sine", "sin", x="x"),
        node("y", "multiply", x="sine", y="fixed"),
        node("first", "grad", of="y", wrt="x"),
        node("second", "grad", of="first", wrt="x"),
        outputs=("first", "second"),
    )
    found = run(engine, program, x=np.array(0.7, np.float32))
    assert_close(found["first"], 0.7 * np.cos(0.7))
    assert_close(found["second"], -0.7 * np.sin(0.7))


def test_data_with_no_dtype_has_a_gradient_in_the_dtype_it_is_used_as(engine):
    whole = {"x": Untyped([1, 2, 3, 4, 5], (5,))}
    [alone] = gradients(engine, node("y", "multiply", x="x", y="x"), wrt=["x"], inputs=whole)
    assert alone.dtype == np.float32 and alone.tolist() == [2, 4, 6, 8, 10]
    w = X.astype(np.float64)
    [beside] = gradients(engine, node("y", "multiply", x="x", y="w"), wrt=["x"], inputs=whole | tensors(w=w))
    np.testing.assert_array_equal(beside, w, strict=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (node("g", "grad", of="x", wrt=["x"]), r"of must be 0-d, but has the shape \[N\]"),
        (node("g", "grad", of="count", wrt=["x"]), "of must be a float tensor, but is int64"),
        (node("g", "grad", of="loss", wrt=["count"]), "wrt must be a float tensor, but is int64"),
        (node("g", "grad", of="loss", wrt=[2.0]), "wrt must be a float tensor"),
        (node("g", "grad", of=["loss"], wrt=["x"]), "but is a list"),
        (node("g", "grad", of="loss"), "wrt is missing"),
        (node("g", "grad", of="loss", wrts=["x"]), "did you mean 'wrt'"),
        (node("g", "grad", {"axis": 0}, of="loss", wrt=["x"]), "no attribute 'axis'"),
    ],
)
def test_a_wrong_grad_is_refused(call, words):
    inputs = {"x": Described("float32", ("N",)), "count": Described("int64", ())}
    with pytest.raises(Invalid, match=f"^node 'g' \\(grad\\).*{words}"):
        infer(graph(node("loss", "sum", x="x"), call), inputs)


def test_a_chain_of_twenty_thousand_nodes_is_differentiated_once_for_all_its_grad_nodes():
    chain = [node(f"n{k + 1}", "sin", x=f"n{k}") for k in range(20_000)]
    grads = [node(f"g{k}", "grad", of="loss", wrt=f"n{k}") for k in range(0, 20_000, 10)]
    x = Described("float32", ("B", 8))
    program = graph(*chain, node("loss", "sum", x="n20000"), *grads, outputs=("g0",))
    assert infer(program, {"n0": x}).outputs == {"g0": x}


def test_a_tower_of_gradients_is_refused_before_it_fills_the_memory(monkeypatch):
    monkeypatch.setattr(tracer, "MAX_PRIMITIVES", 2000)
    tower = [node(f"g{k + 1}", "grad", of=f"g{k}", wrt="x") for k in range(100)]
    with pytest.raises(TooLarge, match="limit of 2000 primitives"):
        infer(graph(node("g0", "tanh", x="x"), *tower), {"x": Described("float32", ())})
