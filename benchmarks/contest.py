"""One op or gradient on one input: every contender's result is checked, and then they race."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anyshape_kernels.dtypes import FROM_NUMPY
from anyshape_kernels.tensor import Tensor
from benchmarks import peers
from benchmarks.bench import Bench
from tests.ops.case import Case, map_items, widen
from tests.ops.judge import mismatches, spread_slack

OURS = "anyshape"
PEERS = ("PyTorch", "Paddle")
# Each library has a stream of its own.
RANDOM = ("uniform", "normal")
METHOD = """\
We are timed in process, as `engine.execute(program, inputs)`, with the program and tensors made beforehand as the
peers' tensors are. Contenders take turns in short batches on the same number of threads, each once the threads of the
last have gone idle, and the best batch counts. The peers' allocator keeps its pages, so page faults win us nothing.
Results are checked first, against float64 NumPy, and gradients against PyTorch in float64. A dash is a peer that has no
kernel for the op, or gave a wrong result."""


@dataclass(frozen=True)
class Outcome:
    op: str
    shape: str
    # Of the inputs and outputs.
    nbytes: int
    seconds: dict[str, float]

    def ratio(self, *rivals: str) -> float | None:
        """The time of the fastest of these peers, over ours."""
        times = [self.seconds[name] for name in rivals if name in self.seconds]
        return min(times) / self.seconds[OURS] if times else None


def contest(bench: Bench, case: Case, gradient: bool, **timing: Any) -> Outcome:
    place = functools.partial(aligned, bench)
    case = replace(case, inputs=map_items(place, case.inputs))
    cotangents = map_items(place, case.random_cotangents(bench.rng(case.op))) if gradient else None
    ours = case.gradient(cotangents) if cotangents else case
    loaded = peers.load(bench.threads)
    if cotangents:
        if case.op not in loaded["PyTorch"].OPS:
            raise LookupError(f"{ours.op} is checked against PyTorch: add {case.op} to benchmarks/peers/pytorch.py")
        wide = replace(case, inputs=map_items(widen, case.inputs))
        wanted = peers.results(peers.bind(loaded["PyTorch"], wide, map_items(widen, cotangents)))
    else:
        wanted = list(case.expected().values())

    outputs = list(ours.run(bench.engine).values())
    # Among millions of elements, a few lie so near a kink that float32 and float64 see different slopes.
    if not agree(outputs, wanted, looseness=1, wrong_share=1e-5 if gradient else 0):
        raise AssertionError(f"{ours.op} is wrong on {shapes(case)}")
    calls: dict[str, Callable[[], object]] = {OURS: functools.partial(bench.engine.execute, ours.program, ours.tensors)}
    for name, peer in loaded.items():
        try:
            call = peers.bind(peer, case, cotangents)
        except (RuntimeError, ValueError) as error:
            print(f"{name} is left out of {ours.op}: {str(error).strip()[:100]}", file=sys.stderr)
            continue
        # Looser, as peers round more and may break ties otherwise. This is to see that they do the same job.
        if call and (case.op in RANDOM or agree(peers.results(call), wanted, looseness=100, wrong_share=1e-3)):
            calls[name] = call
        elif call:
            print(f"{name} is left out of {ours.op}: its result is wrong", file=sys.stderr)
    nbytes = sum(x.nbytes for x in (*ours.arrays.values(), *outputs))
    return Outcome(ours.op, shapes(case) or shape_text(outputs[0]), nbytes, bench.race(calls, **timing))


def aligned(bench: Bench, x: Any) -> Any:
    """A copy that starts on a cache line, as every contender's own tensors do and NumPy's need not."""
    if not isinstance(x, np.ndarray):
        return x
    block = bench.engine.host_pool.take(x.nbytes)
    copy = Tensor(FROM_NUMPY[x.dtype], x.shape, block.address, block).numpy()
    copy[...] = x
    return copy


def agree(results: list[np.ndarray], wanted: list[np.ndarray], looseness: float, wrong_share: float) -> bool:
    return [x.shape for x in results] == [x.shape for x in wanted] and all(
        mismatches(got, want, looseness * spread_slack(want)).mean() <= wrong_share
        for got, want in zip(results, wanted)
    )


def shape_text(array: np.ndarray) -> str:
    return "x".join(map(str, array.shape))


def shapes(case: Case) -> str:
    return ", ".join(dict.fromkeys(map(shape_text, case.arrays.values())))
