"""The primitives that every op is composed of, each with its shape, gradient and sharding rules.

Their rules are written with one another, so modules reach each other through this package, by the name `p`.
"""

from anyshape_kernels.primitives.custom import alias, closed_form, reshard, stop_gradient
from anyshape_kernels.primitives.indexing import argsort, check, gather, gather_tree, scatter
from anyshape_kernels.primitives.maps import apply, cast, where, widen
from anyshape_kernels.primitives.products import attention, matmul, swap_last
from anyshape_kernels.primitives.reductions import first_extreme, reduce, scan, total
from anyshape_kernels.primitives.sources import constant, input_value, iota, number_in, zeros_like
from anyshape_kernels.primitives.views import (
    broadcast,
    concat,
    flip,
    pad,
    reshape,
    slice_,
    split,
    transpose,
    unbroadcast,
)

__all__ = [
    "alias",
    "apply",
    "argsort",
    "attention",
    "broadcast",
    "cast",
    "check",
    "closed_form",
    "concat",
    "constant",
    "first_extreme",
    "flip",
    "gather",
    "gather_tree",
    "input_value",
    "iota",
    "matmul",
    "number_in",
    "pad",
    "reduce",
    "reshape",
    "reshard",
    "scan",
    "scatter",
    "slice_",
    "split",
    "stop_gradient",
    "swap_last",
    "total",
    "transpose",
    "unbroadcast",
    "where",
    "widen",
    "zeros_like",
]
