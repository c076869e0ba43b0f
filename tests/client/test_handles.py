import operator
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anyshape
from anyshape import Spec, ops

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
CUBE = np.arange(60).reshape(3, 4, 5)


def test_an_expression_is_one_request(client, sent):
    h, w = client.put(X / 10), client.put(X.T)
    sent.clear()
    lazy = (h @ w).softmax()
    assert (lazy.dtype, lazy.shape, sent) == ("float32", (2, 2), [])
    powers = np.exp(X / 10 @ X.T)
    assert_allclose(lazy.numpy(), powers / powers.sum(1, keepdims=True), rtol=1e-5)
    assert len(sent) == 1
    assert len(client.explain((h * 2 + 1).softmax())["kernels"]) == 1


def test_a_mismatch_is_raised_at_the_line_that_made_it(client, sent):
    h = client.put(X)
    with pytest.raises(anyshape.Invalid, match=r"matmul.*\[2, 3\]") as caught:
        _ = h @ h
    assert traceback.extract_tb(caught.tb)[0].line == "_ = h @ h"
    assert caught.value.code == "invalid_shape" and len(sent) == 1


def test_a_bad_index_names_the_line_that_used_it(client):
    picked = client.put(X)[np.array([5])]
    with pytest.raises(anyshape.Invalid) as caught:
        picked.numpy()
    line = test_a_bad_index_names_the_line_that_used_it.__code__.co_firstlineno + 1
    assert f"{__file__}, line {line}" in caught.value.__notes__[0]


def test_operators_are_numpys(client):
    names = "add sub mul truediv floordiv mod pow lt le gt ge eq ne"
    functions = [getattr(operator, name) for name in names.split()]

    def results(x):
        pairs = [(x, 2), (X[::-1], x)]
        logic = [~(x > 2), (x > 2) & (x < 5), (x > 4) | (x < 2), (x > 2) ^ (x > 4)]
        return [*(function(*pair) for function in functions for pair in pairs), *logic, -x, abs(-x), X.T @ x, x.T]

    for got, want in zip(client.fetch(results(client.put(X))), results(X)):
        assert_allclose(got, want, rtol=1e-6, strict=True)


def test_bitwise_operators_refuse_integers():
    with pytest.raises(anyshape.Invalid, match="int64"):
        ops.arange(4) & 1


def test_indexing_is_numpys(client):
    s = np.s_
    keys = [s[1], s[-1, 2], s[1, 2, 3], s[:, 1:3], s[::-1], s[..., ::-2], s[5:], s[None, 1, ..., None], s[:, None, -1]]
    keys += [s[2:0:-1, :-1], s[-9:9], s[()], s[:, [3, 0, -1]], s[np.int64(2)]]
    cube = client.put(CUBE)
    for key, got in zip(keys, client.fetch([cube[key] for key in keys])):
        assert_array_equal(got, CUBE[key], strict=True, err_msg=str(key))
    assert [row.shape for row in cube] == [(4, 5)] * 3


@pytest.mark.parametrize("key", [3, -4, (0, 0, 0, 0), (..., ...), ([0], [0]), slice(0, 1, 0), 1.5, CUBE > 0])
def test_bad_indices_are_refused_at_once(key):
    with pytest.raises(anyshape.Invalid):
        ops.assign(CUBE)[key]


def test_a_dropped_handle_is_freed_unless_it_is_named(client):
    unnamed, named = client.put(X), client.put(X, "a/b c?")
    lazy = unnamed + 1
    del unnamed, named
    assert len(client.tensors()) == 2
    assert_array_equal(lazy, X + 1)
    del lazy
    assert client.tensors() == {"a/b c?": Spec("float32", [2, 3])}
    client.tensor("a/b c?").delete()
    assert client.tensors() == {}


def test_closing_frees_what_has_no_name(client):
    with anyshape.connect(client.url) as other:
        kept = other.put(X), other.put(X, "named")
        with pytest.raises(anyshape.Invalid, match="different clients"):
            kept[0] + client.tensor("named")
    assert list(client.tensors()) == ["named"]
    with pytest.raises(anyshape.TransportError, match="closed"):
        kept[1].numpy()


def test_an_update_is_seen_by_every_handle_of_the_name(client):
    first, second = client.put(X, "w"), client.tensor("w")
    first.update(ops.concat([first, first]))
    assert second.shape == (4, 3)
    assert_array_equal(second, np.concatenate([X, X]))
    with pytest.raises(anyshape.Invalid, match="resident"):
        (first + 1).update(X)


def test_fetch_keeps_the_form_and_allows_repeats(client):
    h = client.put(X)
    values, indices = h.topk(1)
    got = client.fetch({"same": (h, h), "top": [values, indices, values], "note": "text"})
    assert [x.tolist() for x in got["top"]] == [[[3], [6]], [[2], [2]], [[3], [6]]]
    assert got["note"] == "text" and isinstance(got["same"], tuple)
    assert_array_equal(client.reshape(h, [-1]), X.ravel())


def test_a_long_chain_needs_no_recursion(client):
    total = client.put(X)
    for _ in range(3000):
        total = total.assign()
    assert_array_equal(total, X)


def test_gradients_of_an_expression(client):
    weights = {"a": client.put(X), "unused": client.put(X[0])}
    got = client.fetch(anyshape.grad(weights["a"].square().sum(), weights))
    assert (got["a"].tolist(), got["unused"].tolist()) == ((2 * X).tolist(), [0, 0, 0])


def test_specs_stand_for_tensors(client):
    assert str(ops.reshape(Spec("int8", ["B", 8, 3]), [-1, 8]).spec) == "int8[3*B, 8]"
    product = ops.matmul(Spec(np.float32, ["B", "K"]), client.put(X))
    assert client.infer(product) == ([Spec("float32", ["B", 3])], ["K == 2"])
    with pytest.raises(anyshape.Invalid, match="no values"):
        product.numpy()
