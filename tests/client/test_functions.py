import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anyshape
from anyshape import Spec, ops

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def test_named_dimensions_are_traced_once_and_sent_by_id(client, sent):
    traced = []

    @client.function(x=["B", 3])
    def mean_row(x):
        traced.append(x.shape)
        return {"mean": x.sum(axis=0) / x.shape[0], "flat": x.reshape([3 * x.shape[0]]), "last": x[-1]}

    for rows in (2, 5, 1):
        x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
        got = mean_row(x)
        assert_allclose(got["mean"], x.mean(axis=0))
        assert_array_equal(got["flat"], x.ravel())
        assert_array_equal(got["last"], x[-1])
    assert str(traced) == "[(B, 3)]"
    assert ["graph" in request for request in sent] == [True, False, False]
    with pytest.raises(anyshape.Invalid, match=r"\[3, 2\]"):
        mean_row(X.T)


def test_other_shapes_and_plain_arguments_get_traces_of_their_own(client):
    traced = []

    @client.function
    def scaled(x, factor=2):
        traced.append(factor)
        return x * factor

    for x, factor in [(X, 2), (X + 1, 2), (X.T, 2), (X, 3), (X, np.float32(4)), (X, np.float32(5))]:
        assert_array_equal(scaled(x, factor=factor), x * factor)
    assert len(traced) == 4


def test_a_forgotten_graph_is_sent_again(client, sent):
    total = client.put(X)
    add = client.function(lambda x: total.update(total + x))
    add(X)
    add.graph(X).id = "0" * 32
    add(X)
    assert ["graph" in request for request in sent[-2:]] == [False, True]
    assert_array_equal(total, 3 * X)


def test_updates_happen_together_or_not_at_all(client):
    a, b = client.put(X), client.put(-X)

    @client.function
    def swap(rows):
        a.update(b)
        b.update(a[rows])
        return a

    with pytest.raises(anyshape.Invalid):
        swap(np.array([0, 7]))
    assert_array_equal(client.fetch([a, b]), [X, -X])
    assert_array_equal(swap(np.array([1, 0])), X)
    assert_array_equal(client.fetch([a, b]), [-X, X[::-1]])


def test_an_argument_can_grow_on_the_server(client):
    @client.function(log=["N", 3])
    def append(log, row):
        log.update(longer := ops.concat([log, row[None]]))
        return longer

    log = client.put(X[:0])
    assert [append(log, row).shape for row in X] == [(1, 3), (2, 3)]
    assert log.shape == (2, 3)
    assert_array_equal(log, X)
    with pytest.raises(anyshape.Invalid, match="not a resident"):
        append(X, X[0])


def test_a_closed_over_tensor_may_change_its_shape(client):
    w = client.put(X)
    rows = client.function(lambda: ops.full([], len(w)))
    assert rows() == 2
    w.update(X.T)
    assert rows() == 3


def test_a_repeated_call_takes_each_argument_as_it_is_now(client):
    @client.function
    def mixed(a, b, *, c):
        return a - 2 * b[0] + 3 * b[1] - 5 * c

    first, second = client.put(X), client.put(-X)
    for x, y in [(X, X), (X + 1, X * 3), (X, first), (X, second), (X + 2, second)]:
        assert_array_equal(mixed(c=x, b=[y, x + 7], a=y), -np.asarray(y) + 3 * (x + 7) - 5 * x)
    first.update(X[:1])
    assert_array_equal(mixed(c=X, b=[first, X + 7], a=first), -X[:1] + 3 * (X + 7) - 5 * X)
    del first, second, y
    assert client.tensors() == {}


def test_a_repeated_update_corrects_a_handle_that_changed_meanwhile(client):
    w = client.put(X)
    reset = client.function(lambda x: w.update(x))
    for _ in range(3):
        reset(X)
    w.update(X.T)
    reset(X)
    assert w.shape == X.shape


def test_functions_are_differentiated_and_inlined(client, sent):
    @client.function(x=["B", 3])
    def loss(weights, x):
        return (x * weights["scale"] + weights["shift"]).square().sum()

    weights = {"scale": X[0], "shift": client.put(X[1])}
    inner = X * X[0] + X[1]
    value, gradients = loss.value_and_grad("weights")(weights, X)
    assert_allclose(value, (inner**2).sum())
    assert_allclose(gradients["scale"], (2 * inner * X).sum(axis=0))
    assert_allclose(gradients["shift"], (2 * inner).sum(axis=0))
    sent.clear()
    assert_allclose(client.function(lambda x: loss(weights, x) + 1)(X), value + 1)
    assert len(sent) == 1


def test_a_lazy_argument_is_computed_first(client):
    assert_array_equal(client.function(lambda x: x)(client.put(X).T), X.T)
    assert client.tensors() == {}


def test_a_list_takes_a_shape_for_each_item(client):
    join = client.function(lambda parts: ops.concat(parts), parts=[["M"], ["N"]])
    assert join([X[0], X[1, :0]]).tolist() == [1, 2, 3]
    assert client.infer(join.graph([Spec("int8", [1]), Spec("int8", [1])])).outputs == [Spec("int8", ["M + N"])]
    with pytest.raises(anyshape.Invalid, match="2 shapes"):
        join([X[0]])


@pytest.mark.parametrize(
    ("python", "shapes", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, {}, "no values"),
        (lambda x: None, {}, "neither returns nor updates"),
        (lambda x: x, {"y": [2]}, "'y'"),
        (lambda x: x, {"x": ["B +", 3]}, "cannot read"),
        (lambda x: x, {"x": [-1, 3]}, "give a name"),
        (lambda x: x.reshape(["Q"]), {}, "Q"),
    ],
)
def test_misuse_is_explained(client, python, shapes, cause):
    with pytest.raises(anyshape.Invalid, match=cause):
        client.function(python, **shapes)(X)
