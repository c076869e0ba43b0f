"""How a block's threads form teams. It is all arithmetic and no comparison, so a plan gains no guard from it."""

from typing import NamedTuple

from anyshape_kernels.cuda.step import BLOCK, MOST_THREADS, WARP
from anyshape_kernels.dims import Dim, ceil_div, maximum, minimum


class Power(NamedTuple):
    power: Dim
    shift: Dim


class Team(NamedTuple):
    size: Dim
    teams: Dim
    # A thread's number is cut at this bit, into its team and its place in the team.
    shift: Dim
    threads: Dim = BLOCK


def covering(wanted: Dim, most: int) -> Power:
    """The least power of two that is `wanted` or more, up to `most`."""
    passed = [minimum((wanted - 1) // (1 << bit), 1) for bit in range(most.bit_length() - 1)]
    return Power(1 + sum(each * (1 << bit) for bit, each in enumerate(passed)), sum(passed))


def team_along(wanted: Dim) -> Team:
    """Members are neighbours. A team larger than a warp is a block of its own, of any number of warps."""
    (size, shift), warps = covering(wanted, WARP), ceil_div(wanted, WARP)
    large = minimum(warps - 1, 1)
    threads = maximum(warps * WARP, BLOCK * (1 - large))
    teams = maximum(BLOCK * (1 - large) // size, 1)
    return Team(size + (warps - 1) * WARP, teams, shift + large * (MOST_THREADS // WARP).bit_length(), threads)


def team_down(wanted: Dim) -> Team:
    """Neighbours are in different teams."""
    size, shift = covering(wanted, BLOCK)
    return Team(size, BLOCK // size, BLOCK.bit_length() - 1 - shift)
