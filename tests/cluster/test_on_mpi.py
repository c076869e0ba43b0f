"""A sample of the sharding property tests, with real ranks and real collectives."""

import math
from contextlib import contextmanager

import numpy as np
import pytest

from anyshape.cluster import mpi_ranks
from anyshape.cluster.launcher import LocalLauncher
from anyshape.cluster.sharded import Order, Sharded
from anyshape.cluster.supervisor import Supervisor
from anyshape_kernels.program import Call, Program
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.sharding.sharder import Sharder
from anyshape_kernels.tensor import Tensor
from tests.cluster.ranks import needs_mpi
from tests.ops.test_table import ROUNDS, calls
from tests.sharding.samples import op_sample, reshard_samples

MESHES = [(2,), (3,), (4,), (2, 2)]
CALLS = [(gradient, call) for gradient in (False, True) for call in calls(gradient=gradient)]
SAMPLED = [CALLS[k] for k in np.random.default_rng(5).permutation(len(CALLS))[: 12 * ROUNDS]]


@contextmanager
def job(engine, count, memory):
    needs_mpi()
    supervisor = Supervisor(LocalLauncher(count, ["--device=cpu", f"--memory={memory}"]), engine.host_pool)
    try:
        yield mpi_ranks.MpiRanks(supervisor, engine.host_pool)
    finally:
        supervisor.close()


def run_and_keep(ranks, sharder, program, inputs, layouts, feeds):
    plan = sharder.plan(program, inputs, layouts)
    order = Order(plan, program, inputs, layouts, None, plan.outputs, {})
    kept, _ = ranks.run(order, feeds, np.zeros(1, np.int64))
    return {name: Sharded(out.dtype, out.shape, out.layout, 0, kept[name]) for name, out in plan.outputs.items()}


@pytest.fixture(scope="module")
def sharder(engine):
    return Sharder(engine)


@pytest.fixture(scope="module")
def ranks(engine):
    with job(engine, 4, "256MiB") as ranks:
        yield ranks


@pytest.fixture
def on_mpi(ranks, sharder, monkeypatch):
    # The samples cut their own shards, so that every term of a partial tensor counts.
    monkeypatch.setattr(mpi_ranks, "shard", lambda shards, layout, rank, pool: shards[rank])

    def run(program, inputs, layouts, pieces):
        kept = run_and_keep(ranks, sharder, program, inputs, layouts, list(zip(*pieces)))
        fetched = {name: tensor.fetch(range(len(pieces))) for name, tensor in kept.items()}
        return [{name: held[rank] for name, held in fetched.items()} for rank in range(len(pieces))]

    return run


@pytest.mark.parametrize(
    ("gradient", "row", "form", "dtype", "seed"),
    [pytest.param(gradient, *call.values, id=call.id + "-grad" * gradient) for gradient, call in SAMPLED],
)
def test_ops_and_gradients(sharder, on_mpi, gradient, row, form, dtype, seed):
    op_sample(row, form, dtype, gradient, np.random.default_rng(seed), MESHES).check(sharder, on_mpi)


@pytest.mark.parametrize(
    ("mesh", "shape", "dtype"),
    [((4,), (5, 3), "float32"), ((2, 2), (3, 5), "float32"), *(((3,), (4,), d) for d in ("bool", "int8", "bfloat16"))],
)
def test_reshard_from_every_layout_to_every_layout(sharder, on_mpi, mesh, shape, dtype):
    for sample in reshard_samples(mesh, shape, dtype):
        sample.check(sharder, on_mpi)


ROWS, COLUMNS, PERIOD = 46_349, 46_351, 101
CUT, ACROSS, COPIED, SUMMED = (Layout((2,), *how) for how in [[(0, -1)], [(-1, 0)], [(-1, -1)], [(-1, -1), (0,)]])


@pytest.mark.huge
@pytest.mark.parametrize(
    ("kind", "old", "new", "rows"),
    [
        ("all_gather", CUT, COPIED, ROWS),
        ("all_reduce", SUMMED, COPIED, ROWS),
        ("reduce_scatter", SUMMED, CUT, ROWS),
        ("all_to_all", CUT, ACROSS, 2 * ROWS),
    ],
)
def test_collectives_past_two_billion_elements(engine, sharder, kind, old, new, rows):
    """One rank's buffer has over 2^31 elements. The ranks make the tensor, and sum it back by rows and by columns."""
    left, right = (np.arange(size, dtype=np.int64) % PERIOD for size in (rows, COLUMNS))
    inputs = {"left": Tensor.from_numpy(np.int8(left // 2)[:, None]), "right": Tensor.from_numpy(np.int8(right // 2))}

    def moved(x, layout):
        return Call("out", "reshard", {"x": x}, {"dist": layout.as_json()})

    def step(calls, x):
        program = Program(tuple(calls), tuple(call.name for call in calls))
        specs = {"x": Tensor(x.dtype, x.shape, 0, None)}
        kinds = [each["kind"] for each in sharder.plan(program, specs, {"x": x.layout}).collectives]
        return kinds, run_and_keep(ranks, sharder, program, specs, {"x": x.layout}, [x])

    with job(engine, 2, "8GiB") as ranks:
        make = Program((Call("x", "add", {"x": "left", "y": "right"}, {}), moved("x", old)), ("out",))
        x = run_and_keep(ranks, sharder, make, inputs, {"left": CUT}, list(inputs.values()))["out"]
        kinds, made = step([moved("x", new)], x)
        assert kinds == [kind] and math.prod(x.shape) > 2**31
        del x
        for axis, (along, other) in enumerate([(right // 2, left // 2), (left // 2, right // 2)]):
            total = [Call("total", "sum", {"x": "x"}, {"axis": axis}), moved("total", Layout.replicated((2,), 1))]
            for piece in step(total, made["out"])[1]["out"].fetch([0, 1]).values():
                assert np.array_equal(piece.numpy(), along * len(other) + other.sum())
