"""index.html, which needs nothing but the clips beside it."""

import itertools
from collections.abc import Callable, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

import jinja2

from streamsed.config.hours import local_time, spoken_duration, within
from streamsed.model.folder import Accuracy
from streamsed.plumbing.names import spoken
from streamsed.reports import summary
from streamsed.reports.findings import Findings, Row

_TOP = 10


class Layout(NamedTuple):
    zone: tzinfo | None
    quiet_hours: Sequence[str]
    episode_gap_s: float
    accuracy: dict[str, Accuracy | None]  # of each label that was listened for


def render(
    findings: Findings, layout: Layout, has_clip: Callable[[Row], bool], csv_lines: Sequence[str]
) -> str:
    rows, zone = findings.rows, layout.zone
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("streamsed.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "spoken": spoken,
        "duration": spoken_duration,
        "clock": lambda unix_s: f"{local_time(unix_s, zone):%a %Y-%m-%d %H:%M:%S}",
    }
    maps = {
        source: summary.days(
            [row for row in rows if row.source == source],
            [span for span in findings.recorded if span.source == source],
            zone,
        )
        for source in sorted({each.source for each in (*rows, *findings.recorded)})  # type: ignore[attr-defined]
    }
    all_days = summary.days(rows, findings.recorded, zone)
    by_day = itertools.groupby(rows, lambda row: local_time(row.started, zone).date())
    times = [span.started for span in findings.recorded] + [row.started for row in rows]
    offsets = sorted({f"{datetime.fromtimestamp(t).astimezone(zone):%Z}" for t in times})
    return templates.get_template("report.html").render(
        findings=findings,
        layout=layout,
        zone_names=" and ".join(offsets),
        days=all_days,
        totals=summary.totals(rows),
        quiet=summary.totals(row for row in rows if within(layout.quiet_hours, row.started, zone)),
        by_day={day: summary.totals(its_rows) for day, its_rows in by_day},
        maps=maps,
        busiest=max([1, *(hour.events for day in all_days for hour in day.hours)]),
        longest=sorted(rows, key=lambda row: -row.duration_s)[:_TOP],
        loudest=sorted(
            (r for r in rows if r.peak_dbfs is not None), key=lambda r: -(r.peak_dbfs or 0)
        )[:_TOP],
        episodes=summary.episodes(rows, layout.episode_gap_s),
        has_clip=has_clip,
        csv_lines=csv_lines,
    )
