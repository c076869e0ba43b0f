"""Ops that score predictions against labels."""

import math
from typing import Annotated, Literal

from anyshape_kernels import dims
from anyshape_kernels import primitives as p
from anyshape_kernels.dims import require, show
from anyshape_kernels.dtypes import FLOATS, INDICES
from anyshape_kernels.errors import Invalid
from anyshape_kernels.ops import shapes
from anyshape_kernels.ops.attributes import Number
from anyshape_kernels.ops.indexing import checked, take
from anyshape_kernels.ops.norms import log_normaliser, log_softmax, probabilities
from anyshape_kernels.ops.registry import op
from anyshape_kernels.value import Value

Label = Annotated[Value, (*INDICES, *FLOATS)]


def _surprise_gradient(grad: Value, out: Value, x: Value, classes: Value, kept: Value, axis: int) -> list[Value | None]:
    chances = probabilities(x, axes=(axis,))
    excess = p.where(p.iota(x.shape, axis).equals(classes), chances - 1, chances)
    return [p.where(kept, grad * excess, 0), None, None]


# Derived, the gradient would scatter into a tensor of zeros and add that.
@p.closed_form(_surprise_gradient)
def _surprise(x: Value, classes: Value, kept: Value, *, axis: int) -> Value:
    """Minus the log-softmax of `x` at `classes`, and 0 for rows that are not kept."""
    shortfall = p.reduce(x, "maximum", [axis]) - p.gather(x, classes, axis)
    return p.where(kept, log_normaliser(x, (axis,)) + shortfall, 0)


def _soft_loss(x: Value, targets: Value, axis: int, use_softmax: bool) -> Value:
    # A class that is impossible and not wanted adds nothing, where the formula gives 0 * inf.
    unwanted = targets.equals(0)
    if use_softmax:
        logs = log_softmax(x, axis=axis)
        logs = p.where(unwanted & logs.equals(-math.inf), 0, logs)
    else:
        logs = p.apply("log", p.where(unwanted & x.equals(0), 1, x))
    return -p.total(targets * logs, [axis])


def _classes(x: Value, label: Value, axis: int, ignore_index: int) -> tuple[Value, Value]:
    """Each row's class, which is 0 for an ignored row, and whether the row is kept. The class axis stays, as 1."""
    if label.dtype in FLOATS:
        raise Invalid(f"label is {label.dtype}, so it needs soft_label; classes are int32 or int64", field="label")
    column, flat = shapes.replaced(x.shape, axis, 1), shapes.replaced(x.shape, axis)
    require(
        dims.same_shape(label.shape, column if label.rank == x.rank else flat),
        lambda: f"label must be {show(flat)} or {show(column)} for x {show(x.shape)}, but is {show(label.shape)}",
    )
    label = p.cast(p.reshape(label, column), "int64")
    kept = label.differs(ignore_index)
    return checked(p.where(kept, label, 0), x.shape[axis], "label", wraps=False), kept


@op(FLOATS, example={"label": [2, 0]})
def cross_entropy(
    x: Value,
    label: Label,
    weight: Value | None = None,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: Number = 0.0,
) -> Value:
    """The cross entropy of logits `x`, or without `use_softmax` of probabilities, against classes or soft labels.

    `weight` has an entry for each class. "mean" divides by the weight of the rows that are not ignored.
    """
    axis = shapes.axis_in(axis, x.rank)
    if not 0 <= label_smoothing <= 1:
        raise Invalid(f"label_smoothing must be from 0 to 1, but is {label_smoothing}", field="label_smoothing")
    if weight:
        weight = shapes.require_shape(weight, "weight", (x.shape[axis],))

    rows = shapes.replaced(x.shape, axis, 1)
    if soft_label:
        targets = p.cast(shapes.require_shape(label, "label", x.shape), x.dtype)
        kept = p.constant(True, "bool", rows)
    else:
        classes, kept = _classes(x, label, axis, ignore_index)
        targets = p.cast(p.iota(x.shape, axis).equals(classes), x.dtype)
    if label_smoothing:
        targets = targets * (1 - label_smoothing) + label_smoothing / p.constant(x.shape[axis], x.dtype)

    shares = p.constant(1, x.dtype, rows)
    if soft_label or label_smoothing:
        # An ignored row is replaced whole, so that a NaN in it reaches neither the loss nor the gradient.
        loss = _soft_loss(x if soft_label else p.where(kept, x, 1), targets, axis, use_softmax)
        if weight:
            shares = p.total(targets * p.reshape(weight, weight.shape + (1,) * (x.rank - 1 - axis)), [axis])
    else:
        if use_softmax:
            loss = _surprise(x, classes, kept, axis=axis)
        else:
            loss = -p.apply("log", p.where(kept, p.gather(x, classes, axis), 1))
        if weight:
            shares = take(weight, classes, 0)
    shares = p.where(kept, shares, 0)
    loss = loss * shares

    if reduction == "none":
        return p.reshape(loss, rows if label.rank == x.rank else shapes.replaced(x.shape, axis))
    loss, share = (p.reshape(p.total(each, range(x.rank)), []) for each in (loss, shares))
    if reduction == "sum":
        return loss
    # With every row ignored the mean is 0, but with no rows at all it is 0 / 0.
    return loss / p.where(share.equals(0), dims.minimum(dims.product(rows), 1), share)
