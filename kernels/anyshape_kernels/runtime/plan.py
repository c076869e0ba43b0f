"""A program traced, fused and scheduled for one target. It serves every size that meets its guards."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anyshape_kernels.collector import collector_paused
from anyshape_kernels.compiler.arena import lay_out, nbytes
from anyshape_kernels.compiler.body import SizeAsFloat, Word, bits
from anyshape_kernels.compiler.exprs import Exprs
from anyshape_kernels.compiler.fuse import drop_unread
from anyshape_kernels.compiler.in_place import order_for_updates
from anyshape_kernels.compiler.loops import Buffer, Work
from anyshape_kernels.compiler.lower import lower
from anyshape_kernels.dims import Dim
from anyshape_kernels.dims.sizes import Planning
from anyshape_kernels.dtypes import DType
from anyshape_kernels.errors import Invalid, InvalidData
from anyshape_kernels.ir import Origin
from anyshape_kernels.program import Program, flatten
from anyshape_kernels.runtime.target import Failure, Launcher, Place, Step, Target
from anyshape_kernels.tensor import Shape
from anyshape_kernels.tracing import Traced

# About this many of a program's nodes and outputs take the memory of one step.
VALUES_IN_A_STEP = 8

# From a plan's sizes to a launcher.
Linked = Callable[[Sequence[int]], Launcher]


class Output(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    # An index into the addresses of a run: the inputs that are read, then the fresh outputs, then the arena.
    base: int


class Update(NamedTuple):
    """An output that starts as a copy of the input that it replaces, and so may take its memory."""

    input: str
    old_base: int
    new_base: int


class Section(NamedTuple):
    """Steps that are launched together, each with the work that it came from."""

    steps: list[Step]
    works: list[Work]


class Plan:
    """Made inside `sizes`, whose symbols stand in the shapes of `traced`."""

    @collector_paused()
    def __init__(
        self,
        traced: Traced,
        updates: Mapping[str, str],
        target: Target,
        sizes: Planning,
    ):
        self.target, self._sizes = target, sizes
        self.lists = {name: len(value) for name, value in traced.outputs.items() if isinstance(value, list)}
        self.names = list(traced.outputs)
        values = flatten(traced.outputs)

        exprs = Exprs()
        lowered = lower(traced.trace, list(values.values()), exprs, overwritten=set(updates.values()))
        lowered = lowered._replace(works=target.adapt(lowered.works, lowered.outputs, exprs))
        by_name = {key: buffer for buffer, key in lowered.inputs.items()}
        results = dict(zip(values, lowered.outputs))
        replaces = {results[out]: by_name[old] for out, old in updates.items() if out in results and old in by_name}
        ordered = order_for_updates(lowered, replaces)
        works: list[list[Work]] = [[copy] for copy in ordered.copies.values()]
        works += target.fuse(ordered.main, exprs), target.fuse(ordered.commit, exprs)
        drop_unread(works, lowered.outputs)
        # The copies that an update in place leaves out, then all that can fail, then the updates.
        self.sections = [schedule(section, target) for section in works]

        self.feeds = [(key, buffer.dtype) for buffer, key in lowered.inputs.items()]
        # The call that gave each input its dtype, if any did.
        self._typed_by = {
            (node.params["key"], node.outputs[0].dtype): node.origin
            for node in traced.trace.nodes.values()
            if node.primitive.name == "input" and node.origin.op
        }
        fresh = [buffer for buffer in dict.fromkeys(lowered.outputs) if buffer not in lowered.inputs]
        bases = {buffer: base for base, buffer in enumerate([*lowered.inputs, *fresh])}
        steps = [step for section in self.sections for step in section.steps]
        offsets, arena = lay_out([step.buffers for step in steps], bases)
        self._places = {buffer: Place(base, 0) for buffer, base in bases.items()}
        self._places |= {buffer: Place(len(bases), offset) for buffer, offset in offsets.items()}

        self.outputs = [Output(name, value.dtype, value.shape, bases[results[name]]) for name, value in values.items()]
        self.in_place = [
            Update(lowered.inputs[old], bases[old], bases[copy.stores[0].buffer])
            for old, copy in ordered.copies.items()
        ]
        # A cache of plans keeps their programs too, which may be large and still launch next to nothing.
        self.weight = len(steps) + (len(traced.values) + len(values)) // VALUES_IN_A_STEP
        self.allocations: list[Dim] = [*map(nbytes, fresh), *([arena] if offsets else [])]
        self.costs = [step.cost for step in steps]
        self.main: Linked | None = None
        self.commit: Linked | None = None
        # For each of `in_place`, its copy and the bases of the addresses that this takes.
        self.copies: list[tuple[Linked | None, list[int]]] = []

    def link(self) -> None:
        """Compiles the kernels."""
        *copies, main, commit = self.sections
        self.main, self.commit = self._linked(main, self._places), self._linked(commit, self._places)
        self.copies = [self._linked_apart(copy) for copy in copies]

    def _linked(self, section: Section, places: dict[Buffer, Place]) -> Linked | None:
        return self.target.link(section.steps, places, self.evaluator) if section.steps else None

    def _linked_apart(self, section: Section) -> tuple[Linked | None, list[int]]:
        """With only the addresses that it uses: a plan may have thousands of both."""
        places = {buffer: self._places[buffer] for step in section.steps for buffer in step.buffers}
        bases = sorted({base for base, _ in places.values()})
        own = {buffer: Place(bases.index(base), offset) for buffer, (base, offset) in places.items()}
        return self._linked(section, own), bases

    def evaluator(self, words: Sequence[Word]) -> Callable[[Sequence[int]], np.ndarray]:
        floats = [(k, word.dtype) for k, word in enumerate(words) if isinstance(word, SizeAsFloat)]
        evaluate = self._sizes.evaluator([word.size if isinstance(word, SizeAsFloat) else word for word in words])

        def with_floats(sizes: Sequence[int]) -> np.ndarray:
            values = evaluate(sizes)
            for k, dtype in floats:
                values[k] = bits(values[k], dtype)
            return values

        return with_floats

    def grouped(self, flat: dict[str, Any]) -> dict[str, Any]:
        """Outputs by flat name, as the program orders them and with its lists."""
        lists = self.lists
        return {
            name: [flat[f"{name}.{k}"] for k in range(lists[name])] if name in lists else flat[name]
            for name in self.names
        }

    def error(self, failure: Failure, sizes: Sequence[int]) -> InvalidData:
        origin, message, dims = failure.fault
        text = message.format(*self.evaluator(dims)(sizes).tolist(), value=failure.value)
        return InvalidData(f"{self._describe(origin, sizes)}: {text}", op=origin.op, node=origin.node)

    def unconvertible(self, name: str, dtype: DType, error: Invalid, sizes: Sequence[int]) -> Invalid:
        detail, field = f"input {name!r}: {error.detail}", f"inputs.{name}"
        if origin := self._typed_by.get((name, dtype)):
            return Invalid(f"{self._describe(origin, sizes)}: {detail}", op=origin.op, node=origin.node, field=field)
        return Invalid(detail, field=field)

    def _describe(self, origin: Origin, sizes: Sequence[int]) -> str:
        """A graph's caller may not know the shapes that reach a node, so they are given."""
        if origin.node is None or not origin.shapes:
            return describe(origin)
        shapes = (f"{key} {self.evaluator(shape)(sizes).tolist()}" for key, shape in origin.shapes)
        return f"{describe(origin)} on {', '.join(shapes)}"

    def kernels(self) -> list[dict[str, Any]]:
        return [
            {"nodes": list(dict.fromkeys(origin.node or origin.op for origin in work.origins)), "source": step.source}
            for section in self.sections
            for step, work in zip(section.steps, section.works)
        ]


def schedule(works: Sequence[Work], target: Target) -> Section:
    pairs = [(step, work) for work in works for step in target.schedule(work)]
    return Section([step for step, _ in pairs], [work for _, work in pairs])


def describe(origin: Origin) -> str:
    return origin.op if origin.node is None else f"node {origin.node!r} ({origin.op})"


def refuse_uninitialised(program: Program, names: Sequence[str]) -> None:
    """A tensor with no data may be handed on, and nothing else, even by a call that would not have read it."""
    if not names:
        return
    missing = {*names, *(stem for stem, _, index in (name.rpartition(".") for name in names) if index.isdecimal())}
    for call in program.calls:
        for key, given in call.inputs.items():
            if missing.isdisjoint(given if isinstance(given, list) else [given]):
                continue
            if call.op not in ("assign", "reshard"):
                where = describe(Origin(call.op, call.name))
                detail = f"{where}: {key} is given a tensor with a dtype and a shape but no data"
                raise Invalid(detail, op=call.op, node=call.name, field=f"inputs.{key}")
            missing |= {f"{call.name}", f"{call.name}.out"}
