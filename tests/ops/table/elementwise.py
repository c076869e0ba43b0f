"""Rows of the ops that work element by element."""

import math

import numpy as np

from anyshape_kernels.dtypes import FLOATS, INTEGERS, NUMBERS
from tests.ops.table.rows import Form, Row, T, call, floats, forward_only
from tests.ops.table.values import anything, between, few, nonzero, positive

erf = np.vectorize(math.erf, otypes=[np.float64])


def real(x):
    """Integers become float32 before anything is computed from them."""
    x = np.asarray(x)
    return x if x.dtype == np.float64 else x.astype(np.float32).astype(np.float64)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def silu(x):
    return np.where(x == -np.inf, 0, x * sigmoid(x))


def swiglu(x, y=None):
    x, y = np.split(x, 2, -1) if y is None else (x, y)
    return silu(x) * y


def gelu(x, approximate=False):
    bend = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate else erf(x / math.sqrt(2))
    return x * (1 + bend) / 2


def softplus(x, beta=1, threshold=20):
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def cast(x, dtype):
    if dtype in FLOATS:
        return x.astype(np.float64)
    if dtype == "bool" or x.dtype != np.float64:
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    whole = np.trunc(np.nan_to_num(x))
    return np.select([whole >= limits.max, whole <= limits.min], [limits.max, limits.min], whole.astype(dtype))


def scale(x, scale, bias=0, bias_after_scale=True):
    return x * scale + bias if bias_after_scale else (x + bias) * scale


def divide(x, y, rounding_mode=None):
    if rounding_mode == "floor":
        return x // y
    if rounding_mode == "trunc":
        return np.trunc(x / y) if x.dtype == np.float64 else (x - np.fmod(x, y)) // y
    return real(x) / real(y)


def power(x, y):
    if np.result_type(x, y) == np.float64:
        return np.power(x, y)
    whole = np.power(x, abs(y))
    return np.where((y >= 0) | (x == 1) | (x == -1), whole, 0)


def unary(op, function, *forms, values=anything, **options):
    reference = lambda x, **attrs: function(x, **attrs)  # noqa: E731
    return Row(op, reference, lambda m, n: call(x=T(m, n, values=values)), *forms, **options)


def real_unary(op, function, values=anything):
    return unary(op, lambda x: function(real(x)), values=values)


def binary(op, function, *forms, left=anything, right=anything):
    reference = lambda x, y, **attrs: function(x, y, **attrs)  # noqa: E731
    return Row(op, reference, lambda m, n: call(x=T(m, n, values=left), y=T(m, n, values=right)), *forms)


def comparison(op, function, *forms):
    return binary(op, function, *forms, left=few, right=few)


def outer(m, n):
    return call(x=T(m, 1), y=T(n))


ROWS = [
    Row("assign", lambda x: x, lambda m, n: call(x=T(m, n)), lambda: call(x=T())),
    Row("stop_gradient", lambda x: x, forward_only(lambda m, n: call(x=T(m, n)))),
    Row("swiglu", swiglu, lambda m, n: call(x=T(m, n), y=T(m, n)), lambda b, m, n: call(x=T(b, m, 2 * n))),
    unary("abs", abs),
    unary("neg", np.negative),
    unary("square", np.square),
    unary("sign", np.sign),
    unary("floor", lambda x: np.floor(x) if x.dtype == np.float64 else x),
    unary("ceil", lambda x: np.ceil(x) if x.dtype == np.float64 else x),
    unary("round", np.round, floats(lambda n: call(x=T(n), decimals=1))),
    real_unary("exp", np.exp),
    real_unary("expm1", np.expm1),
    real_unary("log", np.log, positive),
    real_unary("log1p", np.log1p, positive),
    real_unary("log2", np.log2, positive),
    real_unary("sqrt", np.sqrt, positive),
    real_unary("rsqrt", lambda x: 1 / np.sqrt(x), positive),
    real_unary("reciprocal", np.reciprocal, nonzero),
    real_unary("sin", np.sin),
    real_unary("cos", np.cos),
    real_unary("tanh", np.tanh),
    real_unary("erf", erf),
    real_unary("sigmoid", sigmoid),
    unary("isnan", np.isnan),
    unary("isinf", np.isinf),
    unary("isfinite", np.isfinite),
    unary("logical_not", np.logical_not, values=few),
    unary("relu", lambda x: np.maximum(x, 0)),
    unary("silu", silu, lambda: call(x=T())),
    unary("gelu", gelu, lambda n: call(x=T(n), approximate=True), finite=True),
    unary("softplus", softplus, lambda n: call(x=T(n), beta=2.5, threshold=4)),
    unary(
        "leaky_relu",
        lambda x, negative_slope=0.01: np.where(x < 0, x * negative_slope, x),
        lambda n: call(x=T(n), negative_slope=1.5),
    ),
    Row(
        "cast",
        cast,
        lambda m, n: call(x=T(m, n), dtype="float64"),
        lambda n: call(x=T(n), dtype="bfloat16"),
        forward_only(lambda n: call(x=T(n), dtype="int8")),
        forward_only(lambda n: call(x=T(n), dtype="bool")),
    ),
    Row(
        "clip",
        lambda x, min=None, max=None: np.clip(x, min, max),
        lambda m, n: call(x=T(m, n), min=1, max=2),
        lambda n: call(x=T(n), max=0.5),
    ),
    Row(
        "scale",
        scale,
        lambda m, n: call(x=T(m, n), scale=3, bias=2),
        floats(lambda n: call(x=T(n), scale=-0.75, bias=0.5, bias_after_scale=False)),
    ),
    binary(
        "add",
        lambda x, y, alpha=None: x + (y if alpha is None else alpha * y),
        outer,
        Form(lambda b, m, n: call(x=T(b, m, n), y=T(m, 1), alpha=3), NUMBERS),
        floats(lambda n: call(x=T(n), y=T(n, dtype="bfloat16"))),
        lambda n: call(x=T(n), y=2),
    ),
    binary(
        "subtract",
        lambda x, y, alpha=1: x - alpha * y,
        lambda m, n: call(x=T(), y=T(m, n), alpha=2),
        lambda n: call(x=1.5, y=T(n)),
    ),
    binary("multiply", np.multiply, outer, lambda b, m, n: call(x=T(b, 1, n), y=T(b, m, n))),
    binary(
        "divide",
        divide,
        lambda m, n: call(x=T(m, n), y=T(n, values=nonzero)),
        forward_only(lambda n: call(x=T(n), y=T(n, values=nonzero), rounding_mode="trunc")),
        forward_only(lambda n: call(x=T(n), y=T(n, values=nonzero), rounding_mode="floor")),
        right=nonzero,
    ),
    binary("floor_divide", np.floor_divide, lambda n: call(x=T(n), y=3), right=nonzero),
    binary("remainder", np.remainder, lambda m, n: call(x=T(m, 1), y=T(n, values=nonzero)), right=nonzero),
    binary(
        "pow",
        power,
        lambda n: call(x=T(n), y=3),
        floats(lambda n: call(x=2, y=T(n))),
        Form(lambda n: call(x=T(n, values=nonzero), y=T(n, values=between(-3, 40))), INTEGERS[2:]),
        left=positive,
        right=positive,
    ),
    binary("maximum", np.maximum, outer),
    binary("minimum", np.minimum, lambda n: call(x=T(n), y=1)),
    comparison("equal", np.equal, outer),
    comparison("not_equal", np.not_equal),
    comparison("less_than", np.less, lambda n: call(x=T(n), y=0.5)),
    comparison("less_equal", np.less_equal),
    comparison("greater_than", np.greater),
    comparison("greater_equal", np.greater_equal, lambda n: call(x=1, y=T(n))),
    comparison("logical_and", np.logical_and),
    comparison("logical_or", np.logical_or),
    comparison("logical_xor", np.logical_xor, outer),
    Row(
        "where",
        lambda condition, x, y: np.where(condition, x, y),
        lambda m, n: call(condition=T(m, n, dtype="bool"), x=T(m, n), y=T(m, n)),
        lambda m, n: call(condition=T(m, 1, dtype="bool"), x=T(n), y=1),
    ),
]
