"""Lets whoever asked for a trace or a compile end it early. Running kernels have a stop flag instead."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_check: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)
_trace_began: ContextVar[float | None] = ContextVar("trace_began", default=None)


def interruptible(work: Callable[[], T], check: Callable[[], None]) -> T:
    """Calls `check` before the work and at each checkpoint within it. It ends the work by raising."""
    token = _check.set(check)
    try:
        check()
        return work()
    finally:
        _check.reset(token)


def checkpoint() -> None:
    """For a place where nothing shared is half changed."""
    if check := _check.get():
        check()


@contextmanager
def timed_as_tracing() -> Iterator[None]:
    token = _trace_began.set(time.monotonic())
    try:
        yield
    finally:
        _trace_began.reset(token)


def seconds_tracing() -> float:
    """How long the current trace has taken, or 0 outside one. So a check can limit tracing and spare compiling."""
    return 0.0 if (began := _trace_began.get()) is None else time.monotonic() - began
