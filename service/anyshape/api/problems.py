"""Errors as RFC 9457 problems."""

from http import HTTPStatus

import orjson

from anyshape import errors
from anyshape.api.exchange import Exchange
from anyshape_kernels.errors import AnyshapeError, Busy, Cancelled, Invalid, TooLarge

MEDIA_TYPE = "application/problem+json"
CALLER_LEFT = 499  # nginx's code; it reaches only the log
_MOST_CHARS = 1000

_STATUS: dict[type, int] = {
    errors.Malformed: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.MethodNotAllowed: 405,
    errors.Stalled: 408,
    TooLarge: 413,
    Invalid: 422,
    Cancelled: CALLER_LEFT,
    Busy: 503,
    errors.WorkerLost: 503,
    errors.StoreFull: 507,
    AnyshapeError: 500,
}
_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 408: [(b"connection", b"close")], 503: [(b"retry-after", b"1")]}


def status_of(error: AnyshapeError) -> int:
    return next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)


async def send_problem(exchange: Exchange, error: AnyshapeError) -> None:
    status = status_of(error)
    title = "Caller Left" if status == CALLER_LEFT else HTTPStatus(status).phrase
    texts = {"detail": error.detail, "code": error.code, "op": error.op, "node": error.node, "field": error.field}
    problem = {"status": status, "title": title} | {name: _short(text) for name, text in texts.items() if text}
    headers = _HEADERS.get(status, [])
    if isinstance(error, errors.MethodNotAllowed):
        headers = [(b"allow", error.allowed.encode())]
    await exchange.discard_body()
    await exchange.reply([orjson.dumps(problem)], MEDIA_TYPE.encode(), status, headers)


def _short(text: str) -> str:
    """Keeps both ends, since a cause often follows a long value."""
    if len(text) > _MOST_CHARS:
        text = f"{text[: _MOST_CHARS // 2]}...{text[-_MOST_CHARS // 2 :]}"
    return text.encode(errors="replace").decode()
