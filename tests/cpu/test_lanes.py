"""Memory access, casts, exact arithmetic and operations across lanes."""

import ctypes
import math
import mmap
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from anyshape_kernels.cpu.lanes.features import AVX2
from anyshape_kernels.dtypes import ALL, FLOATS, HALVES, INTEGERS, ITEMSIZE, NUMPY
from tests.cpu.lanes_harness import assert_same, compiled, edges, pairs, patterns, pointwise
from tests.cpu.other_cpus import assert_passes_on

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def rounded_once(x, dtype):
    """By exact arithmetic, as NumPy and ml_dtypes take wide numbers to a half through float32 or float64."""
    info = ml_dtypes.finfo(NUMPY[dtype])

    def nearest(number):
        if number == 0 or not abs(number) < 1e39:
            return number
        unit = Fraction(2) ** (max(math.frexp(number)[1] - 1, info.minexp) - info.nmant)
        return math.copysign(round(Fraction(number) / unit) * unit, number)

    return np.array([nearest(number) for number in x.tolist()], float).astype(NUMPY[dtype])


def converted(x, source, target):
    if source in FLOATS and target in INTEGERS:
        info = np.iinfo(target)
        numbers = np.nan_to_num(x.astype(float)).tolist()
        return np.array([min(max(int(number), info.min), info.max) for number in numbers], target)
    if target in HALVES and source in ("int32", "int64", "float64"):
        return rounded_once(x, target)
    return (x.astype("float32") if source in HALVES else x).astype(NUMPY[target])


def cast_sources(dtype, rng):
    if ITEMSIZE[dtype] == 2:
        return np.arange(2**16, dtype=np.uint16).view(NUMPY[dtype])
    # Ties of both halves, the limits of every integer, and the neighbours of all these.
    sizes = [
        *(rng.integers(2**bits, 2 ** (bits + 1), 500) + 0.5 for bits in (7, 10)),
        np.ones(500),
        rng.integers(0, 64, 500) + 0.5,
    ]
    ties = np.concatenate(sizes) * 2.0 ** rng.choice([-133, *range(-26, 64)], 2000) * rng.choice([-1, 1], 2000)
    near = np.concatenate([ties, [65504, 65519, 65520, 127.5, 255.5, -128.5, -0.5]]).astype(dtype)
    if dtype in FLOATS:
        near = np.concatenate([near, np.nextafter(near, 0), np.nextafter(near, np.inf)])
    elif dtype != "bool":
        near = np.concatenate([near, near - 1, near + 1])
    return np.concatenate([edges(dtype), near, patterns(dtype, 2000, rng)])


@pytest.mark.parametrize("source", ALL)
def test_casts(source):
    x = cast_sources(source, np.random.default_rng(1))
    results = pointwise({f'cast(a, "{target}")': target for target in ALL}, source, 8)(x)
    for target, got in zip(ALL, results.values()):
        assert_same(got, converted(x, source, target), target)


def test_integers_on_both_sides_of_what_a_float64_holds():
    """Whole vectors of one size, since a single large lane sends its vector the slow way."""
    sizes = np.array([2**bits + step for bits in (24, 31, 50, 51, 52, 53, 62) for step in (-2, -1, 0, 1, 3)])
    a, b = (side.repeat(4) for side in np.meshgrid([*sizes, *-sizes], [1, -3, 7, 2**51 - 1, -(2**51), 2**51 + 1]))
    wanted = {f'cast(a, "{target}")': a.astype(target) for target in ("float32", "float64")}
    quotient = abs(a) // abs(b) * np.sign(a) * np.sign(b)
    assert_formulas("int64", a, b, {**wanted, "quot(a, b)": quotient, "rem(a, b)": a - quotient * b})


def assert_formulas(dtype, a, b, wanted):
    formulas = {formula: want.dtype.name for formula, want in wanted.items()}
    for formula, got in pointwise(formulas, dtype, 4)(a, b).items():
        assert_same(got, wanted[formula], formula)


def orderings(a, b):
    return {"eq(a, b)": a == b, "ne(a, b)": a != b, "lt(a, b)": a < b, "le(a, b)": a <= b}


def bitwise(a, b):
    extremes = {"maximum(a, b)": np.maximum(a, b), "minimum(a, b)": np.minimum(a, b)}
    return {"and_(a, b)": a & b, "or_(a, b)": a | b, "xor(a, b)": a ^ b, "not_(a)": ~a, **extremes}


def signs_and_sums(a, b):
    return {"add(a, b)": a + b, "sub(a, b)": a - b, "mul(a, b)": a * b, "neg(a)": -a, "abs_(a)": abs(a)}


def test_bool_functions():
    a, b = pairs("bool", 8, np.random.default_rng(2))
    any_true_byte = (a * np.uint8(6)).view(bool)
    assert_formulas("bool", any_true_byte, b, {**orderings(a, b), **bitwise(a, b), "select(a, b, a)": a & b})


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions(dtype):
    rng, bits = np.random.default_rng(3), 8 * ITEMSIZE[dtype]
    a, b = pairs(dtype, 4000, rng)
    for x in (a, b):
        x[-3000:] >>= rng.integers(0, bits, 3000).astype(dtype)

    def exactly(function):
        return np.array([function(x, y) % 2**bits for x, y in zip(a.tolist(), b.tolist())], f"uint{bits}").view(dtype)

    wanted = {
        "quot(a, b)": exactly(lambda x, y: int(Fraction(x, y)) if y else 0),
        "rem(a, b)": exactly(lambda x, y: x - y * int(Fraction(x, y)) if y else 0),
        "pow_(a, b)": exactly(lambda x, y: pow(x, abs(y), 2**bits) if y >= 0 or abs(x) == 1 else 0),
        "shl(a, b)": exactly(lambda x, y: x << y % bits),
        "shr(a, b)": exactly(lambda x, y: x % 2**bits >> y % bits),
    }
    assert_formulas(dtype, a, b, {**wanted, **orderings(a, b), **bitwise(a, b), **signs_and_sums(a, b)})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_functions(dtype):
    a, b = pairs(dtype, 2000, np.random.default_rng(4))
    wanted = {
        **{f"{name}(a)": getattr(np, name)(a) for name in ("floor", "ceil", "rint", "trunc", "sqrt")},
        "div(a, b)": a / b,
        "copysign(a, b)": np.copysign(a, b),
        "maximum(a, b)": np.where(np.isnan(a) | (a > b), a, b),
        "minimum(a, b)": np.where(np.isnan(a) | (a < b), a, b),
    }
    assert_formulas(dtype, a, b, {**wanted, **orderings(a, b), **signs_and_sums(a, b)})


@pytest.fixture
def fenced():
    """A page of bytes whose end cannot be read past without a crash."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(fence, mmap.PAGESIZE, 0) == 0
    return pages[: mmap.PAGESIZE]


@pytest.mark.parametrize(("itemsize", "width"), [(1, 5), (2, 2), (4, 3), (8, 12)])
def test_interleaving_stays_within_the_rows(itemsize, width, fenced):
    apart = compiled(f"deinterleave(frame[0], frame[1], frame[2], frame[3], {itemsize}, {width})")
    together = compiled(f"interleave(frame[0], frame[1], frame[2], frame[3], 0, {itemsize}, {width})")
    page, rng = fenced.view(f"u{itemsize}"), np.random.default_rng(4)
    for rows in range(1, min(len(page) // width, 130)):
        page[:] = before = patterns(f"int{8 * itemsize}", len(page), rng).view(page.dtype)
        dense, columns = page[-rows * width :], np.zeros((width, 192), page.dtype)
        apart(dense, columns, columns.strides[0], rows)
        np.testing.assert_array_equal(columns[:, :rows], dense.reshape(rows, width).T)
        dense[:] = 0
        together(dense, columns, columns.strides[0], rows)
        np.testing.assert_array_equal(page, before)


@pytest.mark.parametrize(("dtype", "n"), [("bool", 8), ("int8", 64), ("float16", 4), ("float32", 32), ("int64", 2)])
def test_memory_past_the_count_is_untouched(dtype, n, fenced):
    size = ITEMSIZE[dtype]
    run = compiled(f"""
        count, source, end, loaded, stored = frame[0], frame[1], frame[2], frame[3], frame[4]
        v = load(source, "{dtype}", {n}, count)
        store(loaded, v)
        store(loaded + {n * size}, load_strided(source, frame[5], "{dtype}", {n}, count))
        store(loaded + {2 * n * size}, gather(ramp(source, {size}, {n}), "{dtype}", count))
        store(loaded + {3 * n * size}, load_strided(end, {-size}, "{dtype}", {n}, count))
        store(stored + {size}, v, count)
        store_strided(stored + {(n + 3) * size}, frame[5], v, count)
        scatter(ramp(stored + {(2 * n + 5) * size}, {size}, {n}), v, count, "")
        store_strided(stored + {(4 * n + 6) * size}, {-size}, v, count)
    """)
    page, rng = fenced.view(NUMPY[dtype]), np.random.default_rng(5)
    for count in [-(2**40), -1, *range(n + 2), 2**40]:
        lanes = min(max(count, 0), n)
        page[:] = patterns(dtype, len(page), rng)
        values, end = page[len(page) - lanes :], page.ctypes.data + page.nbytes
        loaded, stored = (patterns(dtype, 4 * (n + 2), rng) for _ in range(2))
        want_loaded, want_stored = np.zeros((4, n), NUMPY[dtype]), stored.reshape(4, -1).copy()
        want_loaded[:, :lanes] = [values, values, values, values[::-1]]
        want_stored[:3, 1 : 1 + lanes] = values
        want_stored[3, n + 1 - lanes : n + 1] = values[::-1]
        run(count, end - lanes * size, end - size, loaded, stored, size)
        assert loaded[: 4 * n].tobytes() == want_loaded.tobytes()
        assert stored.tobytes() == want_stored.tobytes()


@pytest.mark.parametrize(("dtype", "n"), [("float32", 32), ("int64", 4), ("uint8", 16), ("bool", 8), ("int32", 1)])
def test_across_lanes(dtype, n):
    combines = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}
    row = n * ITEMSIZE[dtype]
    lines = [f'v = load(frame[0], "{dtype}", {n})']
    for number, combine in enumerate(combines):
        lines += [
            f'kept = keep(v, frame[1], identity("{combine}", "{dtype}", {n}))',
            f'store(frame[2] + {number * row}, fold(kept, "{combine}"))',
            f'store(frame[3] + {number * row}, prefix(v, "{combine}"))',
            f'store(frame[4] + {number * row}, identity("{combine}", "{dtype}", {n}))',
            f'scatter(ramp(frame[4] + {number * row}, 0, {n}), v, frame[1], "{combine}")',
        ]
    run, rng = compiled("\n".join(lines)), np.random.default_rng(6)
    for count in range(1, n + 1):
        x = rng.choice([0, -1, 1, 2, 4], n, p=[0.1, 0.2, 0.3, 0.2, 0.2]).astype(dtype)
        totals, running, scattered = np.empty((3, 4, n), dtype)
        run(x, count, totals, running, scattered)
        for number, function in enumerate(combines.values()):
            want = function.accumulate(x, dtype=dtype)
            np.testing.assert_array_equal(running[number], want)
            np.testing.assert_array_equal([*totals[number], scattered[number, 0]], want[count - 1])


def test_making_vectors():
    x, out = np.array([1.5, 2, 3, 4], np.float32), np.empty((7, 4), np.float32)
    compiled("""
        v = load(frame[0], "float32", 4)
        store(frame[1], last(v))
        store(frame[1] + 16, resize(resize(v, 1), 4))
        store(frame[1] + 32, load_splat(frame[0] + 4, "float32", 4))
        store(frame[1] + 48, splat(first(cast(v, "bfloat16")) + frame[2], "float32", 4))
        store(frame[1] + 64, from_bits(frame[3], "float32", 4))
        store(frame[1] + 80, cast(ramp(frame[2], -2, 4), "float32"))
        store(frame[1] + 96, fma(v, v, reinterpret(reinterpret(v, "int64"), "float32")))
        prefetch(0)
    """)(x, out, 7, -(2**32) + 0x4040_0000)
    assert out.tolist() == [[4] * 4, [1.5] * 4, [2] * 4, [8.5] * 4, [3] * 4, [7, 5, 3, 1], [3.75, 6, 12, 20]]


def test_check_reports_the_first_failure_within_the_count():
    run = compiled("""
        v = load(frame[0], "int32", 8)
        store(frame[0], check(v, lt(splat(0, "int32", 8), v), frame[1], frame[2], frame[3]))
    """)
    values, status = np.array([1, 2, 3, -4, 5, -6, 7, 8], np.int32), np.zeros(2, np.int64)
    run(values.copy(), 3, status, 1)
    assert status.tolist() == [0, 0]
    run(values, 100, status, 2)
    assert values.tolist() == [1, 2, 3, 0, 5, 0, 7, 8]
    run(values, 8, status, 3)
    assert status.tolist() == [2, -4]


def test_mixed_operands_do_not_compile():
    with pytest.raises(TypeError, match="expected 4 lanes of int32, got 4 of int64"):
        compiled('add(load(0, "int32", 4), load(0, "int64", 4))')


@pytest.mark.skipif(not AVX2, reason="this CPU cannot stand in for them")
@pytest.mark.parametrize(("name", "features"), [("generic", ""), ("haswell", "+avx2,+fma,+f16c")])
def test_on_older_cpus(name, features):
    """Each takes other routes through casts, partial vectors and the maths."""
    assert_passes_on(name, features, "-k", "not older_cpus", __file__, Path(__file__).with_name("test_math.py"))
