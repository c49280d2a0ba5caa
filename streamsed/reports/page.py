"""index.html, which needs nothing but what lies beside it."""

import heapq
import json
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

import jinja2

from streamsed.config.hours import local_time, spoken_duration
from streamsed.model.folder import Accuracy
from streamsed.plumbing.names import spoken
from streamsed.reports import summary
from streamsed.reports.findings import Findings
from streamsed.reports.ids import digest

_TOP = 10
_MOST_INLINE, _PART_EVENTS = 2000, 500  # beyond the first, the list is in parts that load on a tap


class Layout(NamedTuple):
    title: str
    place: str
    zone: tzinfo | None
    quiet_hours: Sequence[str]
    episode_gap_s: float
    accuracy: dict[str, Accuracy | None]  # of each label that was listened for
    asked_labels: Sequence[str]
    titles: Mapping[str, str]


def render(
    findings: Findings, layout: Layout, clips: Container[str], lines: Sequence[str]
) -> dict[str, str]:
    """Its files' texts, by name. `lines` are the CSV's header, its rows, and the near misses."""
    rows, zone, zone_names = findings.rows, layout.zone, _zone_names(findings, layout.zone)
    templates, totals = _templates(layout, clips, len(zone_names) > 1), summary.totals(rows)
    labels = list(dict.fromkeys([*totals, *layout.asked_labels])) or list(layout.accuracy)
    # A label that only the user gave, or that was taught lately, takes no time from the others.
    wanted = [
        label
        for label in layout.asked_labels or totals
        if any(span.covers(label) for span in findings.recorded)
    ]
    recorded = [span for span in findings.recorded if not wanted or any(map(span.covers, wanted))]
    by_source = defaultdict(list)
    for row in rows:
        by_source[row.source].append(row)
    sources = sorted({*by_source, *(span.source for span in findings.recorded)})
    all_days = summary.days(rows, recorded, zone)
    maps = {
        source: summary.days(by_source[source], [s for s in recorded if s.source == source], zone)
        for source in sources
    }
    episodes = summary.episodes(rows, layout.episode_gap_s)
    table = {"ids": ["", *(row.id for row in (*rows, *findings.near_misses))], "lines": lines}
    parts = list(_parts(episodes)) if len(rows) > _MOST_INLINE else []
    files = {"parts/table.js": f"table = {json.dumps(table)};"} if parts else {}
    for number, part in enumerate(parts):
        html = templates.get_template("part.html").render(episodes=part, several=len(sources) > 1)
        files[f"parts/{number}.js"] = f"showPart({number}, {json.dumps(html)});"
    with_level = (row for row in rows if row.peak_dbfs is not None)
    index = templates.get_template("report.html").render(
        findings=findings,
        layout=layout,
        made=time.time(),
        key=digest(table["ids"]),
        zone_names=" and ".join(zone_names),
        days=all_days,
        labels=labels,
        totals=totals,
        quiet=summary.totals_within(rows, layout.quiet_hours, zone),
        listened_s={label: summary.listened_s(findings.recorded, label) for label in labels},
        episode_counts=Counter(episode.rows[0].label for episode in episodes),
        by_day=summary.totals_by_day(rows, zone),
        by_origin=Counter(row.origin for row in rows),
        maps=maps,
        several=len(sources) > 1,
        busiest=max([1, *(hour.events for day in all_days for hour in day.hours)]),
        longest=heapq.nlargest(_TOP, rows, key=lambda row: row.duration_s),
        loudest=heapq.nlargest(_TOP, with_level, key=lambda row: row.peak_dbfs or 0),
        episodes=episodes,
        near_misses=[summary.Episode([row]) for row in findings.near_misses],
        parts=parts,
        table=None if parts else table,
    )
    return files | {"index.html": index}


def _zone_names(findings: Findings, zone: tzinfo | None) -> list[str]:
    spans = [(row.started, row.ended) for row in findings.rows]
    spans += [(span.started, span.ended) for span in findings.recorded]
    steps = sorted({step for span in spans for step, _ in summary.pieces(*span)})
    return list(dict.fromkeys(_zone_name(step, zone) for step in steps))


def _zone_name(unix_s: float, zone: tzinfo | None) -> str:
    return f"{datetime.fromtimestamp(unix_s, UTC).astimezone(zone):%Z}"


def _templates(layout: Layout, clips: Container[str], names_zones: bool) -> jinja2.Environment:
    def clock(unix_s: float) -> str:
        name = f" {_zone_name(unix_s, layout.zone)}" if names_zones else ""
        return f"{local_time(unix_s, layout.zone):%a %Y-%m-%d %H:%M:%S}{name}"

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("streamsed.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["clips"] = clips
    templates.filters |= {
        "spoken": lambda label: layout.titles.get(label) or spoken(label),
        "duration": spoken_duration,
        "clock": clock,
        "time": lambda unix_s: local_time(unix_s, layout.zone).time().isoformat("seconds"),
    }
    return templates


def _parts(episodes: Sequence[summary.Episode]) -> Iterator[list[summary.Episode]]:
    """A long episode goes on in the next part."""
    part: list[summary.Episode] = []
    count = 0
    for episode in episodes:
        for first in range(0, len(episode.rows), _PART_EVENTS):
            part.append(summary.Episode(episode.rows[first : first + _PART_EVENTS]))
            if (count := count + len(part[-1].rows)) >= _PART_EVENTS:
                yield part
                part, count = [], 0
    if part:
        yield part
