"""Finds outputs that can be written over the input that they replace, and holds those writes until last."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from anyshape_kernels.compiler.exprs import reads, roots, writes
from anyshape_kernels.compiler.loops import Buffer, Expr, Loop, Work
from anyshape_kernels.compiler.lower import Lowered, has_check
from anyshape_kernels.compiler.strides import same, same_access
from anyshape_kernels.dims import product


class Ordered(NamedTuple):
    # By input: its copy into the output that replaces it, which is left out when the two are the same memory.
    copies: dict[Buffer, Loop]
    # Everything that can fail, or that reads a replaced input.
    main: list[Work]
    # The scatters, and all that follows from them.
    commit: list[Work]


def order_for_updates(lowered: Lowered, replaces: Mapping[Buffer, Buffer]) -> Ordered:
    """`replaces` maps outputs to inputs. Either all that start as a plain copy can be updated in place, or none."""
    outputs = Counter(lowered.outputs)
    copies: dict[Buffer, Loop] = {}
    started: set[Buffer] = set()
    updated: set[Buffer] = set()
    main: list[Work] = []
    commit: list[Work] = []
    for work in lowered.works:
        written = writes(work)
        if isinstance(work, Loop) and started.isdisjoint(written):
            output = work.stores[0].buffer
            source = replaces.get(output)
            if (
                source
                and outputs[output] == 1
                and not outputs[source]
                and source not in copies
                and work.stores[0].value.detail is source
                and covers_store(work, work.stores[0].value)
            ):
                copies[source] = work
                started.add(output)
                updated.add(output)
                continue
        started |= written
        if updated.isdisjoint(written) and updated.isdisjoint(reads(work)):
            main.append(work)
        else:
            commit.append(work)
            updated |= written
    if any(can_fail(work) or not copies.keys().isdisjoint(reads(work)) for work in commit):
        return Ordered({}, lowered.works, [])
    return Ordered(copies, main, commit)


def covers_store(loop: Loop, load: Expr) -> bool:
    """Whether `load` reads all of a buffer just as the loop's only store writes all of its own."""
    store, *others = loop.stores
    return (
        load.kind == "load"
        and not (others or load.args or store.index)
        and load.access is not None
        and same_access(load.access, store.access)
        and same(load.detail.size, store.buffer.size)
        and same(load.detail.size, product(loop.shape))
    )


def can_fail(work: Work) -> bool:
    return any(map(has_check, roots(work.stores))) if isinstance(work, Loop) else "fault" in work.params
