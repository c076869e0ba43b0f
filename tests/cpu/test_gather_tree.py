"""The gather_tree routine across its tiles, on views, and with bad parents."""

import numpy as np
import pytest

from anyshape_kernels.errors import InvalidData
from anyshape_kernels.program import Call, Program
from anyshape_kernels.tensor import Tensor
from tests.ops.case import run


def traced(ids, parents):
    out, beams = np.empty_like(ids), np.broadcast_to(np.arange(ids.shape[2]), ids.shape[1:])
    for time in reversed(range(len(ids))):
        out[time], beams = (np.take_along_axis(x[time], beams, 1) for x in (ids, parents))
    return out


def tree(shape, dtype="int64"):
    rng = np.random.default_rng(0)
    return {"ids": rng.integers(-(2**31), 2**31, shape, dtype), "parents": rng.integers(0, shape[2], shape, dtype)}


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 1, 4), (5, 700, 1), (40, 301, 7), (6, 3, 512), (6, 2, 1300)])
def test_matches_a_walk_back(engine, dtype, shape):
    inputs = tree(shape, dtype)
    np.testing.assert_array_equal(run(engine, "gather_tree", inputs), traced(**inputs))


def test_reads_views_in_place(engine):
    ids, parents = tree((6, 5, 4))["ids"], tree((6, 1, 4))["parents"]
    calls = (
        Call("flipped", "flip", {"x": "ids"}, {"axis": [0, 1, 2]}),
        Call("repeated", "expand", {"x": "parents"}, {"shape": [6, 5, 4]}),
        Call("out", "gather_tree", {"ids": "flipped", "parents": "repeated"}, {}),
    )
    inputs = {"ids": Tensor.from_numpy(ids), "parents": Tensor.from_numpy(parents)}
    got = engine.execute(Program(calls, ("out",)), inputs)["out"].numpy()
    np.testing.assert_array_equal(got, traced(np.flip(ids), parents.repeat(5, 1)))


@pytest.mark.parametrize("parent", [-1, 8, 2**32, -(2**63)])
def test_a_bad_parent_is_named(engine, parent):
    inputs = tree((30, 200, 8))
    inputs["parents"][1, -1] = parent
    with pytest.raises(InvalidData, match=f"gather_tree.* {parent}\\b"):
        run(engine, "gather_tree", inputs)


def test_parents_that_lead_nowhere_are_ignored(engine):
    inputs = tree((3, 2, 4))
    want = traced(**inputs)
    inputs["parents"][0] = -1
    np.testing.assert_array_equal(run(engine, "gather_tree", inputs), want)
