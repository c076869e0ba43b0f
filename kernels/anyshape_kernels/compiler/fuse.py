"""Joins loops that walk the same points, so that softmax, a norm or a gradient with two results is one kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from anyshape_kernels.compiler.exprs import Exprs, Unmovable, reads, roots, walk, writes
from anyshape_kernels.compiler.loops import Buffer, Expr, Loop, Store, Work
from anyshape_kernels.compiler.strides import replaced, reshaped, same, same_access
from anyshape_kernels.dims import product
from anyshape_kernels.tensor import Shape

# These bound a kernel's compile time and the registers that it needs.
MOST_OPERATIONS = 96
MOST_LOADS = 16
MOST_STORES = 32


def fuse(works: Iterable[Work], exprs: Exprs) -> list[Work]:
    """Time is linear."""
    fusion = Fusion(exprs)
    for number, work in enumerate(works):
        fusion.add(work, number)
    return list(fusion.placed.values())


class Fusion:
    def __init__(self, exprs: Exprs):
        self.exprs = exprs
        # By position, in the order in which they will run.
        self.placed: dict[int, Work] = {}
        self.last_writer: dict[Buffer, int] = {}
        self.last_reader: dict[Buffer, int] = {}
        self.times_written: dict[Buffer, int] = defaultdict(int)
        # The positions that a later one depends on.
        self.awaited: set[int] = set()

    def add(self, work: Work, at_the_end: int) -> None:
        """A loop joins the last work that it depends on, or a later one that reads what it reads."""
        read, written = reads(work), writes(work)
        needed = {self.last_writer[buffer] for buffer in read | written if buffer in self.last_writer}
        earliest = max(needed, default=-1)
        candidates = {earliest, *(self.last_reader.get(buffer, -1) for buffer in read)}
        for position in sorted(position for position in candidates if position >= max(earliest, 0)):
            if joined := join(self.placed[position], work, self.times_written, self.exprs):
                self.placed[position] = joined
                break
        else:
            position = at_the_end
            self.placed[position] = work
        for buffer in written:
            self.times_written[buffer] += 1
        self.record(read, written, position)
        for earlier in sorted(needed - self.awaited - {earliest}, reverse=True):
            self.postpone(earlier, position)
        self.awaited |= needed - {position}

    def postpone(self, earlier: int, position: int) -> None:
        """A reduction that nothing has waited for can as well join its first reader, and save it a pass over memory."""
        work = self.placed[earlier]
        if not isinstance(work, Loop) or work.axis is None:
            return
        if joined := join(work, self.placed[position], self.times_written, self.exprs):
            self.placed[position] = joined
            del self.placed[earlier]
            self.record(reads(work), writes(work), position)

    def record(self, read: set[Buffer], written: set[Buffer], position: int) -> None:
        for buffer in read:
            self.last_reader[buffer] = max(position, self.last_reader.get(buffer, -1))
        for buffer in written:
            self.last_writer[buffer] = position


def join(first: Work, second: Work, times_written: dict[Buffer, int], exprs: Exprs) -> Loop | None:
    if not isinstance(first, Loop) or not isinstance(second, Loop):
        return None
    if len(first.stores + second.stores) > MOST_STORES or any(store.index for store in first.stores + second.stores):
        return None
    # Two writers of a buffer are known not to overlap only when they are parts of one shape, as in a concat.
    if not writes(first).isdisjoint(writes(second)) and not same(product(first.shape), product(second.shape)):
        return None
    for one, other in in_one_space(first, second, exprs):
        try:
            stores = forwarded(one, other, times_written, exprs)
        except Unmovable:
            continue
        before, after = set(walk(roots(one.stores))), set(walk(roots(stores)))
        if not any(expr.kind != "constant" for expr in before & after):
            continue
        if fits_a_kernel(before | after):
            axis = other.axis if one.axis is None else one.axis
            return Loop(one.shape, axis, one.stores + stores, first.origins | second.origins)
    return None


def fits_a_kernel(body: Iterable[Expr]) -> bool:
    kinds = [expr.kind for expr in body]
    is_small = len(kinds) - kinds.count("constant") <= MOST_OPERATIONS and kinds.count("load") <= MOST_LOADS
    return is_small and not ("scan" in kinds and "reduce" in kinds)


def in_one_space(first: Loop, second: Loop, exprs: Exprs) -> Iterator[tuple[Loop, Loop]]:
    """The two loops over the same shape and axis, in each way that strides allow."""
    if same(product(first.shape), product(second.shape)):
        for shape in dict.fromkeys((first.shape, second.shape)):
            one, other = in_shape(first, shape, exprs), in_shape(second, shape, exprs)
            if one and other and (one.axis == other.axis or None in (one.axis, other.axis)):
                yield one, other
    elif first.axis is not None and second.axis is None:
        # The second has one point for each row of the first.
        rows = replaced(first.shape, first.axis, 1)
        if same(product(rows), product(second.shape)) and (other := in_shape(second, rows, exprs)):
            yield first, other


def in_shape(loop: Loop, shape: Shape, exprs: Exprs) -> Loop | None:
    if shape == loop.shape:
        return loop
    axis = None
    if loop.axis is not None:
        length, inner = loop.shape[loop.axis], product(loop.shape[loop.axis + 1 :])
        matches = (k for k, size in enumerate(shape) if same(size, length) and same(product(shape[k + 1 :]), inner))
        if (axis := next(matches, None)) is None:
            return None
    try:
        return exprs.moved_loop(loop, shape, axis, lambda access: reshaped(access, loop.shape, shape))
    except Unmovable:
        return None


def forwarded(first: Loop, second: Loop, times_written: dict[Buffer, int], exprs: Exprs) -> list[Store]:
    """The second loop's stores, using the first's values where it would have read them back."""
    made = {store.buffer: store for store in first.stores}

    def change(expr: Expr, args: tuple[Expr, ...]) -> Expr:
        if expr.kind != "load" or expr.detail not in made:
            return exprs.make(expr.kind, expr.dtype, args, expr.detail, expr.access)
        store = made[expr.detail]
        if args or times_written[store.buffer] > 1 or not expr.access or not same_access(expr.access, store.access):
            raise Unmovable
        return store.value

    changed = exprs.rewrite(roots(second.stores), change)
    return [Store(store.buffer, store.access, changed[store.value]) for store in second.stores]


def drop_unread(sections: list[list[Work]], outputs: Iterable[Buffer]) -> None:
    """Fusion leaves stores that nothing reads back."""
    needed = set(outputs)
    for works in reversed(sections):
        live = []
        for work in reversed(works):
            if isinstance(work, Loop):
                work.stores = [store for store in work.stores if store.buffer in needed]
            if not needed.isdisjoint(writes(work)):
                needed |= reads(work)
                live.append(work)
        works[:] = live[::-1]
