"""Picks the kernels of attention and its gradients, and lays out their frames."""

from collections.abc import Callable

from anyshape_kernels.compiler.body import Word
from anyshape_kernels.compiler.loops import Buffer, Routine, View, mask_kind
from anyshape_kernels.compiler.strides import contiguous, same
from anyshape_kernels.cuda import tiles
from anyshape_kernels.cuda.attention_rows import forward, key_gradients, mask_gradient, query_gradient
from anyshape_kernels.cuda.attention_tiles import forward_by_tiles
from anyshape_kernels.cuda.step import (
    BLOCK,
    BUSY_BLOCKS,
    Address,
    Kernel,
    Step,
    byte_strides,
    instance,
    start_of,
    striding,
)
from anyshape_kernels.dims import Dim, ceil_div, maximum, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE

# More queries than this fill enough of a tile to pay for it.
FEW_QUERIES = tiles.TILE // 4


def operand_words(view: View | None, axes: tuple[int | None, ...] = (0, 2, 3, 1, 4)) -> list[Word | Address]:
    if view is None:
        return [0] * 6
    strides = byte_strides(view)
    return [start_of(view), *(0 if axis is None or same(view.shape[axis], 1) else strides[axis] for axis in axes)]


def key_words(view: View) -> list[Word | Address]:
    return operand_words(view, (0, 2, None, 1, 3))


def mask_words(view: View | None) -> list[Word | Address]:
    return operand_words(view, (0, 1, 2, 3, 4))


def stepper(routine: Routine, mask: View | None, *more: View) -> Callable[..., Step]:
    q, k, v = routine.operands[:3]
    batches, queries, heads, groups, depth = q.shape
    kind = mask_kind(mask)
    sizes = batches, heads, groups, queries, k.shape[1], depth, v.shape[-1], int(routine.params["causal"]), kind
    common = [*sizes, *operand_words(q), *key_words(k), *key_words(v), *mask_words(mask)]
    common += [word for view in more for word in operand_words(view)]
    work = maximum(product(q.shape[:-1]), BUSY_BLOCKS) * k.shape[1] * (depth + v.shape[-1])

    def step(factory: Callable[..., Kernel], blocks: Dim, *arguments: Word | Address) -> Step:
        dtype = q.buffer.dtype
        source = instance(factory, dtype, k.buffer.dtype)
        shared_bytes = tiles.shared_bytes(dtype) if factory is forward_by_tiles else 5 * BLOCK * ITEMSIZE[dtype]
        return Step(source, [*common, *arguments], striding(blocks), shared_bytes, work=work)

    return step


def schedule(routine: Routine) -> list[Step]:
    (q, _, _, *mask), (out,) = routine.operands, routine.results
    step, (batches, queries, heads, groups, width) = stepper(routine, mask[0] if mask else None, out), out.shape
    if queries <= FEW_QUERIES:
        return [step(forward, product(q.shape[:-1]))]
    return [
        step(forward_by_tiles, batches * heads * groups * ceil_div(queries, tiles.TILE) * ceil_div(width, tiles.TILE))
    ]


def schedule_grad(routine: Routine) -> list[Step]:
    (q, k, _, out_grad, *mask), (q_grad, k_grad, v_grad, *mask_grad) = routine.operands, routine.results
    shape = (*q.shape[:-1], 3)
    statistics = View(Buffer(q.buffer.dtype, product(shape)), shape, contiguous(shape))
    step = stepper(routine, mask[0] if mask else None, out_grad, statistics)
    steps = [
        step(query_gradient, product(q.shape[:-1]), *operand_words(q_grad)),
        step(key_gradients, product(k.shape[:-1]), *key_words(k_grad), *key_words(v_grad)),
    ]
    for view in mask_grad:
        scores = q.shape[0], q.shape[2], q.shape[3], q.shape[1], k.shape[1]
        summed = tuple(whole if same(own, 1) else 1 for own, whole in zip(view.shape, scores))
        threads = product(view.shape) * minimum(product(summed), BLOCK)
        steps.append(step(mask_gradient, ceil_div(threads, BLOCK), start_of(view), *view.shape, *summed))
    return steps
