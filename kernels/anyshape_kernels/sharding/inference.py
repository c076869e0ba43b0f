"""The layouts of a program's results, and those that its calls need, from the layouts of its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from anyshape_kernels.dims import Sizes
from anyshape_kernels.program import Program
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.sharding.placement import Placement, check_layouts
from anyshape_kernels.sharding.units import Mark, Marker, marked
from anyshape_kernels.tracing.inference import Described, Inference, summary, trace_described
from anyshape_kernels.untyped import Untyped
from anyshape_kernels.value import Value, Weak

Named = dict[str, Layout | list[Layout]]


class Layouts(NamedTuple):
    shapes: Inference
    outputs: Named
    values: Named
    # By call, and then by the op's name for each input: the layout that it is moved to.
    required: dict[str | None, Named]
    # For each of the program's inputs, the layout that its first use requires.
    inputs: dict[str, Layout]


def infer_layouts(
    program: Program, inputs: Mapping[str, Described | Untyped], layouts: Mapping[str, Layout]
) -> Layouts:
    """An input that `layouts` leaves out is replicated."""
    check_layouts(inputs, layouts)
    marker = Marker()
    with Sizes.inferring() as sizes:
        traced = trace_described(program, inputs, sizes, marker)
        shapes, placement = summary(traced, sizes), Placement(traced, layouts)
        outputs, values = (
            marked(lambda value, _: placement.layout(value), None, named) for named in (traced.outputs, traced.values)
        )

    def required(operand: Value | Weak, mark: Mark) -> Layout:
        port = marker.ports.get(mark)
        return placement.required(port) if port else Layout.replicated(placement.mesh, len(operand.shape))

    firsts = {name: layouts.get(name) or Layout.replicated(placement.mesh, len(x.shape)) for name, x in inputs.items()}
    for port in reversed(marker.ports.values()):
        if (source := port.node.inputs[0].node).primitive.name == "input":
            firsts[source.params["key"]] = placement.required(port)
    by_call = {name: marked(required, name, operands) for name, operands in marker.operands.items()}
    return Layouts(shapes, outputs, values, by_call, firsts)
