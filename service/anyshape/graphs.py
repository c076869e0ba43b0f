"""Turns a graph's JSON into a program, and remembers it under its hash."""

from __future__ import annotations

import hashlib
import json
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from anyshape import limits
from anyshape.api import models
from anyshape.errors import UnknownGraph
from anyshape.names import EMBEDDED, REF, check_value_name
from anyshape.wire.json_tensors import Bindings, as_number, check_shape, items_of
from anyshape_kernels.dims import hint
from anyshape_kernels.errors import AnyshapeError, Busy, TooLarge
from anyshape_kernels.ops import OPS
from anyshape_kernels.program import Argument, Call, Program
from anyshape_kernels.runtime.memory import Block, Pool
from anyshape_kernels.runtime.recent import Recent
from anyshape_kernels.tensor import Tensor
from anyshape_kernels.tracing import MAX_NODES
from anyshape_kernels.untyped import Untyped
from anyshape_kernels.wording import brief

_NODE_BYTES = 700
_UNTYPED_VALUE_BYTES = 40


def takes_list(op: str, name: str) -> bool:
    return op in OPS and any(given.is_list for given in OPS[op].inputs if given.name == name)


@dataclass
class Graph:
    id: str
    program: Program
    bindings: Bindings
    nbytes: int
    reserved: Block | None = None  # for its embedded tensors


class Graphs:
    def __init__(self, pool: Pool):
        self._pool = pool
        self.nbytes = min(limits.CACHED_GRAPH_BYTES, pool.limit // 4)
        self._recent: Recent[Graph] = Recent(self.nbytes)
        self._most_embedded = 0  # a bound on the bytes that the remembered graphs have reserved

    def find(self, graph_id: str) -> Graph:
        if graph := self._recent.get(graph_id):
            return graph
        raise UnknownGraph(f"the server has no graph with id {brief(graph_id)}: send the graph again", field="graph_id")

    def remembers(self, graph: Graph) -> bool:
        return self._recent.get(graph.id) is graph

    def read(self, fields: Any) -> Graph:
        text = json.dumps(fields, sort_keys=True, separators=(",", ":"), check_circular=False)
        graph_id = hashlib.sha256(text.encode()).hexdigest()[:32]
        if graph := self._recent.get(graph_id):
            return graph
        reader = _Reader()
        program = reader.program(fields)
        embedded = sum(map(_bytes_held, reader.bindings.given.values()))
        graph = Graph(graph_id, program, reader.bindings, embedded + _NODE_BYTES * len(program.calls) + len(text))
        # A graph with no room is not remembered. The request's own reservation covers it while it runs.
        if graph.nbytes <= self.nbytes:
            with suppress(Busy):
                graph.reserved = self._pool.reserve(embedded)
                self._recent.put(graph_id, graph, max(graph.nbytes, self.nbytes // limits.CACHED_GRAPHS))
                self._most_embedded = min(self._most_embedded + embedded, self.nbytes)
        return graph

    def free(self, nbytes: int) -> None:
        """Forgets every graph, if their tensors may be what keeps a request for `nbytes` waiting."""
        if 0 < nbytes - (self._pool.limit - self._pool.used) <= self._most_embedded:
            self._recent, self._most_embedded = Recent(self.nbytes), 0


def _bytes_held(tensor: Any) -> int:
    if isinstance(tensor, Untyped):
        return _UNTYPED_VALUE_BYTES * math.prod(map(hint, tensor.shape))
    return tensor.nbytes if isinstance(tensor, Tensor) else 0


class _Reader:
    def __init__(self) -> None:
        self.bindings = Bindings()

    def program(self, fields: Any) -> Program:
        graph = models.validate(models.Graph, fields, "graph")
        for part, count in (("nodes", len(graph.nodes)), ("outputs", len(graph.outputs))):
            if count > MAX_NODES:
                raise TooLarge(f"the graph has {count} {part}, and the limit is {MAX_NODES}", field=f"graph.{part}")
        declared = {}
        for name, given in (graph.inputs or {}).items():
            where = f"graph.inputs.{check_value_name(name, 'graph.inputs')}"
            declaration = models.validate(models.Declaration, given, where)
            shape = None if declaration.shape is None else check_shape(declaration.shape, where, symbolic=True)
            declared[name] = (declaration.dtype, shape)
        calls = tuple(self._call(node, f"graph.nodes.{index}") for index, node in enumerate(graph.nodes))
        return Program(calls, tuple(graph.outputs), declared)

    def _call(self, fields: Any, where: str) -> Call:
        node = models.validate(models.Node, fields, where)
        check_value_name(node.name, f"{where}.name")
        try:
            inputs = {
                name: self._argument(value, f"{where}.inputs.{name}", takes_list(node.op, name))
                for name, value in (node.inputs or {}).items()
                if value is not None
            }
        except AnyshapeError as error:
            error.op, error.node = node.op, node.name
            raise
        return Call(node.name, node.op, inputs, node.attrs or {})

    def _argument(self, value: Any, where: str, is_list: bool = False) -> Argument:
        if (number := as_number(value)) is not None:
            return number
        if isinstance(value, str):
            return value
        has_names = isinstance(value, list) and any(type(item) is str and as_number(item) is None for item in value)
        if (items := items_of(value, where, is_list or has_names)) is not None:
            return [self._argument(item, f"{where}.{index}") for index, item in enumerate(items)]
        is_ref = isinstance(value, dict) and isinstance(value.get("ref"), str)
        name = REF + value["ref"] if is_ref else EMBEDDED + where
        self.bindings.add(name, value, where)
        return name
