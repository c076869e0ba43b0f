"""Dimensions: integers, or expressions over names.

`terms` holds the forms, `algebra` keeps them canonical, `facts` rewrites them under assumptions, and `cases` shortens
them by splitting on a condition. None of those depends on the request. `sizes` is what one trace has assumed, and
`operations` joins it all into the functions below.
"""

from anyshape_kernels.dims.operations import (
    all_of,
    any_of,
    ceil_div,
    eq,
    hint,
    is_dim,
    known,
    maximum,
    minimum,
    ne,
    negate,
    product,
    require,
    rounded_up,
    same_shape,
    select,
    show,
)
from anyshape_kernels.dims.parse import Expression, parse
from anyshape_kernels.dims.sizes import Inferring, Planning, Sizes
from anyshape_kernels.dims.terms import MAX_SIZE, Cond, Condition, Dim, Sym

__all__ = [
    "MAX_SIZE",
    "Cond",
    "Condition",
    "Dim",
    "Expression",
    "Inferring",
    "Planning",
    "Sizes",
    "Sym",
    "all_of",
    "any_of",
    "ceil_div",
    "eq",
    "hint",
    "is_dim",
    "known",
    "maximum",
    "minimum",
    "ne",
    "negate",
    "parse",
    "product",
    "require",
    "rounded_up",
    "same_shape",
    "select",
    "show",
]
