"""argsort and top-k: a stable merge of sorted runs, in which each element finds its own place by binary search.

A run stands for `width` neighbouring elements of a row and keeps only the first k of them, so a small k shrinks the
work with every level.
"""

from anyshape_kernels.compiler.loops import Buffer, Routine
from anyshape_kernels.compiler.strides import contiguous
from anyshape_kernels.cuda.common import locate, own_items, split
from anyshape_kernels.cuda.lanes import (
    Lanes,
    and_,
    cast,
    device,
    eq,
    first,
    load,
    lt,
    ne,
    or_,
    quotient,
    ramp,
    store,
    wait_for_earlier,
    words,
)
from anyshape_kernels.cuda.step import BLOCK, Address, Kernel, Step, axes_words, instance, start_of, striding
from anyshape_kernels.dims import ceil_div, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE, DType, widened

# Runs merged at once. Those of the first level are single elements, which cost one comparison each.
FIRST_WAYS, WAYS = 16, 4


def schedule(routine: Routine) -> list[Step]:
    (x,), (result,) = routine.operands, routine.results
    dtype, k = x.buffer.dtype, result.shape[-1]
    outer, length = x.shape[:-1], x.shape[-1]
    keys, strides = start_of(x), x.access.strides
    indices: Address | int = 0
    steps: list[Step] = []
    width, ways = 1, FIRST_WAYS
    while True:
        last = bool(length <= width * ways)
        merged = (*outer, ceil_div(length, width * ways) * minimum(k, width * ways))
        new_keys = Address(Buffer(dtype, product(merged)))
        new_indices = start_of(result) if last else Address(Buffer("int64", product(merged)))
        items = product(outer) * ceil_div(length, width) * minimum(k, width)
        in_bytes = tuple(stride * ITEMSIZE[dtype] for stride in strides)
        arguments = [
            *(keys, in_bytes[-1], indices, new_keys, new_indices),
            *(items, length, k, width, ways, int(routine.params["descending"]), len(outer)),
            *axes_words(outer, in_bytes, in_bytes),
        ]
        steps.append(Step(instance(merge, dtype), arguments, striding(ceil_div(items, BLOCK))))
        if last:
            return steps
        keys, strides, indices = new_keys, contiguous(merged).strides, new_indices
        width, ways = width * ways, WAYS


@device
def precedes(x: Lanes, y: Lanes, descending: int) -> bool:
    """NaN is the largest."""
    if descending:
        x, y = y, x
    return first(or_(lt(x, y), and_(eq(x, x), ne(y, y)))) != 0


def merge(dtype: DType) -> Kernel:
    compared, itemsize = widened(dtype), ITEMSIZE[dtype]

    @device
    def ahead_of(key: Lanes, run: int, stride: int, size: int, wins_ties: bool, descending: int) -> int:
        """How many of a run's keys go before `key`."""
        low, high = 0, size
        while low < high:
            middle = (low + high) >> 1
            other = cast(load(run + middle * stride, 0, dtype, 1, 1), compared)
            if not precedes(key, other, descending) if wins_ties else precedes(other, key, descending):
                low = middle + 1
            else:
                high = middle
        return low

    def kernel(frame: int) -> None:
        keys, stride, indices, new_keys, new_indices, items, length, k, width, ways, descending, rank = words(frame, 12)
        wait_for_earlier()
        runs, held = quotient(length + width - 1, width), min(k, width)
        new_runs, new_held = quotient(runs + ways - 1, ways), min(k, width * ways)
        item, onward = own_items()
        while item < items:
            row, slot = split(item, runs * held)
            own, place = split(slot, held)
            if own * width + place < length:
                row_keys = keys + locate(frame + 8 * 12, rank, row)[0]
                key = load(row_keys + slot * stride, 0, dtype, 1, 1)
                group = quotient(own, ways)
                for run in range(group * ways, min(runs, (group + 1) * ways)):
                    if run != own and place < new_held:
                        start, size = row_keys + run * held * stride, min(held, length - run * width)
                        place += ahead_of(cast(key, compared), start, stride, size, run < own, descending)
                if place < new_held:
                    place += (row * new_runs + group) * new_held
                    index = load(indices + 8 * item, 0, "int64", 1, 1) if width > 1 else ramp(slot, 0, 1)
                    store(new_keys + place * itemsize, 0, key, 1)
                    store(new_indices + place * 8, 0, index, 1)
            item += onward

    return kernel
