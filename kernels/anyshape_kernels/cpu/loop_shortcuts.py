"""Finds the formulas that the CPU has a quicker function for."""

from __future__ import annotations

from anyshape_kernels.compiler.exprs import half_behind
from anyshape_kernels.compiler.loops import Expr

SIGN_CHANGES = ("neg", "abs_")
# Their results have no more digits than their operands.
DIGIT_KEEPING = (*SIGN_CHANGES, "copysign", "maximum", "minimum", "floor", "ceil", "rint", "trunc")


def shortened(expr: Expr) -> Expr:
    """An `apply` that stands for this one, and is at least as exact."""
    if expr.detail == "div":
        one, root = expr.args
        # Beside the conversions of a half, the divider is the unit that has time to spare.
        if one.kind == "constant" and one.detail == 1 and root.detail == "sqrt" and not half_behind(root.args[0]):
            return Expr("apply", expr.dtype, root.args, "rsqrt")
    return without_rounding(expr) if expr.detail == "cast" else expr


def without_rounding(expr: Expr) -> Expr:
    """A cast back to a half may have nothing to round."""
    (wide,) = expr.args
    half = half_behind(wide.args[0]) if wide.kind == "apply" and wide.detail in SIGN_CHANGES else None
    if half and half.dtype == expr.dtype:
        return Expr("apply", half.dtype, (half,), wide.detail)
    if expr.dtype == "bfloat16" and wide.dtype == "float32" and fits_bfloat16(wide):
        return Expr("apply", expr.dtype, expr.args, "upper_half")
    return expr


def fits_bfloat16(expr: Expr) -> bool:
    if half := half_behind(expr):
        return half.dtype == "bfloat16"
    return expr.kind == "apply" and expr.detail in DIGIT_KEEPING and all(map(fits_bfloat16, expr.args))
