"""Random expressions, worked out symbolically, must agree with Python's integers."""

import ast
import itertools
import random

import pytest

from anyshape_kernels.dims import Sizes, Sym, hint, parse, require
from anyshape_kernels.errors import InvalidShape
from tests.dims.texts import admits, value_of

NAMES = "ABC"
POINTS = [dict(zip(NAMES, sizes)) for sizes in itertools.product([0, 1, 2, 3, 4, 7, 12], repeat=3)]


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([*NAMES, *NAMES, "0", "1", "1", "2", "3", "4", "6", "(-1)", "(-2)"])
    a, b = expression(rng, depth - 1), expression(rng, depth - 1)
    kind = rng.choice(["+", "+", "-", "-", "*", "*", "//", "%", "// n", "// n", "% n", "min", "max", "if"])
    if kind == "if":
        return f"({a} if {condition(rng, depth - 1)} else {b})"
    if kind in ("min", "max"):
        return f"{kind}({a}, {b})"
    return f"({a} {kind[:-2]} {rng.choice([2, 2, 3, 4, 8, -2])})" if kind.endswith("n") else f"({a} {kind} {b})"


def condition(rng, depth):
    if depth and rng.random() < 0.35:
        return f"({condition(rng, depth - 1)} {rng.choice(['and', 'or'])} {condition(rng, depth - 1)})"
    relation = rng.choice(["==", "==", "!=", "<", "<=", ">", ">="])
    return f"{expression(rng, depth)} {relation} {expression(rng, rng.randint(0, depth))}"


def python_values(text, points):
    """None where it divides by zero."""
    code = compile(ast.parse(text, mode="eval"), "text", "eval")
    values = []
    for point in points:
        try:
            values.append(eval(code, {}, point))
        except ZeroDivisionError:
            values.append(None)
    return values


@pytest.mark.parametrize("seed", range(4))
def test_inferred_dimensions_and_constraints_are_exact(seed):
    rng = random.Random(seed)
    for _ in range(120):
        required = [condition(rng, rng.randint(0, 2)) for _ in range(rng.randint(0, 3))]
        text = expression(rng, 3)
        whole = f"{text} if {' and '.join(required) or 1} else None"
        expected = python_values(whole, POINTS)
        with Sizes.inferring() as sizes:
            scope = {name: sizes.name(name) for name in NAMES}
            try:
                for cond in required:
                    require(parse(f"1 if {cond} else 0").evaluate(scope) > 0, str)
                answer = sizes.describe(parse(text).evaluate(scope))
            except InvalidShape:
                assert set(expected) == {None}, whole
                continue
            constraints = sizes.constraints
        got = [value_of(answer, point) if admits(constraints, point) else None for point in POINTS]
        assert got == expected, (whole, answer, constraints)


@pytest.mark.parametrize("seed", range(2))
def test_a_plan_is_right_at_all_sizes_that_meet_its_guards(seed):
    rng = random.Random(seed)
    points = [point for point in POINTS if min(point.values()) >= 2]
    for _ in range(150):
        text, hints = expression(rng, 3), rng.choice(points)
        [at_hints], expected = python_values(text, [hints]), python_values(text, points)
        if at_hints is None:
            continue
        with Sizes.planning() as sizes:
            dim = parse(text).evaluate({name: sizes.symbol(size) for name, size in hints.items()})
            assert hint(dim) == at_hints, text
            guards, evaluate = sizes.guards(), sizes.evaluator([7, dim, dim])
        assert guards(list(hints.values()))
        for point, value in zip(points, expected):
            if guards(list(point.values())):
                assert evaluate(list(point.values())).tolist() == [7, value, value], (text, point)


def test_printed_text_reads_back_with_the_same_values():
    rng = random.Random(0)
    for _ in range(150):
        with Sizes.inferring() as sizes:
            scope = {name: sizes.name(name) for name in NAMES}
            try:
                dim = parse(expression(rng, 3)).evaluate(scope)
            except InvalidShape:
                continue
            constraints = sizes.constraints
        for point in rng.sample(POINTS, 10):
            if isinstance(dim, Sym) and admits(constraints, point):
                assert parse(str(dim)).evaluate(point) == value_of(str(dim), point)
