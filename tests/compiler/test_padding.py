"""A large padded result is written in boxes, each element once."""

import itertools

import numpy as np
import pytest

from anyshape_kernels.compiler.boxes import Box, around
from anyshape_kernels.compiler.lower import PADDED_ONCE
from tests.compiler.graphs import normal
from tests.ops.case import run


def test_a_box_and_those_around_it_cover_the_whole_once():
    rng = np.random.default_rng(0)
    for rank in [1, 2, 3, 4] * 20:
        before, shape, after = rng.integers(0, 3, (3, rank))
        box, covered = Box(tuple(before), tuple(shape)), np.zeros(before + shape + after, int)
        for part in (box, *around(box, covered.shape)):
            covered[tuple(slice(start, start + size) for start, size in zip(*part))] += 1
        assert (covered == 1).all()


@pytest.mark.parametrize("widths", [[1, 2, 0, 0, 3, 1], [0, 0, 0, 4, 0, 0], [0, 1, 1, 0, 0, 20]])
def test_borders(engine, widths):
    for rows in (300, 301, 1, 0):
        x = normal(3, rows, PADDED_ONCE // 800)
        wanted = np.pad(x, np.reshape(widths, (3, 2)), constant_values=7)
        np.testing.assert_array_equal(run(engine, "pad", {"x": x}, pad=widths, value=7), wanted)


@pytest.mark.parametrize("step", [2, 3, 5, -2])
def test_gaps(engine, step):
    for start, columns in itertools.product((0, 1, 4), (600, 601, 602)):
        start, end = (start, columns) if step > 0 else (columns - 1 - start, 0)
        x = normal(PADDED_ONCE // 500, columns)
        grad, wanted = normal(*x[2:, start:end:step].shape), np.zeros_like(x)
        wanted[2:, start:end:step] = grad
        window = {"axes": [0, 1], "starts": [2, start], "ends": [len(x), end], "strides": [1, step]}
        np.testing.assert_array_equal(run(engine, "strided_slice_grad", {"x": x, "out_grad": grad}, **window), wanted)
