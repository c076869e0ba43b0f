"""Any layouts give the unsharded result. `ANYSHAPE_TEST_ROUNDS=10` goes through every dtype, on fresh seeds.

A new layout often means a new kernel to compile. So the interpreter tries many, and kernels a few.
"""

import numpy as np
import pytest

from anyshape_kernels.sharding.sharder import Sharder
from tests.ops.test_table import ROUNDS, calls
from tests.sharding.interpreter import Interpreter
from tests.sharding.samples import SIZES, graph_samples, op_sample, reshard_samples

FORMS = [
    pytest.param(*call.values, gradient, id=call.id + "-grad" * gradient)
    for gradient in (False, True)
    for call in calls(gradient)
]
INTERPRETED = Sharder(Interpreter())


@pytest.mark.parametrize(("row", "form", "dtype", "seed", "gradient"), FORMS)
def test_every_op_and_gradient(sharder, row, form, dtype, seed, gradient):
    rng = np.random.default_rng(seed)
    for sizes in SIZES, SIZES, SIZES, (0, 1, 2, 3):
        op_sample(row, form, dtype, gradient, rng, sizes=sizes).check(INTERPRETED)
    if ROUNDS > 1 or form is row.forms[0]:
        op_sample(row, form, dtype, gradient, rng).check(sharder)


@pytest.mark.parametrize("seed", range(20 * ROUNDS))
def test_random_graphs_and_their_gradients(sharder, seed):
    samples = list(graph_samples(INTERPRETED.engine, seed, 3, orders=1 + (seed % 4 == 3)))
    for sample in samples:
        sample.check(INTERPRETED)
    if samples and seed % 20 == 0:
        samples[0].check(sharder)


@pytest.mark.parametrize(
    ("mesh", "shape", "dtype"),
    [
        ((3,), (7, 2, 6), "float32"),
        ((4,), (5, 3), "float32"),
        ((2,), (), "float32"),
        ((2, 3), (5, 7), "float32"),
        ((1, 2), (3, 0), "float32"),
        ((2, 2), (3,), "int8"),
        ((2, 2), (3,), "bool"),
    ],
)
def test_reshard_from_every_layout_to_every_layout(sharder, mesh, shape, dtype):
    for sample in reshard_samples(mesh, shape, dtype):
        sample.check(sharder)


@pytest.mark.parametrize(("mesh", "shape"), [((3, 2), (4, 1, 5)), ((2, 2, 2), (3,))])
def test_reshard_with_more_axes(mesh, shape):
    for sample in reshard_samples(mesh, shape, "bfloat16"):
        sample.check(INTERPRETED)
