"""Finds the casts back to a half that have nothing to round."""

from __future__ import annotations

from anyshape_kernels.compiler.exprs import half_behind, walk
from anyshape_kernels.compiler.loops import Expr

SIGN_CHANGES = ("neg", "abs_")
# Their results have no more digits than their operands.
DIGIT_KEEPING = (*SIGN_CHANGES, "copysign", "maximum", "minimum", "floor", "ceil", "rint", "trunc")


def without_rounding(expr: Expr) -> Expr:
    """An `apply` with the value of this one, that may be quicker."""
    if expr.detail != "cast":
        return expr
    (wide,) = expr.args
    half = half_behind(wide.args[0]) if wide.kind == "apply" and wide.detail in SIGN_CHANGES else None
    if half and half.dtype == expr.dtype:
        return Expr("apply", half.dtype, (half,), wide.detail)
    if expr.dtype == "bfloat16" and wide.dtype == "float32" and fits_bfloat16(wide):
        return Expr("apply", expr.dtype, expr.args, "upper_half")
    return expr


def fits_bfloat16(wide: Expr) -> bool:
    fitting: set[Expr] = set()
    for expr in walk([wide]):
        half = half_behind(expr)
        keeps_digits = expr.kind == "apply" and expr.detail in DIGIT_KEEPING and fitting.issuperset(expr.args)
        if keeps_digits or (half and half.dtype == "bfloat16"):
            fitting.add(expr)
    return wide in fitting
