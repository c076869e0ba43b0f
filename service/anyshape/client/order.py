"""What a run of a graph sends, apart from the data of its arrays."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anyshape.client.graph import Graph

# Not orjson, which refuses the integers past 64 bits that a float tensor may be multiplied by.
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Order:
    """A graph, the resident tensors that are its inputs, and the names that its last outputs are stored under.

    Sending it again costs the same however many tensors it names. It keeps none of them alive.
    """

    def __init__(self, graph: Graph, refs: Mapping[str, Any], constants: dict[str, np.ndarray], names: Sequence[str]):
        self.graph, self._refs, self.constants = graph, refs, constants
        self.fetched = graph.outputs[: len(graph.outputs) - len(names)]
        self.store = dict(zip(graph.outputs[len(self.fetched) :], names))
        # The JSON of its last reply, and the client's epoch at which the handles agreed with that.
        self.answered: tuple[str, object] | None = None
        self._last: tuple[Mapping[str, Any], str] = {}, ""

    def text(self, work: dict[str, Any]) -> str:
        """The request, where `work` gives the graph or its id."""
        last_work, text = self._last
        if work != last_work:
            text = to_json(work | {"inputs": self._refs, "store": self.store})
            self._last = work, text
        return text
