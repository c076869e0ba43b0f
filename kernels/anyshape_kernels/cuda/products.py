"""Rewrites matrix products before loops are fused."""

from collections import Counter

from anyshape_kernels.compiler.exprs import Exprs, reads
from anyshape_kernels.compiler.in_place import covers_store
from anyshape_kernels.compiler.loops import Access, Buffer, Expr, Loop, Routine, Store, View, Work
from anyshape_kernels.compiler.strides import same
from anyshape_kernels.dims import Dim
from anyshape_kernels.dtypes import HALVES, DType

# Up to here a product is bound by reading its larger operand.
THIN = 8

# A buffer, and the dtype that it is cast to.
Rounding = tuple[Buffer, DType]


def adapt(works: list[Work], outputs: list[Buffer], exprs: Exprs) -> list[Work]:
    """A thin product becomes a loop, which can join its neighbours. Another, of halves, rounds its own result to them
    if that is next.
    """
    readers = Counter([*outputs, *(buffer for work in works for buffer in reads(work))])
    adapted: list[Work] = []
    products: dict[Rounding | None, Routine] = {}
    for work in works:
        if isinstance(work, Routine) and work.name == "matmul":
            (a, b), (result,) = work.operands, work.results
            if result.shape[-2] <= THIN or result.shape[-1] <= THIN:
                work = Loop(*as_reduction(a, b, result, exprs), work.origins)
            elif readers[result.buffer] == 1 and a.buffer.dtype == b.buffer.dtype and a.buffer.dtype in HALVES:
                products[result.buffer, a.buffer.dtype] = work
        elif isinstance(work, Loop) and (routine := products.get(rounded_by(work))):
            routine.results = (routine.results[0]._replace(buffer=work.stores[0].buffer),)
            routine.origins |= work.origins
            continue
        adapted.append(work)
    return adapted


def rounded_by(loop: Loop) -> Rounding | None:
    """What `loop` does, if it only casts one buffer, whole and in order."""
    value = loop.stores[0].value
    return (value.args[0].detail, value.dtype) if value.detail == "cast" and covers_store(loop, value.args[0]) else None


def as_reduction(a: View, b: View, result: View, exprs: Exprs) -> tuple[tuple[Dim, ...], int, list[Store]]:
    """The thin side varies fastest, so the teams that share a line of the other operand find it in cache."""
    dtype = result.buffer.dtype
    *batch, m, n = result.shape
    sizes: dict[int | str, Dim] = {**dict(enumerate(batch)), **({"n": n, "m": m} if m <= THIN else {"m": m, "n": n})}
    sizes = {axis: size for axis, size in sizes.items() if not same(size, 1)} | {"k": a.shape[-1]}

    def access(view: View, axes: str) -> Access:
        strides = dict(zip([*range(len(batch)), *axes], view.access.strides))
        return Access(view.access.offset, tuple(strides.get(axis, 0) for axis in sizes))

    def operand(view: View, axes: str) -> Expr:
        value = exprs.make("load", view.buffer.dtype, (), view.buffer, access(view, axes))
        return value if value.dtype == dtype else exprs.make("apply", dtype, (value,), "cast")

    term = exprs.make("apply", dtype, (operand(a, "mk"), operand(b, "kn")), "mul")
    total = exprs.make("reduce", dtype, (term,), "add")
    return tuple(sizes.values()), len(sizes) - 1, [Store(result.buffer, access(result, "mn"), total)]
