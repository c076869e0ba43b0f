"""A plan at one set of sizes: all that a repeated request has left to do is to take memory and launch."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from itertools import islice
from typing import Any

import numpy as np

from anyshape_kernels.dtypes import DType
from anyshape_kernels.errors import Busy, Cancelled, Invalid, TooLarge
from anyshape_kernels.program import Inputs
from anyshape_kernels.runtime.plan import Plan
from anyshape_kernels.runtime.target import Launcher
from anyshape_kernels.tensor import Device, Spec, Tensor
from anyshape_kernels.untyped import Untyped

Outputs = dict[str, Any]  # a Tensor, a Spec if it is uninitialised, or a list of those
Move = Callable[[Tensor, Device], Tensor]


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
        self._allocations = list(islice(numbers, len(plan.allocations)))
        self._outputs = [
            (name, dtype, tuple(islice(numbers, len(shape))), base) for name, dtype, shape, base in plan.outputs
        ]
        self.nbytes = sum(self._allocations)
        self.cost = sum(numbers)
        self.weight = plan.step_count + len(plan.feeds) + 1
        self.in_place = frozenset(name for name, _, _ in plan.in_place)
        self._launchers = [link and link(sizes) for link in plan.linked]

    @property
    def outputs(self) -> Outputs:
        return self._grouped({name: Spec(dtype, shape) for name, dtype, shape, _ in self._outputs})

    def run(self, inputs: Inputs, stop: np.ndarray | None = None, donated: Container[str] = ()) -> Outputs:
        """Inputs named in both `donated` and `in_place` are overwritten, once nothing can fail or stop any more."""
        device = self._device
        held: list[Any] = []
        for name, dtype in self._feeds:
            given = inputs[name]
            held.append(given if type(given) is Tensor and given.device == device else self._fetch(name, given, dtype))
        reused = {new: old for name, old, new in self._plan.in_place if name in donated} if self.in_place else ()
        try:
            for size in self._allocations:
                held.append(held[reused[len(held)]] if len(held) in reused else self._pool.take(size))
        except Busy as error:
            held.clear()
            raise self._too_large(inputs) or error from None
        addresses = [each.address if each else 0 for each in held]

        *copies, main, commit = self._launchers
        for copy, (_, _, new) in zip(copies, self._plan.in_place):
            if new not in reused:
                self._launch(copy, addresses, stop)
        self._launch(main, addresses, stop)
        if commit:
            self._launch(commit, addresses, None if reused else stop)

        outputs: Outputs = {}
        for name, dtype, shape, base in self._outputs:
            memory = held[base]
            if memory is None:
                outputs[name] = Spec(dtype, shape)
            else:
                outputs[name] = Tensor(
                    dtype, shape, memory.address, memory.owner if type(memory) is Tensor else memory, device
                )
        return self._grouped(outputs) if self._plan.lists else outputs

    def _launch(self, launcher: Launcher | None, addresses: list[int], stop: np.ndarray | None) -> None:
        if launcher and (failure := launcher(addresses, stop)):
            raise self._plan.error(failure, self._sizes)
        if stop is not None and stop[0]:
            raise Cancelled("the request was stopped")

    def _fetch(self, name: str, given: Tensor | Spec | Untyped, dtype: DType) -> Tensor | None:
        if isinstance(given, Spec):
            return None
        if isinstance(given, Untyped):
            try:
                given = Tensor.from_numpy(given.typed(dtype))
            except Invalid as error:
                raise Invalid(f"input {name!r}: {error.detail}", field=name) from None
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
