"""A rank's collectives, each of them one call of MPI. Importing this starts MPI."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from mpi4py import MPI

from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.sharding.rank import Exchange
from anyshape_kernels.tensor import Tensor

WORLD = MPI.COMM_WORLD
_SPIN_SECONDS = 0.005
_LONGEST_NAP_SECONDS = 0.002


@functools.cache
def communicator(ranks: range) -> MPI.Intracomm:
    """Only these ranks take part in making it, so those outside a small mesh stay asleep."""
    return WORLD.Create_group(WORLD.group.Incl(ranks))


def all_agree(ranks: MPI.Intracomm, sound: bool) -> bool:
    """Whether every rank is sound. Ranks do their waiting here, where they can sleep; MPI's own waits spin."""
    vote = np.array([sound], np.int32)
    request, start = ranks.Iallreduce(MPI.IN_PLACE, vote, MPI.MIN), time.perf_counter()
    while not request.Test():
        if (waited := time.perf_counter() - start) < _SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 100, _LONGEST_NAP_SECONDS))
    return bool(vote[0])


def perform(exchange: Exchange, peers: MPI.Intracomm) -> None:
    """Counts are 64-bit: mpi4py uses the large-count calls of MPI 4."""
    send, receive = exchange.send, exchange.receive
    add = MPI.LOR if send.dtype == "bool" else MPI.SUM
    match exchange.kind:
        case "all_reduce":
            peers.Allreduce(send.numpy(), receive.numpy(), add)
        case "reduce_scatter":
            peers.Reduce_scatter(send.numpy(), receive.numpy(), exchange.send_counts, add)
        case "all_gather":
            peers.Allgatherv([send.raw(), MPI.BYTE], _in_parts(receive, exchange.receive_counts))
        case "all_to_all":
            peers.Alltoallv(_in_parts(send, exchange.send_counts), _in_parts(receive, exchange.receive_counts))


def _in_parts(tensor: Tensor, counts: Sequence[int]) -> Any:
    """As bytes, which serves the dtypes that MPI lacks."""
    sizes = [count * ITEMSIZE[tensor.dtype] for count in counts]
    return [tensor.raw(), (sizes, [0, *accumulate(sizes[:-1])]), MPI.BYTE]
