"""A program and its PyTorch twin on the card: both read the same tensors, results are checked, and then they race."""

import functools
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from anyshape_kernels.program import Program
from anyshape_kernels.tensor import Tensor
from benchmarks.bench import Bench

OURS = "anyshape"
# Of an element's own size plus the usual size of its tensor's.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 2e-3, "bfloat16": 1e-2}
METHOD = """\
Inputs and outputs stay on the card. Each call is timed on the host's clock until the card has finished it, as a request
would wait, so launching counts. Contenders take turns, and the best batch counts. Our results are checked first,
against PyTorch in float64."""


class Work(NamedTuple):
    program: Program
    # Takes the inputs in order.
    peer: Callable[..., Any]
    inputs: Mapping[str, Any]


def random(bench: Bench, name: str, shape: list[int], dtype: str) -> Any:
    import torch

    generator = torch.Generator("cuda").manual_seed(int(bench.rng(f"{name} {shape}").integers(1 << 31)))
    return torch.rand(shape, generator=generator, device="cuda").sub_(0.25).to(getattr(torch, dtype))


def dtype_of(x: Any) -> Any:
    return str(x.dtype).removeprefix("torch.")


def as_ours(x: Any) -> Tensor:
    return Tensor(dtype_of(x), tuple(x.shape), x.data_ptr(), x, "cuda")


def as_torch(x: Tensor) -> Any:
    import torch

    layout = {"version": 3, "typestr": "|u1", "shape": (x.nbytes,), "data": (x.address, False)}
    raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout, owner=x.owner), device="cuda")
    return raw.view(getattr(torch, x.dtype)).reshape(x.shape)


def agrees(got: Any, want: Any) -> bool:
    if got.shape != want.shape or not got.is_floating_point():
        return bool(got.equal(want))
    allowed = (want.abs() + want.abs().mean()) * TOLERANCES[dtype_of(got)]
    return bool(((got - want).abs() <= allowed).all())


def contest(bench: Bench, work: Work, compiled: bool) -> dict[str, float]:
    """Seconds for us, for eager PyTorch, for a copy that moves as many bytes, and for `torch.compile` if wanted."""
    import torch

    def finished(function: Callable[..., Any], *args: Any) -> None:
        function(*args)
        torch.cuda.synchronize()

    def ours() -> dict[str, Tensor]:
        return bench.engine.prepare(work.program, tensors, "cuda").run(tensors)

    given, tensors = list(work.inputs.values()), {name: as_ours(x) for name, x in work.inputs.items()}
    torch.cuda.synchronize()
    wanted = work.peer(*(x.double() if x.is_floating_point() else x for x in given))
    results = list(map(as_torch, ours().values()))
    if not all(agrees(*pair) for pair in zip(results, wanted if isinstance(wanted, tuple) else [wanted], strict=True)):
        raise AssertionError(f"{work.program.calls[-1].op} is wrong on {list(tensors.values())}")
    halves = torch.empty(2, sum(x.nbytes for x in (*given, *results)) // 32, 16, dtype=torch.uint8, device="cuda")
    del wanted, results
    calls = {
        OURS: ours,
        "eager": functools.partial(finished, work.peer, *given),
        "copy": functools.partial(finished, torch.Tensor.copy_, *halves),
    }
    if compiled:
        torch.compiler.reset()  # or a formula's ninth set of shapes would run eagerly
        calls["compiled"] = functools.partial(finished, torch.compile(work.peer, dynamic=False), *given)
    for call in calls.values():
        call()
    return bench.race(calls, rounds=3, batch=0.005)
