"""Runs a request again with none of the work that its last run already did.

A loop that leaves the store as it found it, or only updates tensors in place, meets the same inputs at every turn. So
the job, the inputs that it may overwrite and the reply's JSON are the same too, however many tensors there are. And a
run that never yields the event loop needs no turn at the store.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from anyshape.requests import Request
from anyshape.store import Store
from anyshape.workers import INLINE_COST, Caller
from anyshape_kernels.errors import Busy
from anyshape_kernels.program import flatten
from anyshape_kernels.runtime.job import Job
from anyshape_kernels.tensor import Tensor

# A caller that has the server to itself is spared two hops between threads. A newcomer waits this long at most, once.
ALONE_SECONDS = 0.02


@dataclass
class Repeat:
    """A binary request's last run. It keeps no tensor alive, nor a job that the engine has dropped."""

    job: weakref.ref[Job]
    store_version: int
    donated: Collection[str]
    seconds: float
    # The reply's JSON, and the flat names of the outputs whose data follows it.
    response: str
    sent: list[str]

    def run(
        self, store: Store, caller: Caller, request: Request, attached: Mapping[str, Tensor]
    ) -> dict[str, Tensor] | None:
        """The outputs to send, or None if the request must go the long way."""
        job = self.job()
        if not (job and store.is_idle_at(self.store_version, request.store.values())):
            return None
        if job.cost >= INLINE_COST and not (caller.is_alone and self.seconds < ALONE_SECONDS):
            return None
        caller.check()
        caller.set_aside = None
        inputs = {**request.bindings.given, **store.look_up(request.bindings.refs), **attached}
        started = time.perf_counter()
        try:
            outputs = job.run(inputs, None, self.donated)
        except Busy:
            return None
        finally:
            self.seconds = time.perf_counter() - started
        flat = flatten(outputs) if job.has_lists else outputs
        sent = {name: flat[name] for name in self.sent}
        store.protect(caller, sent.values())  # they may share memory with what is stored
        return sent
