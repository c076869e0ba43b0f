"""Every op against its row of the table. `ANYSHAPE_TEST_ROUNDS=10` goes through every dtype, on fresh seeds."""

import itertools
import os
import zlib

import numpy as np
import pytest

from anyshape_kernels.dtypes import FROM_NUMPY
from anyshape_kernels.ops import OPS
from anyshape_kernels.tracing import Described, infer
from tests.ops.case import flatten
from tests.ops.judge import assert_gradients, assert_values
from tests.ops.table import ROWS

ROUNDS = int(os.environ.get("ANYSHAPE_TEST_ROUNDS", 1))
# Around the widths of vectors, and of several vectors unrolled.
RAGGED = (2, 3, 7, 16, 33, 67)


def calls(gradient):
    """Each form of each op. The dtype moves on from one form to the next, and from one round to the next."""
    forms = [(row, number, form) for row in ROWS.values() for number, form in enumerate(row.forms)]
    for round_, (turn, (row, number, form)) in itertools.product(range(ROUNDS), enumerate(forms)):
        if dtypes := row.dtypes(form, gradient):
            dtype = dtypes[(turn + round_) % len(dtypes)]
            name = f"{row.op}-{number}-{dtype}-{round_}"
            yield pytest.param(row, form, dtype, zlib.crc32(name.encode()), id=name)


def size_lists(form, rng):
    """Ragged sizes three times, as later ones reuse the first one's plan; then a 0 in each place; then a 1."""
    count = len(form.size_names)
    places = np.arange(count)
    drawn = [rng.choice(RAGGED, count) for _ in range(3)]
    drawn += [np.where(places == place, 0, rng.choice(RAGGED[:3], count)) for place in places]
    drawn += [np.where(places == place, 1, rng.choice(RAGGED, count)) for place in rng.permutation(count)[:1]]
    return [sizes.tolist() for sizes in drawn]


def described(arrays):
    return {name: Described(FROM_NUMPY[x.dtype], x.shape) for name, x in arrays.items()}


def run_as_inferred(engine, case):
    """Runs the case, and checks that `infer` foretold its outputs and that its inputs are as they were."""
    before = [x.tobytes() for x in case.arrays.values()]
    outputs = case.run(engine)
    inference = infer(case.program, described(case.arrays))
    assert flatten(inference.outputs) == described(outputs)
    assert not inference.constraints
    assert [x.tobytes() for x in case.arrays.values()] == before
    return outputs


def test_every_op_and_gradient_has_a_row():
    gradients = {f"{op}_grad" for op, row in ROWS.items() if any(row.dtypes(form, True) for form in row.forms)}
    assert ROWS.keys() | gradients == OPS.keys()


@pytest.mark.parametrize(("row", "form", "dtype", "seed"), list(calls(gradient=False)))
def test_values_agree_with_numpy(engine, row, form, dtype, seed):
    rng = np.random.default_rng(seed)
    for sizes, extremes in itertools.product(size_lists(form, rng), (False, True)):
        case = row.case(form, dtype, sizes, rng, extremes)
        assert_values(case, run_as_inferred(engine, case), f"sizes {sizes}")


@pytest.mark.parametrize(("row", "form", "dtype", "seed"), list(calls(gradient=True)))
def test_gradients_agree_with_finite_differences(engine, row, form, dtype, seed):
    rng = np.random.default_rng(seed)
    for sizes in size_lists(form, rng):
        case = row.case(form, dtype, sizes, rng)
        cotangents = case.random_cotangents(rng)
        assert_gradients(case, cotangents, run_as_inferred(engine, case.gradient(cotangents)), rng, f"sizes {sizes}")
