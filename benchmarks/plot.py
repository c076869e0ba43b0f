"""The plot of ratios by op family."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

COLOURS = ("#e69f00", "#0072b2", "#009e73")
LINES = {0.9: ":", 1: "-", 2: "--"}
TICKS = (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)
# Ratios beyond these are drawn at the edge. The highest are of ops that only relabel memory where a peer copies.
EDGES = (0.15, 150)


def figure(ratios: Mapping[str, Mapping[str, Sequence[float]]]) -> Any:
    """From the ratios of each family at each size."""
    from matplotlib.figure import Figure

    picture = Figure(figsize=(8, 0.9 + 0.3 * len(ratios)), layout="constrained")
    axes = picture.add_subplot(xscale="log", xlim=(EDGES[0] / 1.1, EDGES[1] * 1.1), ylim=(len(ratios) - 0.5, -0.5))
    for place in range(0, len(ratios), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#f0f0f0", linewidth=0)
    for lane, (size, colour) in enumerate(zip(next(iter(ratios.values())), COLOURS)):
        dots = [(x, place + (lane - 1) / 4) for place, of in enumerate(ratios.values()) for x in of[size]]
        x, y = np.reshape(dots, (-1, 2)).T
        axes.plot(x.clip(*EDGES), y, "o", color=colour, markersize=3.5, markeredgewidth=0, label=size)
    for ratio, style in LINES.items():
        axes.axvline(ratio, color="#333333", linestyle=style, linewidth=0.8, label=f"{ratio}x")
    axes.set_xticks(TICKS, list(map(str, TICKS)))
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.tick_params(axis="y", length=0)
    axes.minorticks_off()
    axes.set_xlabel("Time of the faster of PyTorch and Paddle, over ours")
    picture.legend(loc="outside upper right", ncols=len(COLOURS) + len(LINES), frameon=False)
    return picture


def svg(picture: Any) -> str:
    """The same text for the same ratios."""
    import matplotlib

    text = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "anyshape", "svg.fonttype": "none"}):
        picture.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    # Indents and millionths of a point are a third of the file.
    return re.sub(r'(?m)^ +|( [xy]="\d+\.\d)\d+', lambda found: found[1] or "", text.getvalue())
