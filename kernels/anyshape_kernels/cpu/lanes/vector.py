"""LLVM values with Python's operators, so that code which emits IR reads like the maths it stands for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

_BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")
builder = _BUILDER.get


@contextmanager
def emitting(into: ir.IRBuilder) -> Iterator[None]:
    token = _BUILDER.set(into)
    try:
        yield
    finally:
        _BUILDER.reset(token)


class Element(NamedTuple):
    kind: str
    bits: int

    @property
    def limits(self) -> tuple[int, int]:
        lowest = -(1 << self.bits - 1) if self.kind == "int" else 0
        return lowest, lowest + (1 << self.bits) - 1


ELEMENTS = {
    "bool": Element("bool", 1),
    "float16": Element("half", 16),
    "bfloat16": Element("half", 16),
    "float32": Element("float", 32),
    "float64": Element("float", 64),
    **{f"{kind}{bits}": Element(kind, bits) for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}

# The lane count of a plain scalar, such as an address.
SCALAR = 0


@cache
def llvm_type(dtype: str, n: int) -> ir.Type:
    element = {"float32": ir.FloatType(), "float64": ir.DoubleType()}.get(dtype) or ir.IntType(ELEMENTS[dtype].bits)
    return element if n == SCALAR else ir.VectorType(element, n)


class BFloat16Type(ir.Type):
    """Some instructions are declared with it, and llvmlite lacks it."""

    def _to_string(self) -> str:
        return "bfloat"


class _Splat(ir.Constant):
    """Prints its element once, where llvmlite would print it for each lane."""

    def __init__(self, vector: ir.Type, element: ir.Constant):
        self.type, self.constant = vector, element

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


def constant(number: float, dtype: str, n: int) -> Vec:
    """`number` in every lane; for a half it is the bit pattern."""
    scalar = llvm_type(dtype, SCALAR)(float(number) if ELEMENTS[dtype].kind == "float" else int(number))
    return Vec(scalar if n == SCALAR else _Splat(llvm_type(dtype, n), scalar), dtype)


def call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(cgutils.get_or_insert_function(builder().module, signature, name), arguments)


def _operator(floats: str | None, signed: str | None, unsigned: str | None = None) -> Callable[[Vec, Operand], Vec]:
    def apply(a: Vec, b: Operand) -> Vec:
        name = {"float": floats, "int": signed, "half": None}.get(a.kind, unsigned or signed)
        if name is None:
            raise TypeError(f"{floats or signed} does not apply to {a.dtype}")
        return Vec(getattr(builder(), name)(a.value, a.like(b).value), a.dtype)

    return apply


def _comparison(symbol: str) -> Callable[[Vec, Operand], Vec]:
    def apply(a: Vec, b: Operand) -> Vec:
        floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"float": floats, "int": "icmp_signed", "uint": "icmp_unsigned", "bool": "icmp_unsigned"}[a.kind]
        return Vec(getattr(builder(), name)(symbol, a.value, a.like(b).value), "bool")

    return apply


class Vec:
    """A vector, or a scalar, of one dtype. Python numbers beside it take that dtype."""

    def __init__(self, value: ir.Value, dtype: str):
        self.value, self.dtype = value, dtype
        self.kind, self.bits = ELEMENTS[dtype]
        self.n: int = value.type.count if isinstance(value.type, ir.VectorType) else SCALAR

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", None)
    __floordiv__ = _operator(None, "sdiv", "udiv")
    __and__ = _operator(None, "and_")
    __or__ = _operator(None, "or_")
    __xor__ = _operator(None, "xor")
    __lshift__ = _operator(None, "shl")
    __rshift__ = _operator(None, "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    eq, ne = _comparison("=="), _comparison("!=")

    def __rsub__(self, other: float) -> Vec:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vec:
        return self.like(other) / self

    def __neg__(self) -> Vec:
        return Vec(builder().fneg(self.value), self.dtype) if self.kind == "float" else 0 - self

    def __invert__(self) -> Vec:
        return self ^ -1

    def __abs__(self) -> Vec:
        return self.apply("fabs") if self.kind == "float" else select(self < 0, -self, self)

    def __getitem__(self, lane: Vec | int) -> Vec:
        index = lane if isinstance(lane, Vec) else constant(lane, "int32", SCALAR)
        return Vec(builder().extract_element(self.value, index.value), self.dtype)

    @property
    def suffix(self) -> str:
        """This type in the name of an overloaded LLVM intrinsic."""
        return f"{f'v{self.n}' if self.n else ''}{'f' if self.kind == 'float' else 'i'}{self.bits}"

    @property
    def literal(self) -> int | None:
        """The value of an integer scalar, if it is known while compiling."""
        known = getattr(self.value, "constant", None)
        return known if isinstance(known, int) else None

    @property
    def is_nan(self) -> Vec:
        return self.ne(self)

    def like(self, other: Operand) -> Vec:
        if not isinstance(other, Vec):
            return constant(other, self.dtype, self.n)
        if (other.dtype, other.n) != (self.dtype, self.n):
            raise TypeError(f"expected {self.n} lanes of {self.dtype}, got {other.n} of {other.dtype}")
        return other

    def apply(self, intrinsic: str, *others: Operand) -> Vec:
        arguments = [self.like(other).value for other in (self, *others)]
        return Vec(call(f"llvm.{intrinsic}.{self.suffix}", self.value.type, *arguments), self.dtype)

    def fenced(self) -> Vec:
        """The same floats, but LLVM cannot merge what made them with what uses them."""
        return self.apply("arithmetic.fence")

    def view(self, dtype: str) -> Vec:
        """The same bits as another dtype; the lane count follows from the widths."""
        return Vec(builder().bitcast(self.value, llvm_type(dtype, self.n * self.bits // ELEMENTS[dtype].bits)), dtype)

    def as_int(self) -> Vec:
        return self.view(f"int{self.bits}")

    def as_uint(self) -> Vec:
        return self.view(f"uint{self.bits}")

    def to(self, dtype: str) -> Vec:
        """The hardware's conversion: no halves, and a float that does not fit gives a value that must go unused."""
        kind, bits = ELEMENTS[dtype]
        if self.kind == kind == "float":
            name = "fpext" if bits > self.bits else "fptrunc"
        elif self.kind == "float":
            name = "fptosi" if kind == "int" else "fptoui"
        elif kind == "float":
            name = "sitofp" if self.kind == "int" else "uitofp"
        else:
            name = "trunc" if bits < self.bits else "sext" if self.kind == "int" else "zext"
        return Vec(getattr(builder(), name)(self.value, llvm_type(dtype, self.n)), dtype)

    def shuffle(self, lanes: Sequence[int], other: Vec | None = None) -> Vec:
        """Picks lanes by number; those of `other` are numbered after these."""
        return Vec(
            builder().shuffle_vector(self.value, (other or self).value, numbers(lanes, "int32").value), self.dtype
        )

    def insert(self, lane: int, scalar: Vec) -> Vec:
        return Vec(builder().insert_element(self.value, scalar.value, ir.IntType(32)(lane)), self.dtype)

    def broadcast(self, n: int) -> Vec:
        """This scalar, or lane 0, in each of n lanes."""
        return (self if self.n else constant(0, self.dtype, 1).insert(0, self)).shuffle([0] * n)

    def bitmask(self) -> Vec:
        """These bools as the bits of an int64 scalar, lane 0 lowest."""
        return Vec(builder().zext(builder().bitcast(self.value, ir.IntType(self.n)), ir.IntType(64)), "int64")

    def any(self) -> Vec:
        return Vec(call(f"llvm.vector.reduce.or.{self.suffix}", ir.IntType(1), self.value), "bool")


Operand = Vec | float


def numbers(lanes: Sequence[float], dtype: str) -> Vec:
    return Vec(llvm_type(dtype, len(lanes))(list(lanes)), dtype)


def select(condition: Vec, a: Operand, b: Operand) -> Vec:
    model = a if isinstance(a, Vec) else b
    assert isinstance(model, Vec)
    return Vec(builder().select(condition.value, model.like(a).value, model.like(b).value), model.dtype)


def at_least(x: Vec, bound: Operand) -> Vec:
    """One instruction, and a NaN in x stays."""
    return select(x < bound, bound, x)


def at_most(x: Vec, bound: Operand) -> Vec:
    return select(x > bound, bound, x)


def fma(a: Vec, b: Operand, c: Operand) -> Vec:
    """a * b + c, which for floats is rounded once if the CPU can do that, else twice."""
    return a.apply("fmuladd", b, c) if a.kind == "float" else a * b + c


def branch(
    rare: Vec, if_rare: Callable[[], Vec | None], otherwise: Callable[[], Vec | None], odds: int = 2000
) -> Vec | None:
    """Emits both arms, the first out of line, and merges their values."""
    emit = builder()
    cold, hot, merged = (emit.append_basic_block(name) for name in ("rare", "usual", "merged"))
    emit.cbranch(rare.value, cold, hot).set_weights([1, odds])
    arms = []
    for block, arm in ((cold, if_rare), (hot, otherwise)):
        emit.position_at_end(block)
        arms.append((arm(), emit.block))
        emit.branch(merged)
    emit.position_at_end(merged)
    model = arms[0][0]
    if model is None:
        return None
    phi = emit.phi(model.value.type)
    for result, block in arms:
        assert result is not None
        phi.add_incoming(result.value, block)
    return Vec(phi, model.dtype)


def unless(rare_lanes: Vec, if_rare: Callable[[], Vec], otherwise: Callable[[], Vec]) -> Vec:
    """`otherwise`, unless some lane is rare."""
    result = branch(rare_lanes.any(), if_rare, otherwise)
    assert result is not None
    return result


def repeat(condition: Callable[..., Vec], step: Callable[..., Sequence[Vec]], *start: Vec) -> list[Vec]:
    """Emits `while condition(*state): state = step(*state)` and gives the last state."""
    emit = builder()
    before = emit.block
    test, body, done = (emit.append_basic_block(name) for name in ("test", "body", "done"))
    emit.branch(test)
    emit.position_at_end(test)
    state = [Vec(emit.phi(initial.value.type), initial.dtype) for initial in start]
    emit.cbranch(condition(*state).value, body, done)
    emit.position_at_end(body)
    for current, initial, following in zip(state, start, step(*state)):
        current.value.add_incoming(initial.value, before)
        current.value.add_incoming(following.value, emit.block)
    # Only rare or short loops are built this way, so unrolling them would be compile time wasted.
    module = emit.module
    rolled = module.add_metadata([ir.MetaDataString(module, f"{emit.function.name}.{test.name}")])
    rolled.operands = (rolled, module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")]))
    emit.branch(test).set_metadata("llvm.loop", rolled)
    emit.position_at_end(done)
    return state


def each(start: Vec, stop: Vec, step: Vec | int, visit: Callable[[Vec], object]) -> Vec:
    """Emits a loop over `range(start, stop, step)`, and gives the first value that was not visited."""

    def advance(i: Vec) -> list[Vec]:
        visit(i)
        return [i + step]

    return repeat(lambda i: i < stop, advance, start)[0]


def each_lane(count: Vec, visit: Callable[[Vec], object]) -> None:
    each(count.like(0), count, 1, visit)
