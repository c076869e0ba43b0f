"""A change of layout as steps on one mesh axis each: one collective, or work that a rank does alone."""

from __future__ import annotations

from typing import Literal, NamedTuple

from anyshape_kernels.sharding.layout import Layout

Collective = Literal["all_gather", "all_reduce", "reduce_scatter", "all_to_all"]
Kind = Collective | Literal["slice", "pad", "zeros"]
Role = Literal["cut", "copies", "partial"]

# In the order of preference: what shrinks a block comes before what leaves it as it is, and that before what grows it.
KINDS: dict[tuple[Role, Role], Kind] = {
    ("copies", "cut"): "slice",
    ("partial", "cut"): "reduce_scatter",
    ("cut", "cut"): "all_to_all",
    ("partial", "copies"): "all_reduce",
    ("cut", "copies"): "all_gather",
    ("cut", "partial"): "pad",
    ("copies", "partial"): "zeros",
}
SUMS = ("all_reduce", "reduce_scatter")


class Step(NamedTuple):
    kind: Kind
    axis: int
    old: Layout
    new: Layout
    # Halves travel as float32 from the first sum to the last, and so are rounded once.
    widens: bool = False

    @property
    def communicates(self) -> bool:
        return self.kind not in ("slice", "pad", "zeros") and self.old.mesh[self.axis] > 1


def steps_between(old: Layout, new: Layout) -> list[Step]:
    steps = []
    while old != new:
        steps.append(_next_step(old, new))
        old = steps[-1].new
    sums = [k for k, step in enumerate(steps) if step.kind in SUMS]
    return [step._replace(widens=bool(sums) and sums[0] <= k <= sums[-1]) for k, step in enumerate(steps)]


def _next_step(old: Layout, goal: Layout) -> Step:
    ready, waiting = [], []
    for axis in range(len(old.mesh)):
        dim, roles = goal.dim_cut_by(axis), (_role(old, axis), _role(goal, axis))
        if roles[0] == roles[1] and dim == old.dim_cut_by(axis):
            continue
        if dim is None or old.dims_mapping[dim] < 0:
            ready.append(Step(KINDS[roles], axis, old, _changed(old, axis, dim, axis in goal.partial)))
        elif roles[0] == "cut":
            waiting.append(axis)
    if ready:
        return min(ready, key=lambda step: list(KINDS.values()).index(step.kind))
    # The axes that are left each wait for a dimension that another holds. The smallest lets go of its own.
    axis = min(waiting, key=old.mesh.__getitem__)
    return Step("all_gather", axis, old, _changed(old, axis, None, False))


def _role(layout: Layout, axis: int) -> Role:
    return "cut" if axis in layout.dims_mapping else "partial" if axis in layout.partial else "copies"


def _changed(layout: Layout, axis: int, dim: int | None, partial: bool) -> Layout:
    mapping = tuple(axis if k == dim else -1 if own == axis else own for k, own in enumerate(layout.dims_mapping))
    others = [own for own in layout.partial if own != axis]
    return Layout(layout.mesh, mapping, tuple(sorted([*others, axis] if partial else others)))
