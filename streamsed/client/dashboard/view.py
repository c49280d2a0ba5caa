"""Laying the dashboard out for a terminal of any size."""

from collections.abc import Sequence
from datetime import datetime

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.table import Table
from rich.text import Text

from streamsed.client.dashboard.sources import source_line, source_panel
from streamsed.client.dashboard.state import DashboardState, SourceView
from streamsed.client.dashboard.widgets import (
    DIM,
    LABEL_WIDTH,
    WARNING,
    Line,
    cell,
    label_style,
    panel,
)
from streamsed.messages import Incident, Offset, Onset
from streamsed.plumbing.escaping import printable
from streamsed.plumbing.names import DRILL_HEADLINE, sound_in_rooms

_MIN_PANEL_HEIGHT = 8
_MIN_PANEL_WIDTH = 70


def render(
    state: DashboardState, width: int, height: int, now: float, coloured: bool = True
) -> RenderableType:
    if width < 50 or height < 12:
        return Text("Enlarge the window: the dashboard needs 50 by 12.")
    views = sorted(state.sources.values(), key=lambda view: (view.endpoint, view.name))
    banners = _banners(state, width)[: max(2, height // 6)]
    events_height = min(10, max(5, height // 5 + 1))
    room = height - 1 - len(banners) - events_height
    return Group(
        _header(state, width),
        SegmentLines([[banner] for banner in banners], new_lines=True),
        _sources(views, len(state.endpoints) > 1, width, room, now, coloured),
        _events(state, views, width, events_height),
    )


def _banners(state: DashboardState, width: int) -> list[Segment]:
    """The most pressing first."""
    urgent = [incident for incident in state.incidents if incident.urgent]
    warnings = [
        f"Waiting for a daemon at {endpoint}. Start one with: streamsed listen"
        for endpoint in state.unheard_endpoints
    ]
    warnings += state.problems
    return [
        *(_incident_line(incident, width) for incident in urgent),
        *(cell(f" {warning}", width, WARNING) for warning in warnings),
        *(_incident_line(incident, width) for incident in state.incidents if not incident.urgent),
    ]


def _incident_line(incident: Incident, width: int) -> Segment:
    facts = ["sounding" if incident.sounding else "sound lost" if incident.cut_off else "stopped"]
    if incident.snoozed:
        facts.append("snoozed")
    elif incident.acknowledged_by:
        facts.append(f"acknowledged from {incident.acknowledged_by}")
    elif incident.urgent:
        facts.append("not acknowledged")
    is_pressing = incident.urgent and not (incident.acknowledged_by or incident.snoozed)
    what = DRILL_HEADLINE if incident.drill else sound_in_rooms(incident.label, incident.sources)
    text = f" {clock_time(incident.onset_time)}  {what}: {', '.join(facts)}"
    return cell(
        text, width, WARNING if is_pressing else Style(bold=True, bgcolor="grey23", color="white")
    )


def _header(state: DashboardState, width: int) -> RenderableType:
    right = f"  q quits  {datetime.now():%H:%M:%S} "
    line = [
        Segment(" streamsed  ", Style(color="#ffaf87", bold=True)),
        cell(state.notice, width - 12 - len(right), DIM),
        Segment(right, DIM),
    ]
    return SegmentLines([line], new_lines=True)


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
                source_panel(view, with_endpoints, width // columns, height // rows, now, coloured)
                for view in views
            ]
            return _side_by_side(panels, columns)
    # Too many for a panel each: one line each, with what needs attention first.
    urgent = sorted(views, key=lambda view: (not view.warning(now), not view.active))
    lines = [source_line(view, width - 4, now) for view in urgent[: height - 2]]
    if len(views) > len(lines):
        lines[-1] = [Segment(f"and {len(views) - len(lines) + 1} more", DIM)]
    return panel(lines, width, height, Text(f"{len(views)} sources", "bold default"))


def _events(
    state: DashboardState, views: Sequence[SourceView], width: int, height: int
) -> RenderableType:
    urgent = {label for view in views for label in view.urgent}

    def describe(event: Onset | Offset, until_s: float) -> Line:
        source = f"  {printable(event.source)}" if len(views) > 1 else f"  score {event.score:.2f}"
        style = label_style(event.label, urgent, bold=isinstance(event, Onset))
        return [
            cell(event.label, LABEL_WIDTH, style),
            Segment(f"{_duration(until_s - event.onset):>7}"),
            Segment(source, DIM),
        ]

    active = [
        [Segment("● ", label_style(onset.label, urgent)), *describe(onset, view.position)]
        for view in views
        for onset in view.active.values()
    ]
    recent = [
        [Segment(f"{clock_time(offset.onset_time)} ", DIM), *describe(offset, offset.offset)]
        for offset in list(state.recent)[:height]
    ]
    left = (width - 7) // 2 if width >= 100 else (width - 12) // 2
    if width < 100 and len(views) <= 1:
        active = [line[:-1] for line in active]
    panels = [
        panel(active or [[Segment("nothing", DIM)]], left, height, Text("Now", "bold default")),
        panel(recent, width - left, height, Text("Recent", "bold default")),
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
