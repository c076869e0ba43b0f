"""Reads the dimensions and constraints of a reply as a client would: with Python."""

import ast
from functools import cache

SYNTAX = {
    *("Expression", "Constant", "Name", "Load", "Call", "IfExp", "UnaryOp", "USub"),
    *("BinOp", "Add", "Sub", "Mult", "FloorDiv", "Mod"),
    *("Compare", "Eq", "NotEq", "Lt", "LtE", "BoolOp", "And", "Or"),
}


@cache
def _compiled(text):
    tree = ast.parse(text, mode="eval")
    assert {type(node).__name__ for node in ast.walk(tree)} <= SYNTAX, text
    return compile(tree, "dimension", "eval")


def value_of(dim, sizes):
    return eval(_compiled(dim), {}, sizes) if isinstance(dim, str) else dim


def admits(constraints, sizes):
    """In order, so a constraint that keeps a divisor from 0 must come before any that divides by it."""
    return all(value_of(text, sizes) for text in constraints)
