"""One op or gradient on one input: every contender's result is checked, and then they race."""

import functools
import math
import re
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anyshape_kernels.dtypes import FROM_NUMPY
from anyshape_kernels.tensor import Spec
from benchmarks import limits, peers
from benchmarks.bench import Bench
from benchmarks.inputs import aligned, cotangents_for
from tests.ops.case import Case, is_float, map_items, widen
from tests.ops.judge import mismatches, spread_slack

OURS = "anyshape"
PEERS = ("PyTorch", "Paddle")
# Each library has a stream of its own.
RANDOM = ("uniform", "normal")
# With an input of more elements than this, NumPy takes seconds to give the reference and to compare with it.
MOST_CHECKED = 4_000_000
SAMPLE = 1 << 16
# Among millions of elements, a few lie so near a kink that float32 and float64 see different slopes.
AT_KINKS = 1e-4
OUTCLASSED = 5
# Below this ratio, noise could put a contest on either side of level or of a target near it.
CLOSE = 1.05
NO_KERNEL = re.compile("not implemented for|not registered|not been registered")
METHOD = f"""\
We are timed in process, as `engine.execute(program, inputs)`, with the program and tensors made beforehand as the
peers' tensors are. Contenders take turns in short batches on the same number of threads, each once the threads of
the last have gone idle, and the best batch counts. The peers' allocator keeps its pages and gets huge ones, as ours
does. Paddle is timed only once where it takes over 50 ms and {OUTCLASSED} times as long as PyTorch. A contest whose
ratio is below {CLOSE} gets five more rounds, for all contenders.

Results are checked first, against float64 NumPy. Gradients, and ops on an input of over four million elements, are
checked against PyTorch in float64, and a result of that size in {SAMPLE:,} evenly spread places. A gradient may
differ in {AT_KINKS:.2%} of its elements, which lie at a kink. A dash is a peer that has no kernel for the op, or
gave a wrong result."""


@dataclass(frozen=True)
class Outcome:
    op: str
    shape: str
    seconds: dict[str, float]
    # Of the bandwidth, if it was asked for and we write anything.
    share: float | None
    # The bytes that it must read and write.
    moved: int

    @property
    def bytes_a_second(self) -> float:
        return self.moved / self.seconds[OURS]

    def ratio(self, *rivals: str) -> float | None:
        """The time of the fastest of these peers, over ours."""
        times = [self.seconds[name] for name in rivals if name in self.seconds]
        return min(times) / self.seconds[OURS] if times else None


def contest(
    bench: Bench, case: Case, gradient: bool, rivals: Collection[str] = PEERS, streams: bool = False, **timing: Any
) -> Outcome:
    """A call that `streams` also races a plain loop over the bytes that it must move."""
    case = replace(case, inputs=map_items(functools.partial(aligned, bench), case.inputs))
    cotangents = cotangents_for(bench, case) if gradient else None
    ours = case.gradient(cotangents) if cotangents else case
    wanted = reference(bench, case, cotangents)
    outputs = list(ours.run(bench.engine).values())
    if not agree(outputs, wanted, looseness=1, wrong_share=AT_KINKS if gradient else 0):
        raise AssertionError(f"{ours.op} is wrong on {describe(case)}")

    calls: dict[str, Callable[[], object]] = {OURS: functools.partial(bench.engine.execute, ours.program, ours.tensors)}
    calls |= {name: call for name in rivals if (call := checked_call(bench, name, case, cotangents, wanted))}
    once = bench.race(calls, rounds=0)
    # One call is a noisy measure, so only a long one can rule it out.
    if paddle_is_outclassed(once, longer_than=0.05):
        del calls["Paddle"]
    seconds = best_of(once, bench.race(calls, **timing))
    if min(seconds.get(name, math.inf) for name in PEERS) < CLOSE * seconds[OURS]:
        seconds = best_of(seconds, bench.race(calls, rounds=5, batch=0.004))
    specs = {name: Spec(x.dtype, x.shape) for name, x in ours.tensors.items()}
    read, written = limits.bytes_to_move(bench, ours.program, specs)
    share = limits.share_of_bandwidth(bench, calls[OURS], read, written, rounds=4) if streams and written else None
    return Outcome(ours.op, shapes(case) or shape_text(outputs[0]), seconds, share, read + written)


def best_of(earlier: dict[str, float], later: dict[str, float]) -> dict[str, float]:
    return earlier | {name: min(earlier[name], seconds) for name, seconds in later.items()}


def reference(bench: Bench, case: Case, cotangents: dict[str, np.ndarray] | None) -> list[np.ndarray]:
    pytorch = peers.load(bench.threads)["PyTorch"]
    is_large = any(x.size > MOST_CHECKED for x in case.arrays.values())
    if not cotangents and not (is_large and case.op in pytorch.OPS):
        return list(case.expected().values())
    wide = replace(case, inputs=map_items(widen, case.inputs))
    if bound := peers.bind(pytorch, wide, cotangents and map_items(widen, cotangents)):
        return bound.results
    raise LookupError(f"{case.op}_grad is checked against PyTorch: add {case.op} to benchmarks/peers/pytorch.py")


def checked_call(
    bench: Bench, name: str, case: Case, cotangents: dict[str, np.ndarray] | None, wanted: list[np.ndarray]
) -> Callable[[], object] | None:
    """A peer's call, if it has one that does the same job."""
    left_out = f"{name} is left out of {case.op}{'_grad' * bool(cotangents)} on {describe(case)}:"
    try:
        bound = peers.bind(peers.load(bench.threads)[name], case, cotangents)
    except (RuntimeError, ValueError, TypeError) as error:
        if not NO_KERNEL.search(str(error)):
            print(left_out, str(error).strip()[:100], file=sys.stderr)
        return None
    if bound and case.op not in RANDOM and not roughly_agree(bound.results, wanted):
        print(left_out, "its result is wrong", file=sys.stderr)
        return None
    return bound and bound.call


def paddle_is_outclassed(seconds: Mapping[str, float], longer_than: float) -> bool:
    """A few of its kernels take seconds where PyTorch's take a millisecond."""
    return seconds.get("Paddle", 0) > max(longer_than, OUTCLASSED * seconds.get("PyTorch", math.inf))


def agree(
    results: list[np.ndarray], wanted: list[np.ndarray], looseness: float, wrong_share: float, scaled: bool = True
) -> bool:
    def wrong(got: np.ndarray, want: np.ndarray) -> np.ndarray:
        if got.size > MOST_CHECKED:
            got, want = sample(got), sample(want)
        if scaled and is_float(got):
            got, want = near_one(got, want)
        return mismatches(got, want, looseness * spread_slack(want))

    return [x.shape for x in results] == [x.shape for x in wanted] and all(
        wrong(got, want).mean() <= wrong_share for got, want in zip(results, wanted)
    )


def near_one(got: np.ndarray, want: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both times a power of two, since the tolerance has a floor under which zeros would pass for small results."""
    largest = float(abs(widen(want)[np.isfinite(want)]).max(initial=0))
    factor = 2.0 ** min(max(-math.frexp(largest)[1], 0), 20)
    return np.asarray(widen(got) * factor, got.dtype), np.asarray(widen(want) * factor)


def roughly_agree(results: list[np.ndarray], wanted: list[np.ndarray]) -> bool:
    """For peers, which round more, above all in halves, and may break ties otherwise."""
    if [x.shape for x in results] != [x.shape for x in wanted]:
        return False
    looseness, wrong_share = (5000, 0.02) if any(x.itemsize == 2 for x in results) else (100, 1e-3)
    return agree(list(map(sample, results)), list(map(sample, wanted)), looseness, wrong_share, scaled=False)


def sample(array: np.ndarray) -> np.ndarray:
    """Evenly spread elements, with the first and the last among them."""
    return array.reshape(-1)[np.linspace(0, array.size - 1, min(array.size, SAMPLE)).round().astype(np.int64)]


def shape_text(array: np.ndarray) -> str:
    return "x".join(map(str, array.shape))


def shapes(case: Case) -> str:
    return ", ".join(dict.fromkeys(map(shape_text, case.arrays.values())))


def describe(case: Case) -> str:
    return ", ".join(f"{FROM_NUMPY[x.dtype]} {shape_text(x)}" for x in case.arrays.values()) or str(case.attrs)
