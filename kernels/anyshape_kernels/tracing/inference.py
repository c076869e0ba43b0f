"""Output dtypes and shapes, in the API's terms, from those of the inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from anyshape_kernels.collector import collector_paused
from anyshape_kernels.dims import Dim, Inferring, Sizes, parse
from anyshape_kernels.dtypes import DType
from anyshape_kernels.program import Program
from anyshape_kernels.tensor import Shape, Spec
from anyshape_kernels.tracing.declared import DimensionNames, blaming_input, symbolic_shape
from anyshape_kernels.tracing.scope import Result
from anyshape_kernels.tracing.tracer import Around, Traced, Tracer
from anyshape_kernels.untyped import Untyped


class Described(NamedTuple):
    """A dimension is an integer, -1 for unknown, or an expression."""

    dtype: DType
    shape: tuple[int | str, ...]


class Inference(NamedTuple):
    outputs: dict[str, Described | list[Described]]
    values: dict[str, Described | list[Described]]
    constraints: list[str]


@collector_paused()  # until the trace is garbage, which is then walked only once
def infer(program: Program, inputs: Mapping[str, Described | Untyped]) -> Inference:
    with Sizes.inferring() as sizes:
        return summary(trace_described(program, inputs, sizes), sizes)


def trace_described(
    program: Program, inputs: Mapping[str, Described | Untyped], sizes: Inferring, around: Around | None = None
) -> Traced:
    specs: dict[str, Spec | Untyped] = {}
    free: dict[str, Dim] = {}
    for name, given in inputs.items():
        if isinstance(given, Untyped):
            specs[name] = given
            continue
        with blaming_input(name):
            free |= {n: sizes.name(n) for dim in given.shape if isinstance(dim, str) for n in parse(dim).names}
            specs[name] = Spec(given.dtype, symbolic_shape(given.shape, free, sizes))
    names = DimensionNames(program.declared, specs)
    specs |= names.stand_ins(sizes)
    names.check()
    return Tracer(program, specs, free | names.bound).run(around)


def summary(traced: Traced, sizes: Inferring) -> Inference:
    shapes: dict[Shape, tuple[int | str, ...]] = {}

    def described(result: Result) -> Described | list[Described]:
        items = result if isinstance(result, list) else [result]
        for item in items:
            if item.shape not in shapes:
                shapes[item.shape] = tuple(map(sizes.describe, item.shape))
        answers = [Described(item.dtype, shapes[item.shape]) for item in items]
        return answers if isinstance(result, list) else answers[0]

    return Inference(
        {name: described(result) for name, result in traced.outputs.items()},
        {name: described(result) for name, result in traced.values.items()},
        sizes.constraints,
    )
