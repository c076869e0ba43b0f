"""One rank's part of a plan: the same primitives at the shapes of its shards, with gaps where collectives go."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from anyshape_kernels import primitives as p
from anyshape_kernels.compiler.lower import data_inputs
from anyshape_kernels.dtypes import DType
from anyshape_kernels.ir import Node, Trace
from anyshape_kernels.sharding.cuts import Cut
from anyshape_kernels.sharding.layout import block_size, coordinates, share
from anyshape_kernels.sharding.placement import Placed
from anyshape_kernels.sharding.plan import Move, ShardedPlan, Slot, shape_of
from anyshape_kernels.sharding.steps import Kind, Step
from anyshape_kernels.sharding.units import is_made
from anyshape_kernels.value import Value, emit_all

Sizes = tuple[int, ...]


class Gap(NamedTuple):
    """A collective. What it receives is a new input of the trace."""

    kind: Kind
    axis: int
    sent: Value
    received: Value
    send_counts: Sizes
    receive_counts: Sizes


class Part(NamedTuple):
    """Where a rank's shard of a value starts, and its shape."""

    starts: Sizes
    shape: Sizes


class LocalTrace:
    def __init__(self, plan: ShardedPlan, rank: int):
        self._mesh, self._rank, self._place = plan.mesh, rank, coordinates(plan.mesh, rank)
        self._held: dict[Slot, Value] = {}
        # One for each of the plan's feeds.
        self.inputs: list[Value] = []
        self.gaps: list[Gap] = []
        with Trace() as self._trace:
            for value, layout in plan.inputs:
                shape = layout.local_shape(shape_of(value), rank)
                if 0 in value.shape:
                    self._held[value, layout] = p.constant(0, value.dtype, shape)
                else:
                    self.inputs.append(p.input_value(("feed", len(self.inputs)), value.dtype, shape))
                    self._held[value, layout] = self.inputs[-1]
            for action in plan.actions:
                if isinstance(action, Move):
                    self._trace.origin = action.origin
                    value, step = action.value, action.step
                    moved = self._moved(action, carried(self._held[value, step.old], action.dtype))
                    self._held[value, step.new] = p.cast(moved, value.dtype)
                else:
                    self._held.update(zip(action.results, self._results(action.placed)))
        self.outputs = {name: self._held[slot] for name, slot in plan.results.items()}

    # Units

    def _results(self, placed: Placed) -> list[Value]:
        local = {port: self._held[need.source, need.new] for port, need in zip(placed.unit.ports, placed.needs)}
        later = [use.sums.kept_once for use, index in zip(placed.strategy, self._place) if index]
        for node in placed.unit.nodes:
            self._trace.origin = node.origin
            inputs = data_inputs(node)
            cuts = [use.factor.nodes.get(node) for use in placed.strategy]
            parts = [
                self._part(value, [each[slot] if each else None for each in cuts])
                for slot, value in enumerate([*inputs, *node.outputs])
            ]
            operands = []
            for slot, value in enumerate(inputs):
                if any((node, slot) in kept_once for kept_once in later):
                    operands.append(p.constant(0, value.dtype, parts[slot].shape))
                else:
                    operands.append(remade(value.node, [], [parts[slot]])[0] if is_made(value) else local[value])
            local.update(zip(node.outputs, remade(node, operands, parts)))
        return [local[value] for value in placed.unit.results]

    def _part(self, value: Value, cuts: Sequence[Cut | None]) -> Part:
        starts, shape = [0] * value.rank, list(shape_of(value))
        for cut, index in zip(cuts, self._place):
            if cut:
                held = share(cut.span, cut.block, index)
                starts[cut.dim] += held.start
                shape[cut.dim] = shape[cut.dim] * (held.stop - held.start) // cut.span
        return Part(tuple(starts), tuple(shape))

    # Moves

    def _moved(self, move: Move, x: Value) -> Value:
        step, whole = move.step, shape_of(move.value)
        old, new = (layout.block(whole, self._rank) for layout in (step.old, step.new))
        shape = tuple(map(len, new))
        if move.communicates:
            return self._exchanged(step, x, shape)
        if 0 in shape or (step.kind == "zeros" and self._place[step.axis]):
            return p.constant(0, x.dtype, shape)
        offsets = tuple(abs(a.start - b.start) for a, b in zip(old, new))
        return (p.pad if step.kind == "pad" else p.slice_)(x, offsets, shape)

    def _exchanged(self, step: Step, x: Value, shape: Sizes) -> Value:
        """`x` after a collective. Blocks go to each peer if the axis will cut, and come from each if it did."""
        parts, joined, dealt = self._mesh[step.axis], step.old.dim_cut_by(step.axis), step.new.dim_cut_by(step.axis)
        sent = flat(x) if dealt is None else packed(x, dealt, parts)
        received = p.input_value(("gap", len(self.gaps)), x.dtype, (math.prod(shape),))
        send_counts, receive_counts = counts(shape_of(x), dealt, parts), counts(shape, joined, parts)
        self.gaps.append(Gap(step.kind, step.axis, sent, received, send_counts, receive_counts))
        return p.reshape(received, shape) if joined is None else unpacked(received, shape, joined, parts)


def remade(node: Node, operands: Sequence[Value], parts: Sequence[Part]) -> Sequence[Value]:
    """A node on a rank's operands. `parts` are those of its inputs and then of its outputs."""
    primitive, params = node.primitive, node.params
    if primitive.name == "with_gradient":
        return operands
    if "shape" in params:
        params = params | {"shape": parts[-1].shape}
    if primitive.on_part and parts[0].shape[params["axis"]] != node.inputs[0].shape[params["axis"]]:
        return [primitive.on_part(parts[0].starts[params["axis"]], *operands, **params)]
    outputs = emit_all(primitive, tuple(operands), params)
    if primitive.name == "iota" and (start := parts[0].starts[params["axis"]]):
        return [outputs[0] + start]
    return outputs


def carried(x: Value, dtype: DType) -> Value:
    """`x` in the dtype that it travels in. If it was just rounded from that, it travels as it was before."""
    if x.node.params.get("fn") == "cast" and x.dtype != dtype == x.node.inputs[0].dtype:
        return x.node.inputs[0]
    return p.cast(x, dtype)


def flat(x: Value) -> Value:
    return p.reshape(x, [math.prod(shape_of(x))])


def counts(shape: Sizes, dim: int | None, parts: int) -> Sizes:
    """The elements in each block, if `shape` is cut along `dim`."""
    if dim is None:
        return ()
    others, block = math.prod(shape[:dim] + shape[dim + 1 :]), block_size(shape[dim], parts)
    return tuple(others * len(share(shape[dim], block, index)) for index in range(parts))


def _stacks(shape: Sizes, dim: int, parts: int) -> list[tuple[int, int, int, int]]:
    """The full blocks along `dim`, and then the short one: how many, and their sizes before, along and after it."""
    before, after, block = math.prod(shape[:dim]), math.prod(shape[dim + 1 :]), block_size(shape[dim], parts)
    full, rest = divmod(shape[dim], block)
    return [(full, before, block, after), (1, before, rest, after)][: 2 if rest else 1]


def _lies_in_blocks(shape: Sizes, dim: int) -> bool:
    return 0 in shape or math.prod(shape[:dim]) == 1


def packed(x: Value, dim: int, parts: int) -> Value:
    """The blocks of `x` along `dim`, end to end."""
    shape = shape_of(x)
    if _lies_in_blocks(shape, dim):
        return flat(x)
    stacks = _stacks(shape, dim, parts)
    pieces = p.split(x, dim, [count * size for count, _, size, _ in stacks])
    stacked = [p.reshape(piece, [before, count, *rest]) for piece, (count, before, *rest) in zip(pieces, stacks)]
    return p.concat([flat(p.transpose(piece, [1, 0, 2, 3])) for piece in stacked], 0)


def unpacked(x: Value, shape: Sizes, dim: int, parts: int) -> Value:
    """The inverse of `packed`."""
    if _lies_in_blocks(shape, dim):
        return p.reshape(x, shape)
    stacks = _stacks(shape, dim, parts)
    pieces = p.split(x, 0, [math.prod(stack) for stack in stacks])
    rows = [
        p.reshape(
            p.transpose(p.reshape(piece, [count, before, size, after]), [1, 0, 2, 3]), [before, count * size, after]
        )
        for piece, (count, before, size, after) in zip(pieces, stacks)
    ]
    return p.reshape(p.concat(rows, 1), shape)
