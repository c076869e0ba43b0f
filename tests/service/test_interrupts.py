import pytest

from anyshape.limits import Limits
from anyshape.workers import Caller
from anyshape_kernels.errors import Cancelled
from anyshape_kernels.runtime.cache import KernelCache
from tests.service.calls import graph, node, op, problem

pytestmark = pytest.mark.anyio

LONG = graph(*(node(f"n{k + 1}", "softmax", x=f"n{k}") for k in range(5000)), outputs=[]) | {"inputs": {"n0": [1.5]}}


def tangled(k):
    """Few characters that take long to simplify."""
    return f"min({', '.join(f'A{k} // (B + {j}) - C // D{j % 3}' for j in range(12))})"


@pytest.mark.parametrize("limits", [Limits(run_seconds=0.01)])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/infer", op("concat", x=[{"dtype": "float32", "shape": [tangled(k)]} for k in range(1000)])),
        ("/v1/infer", LONG),
        ("/v1/execute", LONG),
    ],
    ids=["expressions", "nodes", "execute"],
)
async def test_a_trace_is_stopped_at_the_time_limit(client, path, body):
    assert problem(await client.post(path, json=body), 413, "tracing", "0.01 s")["code"] == "run_time_exceeded"


async def test_compiling_stops_at_the_next_kernel_when_the_caller_leaves(service, tmp_path):
    caller, cache, loaded = Caller(), KernelCache(tmp_path), []

    def load_two():
        loaded.append(cache.module("wanted = 1").wanted)
        caller.stop[0] = 1
        loaded.append(cache.module("wanted = 0").wanted)

    with pytest.raises(Cancelled):
        await service.workers.compile(caller, load_two)
    assert loaded == [1]
