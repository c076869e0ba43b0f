"""Compares outputs with the reference, and gradients with its finite differences."""

import numpy as np

from anyshape_kernels.dtypes import FROM_NUMPY
from tests.ops.case import flatten, is_float, map_items, widen

# Times 1 + |wanted|. For the halves it is a little over one rounding.
TOLERANCE = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-5, "float64": 1e-11}
STEP = 2.0**-20
STEP_ERROR = 1e-6
PROBES = 40


def mismatches(got, want, slack=0.0):
    """Where floats are not within the tolerance of their dtype (plus `slack`), and where others are not equal."""
    if not is_float(got):
        return got != want
    with np.errstate(all="ignore"):
        wide, want = widen(got), want.astype(np.float64)
        near = abs(wide - want) <= TOLERANCE[FROM_NUMPY[got.dtype]] * (1 + abs(want)) + slack
        return ~((near & np.isfinite(want)) | (got == want.astype(got.dtype)) | (np.isnan(wide) & np.isnan(want)))


def assert_close(got, want, label="", slack=0.0):
    want = np.asarray(want)
    assert got.shape == want.shape, f"{label}: shape {got.shape}, wanted {want.shape}"
    wrong = mismatches(got, want, slack)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(f"{label}: {wrong.sum()} of {got.size} differ; at {at}: {got[at]}, wanted {want[at]}")


def spread_slack(want):
    """For long sums: terms that cancel leave an error in proportion to the typical result, not to their own."""
    return TOLERANCE["float32"] * abs(want[np.isfinite(want)].astype(np.float64)).mean()


def assert_values(case, outputs, label="", long=False):
    expected = case.expected()
    assert outputs.keys() == expected.keys(), label
    for name, want in expected.items():
        assert outputs[name].dtype == case.dtype_of(want), f"{label} {name} is {outputs[name].dtype}"
        assert_close(outputs[name], want, f"{label} {name}", spread_slack(want) if long else 0)


def gradient_name(flat_name):
    name, dot, item = flat_name.partition(".")
    return f"{name}_grad{dot}{item}"


def assert_gradients(case, cotangents, gradients, rng, label=""):
    """Probes every element of a small input, and the ends and a sample of a larger one."""
    floats = {name: x for name, x in case.arrays.items() if is_float(x)}
    assert gradients.keys() == set(map(gradient_name, floats)), label
    inputs = map_items(widen, case.inputs)
    centre = case.evaluate(inputs)

    def slope(elements, place, step):
        before = elements[place]
        elements[place] += step
        moved = case.evaluate(inputs)
        elements[place] = before
        # An output that is NaN either way, such as the mean of nothing, does not move.
        return sum(np.nansum((moved[name] - centre[name]) * widen(x)) for name, x in cotangents.items()) / step

    for name, x in floats.items():
        got = gradients[gradient_name(name)]
        assert (got.dtype, got.shape) == (x.dtype, x.shape), f"{label} {name}: {got.dtype}{got.shape}"
        places = np.arange(x.size) if x.size <= PROBES else np.r_[0, rng.choice(x.size, PROBES - 2), x.size - 1]
        elements = flatten(inputs)[name].reshape(-1)
        right, left = (np.array([slope(elements, place, step) for place in places]) for step in (STEP, -STEP))
        want, bend = (right + left) / 2, abs(right - left)
        # At a kink or a tie the two sides disagree; the slopes there have tests of their own.
        smooth = bend < 1e-3 * (1 + abs(want))
        slack = bend + STEP_ERROR * (1 + abs(want))
        assert_close(got.reshape(-1)[places][smooth], want[smooth], f"{label} {name}_grad", slack[smooth])
