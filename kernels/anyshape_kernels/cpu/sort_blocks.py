"""What a sort does in registers, a block of entries at a time.

An entry is an element's key and its index, so no two are equal and any correct order is the stable one. It takes one
int64 word if both fit, the key on top, and otherwise two, which lie `plane` bytes apart. Blocks are read whole, so a
buffer of entries needs a block of room after its last one. Writing to a plane of 0 writes the indices alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from anyshape_kernels.cpu.lanes import REGISTER_BYTES, across
from anyshape_kernels.cpu.lanes.across import keep, ramp
from anyshape_kernels.cpu.lanes.binding import Word, expose
from anyshape_kernels.cpu.lanes.memory import load, load_splat, load_strided, scatter, store
from anyshape_kernels.cpu.lanes.vector import ELEMENTS, Vec, at_most, branch, each, repeat, select

# Four registers keep the CPU busy while the next block's address is still being worked out.
BLOCK_WORDS = 4 * REGISTER_BYTES // 8
FEW = 8
# Two-word entries make the networks so slow that comparing all pairs is quicker, up to this many.
MOST_COUNTED = 3 * BLOCK_WORDS

_LAST = 2**63 - 1
_INFINITY = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0xFF << 23, "float64": 0x7FF << 52}

# The keys and then the indices, or both in one.
Entries = list[Vec]


def keys_at(source: Word, stride: Word, count: Word, flip: Word, dtype: str, n: int) -> Vec:
    """Signed integers in the order wanted, with every NaN the largest and both zeros equal. `flip` is 0 or -1."""
    x = _elements(source, stride, count, dtype, n)
    if dtype in _INFINITY:
        bits = x.as_int()
        size = bits & (1 << x.bits - 1) - 1
        x = select(size > _INFINITY[dtype], _INFINITY[dtype] + 1, select(bits < 0, -size, size))
    key = "int64" if x.bits == 64 else "int32"
    return x.to(key) ^ flip.to(key).broadcast(n)


def _elements(source: Word, stride: Word, count: Word, dtype: str, n: int) -> Vec:
    if n == 1:
        return load(source, dtype, 1)
    x = branch(
        stride.ne(ELEMENTS[dtype].bits // 8),
        lambda: load_strided(source, stride, dtype, n, count),
        lambda: load(source, dtype, n, count),
    )
    assert x is not None
    return x


def _entries(keys: Vec, index: Word, words: int) -> Entries:
    keys, indices = keys.to("int64"), ramp(index, index.like(1), keys.n)
    return [keys << 32 | indices] if words == 1 else [keys, indices]


def _entry_at(source: Word, index: Word, flip: Word, dtype: str, words: int) -> Entries:
    one = index.like(1)
    return _entries(keys_at(source, one, one, flip, dtype, 1), index, words)


def _padded(entries: Entries, count: Word) -> Entries:
    """Lanes past the count sort last."""
    return [keep(word, count, word.like(_LAST)) for word in entries]


def _read(source: Word, plane: Word, count: Word, words: int) -> Entries:
    return _padded([load(source + plane * word, "int64", BLOCK_WORDS // words) for word in range(words)], count)


def _write(target: Word, plane: Word, entries: Entries, count: Word | None = None) -> None:
    if len(entries) == 1:
        store(target, entries[0] & select(plane.eq(0), 2**32 - 1, plane.like(-1)).broadcast(entries[0].n), count)
    else:
        # On a plane of 0 the indices overwrite the keys.
        store(target, entries[0], count)
        store(target + plane, entries[1], count)


def _before(a: Entries, b: Entries) -> Vec:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | (a[0].eq(b[0]) & (a[1] < b[1]))


def _chosen(condition: Vec, a: Entries, b: Entries) -> Entries:
    return [select(condition, one, other) for one, other in zip(a, b)]


def _shuffled(entries: Entries, lanes: Sequence[int]) -> Entries:
    return [word.shuffle(lanes) for word in entries]


def _exchanged(entries: Entries, flipped_bits: int) -> Entries:
    """Puts in order each pair of lanes whose numbers differ by `flipped_bits`."""
    lanes = range(entries[0].n)
    lows = [lane for lane in lanes if lane < lane ^ flipped_bits]
    highs = [lane ^ flipped_bits for lane in lows]
    a, b = _shuffled(entries, lows), _shuffled(entries, highs)
    ahead, back = _before(a, b), [(lows + highs).index(lane) for lane in lanes]
    return [low.shuffle(back, high) for low, high in zip(_chosen(ahead, a, b), _chosen(ahead, b, a))]


def _untangled(entries: Entries, length: int) -> Entries:
    """Sorts each stretch of `length` lanes, given that it rises and then falls, or is a rotation of that."""
    while (length := length // 2) >= 1:
        entries = _exchanged(entries, length)
    return entries


def _sorted(entries: Entries) -> Entries:
    """Batcher's bitonic network."""
    for level in range(entries[0].n.bit_length() - 1):
        entries = _untangled(_exchanged(entries, (2 << level) - 1), 1 << level)
    return entries


@expose
def enter(
    target: Word, plane: Word, source: Word, stride: Word, index: Word, count: Word, flip: Word, dtype: str, words: int
) -> None:
    """Writes a block of entries for the elements at `source`, the first of which has `index`."""
    _write(target, plane, _entries(keys_at(source, stride, count, flip, dtype, BLOCK_WORDS // words), index, words))


@expose
def enter_one(target: Word, plane: Word, source: Word, index: Word, flip: Word, dtype: str, words: int) -> None:
    _write(target, plane, _entry_at(source, index, flip, dtype, words))


def _contenders(bar: Word, source: Word, stride: Word, count: Word, flip: Word, dtype: str, words: int) -> Vec:
    """A bit for each of a block of elements whose key is less than that of the entry whose first word is `bar`."""
    keys = keys_at(source, stride, count, flip, dtype, BLOCK_WORDS // words)
    ahead = keys < (bar >> 32 if words == 1 else bar).to(keys.dtype).broadcast(keys.n)
    return ahead.bitmask() & (count.like(1) << at_most(count, keys.n)) - 1


def _inserted(entries: Entries, later: Entries) -> Entries:
    """Sorted entries with one of a higher index put in its place, and without the last."""
    n = entries[0].n
    new = [word.broadcast(n) for word in later]
    from_behind = [word.shuffle([n, *range(n - 1)], one) for word, one in zip(entries, new)]
    return _chosen(new[0] < entries[0], _chosen(new[0] < from_behind[0], from_behind, new), entries)


@expose
def select_few(
    target: Word,
    plane: Word,
    wanted: Word,
    source: Word,
    stride: Word,
    index: Word,
    count: Word,
    flip: Word,
    dtype: str,
    words: int,
) -> None:
    """Writes the first `wanted` <= `FEW` entries of any number of elements. The best so far stay in registers."""

    def insert(at: Word, found: Word, *best: Vec) -> list[Vec]:
        at += across.lowest_bit(found)
        later = _entry_at(source + at * stride, index + at, flip, dtype, words)
        return [found & found - 1, *_inserted(list(best), later)]

    def block(at: Word, bar: Word, *best: Vec) -> list[Vec]:
        found = _contenders(bar, source + at * stride, stride, count - at, flip, dtype, words)
        _, *better = repeat(lambda left, *_: left.ne(0), partial(insert, at), found, *best)
        return [at + BLOCK_WORDS // words, better[0][wanted - 1], *better]

    first = _sorted(_padded(_entries(keys_at(source, stride, count, flip, dtype, FEW), index, words), count))
    _, _, *best = repeat(lambda at, *_: at < count, block, count.like(FEW), first[0][wanted - 1], *first)
    _write(target, plane, best, wanted)


@expose
def sort_by_counting(
    target: Word, wanted: Word, source: Word, stride: Word, count: Word, flip: Word, scratch: Word, dtype: str
) -> None:
    """Writes the first `wanted` indices of a few blocks of elements: a place is the number that go before it."""
    n, zero = BLOCK_WORDS // 2, count.like(0)
    keys, order = scratch, scratch + (count + n) * 8

    def enter_keys(at: Word) -> None:
        store(keys + at * 8, keys_at(source + at * stride, stride, count - at, flip, dtype, n).to("int64"))

    def place(at: Word) -> None:
        mine, end = _entries(load(keys + at * 8, "int64", n), at, 2), at_most(at + n, count)

        def counted(places: Vec, start: Word, stop: Word, is_before: Callable[[Entries], Vec]) -> Vec:
            def one(other: Word, so_far: Vec) -> list[Vec]:
                theirs = [load_splat(keys + other * 8, "int64", n), other.broadcast(n)]
                return [other + 1, select(is_before(theirs), so_far + 1, so_far)]

            return repeat(lambda other, _: other < stop, one, start, places)[1]

        # Only within this block does a tie need the indices compared.
        places = counted(zero.broadcast(n), zero, at, lambda theirs: theirs[0] <= mine[0])
        places = counted(places, at, end, lambda theirs: _before(theirs, mine))
        places = counted(places, end, count, lambda theirs: theirs[0] < mine[0])
        scatter(order.broadcast(n) + places * 8, mine[1], count - at)

    each(zero, count, n, enter_keys)
    each(zero, count, n, place)
    each(zero, wanted, 1, lambda at: store(target + at * 8, load(order + at * 8, "int64", 1)))


@expose
def sort_block(address: Word, plane: Word, count: Word, words: int) -> None:
    _write(address, plane, _sorted(_read(address, plane, count, words)))


@expose
def copy_block(target: Word, target_plane: Word, source: Word, plane: Word, count: Word, words: int) -> None:
    _write(target, target_plane, _read(source, plane, count.like(BLOCK_WORDS), words), count)


@expose
def merge_block(
    target: Word,
    target_plane: Word,
    room: Word,
    left: Word,
    lefts: Word,
    right: Word,
    rights: Word,
    plane: Word,
    words: int,
) -> Vec:
    """Writes the least block of two sorted runs, or `room` entries of it, and gives how many came from the left."""
    a, b = _read(left, plane, lefts, words), _read(right, plane, rights, words)
    n = a[0].n
    b = _shuffled(b, range(n)[::-1])
    from_left = _before(a, b)
    _write(target, target_plane, _untangled(_chosen(from_left, a, b), n), room)
    return from_left.bitmask().apply("ctpop")


contenders, lowest_bit = expose(_contenders), expose(across.lowest_bit)
