"""Picks the kernel for a loop with a short axis beside a long one, where the usual ones would leave lanes empty."""

from __future__ import annotations

from anyshape_kernels.compiler.body import is_costly, reordered, varying
from anyshape_kernels.compiler.exprs import accesses, has_kind, roots, walk
from anyshape_kernels.compiler.loops import Loop
from anyshape_kernels.cpu.copies import mirroring
from anyshape_kernels.cpu.lanes import REGISTER_BYTES
from anyshape_kernels.cpu.loop_chunks import CHUNK, ShortColumns, transposed_moves
from anyshape_kernels.cpu.loop_measures import is_transposed, may_repeat_points, widest_element
from anyshape_kernels.cpu.loop_rows import OneByOne, Overlapping, ShortRows
from anyshape_kernels.cpu.loop_source import usual_lanes
from anyshape_kernels.cpu.loop_step import TILE_POINTS, step
from anyshape_kernels.cpu.loop_streams import is_plain_total, with_rows_side_by_side
from anyshape_kernels.cpu.step import Step
from anyshape_kernels.dims import all_of, minimum, product, rounded_up

# An axis this short beside one this long gets a kernel of its own, which smaller tensors would not repay.
SHORT, MANY_ROWS, FEW_ROWS, MANY_COLUMNS = 24, 1 << 12, 12, 1 << 15
# Longer rows are quicker as they lie than transposed. A total along each costs more, so there it pays for longer.
SHORT_BYTES, SHORT_REDUCED_BYTES = 60, 96
# Longer rows with a plain total are quicker side by side, unless their elements must be widened.
SHORT_TOTAL = 8
LONGEST_SHORT_ROW, LONGEST_COSTLY_ROW = 256, 64
# Fewer neighbouring rows than this would leave the lanes across them as empty as those along them.
SHORTEST_RUN = 32
FEWEST_LANES = 4
# Rows this short gain by transposing even where the work is light, or a total moves lane by lane.
THIN = 4
# Moving this many points lane by lane costs less than a call of the kernel for each matrix.
SMALL_MATRIX = 16


def step_for_a_short_axis(loop: Loop) -> Step | None:
    (rows, columns), last = loop.shape[-2:], len(loop.shape) - 1
    if loop.axis == last - 1 and all_of(rows <= FEW_ROWS, columns >= MANY_COLUMNS):
        return step_in_chunks(loop)
    if loop.axis is None and is_transposed(loop) and has_many_short_columns(loop) and transposed_moves(loop)[0]:
        return step_in_chunks(loop)
    if has_many_small_matrices(loop):
        return step_in_chunks(with_lanes_across_matrices(loop))
    tile = TILE_POINTS // columns, columns
    if is_plain_wide_scan(loop) and has_many_rows(loop, SHORT):
        return step(loop, OneByOne(loop, last, 1), tile)
    may_turn = has_many_rows(loop, longest_transposed_row(loop))
    is_pointwise = loop.axis is None and not is_transposed(loop) and has_many_rows(loop, LONGEST_SHORT_ROW)
    if is_pointwise and (mirrored := mirroring(loop, tile)):
        return mirrored
    if may_turn and (turned := with_lanes_across_rows(loop)):
        return step_in_chunks(turned)
    if is_pointwise and may_repeat_points(loop):
        return step(loop, Overlapping(loop, last, lanes_within_a_row(loop, usual_lanes(loop, last))), tile)
    if is_pointwise or (loop.axis == last and has_many_rows(loop, longest_short_row(loop))):
        loop = with_rows_side_by_side(loop) or loop
        return step(loop, ShortRows(loop, last, lanes_for_short_rows(loop)), tile)
    return None


def has_many_rows(loop: Loop, longest: int) -> bool:
    """One condition, so that a plan gets one guard, and none if either size is fixed and rules it out."""
    *outer, rows, columns = loop.shape
    return bool(all_of(columns > 1, columns <= longest, rows >= SHORTEST_RUN, product(outer) * rows >= MANY_ROWS))


def has_many_short_columns(loop: Loop) -> bool:
    """As when an image's channels become planes."""
    *outer, rows, columns = loop.shape
    return bool(all_of(rows <= FEW_ROWS, columns >= SHORTEST_RUN, product(outer) * columns >= MANY_ROWS))


def is_plain_wide_scan(loop: Loop) -> bool:
    """Whether it only scans its rows, of elements so wide that a register holds too few to repay the shuffles."""
    kinds = [expr.kind for expr in walk(roots(loop.stores))]
    return loop.axis == len(loop.shape) - 1 and kinds == ["load", "scan"] and register_lanes(loop) <= FEWEST_LANES


def longest_short_row(loop: Loop) -> int:
    """With totals along it. A costly function waits less on the several registers of the usual vector."""
    return LONGEST_COSTLY_ROW if any(map(is_costly, varying(loop, len(loop.shape) - 1))) else LONGEST_SHORT_ROW


def longest_transposed_row(loop: Loop) -> int:
    moves_in_vectors = all(strides[-1] in (0, 1, -1) for _, strides in accesses(loop))
    if loop.axis is None and moves_in_vectors:
        return SHORT if any(map(is_costly, walk(roots(loop.stores)))) else THIN
    if is_plain_total(loop):
        return SHORT_TOTAL * (2 if widest_element(loop) < 4 else 1)
    reduces = loop.axis == len(loop.shape) - 1 and has_kind(loop, "reduce")
    return min(SHORT, (SHORT_REDUCED_BYTES if reduces else SHORT_BYTES) // widest_element(loop))


def register_lanes(loop: Loop) -> int:
    return REGISTER_BYTES // max(4, widest_element(loop))


def lanes_for_short_rows(loop: Loop) -> int:
    lanes = min(usual_lanes(loop, len(loop.shape) - 1), register_lanes(loop))
    while lanes > FEWEST_LANES and loop.shape[-1] <= lanes // 2:
        lanes //= 2
    return lanes


def lanes_within_a_row(loop: Loop, most: int) -> int:
    """A vector takes several registers only if whole ones pass the row's end by a quarter of the row at most."""
    lanes, columns = most, loop.shape[-1]
    while columns < lanes or (lanes > register_lanes(loop) and 4 * rounded_up(columns, lanes) > 5 * columns):
        lanes //= 2
    return lanes


def lanes_down_columns(loop: Loop) -> int | None:
    """None where the rows are long enough for the usual ones."""
    lanes = register_lanes(loop)
    # A scan stores every row, and part of a vector is slow to store.
    if has_kind(loop, "scan"):
        return lanes_within_a_row(loop, lanes) if has_many_rows(loop, 4 * lanes) else None
    return lanes_for_short_rows(loop) if has_many_rows(loop, lanes) else None


def with_lanes_across_rows(loop: Loop) -> Loop | None:
    """The loop with its rows and columns exchanged, if the form in chunks can run it and would be quicker."""
    last = len(loop.shape) - 1
    if loop.axis == last - 1:
        return None
    turned = reordered(loop, [*range(last - 1), last, last - 1])
    return None if loses_vectors(turned) and (loop.axis is None or loop.shape[-1] > THIN) else turned


def has_many_small_matrices(loop: Loop) -> bool:
    *outer, rows, columns = loop.shape
    run = outer[-1] if outer else 1
    return bool(all_of(rows * columns <= SMALL_MATRIX, run >= SHORTEST_RUN, product(outer) >= MANY_ROWS))


def with_lanes_across_matrices(loop: Loop) -> Loop:
    """The last outer axis becomes the columns. Of the two short ones, the loop's own stays in the kernel."""
    *outer, run, rows, columns = range(len(loop.shape))
    return reordered(loop, [*outer, *((columns, rows) if loop.axis == rows else (rows, columns)), run])


def loses_vectors(turned: Loop) -> bool:
    """Whether something that moved in whole vectors before the loop was turned would now move lane by lane."""
    was_wide, is_wide = (varying(turned, len(turned.shape) - back) for back in (2, 1))
    inputs, outputs = transposed_moves(turned)
    loads = [expr for expr in walk(roots(turned.stores)) if expr.kind == "load" and expr not in inputs]
    moves = [(load.access, next(iter(load.args), None)) for load in loads if load.access]
    moves += [(store.access, store.index) for store in turned.stores if store not in outputs]
    return any(
        strides[-2] in (1, -1) and index not in was_wide and (strides[-1] not in (0, 1, -1) or index in is_wide)
        for (_, strides), index in moves
    )


def step_in_chunks(loop: Loop) -> Step:
    *outer, rows, columns = loop.shape
    return step(loop, ShortColumns(loop, len(outer)), (rows, minimum(columns, TILE_POINTS // (rows * CHUNK) * CHUNK)))
