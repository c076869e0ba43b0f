"""Tensor ops as a service. This is the client's face: start with `connect` or `local`."""

from anyshape.client.client import Client, connect
from anyshape.client.errors import Busy, Denied, Invalid, NotFound, OutOfRoom, Refused, TransportError
from anyshape.client.function import Function
from anyshape.client.graph import Graph
from anyshape.client.handle import Handle, Resident, grad, ops
from anyshape.client.private import local
from anyshape.client.specs import Dist, Spec
from anyshape_kernels.errors import AnyshapeError

__all__ = [
    "AnyshapeError",
    "Busy",
    "Client",
    "Denied",
    "Dist",
    "Function",
    "Graph",
    "Handle",
    "Invalid",
    "NotFound",
    "OutOfRoom",
    "Refused",
    "Resident",
    "Spec",
    "TransportError",
    "connect",
    "grad",
    "local",
    "ops",
]
