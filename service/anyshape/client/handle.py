"""Handles: tensors that are on the server, or that it will compute when they are asked for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from anyshape.client import trees
from anyshape.client.arrays import Items, as_array, as_json
from anyshape.client.errors import Invalid
from anyshape.client.generated import HandleMethods, Ops
from anyshape.client.indexing import index
from anyshape.client.inference import infer
from anyshape.client.specs import Dist, Spec
from anyshape_kernels.dims import Dim, Sym
from anyshape_kernels.dtypes import FLOATS, DType

if TYPE_CHECKING:
    from anyshape.client.client import Client
    from anyshape.client.graph import Graph

Tree = TypeVar("Tree")
NUMBERS = (bool, int, float)


class Effects(NamedTuple):
    """What a function does while it is traced, beside making handles."""

    # Each tensor that it updates, with its new value.
    updates: list[tuple[Handle, Handle]]
    # The specs that it reads of tensors that it closes over. The trace holds only while they do.
    assumed: dict[Resident, Spec]


tracing: ContextVar[Effects | None] = ContextVar("tracing", default=None)


@dataclass(frozen=True, eq=False, slots=True)
class Call:
    op: str
    # Each is a handle, a number, or a list of those.
    inputs: Mapping[str, Any]
    attrs: Mapping[str, Any]
    # The caller's file and line, for an error that only running finds.
    place: str

    @property
    def operands(self) -> list[Handle]:
        return trees.tensors(self.inputs)


def _operator(op: str, reflected: bool = False) -> Callable[[Handle, Any], Handle]:
    def method(self: Handle, other: Any) -> Handle:
        if not (isinstance(other, (*NUMBERS, Sym, list, tuple)) or trees.is_tensor(other)):
            return NotImplemented
        if op.startswith("logical") and self.dtype != "bool":
            raise Invalid(f"&, | and ^ take bool tensors, not {self.dtype}")
        return apply(op, {"x": other, "y": self} if reflected else {"x": self, "y": other}, {})["out"]

    return method


class Handle(HandleMethods):
    """Its dtype and shape are known at once. Its values are computed, in one request, by `numpy()` or `keep()`."""

    # Makes `array + handle` a handle, where NumPy would otherwise download the values.
    __array_ufunc__ = None

    def __init__(self, spec: Spec, client: Client | None = None):
        self._spec, self._client = spec, client

    @property
    def spec(self) -> Spec:
        return self._spec

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def dist(self) -> Dist | None:
        """The layout on the mesh. For a result that is not computed yet, the server is asked."""
        return self.spec.dist

    @property
    def T(self) -> Handle:
        """The axes in reverse order."""
        return self.transpose(range(self.ndim)[::-1])

    @property
    def client(self) -> Client:
        if self._client is None:
            raise Invalid(
                "no resident tensor ties this handle to a server: pass it to client.fetch, client.put or client.infer"
            )
        return self._client

    def numpy(self) -> np.ndarray:
        """Computes the values and downloads them."""
        if tracing.get():
            raise Invalid("handles have no values while a function is traced: return them, or choose with `where`")
        return self.client.fetch(self)

    def item(self) -> bool | int | float:
        """The only element, as a Python number."""
        return self.numpy().item()

    def keep(self, name: str | None = None) -> Resident:
        """Computes the values and leaves them on the server, as `client.put` does."""
        return self.client.put(self, name)

    def update(self, value: Any) -> None:
        """Replaces this resident tensor's value.

        Within a graph function, all updates happen together when it ends, and until then the old value is read.
        """
        if not isinstance(self, Resident | Parameter):
            raise Invalid("only a resident tensor can be updated, and this is a result that is not stored")
        if effects := tracing.get():
            effects.updates.append((self, as_handle(value)))
        else:
            self.client.put(value, self.name)

    def graph(self) -> Graph:
        """The graph that computes this."""
        from anyshape.client.graph import Graph

        return Graph([self])

    def _apply(self, op: str, inputs: dict[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
        return apply(op, inputs, attrs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def __getitem__(self, key: Any) -> Handle:
        return index(ops, self, key)

    def __len__(self) -> int:
        if not self.shape or not isinstance(self.shape[0], int):
            raise TypeError(f"a tensor of shape {list(self.shape)} has no fixed length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Handle]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __neg__(self) -> Handle:
        return self.neg()

    def __abs__(self) -> Handle:
        return self.abs()

    def __invert__(self) -> Handle:
        return self ^ True

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __xor__ = __rxor__ = _operator("logical_xor")
    __lt__, __le__ = _operator("less_than"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater_than"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    @property
    def _title(self) -> str:
        return ""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._title} {self.spec}>"

    def _repr_html_(self) -> str:
        return self.spec._repr_html_(self._title)


class Resident(Handle):
    """A tensor that the server holds under `name`."""

    def __init__(self, spec: Spec, client: Client, name: str):
        super().__init__(spec, client)
        self.name = name
        # The JSON that the spec was read from. A loop that updates many tensors need not read it again.
        self._fields: Mapping[str, Any] = {}
        # Stands for it in a key, and does not keep it alive.
        self._token = object()

    @property
    def spec(self) -> Spec:
        if effects := tracing.get():
            effects.assumed[self] = self._spec
        return self._spec

    def delete(self) -> None:
        """Frees it on the server now."""
        self.client.delete(self.name)

    @property
    def _title(self) -> str:
        return self.name


class Parameter(Handle):
    """Stands for a tensor that is given later."""

    def __init__(self, spec: Spec, name: str):
        super().__init__(spec)
        self.name = name

    @property
    def _title(self) -> str:
        return self.name


class Constant(Handle):
    """An array, which is sent with each request that needs it."""

    def __init__(self, array: np.ndarray):
        super().__init__(Spec(array.dtype, array.shape))
        self.array = array


class Result(Handle):
    """One result of an op. `part` tells it from the others, as in ".values" or ".0"."""

    def __init__(self, spec: Spec, client: Client | None, call: Call, part: str):
        super().__init__(spec, client)
        self.call, self.part = call, part

    @property
    def dist(self) -> Dist | None:
        return self.client.infer(self).outputs[0].dist

    @property
    def _title(self) -> str:
        return f"{self.call.op}{self.part}"

    def _repr_html_(self) -> str:
        return self.graph()._repr_html_()


def as_handle(value: Any) -> Handle:
    if isinstance(value, Handle):
        return value
    return Parameter(value, "spec") if isinstance(value, Spec) else Constant(as_array(value))


def apply(op: str, inputs: dict[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
    """A handle, or a list of them, for each of the op's outputs."""
    given = {name: value for name, value in inputs.items() if value is not None}
    beside = next((value.dtype for value in given.values() if isinstance(value, Handle)), "int64")

    def operand(value: Any) -> Any:
        if isinstance(value, Items):
            return [operand(item) for item in value]
        if isinstance(value, Sym):
            return ops.full([], value, beside if beside in FLOATS else "int64")
        return value if type(value) in NUMBERS else as_handle(value)

    operands = {name: operand(value) for name, value in given.items()}
    call = Call(op, operands, as_json(attrs), _callers_place())
    clients = {handle._client for handle in call.operands if handle._client}
    if len(clients) > 1:
        raise Invalid(f"{op}: its inputs belong to different clients", op=op)
    client = next(iter(clients), None)

    found = infer(op, trees.mapped(lambda handle: handle.spec, operands), call.attrs)
    results: dict[str, Any] = {}
    for name, spec in found.items():
        part = f".{name}" if len(found) > 1 else ""
        if isinstance(spec, list):
            results[name] = [Result(item, client, call, f"{part}.{k}") for k, item in enumerate(spec)]
        else:
            results[name] = Result(spec, client, call, part)
    return results


def _callers_place() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


class LazyOps(Ops[Handle]):
    """Every op, as a function that gives handles and sends nothing."""

    def _apply(self, op: str, inputs: dict[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
        return apply(op, inputs, attrs)


ops = LazyOps()


def grad(of: Handle, wrt: Tree) -> Tree:
    """The gradients of a 0-d handle with respect to a handle, or to a list, tuple or dict of them, in the same form."""
    handles = trees.tensors(wrt)
    if not handles or not all(isinstance(handle, Handle) for handle in handles):
        raise Invalid("grad: wrt must hold handles; use client.put for an array", op="grad", field="wrt")
    return trees.refilled(wrt, apply("grad", {"of": of, "wrt": Items(handles)}, {})["out"])
