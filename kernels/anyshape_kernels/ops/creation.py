"""Ops that make a tensor from attributes alone."""

import math
from typing import Any

import numpy as np

from anyshape_kernels import dims
from anyshape_kernels import primitives as p
from anyshape_kernels.dims import Dim, Sym, ne, require
from anyshape_kernels.dtypes import ALL, FLOATS, NUMBERS, NUMPY, DType, widened
from anyshape_kernels.errors import Invalid
from anyshape_kernels.ops import shapes
from anyshape_kernels.ops.attributes import INT64_MAX, Number
from anyshape_kernels.ops.operands import filling
from anyshape_kernels.ops.registry import op
from anyshape_kernels.ops.unary import clamp
from anyshape_kernels.untyped import to_array
from anyshape_kernels.value import Value


def _chosen(dtype: DType | None, default: DType, allowed: tuple[DType, ...]) -> DType:
    if dtype and dtype not in allowed:
        raise Invalid(f"dtype cannot be {dtype}; it may be {', '.join(allowed)}", field="dtype")
    return dtype or default


@op(ALL, grad=False, example={"shape": [2, 3], "fill_value": 1.5})
def full(*, shape: list[Dim], fill_value: Number | bool | Dim, dtype: DType | None = None) -> Value:
    """A tensor that holds `fill_value` everywhere. It is float32 by default, or bool for a bool value."""
    dtype = dtype or ("bool" if isinstance(fill_value, bool) else "float32")
    if isinstance(fill_value, Sym):
        if dtype in NUMBERS and dtype not in (*FLOATS, "int64"):
            limits = np.iinfo(dtype)
            fits = dims.all_of(fill_value >= limits.min, fill_value <= limits.max)
            require(fits, lambda: f"fill_value {dims.show([fill_value])[1:-1]} does not fit {dtype}")
        value = p.cast(p.constant(fill_value, "int64"), dtype)
    else:
        value = p.constant(filling(fill_value, dtype), dtype)
    return p.broadcast(value, shapes.as_sizes(shape, "shape"))


def _fractional_count(start: Any, end: Any, step: Any) -> int:
    bounds = f"start {start}, end {end} and step {step}"
    if any(isinstance(bound, Sym) for bound in (start, end, step)):
        raise Invalid(f"a symbolic size goes only with whole numbers, but there are {bounds}")
    steps = (end - start) / step
    if not all(map(math.isfinite, (start, end, step))) or steps > INT64_MAX:
        raise Invalid(f"{bounds} must be finite, and give a count that int64 holds")
    return math.ceil(max(steps, 0))


@op(NUMBERS, grad=False, example={"start": 2, "end": 10, "step": 3})
def arange(
    *, start: Number | Dim = 0, end: Number | Dim | None = None, step: Number | Dim = 1, dtype: DType | None = None
) -> Value:
    """The numbers from `start` up to but not including `end`, `step` apart. With no `end`, those from 0 to `start`.

    They are int64 by default, or float32 if any of the three is a float.
    """
    bounds: list[Any] = [0, start, step] if end is None else [start, end, step]
    dtype = _chosen(dtype, "float32" if float in map(type, bounds) else "int64", NUMBERS)
    bounds = [int(x) if isinstance(x, float) and x.is_integer() and abs(x) <= 2**53 else x for x in bounds]
    first, stop, stride = bounds
    require(stride != 0 if isinstance(stride, float) else ne(stride, 0), lambda: "step cannot be 0")
    if float in map(type, bounds):
        places = p.cast(p.iota((_fractional_count(*bounds),), 0), "float64")
    else:
        count = dims.select(stride > 0, dims.ceil_div(stop - first, stride), dims.ceil_div(first - stop, -stride))
        places = p.iota((dims.maximum(count, 0),), 0)
    return p.cast(places * stride + first, dtype)


def _signed(bits: int) -> int:
    return (bits + 2**63) % 2**64 - 2**63


def _mixed(z: Value) -> Value:
    """The output function of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ p.apply("shr", z, shift)) * _signed(factor)
    return z ^ p.apply("shr", z, 31)


def _counters(shape: list[Dim]) -> Value:
    sizes = shapes.as_sizes(shape, "shape")
    return p.reshape(p.iota((dims.product(sizes),), 0), sizes)


def _random_bits(counters: Value, seed: int, bits: int) -> Value:
    """The top bits of the SplitMix64 stream at each counter. No draw depends on another, or on who computes it."""
    # The seed is mixed too, so that no simple relation between two seeds makes one stream a shift of the other.
    state = _mixed(p.constant(seed, "int64")) + (counters + 1) * _signed(0x9E3779B97F4A7C15)
    return p.apply("shr", _mixed(state), 64 - bits)


def _fractions(counters: Value, seed: int, dtype: DType) -> Value:
    """Uniform on [0, 1), with as many bits as float32 or float64 holds exactly."""
    bits = np.finfo(dtype).nmant + 1
    whole = _random_bits(counters, seed, bits)
    return p.cast(p.cast(whole, "int32") if bits < 32 else whole, dtype) * 2.0**-bits


def _values_within(low: Number, high: Number, dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of `dtype` in [low, high)."""
    least, greatest = to_array([low, high], dtype)
    if math.isfinite(least) and math.isfinite(greatest):
        infinity = NUMPY[dtype].type(math.inf)
        with np.errstate(all="ignore"):
            least = least if float(least) >= low else np.nextafter(least, infinity)
            greatest = greatest if float(greatest) < high else np.nextafter(greatest, -infinity)
        if least <= greatest:
            return float(least), float(greatest)
    raise Invalid(f"min {low} and max {high} must be finite in {dtype}, with some value from min up to but below max")


@op(FLOATS, grad=False, example={"shape": [2, 3], "seed": 7})
def uniform(
    *, shape: list[Dim], dtype: DType | None = None, min: Number = -1.0, max: Number = 1.0, seed: int = 0
) -> Value:
    """Random numbers, uniform from `min` up to but never at `max`. The same seed always gives the same ones."""
    dtype = _chosen(dtype, "float32", FLOATS)
    least, greatest = _values_within(min, max, dtype)
    fractions = _fractions(_counters(shape), seed, widened(dtype))
    # Not min + fractions * (max - min), whose difference may overflow.
    return p.cast(clamp((1 - fractions) * min + fractions * max, least, greatest), dtype)


@op(FLOATS, grad=False, example={"shape": [2, 3], "seed": 7})
def normal(
    *, shape: list[Dim], dtype: DType | None = None, mean: Number = 0.0, std: Number = 1.0, seed: int = 0
) -> Value:
    """Random numbers, normal with `mean` and `std`. The same seed always gives the same ones."""
    dtype = _chosen(dtype, "float32", FLOATS)
    if not std >= 0:
        raise Invalid(f"std must be at least 0, but is {std}", field="std")
    # Box and Muller's transform of two draws. The radius takes 53 bits in any dtype, to reach far into the tails.
    draws, working = _counters(shape) * 2, widened(dtype)
    above_zero = p.cast(_random_bits(draws, seed, 53) + 1, working) * 2.0**-53
    radius = p.apply("sqrt", p.apply("log", above_zero) * -2)
    return p.cast(radius * p.apply("cos", _fractions(draws + 1, seed, working) * math.tau) * std + mean, dtype)
