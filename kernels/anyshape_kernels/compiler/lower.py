"""From a primitive graph to loops and routine calls.

A value stays an expression over its own shape until something needs it in memory, so maps join their consumers
and views become index arithmetic. Empty values are settled here, once, for every op.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from anyshape_kernels.compiler.boxes import Box, around, dense_box
from anyshape_kernels.compiler.exprs import Exprs, Move, Unmovable, half_behind, walk
from anyshape_kernels.compiler.loops import Access, Buffer, Combine, Expr, Fault, Loop, Routine, Store, View, Work
from anyshape_kernels.compiler.strides import (
    contiguous,
    is_empty,
    picked,
    replaced,
    reshaped,
    same,
    same_access,
    sliced,
)
from anyshape_kernels.dims import Dim, eq, hint, product
from anyshape_kernels.dtypes import FLOATS, DType, identity
from anyshape_kernels.ir import Node, Origin, Trace
from anyshape_kernels.tensor import Shape

if TYPE_CHECKING:
    from anyshape_kernels.value import Value

# Bounds the compile time of a kernel, and the registers that it needs.
HEAVIEST = 48
# As light as a load and a cast: cheaper to repeat than to store.
LIGHT = 2
QUICK, QUICK_STEPS = frozenset({"cast", "lt", "le", "and_", "add", "sub", "mul"}), 6
# From this many elements, writing each of a padded result only once repays the several loops that it takes.
PADDED_ONCE = 1 << 18
# Each routine's results are zero when one of these operands is empty.
VANISHES_WITH = {"matmul": (0,), "attention": (2,), "attention_grad": (2, 3), "argsort": (), "gather_tree": ()}
# The operands that it reads as halves.
WIDENS = {"matmul": (0, 1), "attention": (1, 2), "attention_grad": (1, 2)}


class Lazy(NamedTuple):
    shape: Shape
    expr: Expr
    # The operations in `expr`, and the calls that they came from.
    weight: int = 1
    origins: tuple[Origin, ...] = ()


class Lowered(NamedTuple):
    works: list[Work]
    inputs: dict[Buffer, str]
    outputs: list[Buffer]


def data_inputs(node: Node) -> Sequence[Value]:
    return node.inputs[:1] if node.primitive.name == "with_gradient" else node.inputs


def lower(trace: Trace, outputs: Sequence[Value], exprs: Exprs, overwritten: Collection[str]) -> Lowered:
    """`overwritten` names the inputs that an output may be written over."""
    # Nothing need be computed for an empty result, so neither need what only it reads.
    nodes = trace.live(outputs, lambda node: () if gives_nothing(node) else data_inputs(node))
    uses = Counter([*outputs, *(value for node in nodes for value in set(data_inputs(node)))])
    lowering = Lowering(exprs, overwritten)
    for node in nodes:
        lowering.add(node, uses)
    buffers = {value: lowering.output(value) for value in dict.fromkeys(outputs)}
    return Lowered(lowering.works, lowering.inputs, [buffers[value] for value in outputs])


def gives_nothing(node: Node) -> bool:
    return all(is_empty(value.shape) for value in node.outputs)


class Lowering:
    """Has one method for each primitive, which is given the node's output and its lowered inputs."""

    def __init__(self, exprs: Exprs, overwritten: Collection[str]):
        self.exprs, self._overwritten = exprs, overwritten
        self.lazy: dict[Value, Lazy] = {}
        self.works: list[Work] = []
        self.inputs: dict[Buffer, str] = {}
        self._stored: dict[tuple[Expr, Shape], Lazy] = {}

    def add(self, node: Node, uses: Counter[Value]) -> None:
        self.node = node
        name = node.primitive.name
        if gives_nothing(node):
            results = [self.filled(value.dtype, value.shape, 0) for value in node.outputs]
        else:
            inputs = [self.lazy[value] for value in data_inputs(node)]
            method = self.routine if name in VANISHES_WITH else getattr(self, name)
            lowered = method(node.outputs[0], *inputs, **node.params)
            results = lowered if isinstance(lowered, list) else [lowered]
        for value, result in zip(node.outputs, results):
            if is_empty(value.shape):
                result = self.filled(value.dtype, value.shape, 0)
            elif result.weight > HEAVIEST or (uses[value] > 1 and not self.may_repeat(result)):
                result = self.stored(result)
            self.lazy[value] = result

    def may_repeat(self, x: Lazy) -> bool:
        """A check or a read of the old value, if repeated after an update, would keep that from being in place."""
        if not is_repeatable(x):
            return False
        if not self._overwritten or x.weight <= LIGHT:
            return True
        read = (self.inputs.get(expr.detail) for expr in walk([x.expr]) if expr.kind == "load")
        return not has_check(x.expr) and not any(name in self._overwritten for name in read)

    # Expressions

    def filled(self, dtype: DType, shape: Shape, value: Any) -> Lazy:
        return Lazy(shape, self.exprs.make("constant", dtype, detail=value), 0)

    def loaded(self, buffer: Buffer, shape: Shape, access: Access | None = None) -> Lazy:
        return Lazy(shape, self.exprs.make("load", buffer.dtype, (), buffer, access or contiguous(shape)))

    def computed(
        self, kind: str, dtype: DType, shape: Shape, args: Sequence[Lazy], detail: Any, access: Access | None = None
    ) -> Lazy:
        expr = self.exprs.make(kind, dtype, tuple(arg.expr for arg in args), detail, access)
        weight = 1 + sum({arg.expr: arg.weight for arg in args}.values())
        origins = dict.fromkeys(origin for arg in args for origin in arg.origins) | {self.node.origin: None}
        return Lazy(shape, expr, weight, tuple(origins))

    def viewed(self, x: Lazy, shape: Shape, move: Move) -> Lazy:
        return Lazy(shape, self.exprs.moved([x.expr], move)[x.expr], x.weight, x.origins)

    # Memory

    def emit(
        self,
        buffer: Buffer,
        access: Access,
        x: Lazy,
        axis: int | None = None,
        index: Lazy | None = None,
        combine: Combine | None = None,
    ) -> None:
        if is_empty(x.shape):
            return
        origins = dict.fromkeys((*x.origins, *(index.origins if index else ())) or [self.node.origin])
        loop = Loop(x.shape, axis, [Store(buffer, access, x.expr, index.expr if index else None, combine)], origins)
        axes = [axis for axis, size in enumerate(x.shape) if not same(size, 1)]
        if len(axes) < len(x.shape):
            shape, along = tuple(x.shape[axis] for axis in axes), axes.index(axis) if axis in axes else None
            loop = self.exprs.moved_loop(loop, shape, along, lambda access: picked(access, axes))
        self.works.append(loop)

    def copied(self, x: Lazy, axis: int | None = None, shape: Shape | None = None) -> Lazy:
        """`x` in a new row-major buffer. With a `shape`, x is a reduction to it."""
        shape = shape or x.shape
        buffer = Buffer(x.expr.dtype, product(shape))
        self.emit(buffer, contiguous(shape), x, axis)
        return self.loaded(buffer, shape)

    def stored(self, x: Lazy) -> Lazy:
        """`x` as a plain load. What it only repeats along an axis is computed and stored once."""
        if x.expr.kind == "load" and not x.expr.args:
            return x
        if (key := (x.expr, x.shape)) not in self._stored:
            strides = [expr.access.strides for expr in walk([x.expr]) if expr.access]
            least = tuple(size if any(each[axis] != 0 for each in strides) else 1 for axis, size in enumerate(x.shape))
            self._stored[key] = self.copied(x._replace(shape=least))._replace(shape=x.shape)
        return self._stored[key]

    def view_of(self, x: Lazy) -> View:
        load = self.stored(x).expr
        assert load.access
        return View(load.detail, x.shape, load.access)

    def output(self, value: Value) -> Buffer:
        """A buffer that holds just `value`. A copy is credited to the node that made it."""
        self.node, x = value.node, self.lazy[value]
        expr = x.expr
        is_whole = (
            expr.kind == "load"
            and not expr.args
            and same(expr.detail.size, product(x.shape))
            and same_access(expr.access or contiguous(()), contiguous(x.shape))
        )
        return expr.detail if is_whole else self.copied(x).expr.detail

    # Primitives

    def input(self, out: Value, key: str, **_: Any) -> Lazy:
        buffer = Buffer(out.dtype, product(out.shape))
        self.inputs[buffer] = key
        return self.loaded(buffer, out.shape)

    def constant(self, out: Value, value: Any, **_: Any) -> Lazy:
        return self.filled(out.dtype, out.shape, value)

    def iota(self, out: Value, axis: int, **_: Any) -> Lazy:
        strides = replaced((0,) * len(out.shape), axis, 1)
        return self.computed("position", "int64", out.shape, (), None, Access(0, strides))

    def map(self, out: Value, *operands: Lazy, fn: str, **_: Any) -> Lazy:
        first, last = operands[0].expr, operands[-1].expr
        # Only NaN differs from itself.
        if fn in ("eq", "ne") and first is last and first.dtype not in FLOATS and not has_check(first):
            return self.filled(out.dtype, out.shape, fn == "eq")
        return self.computed("apply", out.dtype, out.shape, operands, fn)

    def check(self, out: Value, value: Lazy, ok: Lazy, message: str, sizes: Shape) -> Lazy:
        checked = self.computed("check", out.dtype, out.shape, (value, ok), Fault(self.node.origin, message, sizes))
        return checked._replace(weight=max(checked.weight, LIGHT + 1))

    def with_gradient(self, out: Value, result: Lazy, **_: Any) -> Lazy:
        return result

    def reshape(self, out: Value, x: Lazy, **_: Any) -> Lazy:
        try:
            return self.reshaped(x, out.shape)
        except Unmovable:
            return self.reshaped(self.copied(x), out.shape)

    def reshaped(self, x: Lazy, shape: Shape) -> Lazy:
        return self.viewed(x, shape, lambda access: reshaped(access, x.shape, shape))

    def transpose(self, out: Value, x: Lazy, perm: Sequence[int]) -> Lazy:
        return self.viewed(x, out.shape, lambda access: picked(access, perm))

    def broadcast(self, out: Value, x: Lazy, **_: Any) -> Lazy:
        steps = tuple(0 if old != new and eq(old, 1) else 1 for old, new in zip(x.shape, out.shape))
        x = self.stored(x) if x.weight > LIGHT and 0 in steps else x
        return self.slice(out, x, (0,) * len(steps), steps)

    def slice(self, out: Value, x: Lazy, starts: Shape, steps: Shape, **_: Any) -> Lazy:
        # The elements that are left out must still be checked.
        x = self.stored(x) if out.shape != x.shape and has_check(x.expr) else x
        # A stride along an axis of one element means nothing, and 0 makes equal reads look equal.
        steps = tuple(0 if same(size, 1) else step for size, step in zip(out.shape, steps))
        return self.viewed(x, out.shape, lambda access: sliced(access, starts, steps))

    def split(self, out: Value, x: Lazy, axis: int, **_: Any) -> list[Lazy]:
        starts: Shape = (0,) * len(x.shape)
        parts = []
        for part in self.node.outputs:
            parts.append(self.slice(part, x, starts, (1,) * len(starts)))
            starts = replaced(starts, axis, starts[axis] + part.shape[axis])
        return parts

    def pad(self, out: Value, x: Lazy, starts: Shape, steps: Shape, value: Any, **_: Any) -> Lazy:
        buffer, whole = Buffer(out.dtype, product(out.shape)), contiguous(out.shape)
        window, ones = sliced(whole, starts, steps), (1,) * len(starts)
        blanks: list[Box] = [] if same(product(x.shape), buffer.size) else [Box((0,) * len(starts), out.shape)]
        if blanks and buffer.size >= PADDED_ONCE and (box := dense_box(out.shape, starts, x.shape, steps)):
            blanks = around(box, out.shape)
            if steps != ones:
                window = Access(sliced(whole, box.starts, ones).offset, (*window.strides, 1))
                x = self.spaced(x, steps[-1], starts[-1] - box.starts[-1], value)
        for blank in blanks:
            self.emit(buffer, sliced(whole, blank.starts, ones), self.filled(out.dtype, blank.shape, value))
        self.emit(buffer, window, x)
        return self.loaded(buffer, out.shape)

    def spaced(self, x: Lazy, step: Dim, place: Dim, value: Any) -> Lazy:
        """With a new last axis of `step` elements, which hold `value` but for the one at `place`."""
        shape, dtype = (*x.shape, step), x.expr.dtype
        repeated = self.viewed(self.stored(x), shape, lambda access: Access(access.offset, (*access.strides, 0)))
        places = self.computed("position", "int64", shape, (), None, Access(0, (*(0,) * len(x.shape), 1)))
        is_own = self.computed("apply", "bool", shape, (places, self.filled("int64", shape, place)), "eq")
        return self.computed("apply", dtype, shape, (is_own, repeated, self.filled(dtype, shape, value)), "select")

    def concat(self, out: Value, *parts: Lazy, axis: int) -> Lazy:
        buffer, whole = Buffer(out.dtype, product(out.shape)), contiguous(out.shape)
        start: Dim = 0
        for part in parts:
            self.emit(buffer, Access(start * whole.strides[axis], whole.strides), self.credited(part))
            start = start + part.shape[axis]
        return self.loaded(buffer, out.shape)

    def credited(self, x: Lazy) -> Lazy:
        return x._replace(origins=(*x.origins, self.node.origin))

    def reduce(self, out: Value, x: Lazy, combine: Combine, axes: Sequence[int]) -> Lazy:
        if is_empty(x.shape):
            return self.filled(x.expr.dtype, out.shape, identity(combine, x.expr.dtype))
        pending = [axis for axis in axes if not same(x.shape[axis], 1)]
        while pending:
            # A loop has one axis: take as many of the innermost ones together as strides allow.
            last = pending[-1]
            for first in pending:
                if all(axis in pending or same(x.shape[axis], 1) for axis in range(first, last)):
                    joined = (*x.shape[:first], *(1,) * (last - first), product(x.shape[first : last + 1]))
                    try:
                        x = self.reshaped(x, (*joined, *x.shape[last + 1 :]))
                        break
                    except Unmovable:
                        continue
            total = self.computed("reduce", x.expr.dtype, x.shape, [x], combine)
            x = self.copied(total, last, replaced(x.shape, last, 1))
            pending = [axis for axis in pending if axis < first]
        return x._replace(shape=out.shape)

    def first_true(self, out: Value, x: Lazy, axes: Sequence[int]) -> Lazy:
        counted = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
        dtype: DType = "int32" if product(counted) < 2**31 else "int64"
        positions = self.computed("position", "int64", x.shape, (), None, contiguous(counted))
        positions = positions if dtype == "int64" else self.computed("apply", dtype, x.shape, [positions], "cast")
        none = self.filled(dtype, x.shape, identity("minimum", dtype))
        first = self.reduce(
            out, self.computed("apply", dtype, x.shape, [x, positions, none], "select"), "minimum", axes
        )
        return first if dtype == "int64" else self.computed("apply", "int64", out.shape, [first], "cast")

    def scan(self, out: Value, x: Lazy, combine: Combine, axis: int) -> Lazy:
        if same(x.shape[axis], 1):
            return x
        totals = self.computed("scan", out.dtype, x.shape, [x], combine)
        if not any(expr.access and hint(expr.access.strides[axis]) < 0 for expr in walk([x.expr])):
            return self.copied(totals, axis)
        # What was flipped to be summed from the end is mostly flipped back, and is then in place already.
        buffer, (_, strides) = Buffer(out.dtype, product(x.shape)), contiguous(x.shape)
        backwards = Access((x.shape[axis] - 1) * strides[axis], replaced(strides, axis, -strides[axis]))
        self.emit(buffer, backwards, totals, axis)
        return self.loaded(buffer, x.shape, backwards)

    def scaled(self, index: Lazy, stride: Dim) -> Lazy:
        if stride == 1:
            return index
        return self.computed("apply", "int64", index.shape, (index, self.filled("int64", index.shape, stride)), "mul")

    def gather(self, out: Value, x: Lazy, index: Lazy, axis: int) -> Lazy:
        # An empty x is a constant, and so one stored element: the index's check fails, and nothing else is read.
        buffer, _, (offset, strides) = self.view_of(x)
        access = Access(offset, replaced(strides, axis, 0))
        return self.computed("load", out.dtype, out.shape, [self.scaled(index, strides[axis])], buffer, access)

    def scatter(self, out: Value, base: Lazy, index: Lazy, updates: Lazy, axis: int, combine: Combine | None) -> Lazy:
        result = self.copied(self.credited(base))
        if not is_empty(index.shape):
            if self._overwritten:
                # Checks run in loops of their own, so that a scatter in place is never left half done.
                index, updates = (self.stored(x) if has_check(x.expr) else x for x in (index, updates))
            strides = contiguous(out.shape).strides
            access = Access(0, replaced(strides, axis, 0))
            offsets = self.scaled(index, strides[axis])
            self.emit(result.expr.detail, access, self.credited(updates), axis, offsets, combine)
        return result

    def routine(self, out: Value, *operands: Lazy, **params: Any) -> list[Lazy]:
        name, outputs = self.node.primitive.name, self.node.outputs
        if any(is_empty(operands[k].shape) for k in VANISHES_WITH[name]):
            return [self.filled(value.dtype, value.shape, 0) for value in outputs]
        if "message" in params:
            params = {"fault": Fault(self.node.origin, params["message"], params["sizes"])}
        narrow = {k: before_widening(operands[k]) for k in WIDENS.get(name, ())}
        if name != "matmul" and len({x.expr.dtype for x in narrow.values()}) > 1:
            narrow = {}
        views = [self.view_of(narrow.get(k, x)._replace(shape=never_empty(x.shape))) for k, x in enumerate(operands)]
        shapes = [never_empty(value.shape) for value in outputs]
        results = [View(Buffer(v.dtype, product(shape)), shape, contiguous(shape)) for v, shape in zip(outputs, shapes)]
        self.works.append(Routine(name, tuple(views), tuple(results), params, {self.node.origin: None}))
        return [self.loaded(result.buffer, result.shape) for result in results]


def is_repeatable(x: Lazy) -> bool:
    """Whether computing it again for each use costs no more than reading it back: a few quick steps from one load.

    What is broadcast into those steps does not count, since it is small and has been made light.
    """
    if x.weight <= LIGHT or x.weight > 2 * QUICK_STEPS:
        return x.weight <= LIGHT
    axes: dict[Expr, set[int]] = {}
    for expr in walk([x.expr]):
        own = {axis for axis, stride in enumerate(expr.access.strides) if stride != 0} if expr.access else set()
        axes[expr] = own.union(*(axes[arg] for arg in expr.args))
    parts = [expr for expr in axes if axes[expr] == axes[x.expr] and expr.kind != "constant"]
    is_quick = all(expr.kind != "apply" or expr.detail in QUICK for expr in parts)
    return is_quick and len(parts) <= QUICK_STEPS and sum(expr.kind == "load" for expr in parts) <= 1


def never_empty(shape: Shape) -> Shape:
    """An empty value is a constant 0, and a sum of products over one zero equals that over nothing."""
    return tuple(1 if eq(size, 0) else size for size in shape)


def before_widening(x: Lazy) -> Lazy:
    return x._replace(expr=half_behind(x.expr) or x.expr)


def has_check(expr: Expr) -> bool:
    return any(part.kind == "check" for part in walk([expr]))
