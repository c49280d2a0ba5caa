"""Laying the board out for a terminal of any size."""

from collections.abc import Sequence
from datetime import datetime

from rich import box
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.table import Table
from rich.text import Text

from streamsed.dashboard import widgets
from streamsed.dashboard.board import Board, SourceView
from streamsed.dashboard.widgets import DIM, Line, cell, label_style
from streamsed.messages import Offset, Onset
from streamsed.terminal import printable

_LABEL_WIDTH = 14
_GAUGE_WIDTH = 8
_FIGURES_WIDTH = _GAUGE_WIDTH + 11
_MIN_PANEL_HEIGHT = 8
_MIN_PANEL_WIDTH = 70
_MAX_TIMELINE = 400
_WARNING = Style(color="white", bgcolor="red3", bold=True)
_BOLD = Style(bold=True)


def render(
    board: Board, width: int, height: int, now: float, coloured: bool = True
) -> RenderableType:
    if width < 50 or height < 12:
        return Text("Enlarge the window: the dashboard needs 50 by 12.")
    views = sorted(board.sources.values(), key=lambda view: (view.endpoint, view.name))
    banners = [
        f"Waiting for a daemon at {endpoint}. Start one with: streamsed listen"
        for endpoint in board.unheard_endpoints[:3]
    ]
    events_height = min(10, max(5, height // 5 + 1))
    room = height - 1 - len(banners) - events_height
    return Group(
        _header(board, width),
        *(
            SegmentLines([[cell(f" {banner}", width, _WARNING)]], new_lines=True)
            for banner in banners
        ),
        _sources(views, len(board.endpoints) > 1, width, room, now, coloured),
        _events(board, views, width, events_height),
    )


def _header(board: Board, width: int) -> RenderableType:
    right = f"  q quits  {datetime.now():%H:%M:%S} "
    line = [
        Segment(" streamsed  ", Style(color="#ffaf87", bold=True)),
        cell(board.notice, width - 12 - len(right), DIM),
        Segment(right, DIM),
    ]
    return SegmentLines([line], new_lines=True)


def _panel(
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


def _side_by_side(panels: Sequence[Panel], columns: int) -> Table:
    grid = Table.grid()
    for start in range(0, len(panels), columns):
        grid.add_row(*panels[start : start + columns])
    return grid


def _sources(
    views: Sequence[SourceView],
    with_endpoints: bool,
    width: int,
    height: int,
    now: float,
    coloured: bool,
) -> RenderableType:
    for columns in range(1, max(1, width // _MIN_PANEL_WIDTH) + 1):
        rows = -(-len(views) // columns)
        if views and height // rows >= _MIN_PANEL_HEIGHT:
            panels = [
                _source(view, with_endpoints, width // columns, height // rows, now, coloured)
                for view in views
            ]
            return _side_by_side(panels, columns)
    # Too many for a panel each: one line each, with what needs attention first.
    urgent = sorted(views, key=lambda view: (not view.warning(now), not view.active))
    lines = [_summary(view, width - 4, now) for view in urgent[: height - 2]]
    if len(views) > len(lines):
        lines[-1] = [Segment(f"and {len(views) - len(lines) + 1} more", DIM)]
    return _panel(lines, width, height, Text(f"{len(views)} sources", "bold default"))


def _level(view: SourceView, now: float) -> float | None:
    return view.slices[-1].level_dbfs if view.slices and now - view.scores_at < 1 else None


def _summary(view: SourceView, width: int, now: float) -> Line:
    name = cell(view.name, 15, _BOLD), Segment(" ")
    if warning := view.warning(now):
        return [*name, cell(warning, width - 16, _WARNING)]
    lag = f" lag {view.status.lag_s:.1f} s  " if view.status else " "
    sounds = [
        Segment(f"{printable(onset.label)} ", label_style(onset.label, bold=True))
        for onset in view.active.values()
    ]
    return [*name, *widgets.meter(_level(view, now), 20), Segment(lag, DIM), *sounds]


def _source(
    view: SourceView, with_endpoint: bool, width: int, height: int, now: float, coloured: bool
) -> Panel:
    status, warning = view.status, view.warning(now)
    inner = width - 4
    span = min(_MAX_TIMELINE, inner - _LABEL_WIDTH - _FIGURES_WIDTH)
    slices = list(view.slices)[-span:]
    level = _level(view, now)
    lines = [
        [
            cell("level", _LABEL_WIDTH, DIM),
            *widgets.meter(level, span),
            Segment("" if level is None else f" {level:4.0f} dBFS"),
        ]
    ]
    if warning:
        lines = [
            [cell(f" {warning[start : start + inner - 2]}", inner, _WARNING)]
            for start in range(0, len(warning), inner - 2)
        ][:2]
    room = height - 2 - len(lines)
    thresholds = status.labels if status else {}
    if slices and slices[-1].spectrum and room >= 5:
        rows = min(16, max(room // 3, room - len(thresholds)))
        notes = {0: "8 kHz", rows - 1: "50 Hz"}
        for row, line in enumerate(widgets.spectrogram(slices, span, rows, coloured)):
            right = "  score/threshold" if row == rows - 1 else ""
            lines.append(
                [
                    Segment(f"{notes.get(row, ''):>{_LABEL_WIDTH - 1}} ", DIM),
                    *line,
                    Segment(f"{right:>{_FIGURES_WIDTH}}", DIM),
                ]
            )
        room -= rows
    histories = {
        label: [scores.scores.get(label, 0.0) for scores in slices] for label in thresholds
    }
    active = {onset.label for onset in view.active.values()}
    # Rounded, so that quiet labels do not keep changing places.
    liveliest = sorted(
        histories,
        key=lambda label: (label not in active, -round(max(histories[label], default=0) * 5)),
    )
    for label in sorted(liveliest[:room]):
        score, threshold = (histories[label] or [0.0])[-1], thresholds[label]
        lines.append(
            [
                cell(
                    label, _LABEL_WIDTH, label_style(label, bold=True) if label in active else None
                ),
                *widgets.timeline(label, histories[label], threshold, span),
                Segment(" "),
                *widgets.gauge(label, score, threshold, _GAUGE_WIDTH),
                Segment(f" {score:.2f}", label_style(label) if label in active else None),
                Segment(f"/{threshold:.2f}", DIM),
            ]
        )
    return _panel(lines, width, height, _title(view, with_endpoint, bool(warning)), bool(warning))


def _title(view: SourceView, with_endpoint: bool, alarmed: bool) -> Text:
    title = Text.assemble(
        (printable(view.name), "bold default"),
        (f" {printable(view.endpoint)}" if with_endpoint else "", DIM),
    )
    if status := view.status:
        state = status.state if status.live or status.state != "listening" else "replay"
        colour = "red1" if alarmed else "#5fd787" if status.state == "listening" else "grey50"
        title.append(
            f"  ● {'quiet' if alarmed and status.state == 'listening' else printable(state)}",
            colour,
        )
        title.append(f"  lag {status.lag_s:.1f} s", "yellow" if status.lag_s > 1 else DIM)
        if status.dropped_s:
            title.append(f"  dropped {status.dropped_s:.1f} s", "yellow")
    return title


def _events(board: Board, views: Sequence[SourceView], width: int, height: int) -> RenderableType:
    def describe(event: Onset | Offset, until_s: float) -> Line:
        source = f"  {printable(event.source)}" if len(views) > 1 else f"  score {event.score:.2f}"
        style = label_style(event.label, bold=isinstance(event, Onset))
        return [
            cell(event.label, _LABEL_WIDTH, style),
            Segment(f"{_duration(until_s - event.onset):>7}"),
            Segment(source, DIM),
        ]

    active = [
        [Segment("● ", label_style(onset.label)), *describe(onset, view.position)]
        for view in views
        for onset in view.active.values()
    ]
    recent = [
        [Segment(f"{clock_time(offset.onset_time)} ", DIM), *describe(offset, offset.offset)]
        for offset in list(board.recent)[:height]
    ]
    left = (width - 7) // 2 if width >= 100 else (width - 12) // 2
    if width < 100 and len(views) <= 1:
        active = [line[:-1] for line in active]
    panels = [
        _panel(active or [[Segment("nothing", DIM)]], left, height, Text("Now", "bold default")),
        _panel(recent, width - left, height, Text("Recent", "bold default")),
    ]
    return _side_by_side(panels, 2)


def clock_time(iso_time: str) -> str:
    try:
        return f"{datetime.fromisoformat(iso_time).astimezone():%H:%M:%S}"
    except (ValueError, OverflowError):
        return "--:--:--"


def _duration(seconds: float) -> str:
    return (
        f"{max(0.0, seconds):.1f} s"
        if seconds < 100
        else f"{seconds // 60:.0f}:{int(seconds % 60):02}"
    )
