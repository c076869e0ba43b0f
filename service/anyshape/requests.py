"""Turns a request's JSON into a program, and the tensors to run it on."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from anyshape.api import models
from anyshape.graphs import Graph, Graphs, takes_list
from anyshape.names import check_name, check_value_name
from anyshape.wire.json_tensors import Bindings, as_number, items_of
from anyshape_kernels.errors import AnyshapeError, Invalid
from anyshape_kernels.program import Argument, Program
from anyshape_kernels.runtime.recent import Recent
from anyshape_kernels.tensor import Device
from anyshape_kernels.wording import brief


@dataclass
class Request:
    """Not changed once read, since one may be run many times."""

    program: Program
    bindings: Bindings
    graph: Graph | None
    device: Device | None = None
    store: dict[str, str] = field(default_factory=dict)
    encoding: models.Encoding = "data"

    @property
    def echo(self) -> dict[str, Any]:
        """The fields that every reply to it has."""
        return {"graph_id": self.graph.id} if self.graph else {}

    @cached_property
    def updates(self) -> dict[str, str] | None:
        """By output, the input that it replaces."""
        readers = {name: key for key, name in self.bindings.refs.items()}
        return {output: readers[name] for output, name in self.store.items() if name in readers} or None


class Requests:
    """Reads requests, and gives equal ones the same `Program`, by which the engine finds its plan."""

    def __init__(self, graphs: Graphs):
        self._graphs = graphs
        self._programs: Recent[Program] = Recent(4 << 20)  # in characters

    def is_current(self, request: Request) -> bool:
        """Whether reading its text again would give the same."""
        return not request.graph or self._graphs.remembers(request.graph)

    def to_infer(self, fields: Any) -> Request:
        return self._read(models.validate(models.InferRequest, fields), Bindings(specs_only=True), ())

    def to_execute(self, fields: Any, attached: Collection[str] = ()) -> Request:
        """`attached` names the inputs that come in a binary body."""
        given = models.validate(models.ExecuteRequest, fields)
        request = self._read(given, Bindings(), attached)
        request.device = None if given.device == "auto" else given.device
        request.encoding = given.encoding or "data"
        request.store = given.store or {}
        for name in request.store.values():
            check_name(name, "store")
        return request

    def _read(
        self, given: models.InferRequest | models.ExecuteRequest, bindings: Bindings, attached: Collection[str]
    ) -> Request:
        if (given.op is None) + (given.graph is None) + (given.graph_id is None) != 2:
            found = [name for name in ("op", "graph", "graph_id") if getattr(given, name) is not None]
            raise Invalid(f"a request has exactly one of op, graph and graph_id, not {' and '.join(found) or 'none'}")
        inputs = {name: value for name, value in (given.inputs or {}).items() if value is not None}
        if attached and inputs:
            inputs = _without_attached_layouts(inputs, attached, bindings)
        if given.op is not None:
            try:
                return Request(self._op(given.op, inputs, given.attrs or {}, bindings, attached), bindings, None)
            except AnyshapeError as error:
                error.op = given.op
                raise

        if given.attrs:
            raise Invalid("attrs goes with op; in a graph, each node has its own", field="attrs")
        graph = self._graphs.read(given.graph) if given.graph_id is None else self._graphs.find(given.graph_id)
        for name, value in inputs.items():
            where = f"inputs.{check_value_name(name, 'inputs')}"
            if (items := items_of(value, where)) is None:
                bindings.add(name, value, where)
            for index, item in enumerate(items or ()):
                bindings.add(f"{name}.{index}", item, f"{where}.{index}")
        for name in attached:
            _check_once(check_value_name(name, "inputs"), name in bindings.given or name in bindings.refs)
        bindings.given |= graph.bindings.given
        bindings.refs |= graph.bindings.refs
        bindings.expected |= graph.bindings.expected
        bindings.layouts |= graph.bindings.layouts
        return Request(graph.program, bindings, graph)

    def _op(
        self, op: str, inputs: dict[str, Any], attrs: dict[str, Any], bindings: Bindings, attached: Collection[str]
    ) -> Program:
        flat: dict[str, Argument] = {}

        def add(name: str, value: Any) -> None:
            _check_once(name, name in flat)
            if (number := as_number(value)) is None:
                bindings.add(name, value, f"inputs.{name}")
            flat[name] = name if number is None else number

        for name, value in inputs.items():
            where = f"inputs.{check_name(name, 'inputs')}"
            if (items := items_of(value, where, isinstance(value, list) and takes_list(op, name))) is None:
                add(name, value)
            elif not items:
                flat[name] = []
            for index, item in enumerate(items or ()):
                add(f"{name}.{index}", item)
        for name in attached:
            _check_once(check_name(name, "inputs"), name in flat)
            flat[name] = name

        # Unlike a tuple of the same values, the text tells 1, 1.0 and true apart.
        key = repr((op, flat, attrs))
        if not (program := self._programs.get(key)):
            program = Program.of_op(op, _grouped(flat), attrs)
            self._programs.put(key, program, 1000 + len(key))
        return program


def _without_attached_layouts(inputs: dict[str, Any], attached: Collection[str], bindings: Bindings) -> dict[str, Any]:
    """A safetensors header has no place for a layout, so the JSON gives it, as `{"dist": ...}` under the same name."""
    others = {}
    for name, value in inputs.items():
        items = items_of(value, f"inputs.{name}") if f"{name}.0" in attached else None
        parts = {f"{name}.{index}": item for index, item in enumerate(items)} if items else {name: value}
        if all(key in attached and _only_describes(part) for key, part in parts.items()):
            for key, part in parts.items():
                bindings.describe(key, part, f"inputs.{key}")
        else:
            others[name] = value
    return others


def _only_describes(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() <= {"dist", "dtype", "shape"}


def _check_once(name: str, repeated: bool) -> None:
    if repeated:
        raise Invalid(f"input {brief(name)} is given twice", field=f"inputs.{name}")


def _grouped(flat: Mapping[str, Argument]) -> dict[str, Argument]:
    """Gathers `x.0`, `x.1` into the list `x`."""
    arguments: dict[str, Argument] = {}
    lists: dict[str, dict[int, Argument]] = {}
    for name, argument in flat.items():
        stem, _, index = name.rpartition(".")
        if stem and index.isdecimal() and str(int(index)) == index:
            lists.setdefault(stem, {})[int(index)] = argument
        else:
            arguments[name] = argument
    for name, items in lists.items():
        _check_once(name, name in arguments)
        if gaps := [index for index in range(len(items)) if index not in items]:
            raise Invalid(f"the list {brief(name)} has item {max(items)} but no item {gaps[0]}", field=f"inputs.{name}")
        arguments[name] = [items[index] for index in range(len(items))]
    return arguments
