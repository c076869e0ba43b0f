"""A plan at one set of sizes: all that a repeated request has left to do is to take memory and launch."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from itertools import islice
from typing import Any

import numpy as np

from anyshape_kernels.dtypes import DType
from anyshape_kernels.errors import AnyshapeError, Busy, Cancelled, Invalid, TooLarge
from anyshape_kernels.program import Inputs
from anyshape_kernels.runtime.memory import size_class
from anyshape_kernels.runtime.plan import Plan
from anyshape_kernels.runtime.target import Failure
from anyshape_kernels.tensor import Device, Spec, Tensor
from anyshape_kernels.untyped import Untyped

Outputs = dict[str, Any]  # a Tensor, a Spec if it is uninitialised, or a list of those
Move = Callable[[Tensor, Device], Tensor]

# In place of the owner of an uninitialised tensor's memory.
NO_DATA = object()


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
        self._allocations = list(map(size_class, allocations))
        self._outputs = [
            (name, dtype, tuple(islice(numbers, len(shape))), base) for name, dtype, shape, base in plan.outputs
        ]
        self.nbytes = sum(allocations)
        self.cost = sum(numbers)
        self.weight = plan.weight + len(plan.feeds) + 1
        self.in_place = frozenset(name for name, _, _ in plan.in_place)
        *self._copies, self._main, self._commit = (link and link(sizes) for link in plan.linked)

    @property
    def outputs(self) -> Outputs:
        return self._grouped({name: Spec(dtype, shape) for name, dtype, shape, _ in self._outputs})

    def run(self, inputs: Inputs, stop: np.ndarray | None = None, donated: Container[str] = ()) -> Outputs:
        """Inputs named in both `donated` and `in_place` are overwritten, once nothing can fail or stop any more."""
        device, addresses = self._device, []
        owners: list[Any] = []
        for name, dtype in self._feeds:
            given = inputs[name]
            if type(given) is not Tensor or given.device != device:
                given = self._fetch(name, given, dtype)
            addresses.append(given.address)
            owners.append(given.owner)
        reused = self._reused(donated) if donated else None
        try:
            for size in self._allocations:
                if reused and (old := reused.get(len(owners))) is not None:
                    addresses.append(addresses[old])
                    owners.append(owners[old])
                else:
                    block = self._pool.take_class(size)
                    owners.append(block)
                    addresses.append(block.address)
                    del block  # a traceback must not keep it while the caller waits for memory
        except Busy as error:
            owners.clear()
            raise self._too_large(inputs) or error from None

        if self._main and ((failure := self._main(addresses, stop)) or (stop is not None and stop[0])):
            raise self._error(failure)
        if self._copies:
            self._update(addresses, stop, reused or ())

        outputs: Outputs = {}
        for name, dtype, shape, base in self._outputs:
            owner = owners[base]
            outputs[name] = (
                Spec(dtype, shape) if owner is NO_DATA else Tensor(dtype, shape, addresses[base], owner, device)
            )
        return self._grouped(outputs) if self._plan.lists else outputs

    def _reused(self, donated: Container[str]) -> dict[int, int]:
        """By the base of an output, that of the input whose memory it takes."""
        return {new: old for name, old, new in self._plan.in_place if name in donated}

    def _update(self, addresses: list[int], stop: np.ndarray | None, reused: Container[int]) -> None:
        """Copies what was not donated, and then scatters. None of this has a check that could fail."""
        for copy, (_, _, new) in zip(self._copies, self._plan.in_place):
            if copy and new not in reused:
                copy(addresses, stop)
        if self._commit and not (stop is not None and stop[0]):
            self._commit(addresses, None if reused else stop)
            if reused:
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

    def _grouped(self, flat: Outputs) -> Outputs:
        lists = self._plan.lists
        return {
            name: [flat[f"{name}.{k}"] for k in range(lists[name])] if name in lists else flat[name]
            for name in self._plan.names
        }
