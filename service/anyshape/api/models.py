"""The JSON of requests and replies. These models validate requests, and give the OpenAPI document its schemas.

They have no unions, which break generated clients: every field is optional and the server checks the combination.
Nested objects skip validation here and are validated one at a time, so that bulk data is never walked twice.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError

from anyshape_kernels.dtypes import DType
from anyshape_kernels.errors import Invalid
from anyshape_kernels.wording import brief, nearest

Device = Literal["auto", "cpu", "cuda"]
Encoding = Literal["data", "base64"]
M = TypeVar("M", bound="Model")


class Model(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)


def validate(model: type[M], value: Any, where: str = "") -> M:
    """Raises Invalid for the first fault, naming the field by its path from `where`."""
    if not isinstance(value, dict):
        raise Invalid(f"{where or 'the request'} must be a JSON object, not {brief(value)}", field=where or None)
    prefix = f"{where}." if where else ""
    # Pydantic would list every unknown field, which may be millions.
    if not value.keys() <= model.__pydantic_fields__.keys():
        name = next(name for name in value if name not in model.__pydantic_fields__)
        hint = nearest(name, model.__pydantic_fields__) or f"; its fields are {', '.join(model.__pydantic_fields__)}"
        raise Invalid(f"{where or 'the request'} has no field {brief(name)}{hint}", field=prefix + name)
    try:
        return model.model_validate(value)
    except ValidationError as error:
        fault = error.errors(include_url=False, include_context=False)[0]
    field = prefix + ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        raise Invalid(f"{field} is required", field=field)
    raise Invalid(f"{field}: {fault['msg'].replace('Input should', 'must')}, not {brief(fault['input'])}", field=field)


class Mesh(Model):
    shape: Annotated[list[int], Field(fail_fast=True)]
    """Ranks fill it in row-major order."""


class Dist(Model):
    """How a tensor lies on a mesh. Along a mesh axis that it does not use, the ranks hold copies."""

    mesh: Mesh
    dims_mapping: Annotated[list[int], Field(fail_fast=True)]
    """For each dimension, the mesh axis that cuts it, or -1."""
    partial: Annotated[list[int], Field(fail_fast=True)] | None = None
    """The mesh axes along which the tensor is the sum of what the ranks hold."""


class Required(Model):
    """A layout, or `items` for a list input."""

    mesh: Mesh | None = None
    dims_mapping: list[int] | None = None
    partial: list[int] | None = None
    items: list[Dist] | None = None


class Tensor(Model):
    """A tensor. With a dtype and a shape but no data it is uninitialised."""

    dtype: DType | None = None
    """If absent: bool, int64 or float32 by the data, or the dtype of a typed operand beside it."""
    shape: Annotated[list[int], Field(fail_fast=True)] | None = None
    """If absent, that of nested `data`."""
    data: SkipValidation[list[Any] | None] = None
    """Flat row-major or nested; flat in replies. "NaN", "Infinity", "-Infinity" and integers past 2^53 are strings."""
    base64: str | None = None
    """Little-endian bytes, in place of `data`."""
    ref: str | None = None
    """The name of a resident tensor."""
    items: list[SkipValidation[Tensor]] | None = None
    """The tensors of a list input or output."""
    dist: SkipValidation[Dist | None] = None
    """Its layout. The shape and the data are always those of the whole tensor."""


class TensorSpec(Tensor):
    """A tensor whose shape may be symbolic. It needs no data."""

    shape: list[Any] | None = None
    """Each dimension is an integer, -1 (unknown), or an expression over names such as "2*B + 1"."""
    items: list[SkipValidation[TensorSpec]] | None = None  # type: ignore[assignment]
    """The tensors of a list input or output."""


class Declaration(Model):
    """What a graph expects of an input. Its dimension names may appear in integer attributes."""

    dtype: DType | None = None
    shape: list[Any] | None = None
    """Each dimension is an integer, -1 (unknown), or an expression over names."""


class Node(Model):
    """One op in a graph."""

    name: str
    op: str
    """Any op of the catalogue, or `grad`, whose inputs are `of` and `wrt`."""
    inputs: dict[str, Any] | None = None
    """Each is the name of a request input or an earlier node, a tensor, a number, or a list of those."""
    attrs: dict[str, Any] | None = None


class Graph(Model):
    """Ops wired by name."""

    inputs: dict[str, SkipValidation[Declaration]] | None = None
    nodes: list[SkipValidation[Node]]
    outputs: Annotated[list[str], Field(fail_fast=True)]
    """Names of nodes or inputs. One of several results is `top.values` or `parts.0`."""


class Work(Model):
    op: str | None = None
    """Give exactly one of `op`, `graph` and `graph_id`."""
    graph: SkipValidation[Graph | None] = None
    graph_id: str | None = None
    """From an earlier reply. If the server has forgotten it the reply is 404: send the graph again."""
    attrs: dict[str, Any] | None = None
    """The attributes of `op`."""


class Options(Model):
    device: Device | None = None
    """By default, the server's."""
    store: Annotated[dict[str, str], Field(fail_fast=True)] | None = None
    """Output name to tensor name. These outputs become resident, all or none, and come back without data."""
    encoding: Encoding | None = None
    """How the reply holds its values. By default, `data`."""


class InferRequest(Work):
    inputs: dict[str, SkipValidation[TensorSpec]] | None = None


class ExecuteRequest(Options, Work):
    inputs: dict[str, SkipValidation[Tensor]] | None = None


class InferReply(Model):
    outputs: dict[str, TensorSpec]
    constraints: list[str]
    """Python expressions that all hold exactly when `execute` would accept the sizes."""
    values: dict[str, TensorSpec] | None = None
    """For a graph, every node."""
    required: dict[str, Required] | None = None
    """If there are layouts: the one that each input must be moved to; in a graph, for its first use."""
    required_by: dict[str, dict[str, Required]] | None = None
    """For a graph with layouts, the same for the inputs of each node."""
    graph_id: str | None = None


class ExecuteReply(Model):
    outputs: dict[str, Tensor]
    graph_id: str | None = None


class Kernel(Model):
    nodes: list[str]
    source: str


class Collective(Model):
    kind: str
    """all_gather, all_reduce, reduce_scatter or all_to_all."""
    mesh_axis: int
    node: str | None = None
    dtype: DType
    shape: list[int]
    bytes: int
    """Received, summed over the ranks."""


class ExplainReply(Model):
    """With layouts, the kernels and the memory are those of rank 0."""

    kernels: list[Kernel]
    peak_memory: int
    """Bytes of outputs and temporaries."""
    collectives: list[Collective]
    graph_id: str | None = None


class TensorList(Model):
    tensors: dict[str, Tensor]
    lost: list[str] | None = None
    """The names of any tensors that were lost with the cluster."""


class OpInput(Model):
    name: str
    optional: bool
    is_list: bool
    takes_number: bool
    dtypes: list[DType]


class OpAttribute(Model):
    name: str
    type: str
    required: bool
    default: Any = None


class OpOutput(Model):
    name: str
    is_list: bool


class OpDescription(Model):
    name: str
    family: str
    doc: str
    dtypes: list[DType]
    inputs: list[OpInput]
    attrs: list[OpAttribute]
    outputs: list[OpOutput]
    example: dict[str, Any]
    """A request for `/v1/execute`."""


class OpList(Model):
    ops: list[OpDescription]


class Worker(Model):
    rank: int
    pid: int


class Memory(Model):
    """In bytes."""

    budget: int
    used: int
    resident: int


class Info(Model):
    version: str
    device: str
    """The default."""
    devices: list[dict[str, Any]]
    limits: dict[str, Any]
    memory: Memory
    workers: list[Worker]


class Health(Model):
    status: str


class Problem(Model):
    """An error, as in RFC 9457."""

    status: int
    title: str
    detail: str
    code: str
    """Stable, for programs."""
    op: str | None = None
    node: str | None = None
    field: str | None = None
