"""One source on the dashboard: a panel, or a line where there are many."""

from rich.panel import Panel
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

from streamsed.client.dashboard import widgets
from streamsed.client.dashboard.state import SourceView
from streamsed.client.dashboard.widgets import DIM, LABEL_WIDTH, WARNING, Line, cell, label_style
from streamsed.messages import Scores
from streamsed.plumbing.escaping import printable

_GAUGE_WIDTH = 8
_FIGURES_WIDTH = _GAUGE_WIDTH + 11
_MAX_TIMELINE = 400


def source_line(view: SourceView, width: int, now: float) -> Line:
    name = cell(view.name, 15, Style(bold=True)), Segment(" ")
    if warning := view.warning(now):
        return [*name, cell(warning, width - 16, WARNING)]
    lag = f" lag {view.status.lag_s:.1f} s  " if view.status else " "
    sounds = [
        Segment(f"{printable(onset.label)} ", label_style(onset.label, view.urgent, bold=True))
        for onset in view.active.values()
    ]
    return [*name, *widgets.meter(_level(view, now), 20), Segment(lag, DIM), *sounds]


def source_panel(
    view: SourceView, with_endpoint: bool, width: int, height: int, now: float, coloured: bool
) -> Panel:
    warning, inner = view.warning(now), width - 4
    span = min(_MAX_TIMELINE, inner - LABEL_WIDTH - _FIGURES_WIDTH)
    slices = list(view.slices)[-span:]
    lines = _warning_lines(warning, inner) if warning else [_level_line(_level(view, now), span)]
    room = height - 2 - len(lines)
    if slices and slices[-1].spectrum and room >= 5:
        rows = min(16, max(room // 3, room - len(view.thresholds)))
        lines += _spectrogram_lines(slices, span, rows, coloured)
    lines += _label_lines(view, slices, span, height - 2 - len(lines))
    title = _title(view, with_endpoint, bool(warning))
    return widgets.panel(lines, width, height, title, bool(warning))


def _level(view: SourceView, now: float) -> float | None:
    return view.slices[-1].level_dbfs if view.slices and now - view.scores_at < 1 else None


def _level_line(level_dbfs: float | None, span: int) -> Line:
    figure = "" if level_dbfs is None else f" {level_dbfs:4.0f} dBFS"
    return [cell("level", LABEL_WIDTH, DIM), *widgets.meter(level_dbfs, span), Segment(figure)]


def _warning_lines(warning: str, width: int) -> list[Line]:
    starts = range(0, len(warning), width - 2)[:2]
    return [[cell(f" {warning[start : start + width - 2]}", width, WARNING)] for start in starts]


def _spectrogram_lines(slices: list[Scores], span: int, rows: int, coloured: bool) -> list[Line]:
    left, right = {0: "8 kHz", rows - 1: "50 Hz"}, {rows - 1: "score/threshold"}
    return [
        [
            Segment(f"{left.get(row, ''):>{LABEL_WIDTH - 1}} ", DIM),
            *line,
            Segment(f"{right.get(row, ''):>{_FIGURES_WIDTH}}", DIM),
        ]
        for row, line in enumerate(widgets.spectrogram(slices, span, rows, coloured))
    ]


def _label_lines(view: SourceView, slices: list[Scores], span: int, rows: int) -> list[Line]:
    histories = {
        label: [scores.scores.get(label, 0.0) for scores in slices] for label in view.thresholds
    }
    active = {onset.label for onset in view.active.values()}
    # Rounded, so that quiet labels do not keep changing places.
    liveliest = sorted(
        histories,
        key=lambda label: (label not in active, -round(max(histories[label], default=0) * 5)),
    )
    return [
        _label_line(view, label, histories[label], label in active, span)
        for label in sorted(liveliest[:rows])
    ]


def _label_line(view: SourceView, label: str, scores: list[float], active: bool, span: int) -> Line:
    score, threshold = scores[-1] if scores else 0.0, view.thresholds[label]
    lit = label_style(label, view.urgent)
    return [
        cell(label, LABEL_WIDTH, label_style(label, view.urgent, bold=True) if active else None),
        *widgets.timeline(lit, scores, threshold, span),
        Segment(" "),
        *widgets.gauge(lit, score, threshold, _GAUGE_WIDTH),
        Segment(f" {score:.2f}", lit if active else None),
        Segment(
            " off " if view.status and label in view.status.paused else f"/{threshold:.2f}", DIM
        ),
    ]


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
