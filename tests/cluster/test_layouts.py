"""Layouts through the HTTP API, with ranks in the server's process and on MPI."""

import numpy as np
import pytest

import anyshape
from examples.decoding import Decoder
from examples.llama import Llama
from examples.tensor_parallel import tensor_parallel
from tests.cluster.ranks import BUDGET, array, cut, dist, get, put
from tests.examples import tiny_llama
from tests.service.calls import execute, execute_binary, graph, node, ok, op, out, problem, ref, tensor, upload
from tests.serving import binary_reply, wait_for

X = np.arange(28.0).reshape(7, 4)
ROWS, COLUMNS, WHOLE = dist([3], [0, -1]), dist([3], [-1, 0]), dist([3], [-1, -1])


def spec(shape, layout=None):
    return {"dtype": "float32", "shape": shape} | ({"dist": layout} if layout else {})


def test_infer_gives_layouts_and_what_they_require(alone):
    request = op("matmul", x=spec(["B", 4], COLUMNS), y=spec([4, 5]))
    reply = ok(alone.http.post("/v1/infer", json=request))
    assert reply["outputs"]["out"] == spec(["B", 5], dist([3], [-1, -1], [0]))
    assert reply["required"] == {"x": COLUMNS, "y": ROWS}

    inputs = {"parts": [spec([7, 4], ROWS), spec([7, 2])]}
    request = graph(node("joined", "concat", {"axis": 1}, x="parts"), outputs=["joined"]) | {"inputs": inputs}
    reply = ok(alone.http.post("/v1/infer", json=request))
    assert reply["values"] == reply["outputs"] == {"joined": spec([7, 6], ROWS)}
    assert reply["required"] == {"parts": {"items": [ROWS, ROWS]}}
    assert reply["required_by"] == {"joined": {"x": {"items": [ROWS, ROWS]}}}


def test_explain_costs_a_mesh_of_any_size(either):
    request = op("reshard", {"dist": dist([1024], [-1, -1])}, x=spec([4096, 8], dist([1024], [0, -1])))
    (collective,) = ok(either.post("/v1/explain", json=request))["collectives"]
    assert (collective["kind"], collective["bytes"]) == ("all_gather", 1023 * 4096 * 8 * 4)


def test_every_route_takes_and_gives_whole_tensors(either):
    want = tensor(2 * X) | {"dist": ROWS}
    assert out(execute(either, op("add", x=cut(X, [3], [0, -1]), y=X.tolist()))) == want
    assert out(either.post("/v1/ops/add/execute", json={"x": cut(X, [3], [0, -1]), "y": tensor(X)})) == want
    embedded = graph(node("out", "add", x=cut(X, [3], [0, -1]), y="y"), outputs=["out"])
    assert out(execute(either, embedded, inputs={"y": tensor(X)})) == want

    x = np.float32(X)
    arrays, reply = binary_reply(execute_binary(either, op("add", x={"dist": ROWS}), x=x, y=x))
    assert np.array_equal(arrays["out"], 2 * X) and reply["outputs"]["out"]["dist"] == ROWS
    request = op("concat", {"axis": 1}, x={"items": [{"dist": ROWS}, {}]})
    arrays, _ = binary_reply(execute_binary(either, request, **{"x.0": x, "x.1": x}))
    assert np.array_equal(arrays["out"], np.hstack([X, X]))
    problem(execute_binary(either, op("add", x=spec([4, 7], ROWS)), x=x, y=x), 422, "[7, 4]", "[4, 7]")


def test_an_uninitialised_tensor_keeps_its_layout(either):
    assert out(execute(either, op("assign", x=spec([7, 4], ROWS)))) == spec([7, 4], ROWS)
    assert out(execute(either, op("reshard", {"dist": COLUMNS}, x=spec([7, 4], ROWS)))) == spec([7, 4], COLUMNS)
    problem(either.put("/v1/tensors/none", json=spec([7, 4], ROWS)), 422, "no data")
    assert put(either, "empty", spec([0, 4], ROWS))["dist"] == ROWS
    assert get(either, "empty/shards/2").shape == (0, 4)


def test_a_resident_stays_in_pieces(either):
    assert put(either, "a/b", cut(X, [3], [-1, 0])) == spec([7, 4], COLUMNS) | ref("a/b")
    assert ok(either.get("/v1/tensors"))["tensors"]["a/b"]["dist"] == COLUMNS
    assert ok(either.get("/v1/tensors/a/b")) == tensor(X) | {"dist": COLUMNS}
    for rank, piece in enumerate([X[:, :2], X[:, 2:], X[:, 4:]]):
        assert np.array_equal(get(either, f"a/b/shards/{rank}"), piece)
    for rank in (3, -1):
        problem(either.get(f"/v1/tensors/a/b/shards/{rank}"), 422, "0 to 2")
    problem(either.get("/v1/tensors/a/c/shards/0"), 404, "a/c")

    stored = out(execute(either, op("reshard", {"dist": ROWS}, x=ref("a/b")), store={"out": "a/b"}))
    assert stored["dist"] == ROWS and np.array_equal(get(either, "a/b/shards/2"), X[6:])
    ok(execute(either, op("split", {"num_or_sections": 2, "axis": 1}, x=ref("a/b")), store={"out": "half"}))
    assert np.array_equal(get(either, "half.1/shards/1"), X[3:6, 2:])
    problem(execute(either, op("assign", x=ref("a/b") | {"dist": COLUMNS})), 422, "has the layout", "reshard")


def test_a_plain_resident_is_replicated_as_it_now_is(either):
    put(either, "rows", cut(X, [3], [0, -1]))
    put(either, "plain", tensor(X))
    problem(either.get("/v1/tensors/plain/shards/0"), 422, "no layout")
    ok(execute(either, op("reshard", {"dist": WHOLE}, x=ref("plain")), store={"out": "before"}))
    for step in range(3):
        for _ in range(2):
            assert np.array_equal(array(out(execute(either, op("add", x=ref("rows"), y=ref("plain"))))), 2 * X + step)
        ok(execute(either, op("add", x=ref("plain"), y=1), store={"out": "plain"}))
    assert np.array_equal(get(either, "before"), X)


def test_a_bad_index_on_one_rank_stores_nothing(either):
    put(either, "kept", cut(X, [3], [0, -1]))
    nodes = [
        node("new", "add", x=ref("kept"), y=1),
        node("found", "embedding", x="ids", weight=tensor(X)),
        node("all", "reshard", {"dist": WHOLE}, x="found"),
    ]
    request = graph(*nodes, outputs=["new", "all"]) | {"store": {"new": "kept"}}
    for ids in ([9, 1, 2], [0, 1, 9]):
        refusal = problem(execute(either, request, inputs={"ids": cut(ids, [3], [0], dtype="int64")}), 422, "9")
        assert refusal["node"] == "found"
    assert np.array_equal(get(either, "kept"), X)
    reply = execute(either, request, inputs={"ids": cut([6, 0, 3], [3], [0], dtype="int64")})
    assert np.array_equal(array(out(reply, "all")), X[[6, 0, 3]]) and np.array_equal(get(either, "kept"), X + 1)


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        (dist([3], [0]), ["[7, 4]", "dims_mapping [0]"]),
        (dist([3], [0, -1], [0]), ["used twice"]),
        (dist([2], [0, -1]), ["[2]", "[3]"]),
        ({"mesh": [3], "dims_mapping": [0, -1]}, ["inputs.y", "mesh must be an object"]),
    ],
)
def test_wrong_layouts_are_refused(alone, layout, words):
    for path in ("/v1/infer", "/v1/execute", "/v1/explain"):
        problem(
            alone.http.post(path, json=op("add", x=cut(X, [3], [0, -1]), y=tensor(X) | {"dist": layout})), 422, *words
        )


def test_only_a_real_cluster_bounds_the_mesh(alone, cluster):
    request = op("add", x=cut(X, [2, 2], [0, 1]), y=1)
    assert np.array_equal(array(out(execute(alone.http, request))), X + 1)
    problem(execute(cluster.http, request), 422, "[2, 2]", "4 ranks", "has 3")
    assert np.array_equal(array(out(execute(cluster.http, op("add", x=cut(X, [2], [0, -1]), y=1)))), X + 1)


def test_pieces_count_against_the_budget(either):
    def resident():
        return ok(either.get("/v1/info"))["memory"]["resident"]

    count, before = BUDGET // 16, resident()
    ok(upload(either, big=np.ones(count, np.float32)))
    # More than the budget in all, so the ranks must free what is replaced.
    for _ in range(6):
        ok(execute(either, op("reshard", {"dist": dist([2], [-1])}, x=ref("big")), store={"out": "big"}))
        ok(execute(either, op("reshard", {"dist": dist([2], [0])}, x=ref("big")), store={"out": "big"}))
    assert 4 * count <= resident() - before < 5 * count
    both = graph(
        node("a", "expand", {"shape": [5, count]}, x=ref("big")), node("b", "add", x="a", y=1), outputs=["a", "b"]
    )
    assert execute(either, both, store={"a": "a", "b": "b"}).status_code in (413, 507)
    either.delete("/v1/tensors/big")
    wait_for(lambda: resident() == before, "the memory")


def test_a_language_model_gives_the_same_tokens_tensor_parallel(cluster):
    prompt = [5, 1, 20, 7, 7, 13]
    with anyshape.connect(cluster.url) as client:
        decoder = Decoder(Llama(client, tiny_llama.CONFIG, tiny_llama.FILE, tensor_parallel(3)))
        assert list(decoder.greedy(prompt, 8, None)) == tiny_llama.greedy(prompt, 8, None)
        assert decoder.cache[0].dist == tensor_parallel(3)("cache")
