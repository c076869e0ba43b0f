"""Runs a request: finds its inputs and its job, waits for memory and for its turn, stores, and writes the reply."""

from __future__ import annotations

import asyncio
import time
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from anyshape.budget import Budget
from anyshape.cluster.cluster import Cluster
from anyshape.cluster.job import ShardedJob
from anyshape.cluster.sharded import Placed
from anyshape.errors import TooSlow
from anyshape.names import check_name
from anyshape.repeats import Repeat
from anyshape.requests import Request
from anyshape.residents import Residents, with_data
from anyshape.store import Resident, Turn
from anyshape.uploads import BinaryRequest, Uploads
from anyshape.wire import replies
from anyshape.wire.body import Body
from anyshape.wire.replies import Form, nbytes_of
from anyshape.wire.safetensors import SLICE_BYTES, Piece
from anyshape.workers import INLINE_COST, Caller, Workers
from anyshape_kernels.errors import AnyshapeError, Cancelled, Invalid
from anyshape_kernels.program import flatten
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.runtime.job import Job, Outputs
from anyshape_kernels.runtime.memory import Block, size_class
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.wording import brief, nearest

# A value of the stop flag, which a caller's leaving sets to 1.
_OUT_OF_TIME = 2
# The cache of headers keeps it, and counts only the request.
_LONGEST_REPEATED_RESPONSE = 32 << 10

AnyJob = Job | ShardedJob


class Ran(NamedTuple):
    job: AnyJob
    donated: Collection[str]
    outputs: Outputs
    # The names that outputs were stored under, by flat name.
    refs: Mapping[str, str]


class Executor:
    def __init__(
        self,
        engine: Engine,
        budget: Budget,
        workers: Workers,
        uploads: Uploads,
        residents: Residents,
        cluster: Cluster,
        run_seconds: float,
    ):
        self._engine, self._budget, self._workers, self._uploads = engine, budget, workers, uploads
        self._residents, self._store, self._run_seconds = residents, residents.store, run_seconds
        self._cluster = cluster

    async def execute_binary(self, caller: Caller, body: Body) -> list[Piece]:
        binary = await self._uploads.binary_request(caller, body)
        request, pool = binary.request, self._engine.host_pool
        # A large upload is admitted together with the memory to run it. If not, uploads could fill the budget and
        # then all wait for each other. A wrong request is also refused before its data has been sent.
        to_run = 0
        if binary.nbytes > SLICE_BYTES and (request.device or self._engine.device) == "cpu":
            inputs = request.bindings.with_residents(self._store.look_up(request.bindings.refs)) | binary.tensors(None)
            job = await self._job(caller, request, inputs)
            to_run = max(0, job.nbytes - sum(inputs[name].nbytes for name in job.in_place))
            del inputs

        def admit() -> tuple[Block | None, Block]:
            return pool.reserve(to_run) if to_run else None, pool.take(binary.nbytes)

        caller.set_aside, block = await self._budget.take(
            caller, size_class(binary.nbytes) + to_run, admit, to_keep=bool(request.store)
        )
        caller.held.append(block)
        attached = binary.tensors(block)
        await self._uploads.fill(caller, body, binary.header, attached)
        repeat = binary.repeat
        if repeat and (sent := repeat.run(self._store, caller, request, attached)) is not None:
            response = repeat.response
        else:
            response, sent = await self._run_binary(caller, binary, attached)
        return replies.write_binary(response, await self._residents.on_host(caller, sent))

    async def execute(self, caller: Caller, request: Request) -> list[Piece]:
        """For a request and a reply in JSON."""
        form = request.encoding
        _, _, outputs, refs = await self._run_and_store(caller, request, {}, form)
        sent = await self._residents.on_host(caller, _sent(outputs, refs))
        cost = sum(replies.cost(tensor, form) for tensor in sent.values())
        return await self._workers.run(
            caller, cost, lambda: replies.write_outputs(outputs, sent, refs, request.echo, form)
        )

    async def _run_binary(
        self, caller: Caller, binary: BinaryRequest, attached: Mapping[str, Tensor]
    ) -> tuple[str, dict[str, Tensor]]:
        """The reply's JSON and its tensors."""
        request, version, started = binary.request, self._store.version, time.perf_counter()
        job, donated, outputs, refs = await self._run_and_store(caller, request, attached, None)
        response, sent = replies.response(outputs, refs, request.echo), _sent(outputs, refs)
        is_steady = self._store.version == version and len(donated) == len(refs) and refs == request.store
        if is_steady and isinstance(job, Job) and len(response) <= _LONGEST_REPEATED_RESPONSE:
            seconds = time.perf_counter() - started
            binary.repeat = Repeat(weakref.ref(job), version, donated, seconds, response, list(sent))
        return response, sent

    async def _run_and_store(
        self, caller: Caller, request: Request, attached: Mapping[str, Tensor], form: Form | None
    ) -> Ran:
        """A binary reply has no `form`."""
        if not (refs := request.store):
            inputs = await self._inputs(caller, request, attached)
            job = await self._job(caller, request, inputs)
            return Ran(job, (), await self._run(caller, request, job, inputs, (), form), refs)
        async with self._store.turn(caller, refs.values()) as turn:
            inputs = await self._inputs(caller, request, attached)
            job = await self._job(caller, request, inputs)
            specs = flatten(job.outputs)
            if refs.keys() <= specs.keys():
                _check_distinct(refs)
                turn.make_room({name: _bytes_to_keep(specs[output]) for output, name in refs.items()})
                donated = self._donate(turn, request, job)
                outputs = await self._run(caller, request, job, inputs, donated, form)
                await self._commit(caller, turn, outputs, refs, overwritten=bool(donated))
                return Ran(job, donated, outputs, refs)
        # Only the plan tells how many names a list output takes, and the turn must cover them all.
        self._store.release(caller)
        return await self._run_and_store(caller, replace(request, store=_itemised(refs, job.outputs)), attached, form)

    async def _commit(
        self, caller: Caller, turn: Turn, outputs: Outputs, refs: dict[str, str], overwritten: bool
    ) -> None:
        # The reply may share memory with what is stored, which the next writer must then leave alone.
        self._store.protect(caller, _sent(outputs, refs).values())
        flat = flatten(outputs)
        stored: Mapping[str, Resident] = {name: with_data(flat[output], name) for output, name in refs.items()}
        try:
            stored = await self._residents.fit_to_keep(caller, stored)
        except AnyshapeError:
            if not overwritten:  # otherwise some have already changed, so all must, even where they pin more memory
                raise
        turn.put(stored)

    def _donate(self, turn: Turn, request: Request, job: AnyJob) -> Collection[str]:
        """The inputs that the job may overwrite."""
        # An uninitialised output, or a move to another device, could still fail the request after the overwrite.
        if not job.in_place or request.device not in (None, self._engine.device) or request.bindings.has_uninitialised:
            return ()
        refs = request.bindings.refs
        private = turn.overwrite(refs[name] for name in job.in_place)
        return {name for name in job.in_place if refs[name] in private}

    async def _inputs(self, caller: Caller, request: Request, attached: Mapping[str, Tensor]) -> dict[str, Any]:
        refs = request.bindings.refs
        inputs = request.bindings.with_residents(await self._store.read(caller, refs) if refs else {})
        inputs.update(attached)
        return inputs

    async def _job(self, caller: Caller, request: Request, inputs: dict[str, Any]) -> AnyJob:
        if self._cluster.is_needed(request, inputs):
            return await self._cluster.job(caller, request, inputs, request.store)
        arguments = (request.program, inputs, request.device, request.updates)
        return self._engine.cached(*arguments) or await self._workers.compile(
            caller, lambda: self._engine.prepare(*arguments)
        )

    async def _run(
        self,
        caller: Caller,
        request: Request,
        job: AnyJob,
        inputs: dict[str, Any],
        donated: Collection[str],
        form: Form | None,
    ) -> Outputs:
        """Runs the job, and reserves the text of its reply, which must not fail after anything has been stored."""
        refs = request.store
        if not form:
            return await self._launch(caller, job, inputs, donated, to_keep=bool(refs))
        if request.bindings.has_uninitialised:  # only running tells which outputs have data
            outputs = await self._launch(caller, job, inputs, donated, to_keep=bool(refs))
            await self._reserve_text(caller, _sent(outputs, refs).values(), form)
            return outputs
        await self._reserve_text(caller, [out for name, out in flatten(job.outputs).items() if name not in refs], form)
        return await self._launch(caller, job, inputs, donated, to_keep=bool(refs))

    async def _reserve_text(self, caller: Caller, tensors: Iterable[Spec | Tensor], form: Form) -> None:
        await self._budget.reserve(caller, sum(replies.text_bytes(tensor, form) for tensor in tensors))

    async def _launch(
        self, caller: Caller, job: AnyJob, inputs: dict[str, Any], donated: Collection[str], to_keep: bool
    ) -> Outputs:
        def run() -> Outputs:
            caller.check()
            caller.set_aside = None
            return job.run(inputs, caller.stop, donated)

        async def attempt() -> Outputs:
            if job.cost < INLINE_COST:
                return run()
            seconds = self._run_seconds
            deadline = asyncio.get_running_loop().call_later(seconds, caller.stop.fill, _OUT_OF_TIME)
            try:
                return await self._workers.run(caller, job.cost, run)
            except Cancelled:
                if caller.stop[0] == _OUT_OF_TIME:
                    raise TooSlow(f"the request was stopped after running for the limit of {seconds:g} s") from None
                raise
            finally:
                deadline.cancel()

        nbytes = job.nbytes - sum(inputs[name].nbytes for name in donated)
        return await self._budget.retry(caller, nbytes, attempt, to_keep=to_keep)


def _bytes_to_keep(spec: Spec) -> int:
    return spec.nbytes if type(spec) is Placed else nbytes_of(spec)


def _sent(outputs: Outputs, refs: Collection[str]) -> dict[str, Tensor]:
    """The outputs whose data the reply carries, by flat name."""
    return {name: out for name, out in flatten(outputs).items() if name not in refs and isinstance(out, Tensor)}


def _itemised(refs: Mapping[str, str], outputs: Mapping[str, Any]) -> dict[str, str]:
    """`store` by flat names: a list output stored as `x` becomes `x.0`, `x.1`."""
    flat, itemised = flatten(outputs), {}
    for output, name in refs.items():
        if output in flat:
            itemised[output] = name
        elif output in outputs:
            for index in range(len(outputs[output])):
                if (item := f"{output}.{index}") in refs:
                    raise Invalid(f"store names both {brief(output)} and its item {brief(item)}", field="store")
                itemised[item] = check_name(f"{name}.{index}", "store")
        else:
            message = (
                f"store names {brief(output)}, and the outputs are {brief(list(outputs))}{nearest(output, outputs)}"
            )
            raise Invalid(message, field="store")
    return itemised


def _check_distinct(refs: Mapping[str, str]) -> None:
    if len(set(refs.values())) < len(refs):
        name, count = Counter(refs.values()).most_common(1)[0]
        raise Invalid(f"store puts {count} outputs under the one name {brief(name)}", field="store")
