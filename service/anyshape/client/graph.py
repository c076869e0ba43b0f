"""From handles to the API's graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyshape.client import drawing, trees
from anyshape.client.arrays import as_json
from anyshape.client.handle import Call, Handle, Parameter, Resident, Result


class Graph:
    """The ops that some handles need. `json` is the request's `graph`.

    A function's graph has `parameters`, and names the resident tensors that it closes over. In any other graph these
    are inputs too, so that the same expression over other tensors finds the same plan.
    """

    def __init__(self, outputs: Sequence[Handle], parameters: Sequence[Parameter] | None = None):
        self.inputs: dict[str, Handle] = {parameter.name: parameter for parameter in parameters or ()}
        self.refs: set[Resident] = set()
        self.calls: dict[str, Call] = {}
        self.id: str | None = None
        self._embeds_refs = parameters is not None
        self._names: dict[Handle | Call, str] = {handle: name for name, handle in self.inputs.items()}
        self._nodes: list[dict[str, Any]] = []
        self._outputs: dict[str, Handle] = {}
        for handle in outputs:
            # Each output needs a name of its own, since one that is stored comes back without data.
            name = self._add(handle) if isinstance(handle, Result) else None
            if name is None or name in self._outputs:
                name = self._add(handle := handle.assign())
            self._outputs[name] = handle
        self.outputs = list(self._outputs)
        self.json = {
            "inputs": {
                name: {"dtype": handle.dtype, "shape": as_json(handle.shape)}
                for name, handle in self.inputs.items()
                if isinstance(handle, Parameter)
            },
            "nodes": self._nodes,
            "outputs": self.outputs,
        }

    def _add(self, handle: Handle) -> str:
        """Adds the calls behind a result, each just before its first reader. A chain may be too long to recurse on."""
        assert isinstance(handle, Result)
        stack = [handle.call]
        while stack:
            call = stack.pop()
            if call in self._names:
                continue
            missing = [x.call for x in call.operands if isinstance(x, Result) and x.call not in self._names]
            if missing:
                stack += call, *reversed(missing)
                continue
            name = self._names[call] = f"{call.op}:{len(self.calls)}"
            self.calls[name] = call
            inputs = as_json(trees.mapped(self._argument, call.inputs))
            self._nodes.append({"name": name, "op": call.op, "inputs": inputs, "attrs": call.attrs})
        return self._argument(handle)

    def _argument(self, handle: Handle) -> Any:
        if isinstance(handle, Result):
            return self._names[handle.call] + handle.part
        if isinstance(handle, Resident) and self._embeds_refs:
            self.refs.add(handle)
            return {"ref": handle.name}
        if handle not in self._names:
            name = self._names[handle] = f"input:{len(self.inputs)}"
            self.inputs[name] = handle
        return self._names[handle]

    def __repr__(self) -> str:
        return f"<Graph of {len(self.calls)} nodes giving {', '.join(str(out.spec) for out in self._outputs.values())}>"

    def _repr_html_(self) -> str:
        def key(handle: Handle) -> str:
            return self._names[handle.call] if isinstance(handle, Result) else str(id(handle))

        notes: dict[str, dict[str, str]] = {}
        for handle in (*trees.tensors([call.inputs for call in self.calls.values()]), *self._outputs.values()):
            notes.setdefault(key(handle), {})[handle._title] = str(handle.spec)
        final = set(map(key, self._outputs.values()))
        boxes = {}
        for name, call in self.calls.items():
            for x in call.operands:
                if not isinstance(x, Result):
                    kind = "resident" if isinstance(x, Resident) else "input"
                    boxes[key(x)] = drawing.Box(kind, x._title or "array", str(x.spec))
            sources = list(dict.fromkeys(map(key, call.operands)))
            boxes[name] = drawing.Box(
                "output" if name in final else "op", call.op, ", ".join(notes[name].values()), sources
            )
        return drawing.graph(boxes)
