"""Panels, meters, the spectrogram and timelines, each of exactly the width given."""

import zlib
from collections.abc import Container, Sequence
from functools import cache

import numpy as np
from rich import box
from rich.cells import set_cell_size
from rich.panel import Panel
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.text import Text

from streamsed.messages import Scores
from streamsed.plumbing.escaping import printable

Line = list[Segment]

DIM = Style(color="grey50")
FAINT = Style(color="grey30")
WARNING = Style(color="white", bgcolor="red3", bold=True)
LABEL_WIDTH = 14

_BARS = " ▁▂▃▄▅▆▇█"
_SHADES = " ·░▒▓█"
_HEAT = np.array(
    [(8, 6, 20), (50, 20, 100), (140, 40, 125), (225, 80, 95), (253, 165, 110), (252, 250, 190)]
)
_HEAT_STEPS = 24
_LABEL_COLOURS = (
    "#5fd7ff",
    "#87d787",
    "#ffd75f",
    "#d7afff",
    "#ffaf87",
    "#5fd7af",
    "#ff87d7",
    "#afd7ff",
)
_METER_FLOOR_DBFS = -80
_SPECTRUM_RANGE_DB = 55


@cache
def _style(colour: str, background: str | None = None, bold: bool = False) -> Style:
    return Style(color=colour, bgcolor=background, bold=bold)


def label_style(label: str, urgent: Container[str], bold: bool = False) -> Style:
    own = _LABEL_COLOURS[zlib.crc32(label.encode()) % len(_LABEL_COLOURS)]
    return _style("#ff5f5f" if label in urgent else own, bold=bold)


def cell(text: str, width: int, style: Style | None = None) -> Segment:
    return Segment(set_cell_size(printable(text[: 4 * width]), max(0, width)), style)


def panel(
    lines: Sequence[Line], width: int, height: int, title: Text, alarmed: bool = False
) -> Panel:
    body = SegmentLines(lines[: height - 2], new_lines=True)
    return Panel(
        body,
        box.ROUNDED,
        title=title,
        title_align="left",
        width=width,
        height=height,
        border_style="red3" if alarmed else "grey35",
    )


def meter(level_dbfs: float | None, width: int) -> Line:
    lit = 0 if level_dbfs is None else round(width * (1 - level_dbfs / _METER_FLOOR_DBFS))
    colours = (
        "#5fd787" if place < 0.75 * width else "#ffd75f" if place < 0.9 * width else "#ff5f5f"
        for place in range(width)
    )
    return list(
        Segment.simplify(
            Segment("━", _style(colour)) if place < lit else Segment("─", FAINT)
            for place, colour in enumerate(colours)
        )
    )


@cache
def _heat(step: int) -> str:
    places = np.linspace(0, _HEAT_STEPS - 1, len(_HEAT))
    return "#" + "".join(f"{round(np.interp(step, places, channel)):02x}" for channel in _HEAT.T)


def spectrogram(slices: Sequence[Scores], width: int, height: int, coloured: bool) -> list[Line]:
    """Two bands to a character where there are colours, and shades where there are none."""
    bands = 2 * height
    decibels = np.full((width, bands), -200.0)
    for column, scores in enumerate(slices, width - len(slices)):
        if scores.spectrum:
            decibels[column] = np.maximum.reduceat(
                scores.spectrum, np.arange(bands) * len(scores.spectrum) // bands
            )
    top = max(decibels.max(), -45)
    shares = np.clip(1 + (decibels.T[::-1] - top) / _SPECTRUM_RANGE_DB, 0, 1)
    if not coloured:
        shades = (np.maximum(shares[::2], shares[1::2]) * (len(_SHADES) - 1)).round().astype(int)
        return [[Segment("".join(_SHADES[shade] for shade in row))] for row in shades]
    steps = (shares * (_HEAT_STEPS - 1)).round().astype(int).tolist()
    return [
        [
            Segment("▀", _style(_heat(upper), _heat(lower)))
            for upper, lower in zip(steps[row], steps[row + 1], strict=True)
        ]
        for row in range(0, bands, 2)
    ]


def timeline(lit: Style, scores: Sequence[float], threshold: float, width: int) -> Line:
    """Bars that light up at the threshold."""
    bars = (
        Segment(_BARS[max(1, round(score * 8))], lit if score >= threshold else DIM)
        if score >= 0.06
        else Segment("·", FAINT)
        for score in scores
    )
    return [Segment(" " * (width - len(scores))), *Segment.simplify(bars)]


def gauge(lit: Style, score: float, threshold: float, width: int) -> Line:
    """The newest score, with a mark at the threshold."""
    mark, filled = min(width - 1, int(threshold * width)), round(score * width)
    style = lit if score >= threshold else DIM
    return [
        Segment("┃", _style("grey78"))
        if place == mark
        else Segment("━", style)
        if place < filled
        else Segment("─", FAINT)
        for place in range(width)
    ]
