"""A plan at one set of sizes: all that a repeated request has left to do is to take memory and launch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from anyshape_kernels.dtypes import DType
from anyshape_kernels.errors import AnyshapeError, Busy, Cancelled, Invalid, TooLarge
from anyshape_kernels.program import Inputs
from anyshape_kernels.runtime.memory import size_class
from anyshape_kernels.runtime.plan import Output, Plan, Update
from anyshape_kernels.runtime.target import Failure, Launcher
from anyshape_kernels.runtime.unrolled import MOST_TENSORS, Unrolled, unrolled
from anyshape_kernels.tensor import Device, Spec, Tensor
from anyshape_kernels.untyped import Untyped

Outputs = dict[str, Any]  # a Tensor, a Spec if it is uninitialised, or a list of those
Move = Callable[[Tensor, Device], Tensor]

# In place of the owner of an uninitialised tensor's memory.
NO_DATA = object()


def viewed(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if tensor.shape == shape:
        return tensor
    return Tensor(tensor.dtype, shape, tensor.address, tensor.owner, tensor.device)


class Binder:
    """Makes jobs of a plan. The sizes that a job needs are worked out in one go."""

    def __init__(self, plan: Plan, move: Move):
        self.plan, self.move = plan, move
        shapes = [size for output in plan.outputs for size in output.shape]
        self.evaluate = plan.evaluator([*plan.allocations, *shapes, *plan.costs])


class Job:
    def __init__(self, binder: Binder, sizes: Sequence[int]):
        plan = self._plan = binder.plan
        self._sizes, self._move = sizes, binder.move
        self._device, self._pool, self._feeds = plan.target.name, plan.target.pool, plan.feeds
        numbers = iter(binder.evaluate(sizes).tolist())
        allocations = list(islice(numbers, len(plan.allocations)))
        self._outputs = [
            (name, dtype, tuple(islice(numbers, len(shape))), base) for name, dtype, shape, base in plan.outputs
        ]
        # The first output to lie in each new block, and those that lie in the memory of an input or of one of these.
        self._fresh: list[tuple[str, DType, tuple[int, ...], int, Update | None]] = []
        self._shared = []
        updates = {update.new_base: update for update in plan.in_place}
        for name, dtype, shape, base in self._outputs:
            if base == len(plan.feeds) + (count := len(self._fresh)):
                self._fresh.append((name, dtype, shape, size_class(allocations[count]), updates.get(base)))
            else:
                self._shared.append((name, dtype, shape, base))
        self._arena = size_class(allocations[-1]) if len(allocations) > len(self._fresh) else 0
        self.has_lists = bool(plan.lists)
        self._regroups = bool(plan.lists or (self._fresh and self._shared))
        self.nbytes = sum(allocations)
        self.cost = sum(numbers)
        self.weight = plan.weight + len(plan.feeds) + 1
        self.in_place = frozenset(update.input for update in plan.in_place)
        self._main, self._commit = (link and link(sizes) for link in (plan.main, plan.commit))
        self._unrolled: Unrolled | None = None

    @cached_property
    def _copies(self) -> list[tuple[str, Launcher, list[int]]]:
        """Bound late, since a job whose inputs are always donated never needs them."""
        copies = zip(self._plan.in_place, self._plan.copies)
        return [(update.input, link(self._sizes), bases) for update, (link, bases) in copies if link]

    @cached_property
    def outputs(self) -> Outputs:
        return self._plan.grouped({name: Spec(dtype, shape) for name, dtype, shape, _ in self._outputs})

    def run(self, inputs: Inputs, stop: np.ndarray | None = None, donated: Collection[str] = ()) -> Outputs:
        """Inputs named in both `donated` and `in_place` are overwritten, once nothing can fail or stop any more."""
        device = self._device
        # Both are by base.
        tensors, addresses = [], []
        for name, dtype in self._feeds:
            tensor = inputs[name]
            if type(tensor) is not Tensor or tensor.device != device:
                tensor = self._fetch(name, tensor, dtype)
            tensors.append(tensor)
            addresses.append(tensor.address)
        outputs: Outputs = {}
        try:
            for name, dtype, shape, size, update in self._fresh:
                if update and update.input in donated:
                    tensor = viewed(tensors[update.old_base], shape)
                else:
                    block = self._pool.take_class(size)
                    tensor = Tensor(dtype, shape, block.address, block, device)
                outputs[name] = tensor
                tensors.append(tensor)
                addresses.append(tensor.address)
            if self._arena:
                block = self._pool.take_class(self._arena)
                addresses.append(block.address)
        except Busy as error:
            # A traceback must not keep memory while the caller waits for more.
            outputs = tensors = tensor = block = None  # type: ignore[assignment]
            raise self._too_large(inputs) or error from None

        if self._main and ((failure := self._main(addresses, stop)) or (stop is not None and stop[0])):
            raise self._error(failure)
        if self.in_place:
            self._update(addresses, stop, self.in_place.difference(donated))
        if self._shared:
            for name, dtype, shape, base in self._shared:
                tensor = tensors[base]
                outputs[name] = Spec(dtype, shape) if tensor.owner is NO_DATA else viewed(tensor, shape)
        return self._plan.grouped(outputs) if self._regroups else outputs

    def unrolled(self, inputs: Inputs) -> Unrolled | None:
        """A quicker `run` for a small job on the CPU, which also checks that it is given inputs like these."""
        is_small = len(inputs) + len(self._outputs) <= MOST_TENSORS
        if is_small and not self._unrolled and self._device == "cpu" and not self.in_place:
            sizes = [size for _, _, _, size, _ in self._fresh] + [self._arena] * bool(self._arena)
            feeds, outputs = [name for name, _ in self._feeds], list(map(Output._make, self._outputs))
            grouped = self._plan.grouped if self.has_lists else None
            self._unrolled = unrolled(inputs, feeds, sizes, outputs, self._pool, self._main, grouped)
        return self._unrolled

    def _update(self, addresses: list[int], stop: np.ndarray | None, kept: frozenset[str]) -> None:
        """Copies the inputs that were not donated, and then scatters. None of this has a check that could fail."""
        for name, copy, bases in self._copies if kept else ():
            if name in kept:
                copy([addresses[base] for base in bases], stop)
        overwrites = len(kept) < len(self.in_place)
        if self._commit and not (stop is not None and stop[0]):
            self._commit(addresses, None if overwrites else stop)
            if overwrites:
                return
        if stop is not None and stop[0]:
            raise self._error(None)

    def _error(self, failure: Failure | None) -> AnyshapeError:
        return self._plan.error(failure, self._sizes) if failure else Cancelled("the request was stopped")

    def _fetch(self, name: str, given: Tensor | Spec | Untyped, dtype: DType) -> Tensor:
        if isinstance(given, Spec):
            return Tensor(dtype, (), 0, NO_DATA)
        if isinstance(given, Untyped):
            try:
                given = Tensor.from_numpy(given.typed(dtype))
            except Invalid as error:
                raise self._plan.unconvertible(name, dtype, error, self._sizes) from None
        return self._move(given, self._device)

    def _too_large(self, inputs: Inputs) -> TooLarge | None:
        """Waiting for memory is pointless if the request's own tensors fill the budget."""
        given = sum(each.nbytes for each in inputs.values() if type(each) is Tensor and each.device == self._device)
        if given + self.nbytes <= self._pool.limit:
            return None
        return TooLarge(
            f"this needs {given} bytes for inputs and {self.nbytes} for outputs and temporaries, "
            f"and the memory budget is {self._pool.limit}"
        )
