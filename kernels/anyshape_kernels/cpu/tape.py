"""Runs a plan's steps on a team of threads, with no return to Python between them.

A tape is an int64 array of step records. The caller's thread walks it. It offers a large step's tasks to the team
and takes them itself too, so it never waits for a helper that has not started.
"""

from typing import Any

from anyshape_kernels.cpu.jit import inner
from anyshape_kernels.cpu.step import (
    COLUMNS,
    FAULT,
    FIRST_COLUMN,
    FIRST_ROW,
    OPERAND_WORDS,
    OPERANDS,
    OUTER,
    ROWS,
    SCRATCH,
    STATUS,
)
from anyshape_kernels.cpu.threading_primitives import (
    address_of,
    atomic_add,
    atomic_load,
    atomic_swap,
    call,
    compare_and_swap,
    pause,
    stack_words,
    words_at,
)

# A step's record. The shape follows; then for each operand its base, its offset and its strides; then the params.
LENGTH, KERNEL, RANK, OPERAND_COUNT, PARAM_COUNT, COST, TILE_ROWS, TILE_COLUMNS = range(8)
SCRATCH_BASE, SCRATCH_OFFSET, SCRATCH_BYTES, SHAPE = range(8, 12)
# Bases that are not an index into a run's addresses.
NO_BASE, SCRATCH_OF_THREAD = -1, -2

# A run: the status, the step that failed, what to run and with whom, the flag that stops it, and the addresses.
FAILED_STEP, TAPE, TEAM, STOP, ADDRESSES = range(2, 7)

# A team. Words that different threads write lie a cache line apart.
THREADS, ACQUIRE, RELEASE, YIELD, GET_CPU, SET_CPUS, STARTED, CLOSING = range(8)
TAKEN, UNCLAIMED, OFFERED_STEP, OFFERED_RUN, OFFERED_TASKS, DONE = 8, 16, 17, 18, 19, 24
# The cores that the process may use, as a bit mask.
CPUS, CPU_WORDS = 32, 16
# Then for each helper: whether it sleeps, the lock that it sleeps on, its thread's id, and 1 + the core that it shuns.
HELPERS, HELPER_WORDS = CPUS + CPU_WORDS, 8
LOCK, THREAD_ID, SHUNNED = range(1, 4)

# Handing a task to another core takes about as long as moving this many bytes.
TASK_COST = 48 << 10
# Likewise for starting a step.
STEP_COST = 1 << 10
TASKS_FOR_A_THREAD = 32
# An idle thread spins for some microseconds, then yields its core between looks, and then sleeps.
SPINS, SPINS_BEFORE_SLEEP = 400, 1000
LOW_HALF = (1 << 32) - 1


@inner
def stopped(run: Any) -> bool:
    return run[FAULT] != 0 or (run[STOP] != 0 and atomic_load(words_at(run[STOP]), 0) != 0)


@inner
def tile_grid(step: Any) -> tuple[int, int, int]:
    rank = step[RANK]
    outer = 1
    for axis in range(rank - 2):
        outer *= step[SHAPE + axis]
    down = (step[SHAPE + rank - 2] + step[TILE_ROWS] - 1) // step[TILE_ROWS]
    return outer, down, (step[SHAPE + rank - 1] + step[TILE_COLUMNS] - 1) // step[TILE_COLUMNS]


@inner
def run_tiles(step_address: int, run_address: int, start: int, stop: int, tasks: int, slot: int) -> None:
    """Calls the kernel on the tiles of the tasks from `start` to `stop`, of `tasks` equal ones."""
    step, run = words_at(step_address), words_at(run_address)
    rank, operands, params = step[RANK], step[OPERAND_COUNT], step[PARAM_COUNT]
    outer, down, across = tile_grid(step)
    share, extra = divmod(outer * down * across, tasks)
    first, end = start * share + min(start, extra), stop * share + min(stop, extra)

    frame_words = OPERANDS + operands * OPERAND_WORDS + params
    frame_address = stack_words(frame_words + rank)
    frame, corner = words_at(frame_address), words_at(frame_address + 8 * frame_words)
    frame[STATUS] = run_address
    frame[SCRATCH] = 0
    if step[SCRATCH_BYTES]:
        frame[SCRATCH] = run[ADDRESSES + step[SCRATCH_BASE]] + step[SCRATCH_OFFSET] + slot * step[SCRATCH_BYTES]
    for param in range(params):
        frame[frame_words - params + param] = step[step[LENGTH] - params + param]

    frame[OUTER], within = divmod(first, down * across)
    corner[rank - 2] = within // across * step[TILE_ROWS]
    corner[rank - 1] = within % across * step[TILE_COLUMNS]
    rest = frame[OUTER]
    for axis in range(rank - 3, -1, -1):
        rest, corner[axis] = divmod(rest, step[SHAPE + axis])

    for _ in range(first, end):
        if stopped(run):
            return
        frame[FIRST_ROW], frame[FIRST_COLUMN] = corner[rank - 2], corner[rank - 1]
        frame[ROWS] = min(step[TILE_ROWS], step[SHAPE + rank - 2] - corner[rank - 2])
        frame[COLUMNS] = min(step[TILE_COLUMNS], step[SHAPE + rank - 1] - corner[rank - 1])
        for operand in range(operands):
            record = SHAPE + rank + operand * (rank + 2)
            base, address = step[record], step[record + 1]
            if base == SCRATCH_OF_THREAD:
                address += frame[SCRATCH]
            else:
                address += 0 if base == NO_BASE else run[ADDRESSES + base]
                for axis in range(rank):
                    address += corner[axis] * step[record + 2 + axis]
            word = OPERANDS + operand * OPERAND_WORDS
            frame[word], frame[word + 1], frame[word + 2] = address, step[record + rank], step[record + rank + 1]
        call(step[KERNEL], frame_address, 0, 0)

        for axis in range(rank - 1, -1, -1):
            corner[axis] += 1 if axis < rank - 2 else step[TILE_ROWS + axis - rank + 2]
            frame[OUTER] += axis == rank - 3
            if corner[axis] < step[SHAPE + axis]:
                break
            corner[axis] = 0


@inner
def take_tasks(team: Any, thread: int) -> bool:
    """Runs some tasks, if any are unclaimed.

    The caller takes from the front and helpers from the back, so that a thread tends to meet the data it has cached.
    A claim stalls the thread until its stores have landed, so it takes many at first, and fewer as they run out.
    """
    unclaimed = atomic_load(team, UNCLAIMED)
    front, end = unclaimed >> 32, unclaimed & LOW_HALF
    if front >= end:
        return False
    count = max(1, (end - front) // (2 * team[THREADS]))
    if compare_and_swap(team, UNCLAIMED, unclaimed, unclaimed - count if thread else unclaimed + (count << 32)):
        # Only now is the offer known to stand until these tasks are done.
        start, tasks = end - count if thread else front, team[OFFERED_TASKS]
        slot = start if tasks <= team[THREADS] else thread
        run_tiles(team[OFFERED_STEP], team[OFFERED_RUN], start, start + count, tasks, slot)
        atomic_add(team, DONE, count)
    return True


@inner
def idle(team: Any, spins: int) -> None:
    if spins < SPINS:
        pause()
    else:
        call(team[YIELD], 0, 0, 0)


@inner
def keep_away(team: Any, helpers: int) -> None:
    """Bars helpers from the caller's core, where Linux tends to wake them and then leaves them for milliseconds."""
    get_cpu = team[GET_CPU]
    core = call(get_cpu, 0, 0, 0) if get_cpu else -1
    if not 0 <= core < 64 * CPU_WORDS:
        return
    for helper in range(helpers):
        word = HELPERS + helper * HELPER_WORDS
        if team[word + SHUNNED] != core + 1:
            team[word + SHUNNED] = core + 1
            allowed = team[CPUS + core // 64]
            team[CPUS + core // 64] = allowed & ~(1 << core % 64)
            call(team[SET_CPUS], team[word + THREAD_ID], 8 * CPU_WORDS, address_of(team) + 8 * CPUS)
            team[CPUS + core // 64] = allowed


@inner
def wake(team: Any, helpers: int) -> None:
    for helper in range(helpers):
        word = HELPERS + helper * HELPER_WORDS
        if atomic_load(team, word) and atomic_swap(team, word, 0):
            call(team[RELEASE], team[word + LOCK], 0, 0)


@inner
def is_brief(step_address: int) -> bool:
    """Whether the whole tape is less than one task."""
    cost = 0
    while cost < TASK_COST and words_at(step_address)[LENGTH]:
        cost += max(words_at(step_address)[COST], STEP_COST)
        step_address += 8 * words_at(step_address)[LENGTH]
    return cost < TASK_COST


@inner
def run_tape(run: Any) -> None:
    run_address = address_of(run)
    team, step_address = words_at(run[TEAM]), run[TAPE]
    number = 0
    while words_at(step_address)[LENGTH]:
        step = words_at(step_address)
        outer, down, across = tile_grid(step)
        tasks = min(outer * down * across, step[COST] // TASK_COST, team[THREADS] * TASKS_FOR_A_THREAD)
        # While the team helps another request, this one goes on alone.
        if tasks > 1 and team[THREADS] > 1 and compare_and_swap(team, TAKEN, 0, 1):
            team[OFFERED_STEP], team[OFFERED_RUN], team[OFFERED_TASKS], team[DONE] = step_address, run_address, tasks, 0
            atomic_swap(team, UNCLAIMED, tasks)
            helpers = min(tasks, team[THREADS]) - 1
            keep_away(team, helpers)
            wake(team, helpers)
            while take_tasks(team, 0):
                pass
            spins = 0
            while atomic_load(team, DONE) < tasks:
                idle(team, spins)
                spins += 1
            atomic_swap(team, TAKEN, 0)
        elif outer * down * across:
            run_tiles(step_address, run_address, 0, 1, 1, 0)
        if stopped(run):
            run[FAILED_STEP] = number
            return
        step_address += 8 * step[LENGTH]
        number += 1


@inner
def help_team(team: Any) -> None:
    thread = atomic_add(team, STARTED, 1) + 1
    word = HELPERS + (thread - 1) * HELPER_WORDS
    spins = 0
    while not atomic_load(team, CLOSING):
        spins = 0 if take_tasks(team, thread) else spins + 1
        if spins > SPINS_BEFORE_SLEEP:
            atomic_swap(team, word, 1)
            unclaimed = atomic_load(team, UNCLAIMED)
            wanted = unclaimed >> 32 < unclaimed & LOW_HALF or atomic_load(team, CLOSING) != 0
            # Whoever clears the flag for this thread also releases its lock, which must then be taken.
            if not (wanted and atomic_swap(team, word, 0)):
                call(team[ACQUIRE], team[word + LOCK], 1, 0)
            spins = 0
        elif spins:
            idle(team, spins)


@inner
def close_team(team: Any) -> None:
    atomic_swap(team, CLOSING, 1)
    wake(team, team[THREADS] - 1)
