"""HTML for Jupyter. Colours are translucent and text takes the page's own, so that light and dark themes both work."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from anyshape_kernels.sharding.layout import Layout, coordinates

MOST_BOXES = 80
MOST_RANKS = 64
_LABEL_CHARS = 30
_FONT = "font:12px/1.4 ui-monospace,monospace"
_CHAR_WIDTH, _BOX_HEIGHT, _ROW_HEIGHT, _GAP = 7.3, 38, 64, 16
_HUES = {"input": 145, "resident": 35, "op": 210, "output": 285}


def _fill(hue: int) -> str:
    return f"hsla({hue},70%,55%,.25)"


def tensor(title: str, dtype: str, shape: Sequence[object]) -> str:
    """The dtype, then a cell for each dimension. Named ones stand out."""
    cells = "".join(
        f'<span style="padding:2px 8px;margin-left:3px;border-radius:4px;'
        f'background:{_fill(_HUES["op" if isinstance(size, int) else "resident"])}">{escape(str(size))}</span>'
        for size in shape
    )
    heading = f"<b>{escape(title)}</b> " if title else ""
    return f'<div style="{_FONT};margin:6px 0">{heading}{escape(dtype)} {cells or "scalar"}</div>'


def mesh(layout: Layout, shape: Sequence[Any] | None = None) -> str:
    """A cell for each rank. Ranks that hold the same part of the tensor have the same colour."""
    ranks, columns = math.prod(layout.mesh), min(layout.mesh[-1], 8) if layout.mesh else 1
    hues: dict[str, int] = {}
    cells = []
    for rank in range(min(ranks, MOST_RANKS)):
        part = _part(layout, shape, rank)
        style = f"padding:6px 10px;border-radius:4px;background:{_fill(hues.setdefault(part, 210 + 137 * len(hues)))}"
        term = "<br><i>one term of a sum</i>" if layout.partial else ""
        cells.append(f'<div style="{style}"><b>rank {rank}</b><br>{part}{term}</div>')
    caption = f"mesh {list(layout.mesh)}"
    caption += f", summed along its axes {list(layout.partial)}" if layout.partial else ""
    caption += f" (the first {MOST_RANKS} ranks)" if ranks > MOST_RANKS else ""
    grid = f"display:grid;gap:3px;grid-template-columns:repeat({columns},max-content)"
    return f'<div style="{_FONT}">{escape(caption)}<div style="{grid}">{"".join(cells)}</div></div>'


def _part(layout: Layout, shape: Sequence[Any] | None, rank: int) -> str:
    if shape is not None and all(isinstance(size, int) for size in shape):
        return f"[{', '.join(f'{span.start}:{span.stop}' for span in layout.block(shape, rank))}]"
    place = coordinates(layout.mesh, rank)
    cuts = [(dim, axis) for dim, axis in enumerate(layout.dims_mapping) if 0 <= axis < len(place)]
    return "<br>".join(f"dim {dim}: part {place[axis] + 1} of {layout.mesh[axis]}" for dim, axis in cuts) or "whole"


class Box(NamedTuple):
    kind: str
    title: str
    note: str
    sources: Sequence[str] = ()

    @property
    def width(self) -> float:
        return _CHAR_WIDTH * min(max(len(self.title), len(self.note)), _LABEL_CHARS) + 16


def graph(boxes: Mapping[str, Box]) -> str:
    """`boxes` has each after its sources. Data flows downwards."""
    shown = dict(list(boxes.items())[:MOST_BOXES])
    centres = _places(shown)
    width = max((x + shown[name].width / 2 for name, (x, _) in centres.items()), default=0) + 3 * _GAP
    height = max((y for _, y in centres.values()), default=0) + _BOX_HEIGHT
    edges = [_edge(centres[source], centres[name], width) for name, box in shown.items() for source in box.sources]
    shapes = [_box(box, *centres[name]) for name, box in shown.items()]
    rest = f"<div>and {len(boxes) - len(shown)} more</div>" if len(boxes) > len(shown) else ""
    svg = f'<svg width="{width:.0f}" height="{height:.0f}" style="max-width:none">{"".join(edges + shapes)}</svg>'
    return f'<div style="{_FONT};overflow:auto;max-height:640px">{svg}{rest}</div>'


def _places(boxes: Mapping[str, Box]) -> dict[str, tuple[float, float]]:
    """Each box lies as low as its readers allow, and under its sources where there is room."""
    heights = dict.fromkeys(boxes, 0)
    for name, box in reversed(list(boxes.items())):
        for source in box.sources:
            heights[source] = max(heights[source], heights[name] + 1)
    top = max(heights.values(), default=0)
    ends: dict[int, float] = defaultdict(float)
    centres: dict[str, tuple[float, float]] = {}
    for name, box in boxes.items():
        row, above = top - heights[name], [centres[source][0] for source in box.sources]
        x = max(ends[row] + box.width / 2 + 1, sum(above) / len(above) if above else 0)
        centres[name] = (x, _BOX_HEIGHT / 2 + 1 + row * _ROW_HEIGHT)
        ends[row] = x + box.width / 2 + _GAP
    return centres


def _edge(start: tuple[float, float], end: tuple[float, float], width: float) -> str:
    (x0, y0), (x1, y1) = (start[0], start[1] + _BOX_HEIGHT / 2), (end[0], end[1] - _BOX_HEIGHT / 2)
    if y1 - y0 < _ROW_HEIGHT:
        path = f"C{x0:.0f},{y1 - 8:.0f} {x1:.0f},{y0 + 8:.0f} {x1:.0f},{y1:.0f}"
    else:  # around the rows between
        side = width - _GAP - (y0 / _ROW_HEIGHT * 7) % (1.5 * _GAP)
        path = f"Q{side:.0f},{y0 + 8:.0f} {side:.0f},{y0 + 30:.0f} V{y1 - 30:.0f}"
        path += f" Q{side:.0f},{y1 - 8:.0f} {x1:.0f},{y1:.0f}"
    return f'<path d="M{x0:.0f},{y0:.0f} {path}" fill="none" stroke="currentColor" opacity=".45"/>'


def _box(box: Box, x: float, y: float) -> str:
    def line(text: str, shift: int, style: str) -> str:
        short = text if len(text) <= _LABEL_CHARS else text[: _LABEL_CHARS - 3] + "..."
        place = f'x="{x:.0f}" y="{y + shift:.0f}" text-anchor="middle"'
        return f'<text {place} fill="currentColor" style="{style}">{escape(short)}</text>'

    corner = f'x="{x - box.width / 2:.0f}" y="{y - _BOX_HEIGHT / 2:.0f}"'
    return (
        f"<g><title>{escape(f'{box.title} {box.note}')}</title>"
        f'<rect {corner} width="{box.width:.0f}" height="{_BOX_HEIGHT}" rx="5" fill="{_fill(_HUES[box.kind])}"/>'
        f"{line(box.title, -3, 'font-weight:bold')}{line(box.note, 12, 'opacity:.75')}</g>"
    )
