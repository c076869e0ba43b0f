"""Any text is refused with a reason, or has the values that Python gives it: as numbers, inferred and planned."""

import random
import warnings
from contextlib import suppress

from anyshape_kernels.dims import Sizes, hint, parse
from anyshape_kernels.errors import InvalidShape, TooLarge
from tests.dims.texts import admits, value_of

SEEDS = [
    b"3*B",
    b"(B + 7) // 8 * 8 - B % 8",
    b"min(A, B, 4) + max(A - B, 0)",
    b"A // B if B else -A % -3",
    b"(A if A != 1 else B) * (1 if not A < B and B <= 4 or C >= 2 else C // (A - B))",
    b"(A*B + C) // B % (A + 1) * 9223372036854775807",
]
WORDS = [
    *(" if ", " else ", " and ", " or ", "not ", "min(", "max(", "//", "%", "==", "!=", "<=", ">="),
    *("(A+B)", "(A-1)", "*B", "//2", "%4", str(2**62)),
]


def check(data):
    with suppress(InvalidShape):
        expression = parse(data.decode(errors="replace"))
        rng = random.Random(data)
        points = [{name: rng.choice([0, 1, 2, 3, 4, 7, 64]) for name in expression.names} for _ in range(8)]
        expected = [as_numbers(expression, point) for point in points]
        assert in_python(expression.text, points) in (None, expected)
        with suppress(TooLarge):
            check_inferred(expression, points, expected)
        with suppress(TooLarge):
            check_planned(expression, [{name: size + 2 for name, size in point.items()} for point in points])


def as_numbers(expression, point):
    """None where it divides by zero."""
    try:
        return expression.evaluate(point)
    except InvalidShape:
        return None


def in_python(text, points):
    """None for the few texts that only we can read, such as 007 and min(A)."""
    values = []
    for point in points:
        try:
            with warnings.catch_warnings(action="ignore"):
                values.append(eval(f"({text})", {"__builtins__": {"min": min, "max": max}}, point))
        except ZeroDivisionError:
            values.append(None)
        except (SyntaxError, TypeError):
            return None
    return values


def check_inferred(expression, points, expected):
    with Sizes.inferring() as sizes:
        try:
            answer = sizes.describe(expression.evaluate({name: sizes.name(name) for name in expression.names}))
        except InvalidShape as error:
            assert "limit" in error.detail or set(expected) == {None}, error
            return
        constraints = sizes.constraints
    got = [value_of(answer, point) if admits(constraints, point) else None for point in points]
    assert got == expected, (answer, constraints, points)


def check_planned(expression, points):
    expected = [as_numbers(expression, point) for point in points]
    with Sizes.planning() as sizes:
        dim = expression.evaluate({name: sizes.symbol(size) for name, size in points[0].items()})
        assert hint(dim) == expected[0]
        guards, evaluate = sizes.guards(), sizes.evaluator([dim])
    for point, value in zip(points, expected):
        if guards(list(point.values())):
            assert evaluate(list(point.values())).tolist() == [value], point
