"""Reads a caller's dimension expression: Python's integer syntax, parsed here and never evaluated as Python."""

from __future__ import annotations

import keyword
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NoReturn

from anyshape_kernels.dims.operations import all_of, any_of, eq, maximum, minimum, ne, negate, require, select
from anyshape_kernels.dims.terms import MAX_DEPTH, MAX_LENGTH, MAX_SIZE, Condition, Dim
from anyshape_kernels.errors import InvalidShape
from anyshape_kernels.interrupts import checkpoint

MAX_NAME = 64

_TOKEN = re.compile(r"\w+|//|[=!<>]=|\S", re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_RESERVED = {*keyword.kwlist, "__debug__", "min", "max", "NaN", "Infinity"}
_COMPARISONS = {"==": eq, "!=": ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
_CONDITIONS = {*_COMPARISONS, "and", "or", "not"}

# An integer, a name, or (kind, *operands). A run of sums or of products is ("chain", first, operator, next, ...).
Tree = Any


@dataclass(frozen=True)
class Expression:
    text: str
    names: tuple[str, ...]
    _tree: Tree

    def evaluate(self, scope: Mapping[str, Dim]) -> Dim:
        """Its value, with each of its names taken from `scope`. Requires that it does not divide by zero."""
        return self._value(self._tree, scope, True)

    def is_linear_in(self, name: str) -> bool:
        return _degree(self._tree, name) == 1

    def _value(self, tree: Tree, scope: Mapping[str, Dim], reached: Condition) -> Any:
        """`reached` is the condition under which Python would evaluate this part."""
        if not isinstance(tree, tuple):
            return scope[tree] if isinstance(tree, str) else tree
        checkpoint()
        kind, *args = tree
        if kind == "if":
            cond = self._value(args[0], scope, reached)
            a = self._value(args[1], scope, all_of(reached, cond))
            return select(cond, a, self._value(args[2], scope, all_of(reached, negate(cond))))
        if kind in ("and", "or"):
            parts = []
            for arg in args:
                parts.append(self._value(arg, scope, reached))
                reached = all_of(reached, parts[-1] if kind == "and" else negate(parts[-1]))
            return all_of(*parts) if kind == "and" else any_of(*parts)
        if kind == "chain":
            result = self._value(args[0], scope, reached)
            for symbol, arg in zip(args[1::2], args[2::2]):
                operand = self._value(arg, scope, reached)
                if symbol in ("//", "%"):
                    require(any_of(negate(reached), ne(operand, 0)), lambda: f"{_quoted(self.text)} divides by zero")
                    operand = 1 if operand == 0 else operand
                result = _ARITHMETIC[symbol](result, operand)
            return result
        values = [self._value(arg, scope, reached) for arg in args]
        if kind in ("min", "max"):
            return reduce(minimum if kind == "min" else maximum, values)
        return negate(*values) if kind == "not" else _COMPARISONS[kind](*values)


def _degree(tree: Tree, name: str) -> int:
    """0 where `name` is absent, 1 where it is only added and scaled, and more otherwise."""
    if not isinstance(tree, tuple):
        return int(tree == name)
    if tree[0] != "chain" or {"//", "%"} & set(tree[2::2]):
        return 2 * any(_degree(arg, name) for arg in tree[1:])
    degrees = [_degree(arg, name) for arg in tree[1::2]]
    return sum(degrees) if tree[2] == "*" else max(degrees)


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise InvalidShape(f"the dimension {_quoted(text)} is longer than the limit of {MAX_LENGTH} characters")
    return _parse(text)


@lru_cache(maxsize=1024)
def _parse(text: str) -> Expression:
    parser = _Parser(text)
    tree = parser.number(parser.choice())
    parser.expect("")
    return Expression(text, tuple(parser.names), tree)


class _Parser:
    """Recursive descent, one method for each level of precedence."""

    def __init__(self, text: str):
        self.text = text
        self.tokens = ["", *reversed(_TOKEN.findall(text))]
        self.names: dict[str, None] = {}
        self.depth = 0

    def fail(self, reason: str) -> NoReturn:
        raise InvalidShape(f"cannot read the dimension {_quoted(self.text)}: {reason}")

    def unexpected(self, wanted: str) -> NoReturn:
        self.fail(f"expected {wanted} but found {_quoted(self.tokens[-1]) if self.tokens[-1] else 'the end'}")

    def take(self, *options: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in options else None

    def expect(self, token: str) -> None:
        if self.take(token) is None:
            self.unexpected(repr(token) if token else "one of + - * // %")

    def number(self, tree: Tree) -> Tree:
        if isinstance(tree, tuple) and tree[0] in _CONDITIONS:
            self.fail("a condition stands where a number should")
        return tree

    def condition(self, tree: Tree) -> Tree:
        return tree if isinstance(tree, tuple) and tree[0] in _CONDITIONS else ("!=", tree, 0)

    def nested(self, read: Callable[[], Tree]) -> Tree:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
        tree = read()
        self.depth -= 1
        return tree

    def choice(self) -> Tree:
        tree = self.disjunction()
        if not self.take("if"):
            return tree
        cond = self.condition(self.disjunction())
        self.expect("else")
        return "if", cond, self.number(tree), self.number(self.nested(self.choice))

    def disjunction(self) -> Tree:
        return self.junction("or", lambda: self.junction("and", self.comparison))

    def junction(self, word: str, read: Callable[[], Tree]) -> Tree:
        parts = [read()]
        while self.take(word):
            parts.append(read())
        return (word, *map(self.condition, parts)) if len(parts) > 1 else parts[0]

    def comparison(self) -> Tree:
        if self.take("not"):
            return "not", self.condition(self.nested(self.comparison))
        tree = self.sum()
        symbol = self.take(*_COMPARISONS)
        return (symbol, self.number(tree), self.number(self.sum())) if symbol else tree

    def sum(self) -> Tree:
        return self.chain(("+", "-"), lambda: self.chain(("*", "//", "%"), self.factor))

    def chain(self, symbols: tuple[str, ...], read: Callable[[], Tree]) -> Tree:
        parts = [read()]
        while symbol := self.take(*symbols):
            parts += symbol, self.number(read())
        return ("chain", self.number(parts[0]), *parts[1:]) if len(parts) > 1 else parts[0]

    def factor(self) -> Tree:
        if sign := self.take("-", "+"):
            return "chain", 0, sign, self.number(self.nested(self.factor))
        if self.take("("):
            tree = self.nested(self.choice)
            self.expect(")")
            return tree
        token = self.tokens[-1]
        if token in ("min", "max") and self.tokens[-2] == "(":
            del self.tokens[-2:]
            args = [self.nested(self.choice)]
            while self.take(","):
                args.append(self.nested(self.choice))
            self.expect(")")
            return token, *map(self.number, args)
        if token.isascii() and token.isdigit():
            if int(token) > MAX_SIZE:
                self.fail("a number in it does not fit in 64 bits")
            return int(self.tokens.pop())
        if not _NAME.fullmatch(token):
            self.unexpected("a name or an integer")
        if token in _RESERVED:
            self.fail(f"{token} cannot be a name")
        if len(token) > MAX_NAME:
            self.fail(f"a name in it is longer than the limit of {MAX_NAME} characters")
        self.names[token] = None
        return self.tokens.pop()
