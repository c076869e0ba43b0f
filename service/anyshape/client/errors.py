"""What the client raises: either no answer came (`TransportError`), or the answer was no (`Refused`)."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager

from anyshape_kernels import errors
from anyshape_kernels.errors import AnyshapeError


class TransportError(AnyshapeError, ConnectionError):
    """No whole reply came, so a request that stores may or may not have run."""

    code = "transport"


class Refused(AnyshapeError):
    """The request was turned down, and changed nothing. `code` is the API's stable name for the cause."""

    status: int


class Invalid(Refused, ValueError):
    """Something is wrong with an op, a shape, a dtype, an attribute or an index."""

    status, code = 422, errors.Invalid.code


class Denied(Refused):
    """The token is missing or wrong, or the server does not answer to this host name."""


class NotFound(Refused, LookupError):
    """The server has no such tensor."""


class OutOfRoom(Refused):
    """Past a limit, the memory budget or the capacity of the tensor store."""


class Busy(Refused):
    """The same request may succeed later."""


_BY_STATUS = {
    400: Invalid,
    401: Denied,
    403: Denied,
    404: NotFound,
    413: OutOfRoom,
    422: Invalid,
    503: Busy,
    507: OutOfRoom,
}


def from_reply(status: int, body: bytes) -> AnyshapeError:
    try:
        problem = json.loads(body)
        where = {name: problem.get(name) for name in ("op", "node", "field")}
        error = _BY_STATUS.get(status, Refused)(problem["detail"], **where)
        error.status, error.code = status, problem["code"]
    except (ValueError, KeyError, AttributeError):
        # A proxy's error page says nothing of what the server did.
        return TransportError(f"status {status} came with a body that is not this API's: {reprlib.repr(body)}")
    return error


@contextmanager
def as_invalid() -> Iterator[None]:
    """For the checks that the client shares with the server."""
    try:
        yield
    except AnyshapeError as cause:
        error = Invalid(cause.detail, op=cause.op, field=cause.field)
        error.code = cause.code
        raise error from None
