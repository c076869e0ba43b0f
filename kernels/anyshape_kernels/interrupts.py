"""Lets whoever asked for a trace or a compile end it early. Running kernels have a stop flag instead."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_check: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)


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
