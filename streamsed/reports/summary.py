"""Totals, episodes and the map of hours."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, tzinfo
from typing import NamedTuple

from streamsed.config.hours import local_time
from streamsed.reports.findings import Row
from streamsed.store.queries import Listening

_STEP_S = 900  # every time zone's hours begin on one of these


@dataclass
class Total:
    count: int = 0
    duration_s: float = 0.0


class Episode(NamedTuple):
    rows: list[Row]

    @property
    def duration_s(self) -> float:
        return max(row.ended for row in self.rows) - self.rows[0].started

    @property
    def peak_dbfs(self) -> float | None:
        return max((row.peak_dbfs for row in self.rows if row.peak_dbfs is not None), default=None)


class Hour(NamedTuple):
    events: int
    recorded_s: float


class Day(NamedTuple):
    date: date
    hours: list[Hour]
    days_before: int  # without recording or event, which get no row


def totals(rows: Iterable[Row]) -> dict[str, Total]:
    by_label: dict[str, Total] = defaultdict(Total)
    for row in rows:
        by_label[row.label].count += 1
        by_label[row.label].duration_s += row.duration_s
    return dict(sorted(by_label.items()))


def episodes(rows: Sequence[Row], gap_s: float) -> list[Episode]:
    """Of one label and source each. `rows` are in order of time."""
    found, last = [], {}
    ended: dict[tuple[str, str], float] = {}
    for row in rows:
        key = row.source, row.label
        if key not in ended or row.started - ended[key] > gap_s:
            last[key] = Episode([])
            found.append(last[key])
        last[key].rows.append(row)
        ended[key] = max(row.ended, ended.get(key, 0))
    return found


def days(rows: Iterable[Row], recorded: Iterable[Listening], zone: tzinfo | None) -> list[Day]:
    def hour_of(unix_s: float) -> tuple[date, int]:
        moment = local_time(unix_s, zone)
        return moment.date(), moment.hour

    counts = Counter(hour_of(row.started) for row in rows)
    seconds: dict[tuple[date, int], float] = defaultdict(float)
    for started, length_s in _steps(recorded):
        seconds[hour_of(started)] += length_s
    dates = sorted({day for day, _ in (*counts, *seconds)})
    return [
        Day(
            day,
            [Hour(counts[day, hour], seconds[day, hour]) for hour in range(24)],
            max(0, (day - before).days - 1),
        )
        for before, day in zip(dates[:1] + dates, dates, strict=False)
    ]


def _steps(recorded: Iterable[Listening]) -> Iterator[tuple[float, float]]:
    """Pieces that lie within one hour each. Time that was recorded twice counts once."""
    now = float("-inf")
    for span in sorted(recorded, key=lambda span: span.started):
        now = max(now, span.started)
        while now < span.ended:
            end = min(span.ended, (now // _STEP_S + 1) * _STEP_S)
            yield now, end - now
            now = end
