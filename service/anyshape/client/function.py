"""Python functions over handles, run as graphs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from anyshape.client import trees
from anyshape.client.arrays import as_array
from anyshape.client.errors import Invalid
from anyshape.client.graph import Graph
from anyshape.client.handle import Constant, Effects, Handle, Parameter, Resident, Result, as_handle, grad, tracing
from anyshape.client.order import Order
from anyshape.client.specs import Size, Spec
from anyshape_kernels.runtime.recent import Recent

if TYPE_CHECKING:
    from anyshape.client.client import Client

T = TypeVar("T")

MOST_TRACES = 64
_NUMPY_TYPES = np.ndarray, np.generic

# One shape for all the tensors of an argument, or one for each.
Shapes = Sequence[Size] | Sequence[Sequence[Size]]


class Trace(NamedTuple):
    # Its outputs are what the function returned, and then the new values of what it updated.
    graph: Graph
    returned: Any
    effects: Effects


class Prepared(NamedTuple):
    """Serves every call with the same resident tensors, and arrays of the same dtypes and shapes."""

    order: Order
    returned: Any
    # For each array, its input's name and its place among the tensors of the arguments.
    arrays: list[tuple[str, int]]
    # The client's, since a resident tensor with another spec may need another trace.
    epoch: object


class Function:
    """Runs a Python function as one request. Made by `client.function`."""

    def __init__(self, client: Client, python: Callable[..., Any], shapes: Mapping[str, Shapes]):
        functools.update_wrapper(self, python, updated=())
        self._client, self._python, self._shapes = client, python, shapes
        self._signature = inspect.signature(python)
        if unknown := [name for name in shapes if name not in self._signature.parameters]:
            raise Invalid(
                f"a shape is given for {unknown[0]!r}, and the parameters are {list(self._signature.parameters)}"
            )
        self._traces: Recent[Trace] = Recent(MOST_TRACES)
        self._prepared: Recent[Prepared] = Recent(MOST_TRACES)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """What the function returns, with a NumPy array for each handle. Within another function, it is inlined."""
        if tracing.get():
            return self._python(*trees.mapped(as_handle, args), **trees.mapped(as_handle, kwargs))
        tensors: list[Any] = []
        form = trees.flatten(args, tensors), trees.flatten(kwargs, tensors) if kwargs else None
        marks = [tensor._token if type(tensor) is Resident else _mark(tensor) for tensor in tensors]
        prepared = _find(self._prepared, key := (form, *marks))
        if not prepared or prepared.epoch is not self._client._epoch:
            prepared, handles = self._prepare(args, kwargs, tensors)
            tensors = [handle.array if isinstance(handle, Constant) else handle for handle in handles]
            if all(marks):
                self._prepared.put(key, prepared, 1)
        arrays = {name: as_array(tensors[place]) for name, place in prepared.arrays}
        return trees.refilled(prepared.returned, self._client._run(prepared.order, arrays)[0])

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """The graph for these arguments, without running it. A `Spec` may stand for any tensor."""
        return self._look_up(args, kwargs)[0].graph

    def value_and_grad(self, *names: str) -> Function:
        """A function that gives this one's 0-d result, and then its gradient with respect to each named parameter."""
        if not names or not set(names) <= set(self._signature.parameters):
            raise Invalid(f"name one or more of the parameters {list(self._signature.parameters)}, not {list(names)}")

        @functools.wraps(self._python)
        def both(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
            arguments = self._signature.bind(*args, **kwargs).arguments
            value = self._python(*args, **kwargs)
            return value, *grad(value, [arguments[name] for name in names])

        return Function(self._client, both, self._shapes)

    def _prepare(self, args: Any, kwargs: Any, tensors: list[Any]) -> tuple[Prepared, list[Handle]]:
        """Also gives a handle for each tensor, and then those that keep lazy arguments computed until the run."""
        epoch, handles = self._client._epoch, list(map(as_handle, tensors))
        (graph, returned, effects), given = self._look_up(*trees.refilled((args, kwargs), handles))
        targets = [given.get(old.name) if isinstance(old, Parameter) else old for old, _ in effects.updates]
        names = [target.name for target in targets if isinstance(target, Resident)]
        if len(names) < len(targets):
            raise Invalid("the function updates an argument that is not a resident tensor: use client.put for it")
        places = {id(handle): place for place, handle in enumerate(handles)}
        arrays = [(name, places[id(handle)]) for name, handle in given.items() if isinstance(handle, Constant)]
        kept = {name: handle.keep() for name, handle in given.items() if isinstance(handle, Result)}
        order = self._client._order(graph, given | kept, names)
        return Prepared(order, returned, arrays, epoch), [*handles, *kept.values()]

    def _look_up(self, args: Any, kwargs: Any) -> tuple[Trace, dict[str, Handle]]:
        """The trace that serves these arguments, and their tensors by the names of its inputs."""
        bound = self._signature.bind(*args, **kwargs)
        key: list[Hashable] = []
        given: dict[str, Handle] = {}
        for name, value in bound.arguments.items():
            tensors: list[Any] = []
            key += name, trees.flatten(value, tensors)
            for place, tensor in enumerate(tensors):
                handle = given[name if tensor is value else f"{name}[{place}]"] = as_handle(tensor)
                key += handle.dtype, name in self._shapes or handle.shape, handle.spec.dist
        trace = _find(self._traces, tuple(key))
        if trace is None or any(handle.spec != spec for handle, spec in trace.effects.assumed.items()):
            trace = self._trace(bound, given)
            self._traces.put(tuple(key), trace, 1)
        return trace, given

    def _trace(self, bound: inspect.BoundArguments, given: Mapping[str, Handle]) -> Trace:
        shapes = [shape for name, value in bound.arguments.items() for shape in self._declared(name, value)]
        parameters = [
            Parameter(Spec(handle.dtype, handle.shape if shape is None else shape, handle.spec.dist), name)
            for (name, handle), shape in zip(given.items(), shapes)
        ]
        bound.arguments = trees.refilled(bound.arguments, parameters)
        token = tracing.set(effects := Effects([], {}))
        try:
            returned = trees.mapped(as_handle, self._python(*bound.args, **bound.kwargs))
        finally:
            tracing.reset(token)
        outputs = [*trees.tensors(returned), *(value for _, value in effects.updates)]
        if not outputs:
            raise Invalid("the function neither returns nor updates a tensor")
        return Trace(Graph(outputs, parameters), returned, effects)

    def _declared(self, name: str, argument: Any) -> Sequence[Any]:
        """The shape that was given for each of an argument's tensors, or None."""
        shapes, count = self._shapes.get(name), len(trees.tensors(argument))
        if not shapes or not isinstance(shapes[0], list | tuple):
            return [shapes] * count
        if len(shapes) != count:
            raise Invalid(f"{len(shapes)} shapes are given for {name!r}, which holds {count} tensors")
        return shapes


def _mark(tensor: Any) -> Hashable:
    """All that a request depends on of an array, but its data. Other kinds of tensor have no quick mark."""
    return (tensor.dtype, tensor.shape) if isinstance(tensor, _NUMPY_TYPES) else None


def _find(cache: Recent[T], key: Hashable) -> T | None:
    try:
        return cache.get(key)
    except TypeError as error:
        raise Invalid(f"an argument that is not a tensor must be hashable: {error}") from None
