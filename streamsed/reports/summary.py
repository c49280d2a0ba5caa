"""Totals, episodes and the map of hours. An event's time is shared out over the hours it lasts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, tzinfo
from functools import cache
from typing import NamedTuple

from streamsed.config.hours import local_time, within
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
    def ended(self) -> float:
        return max(row.ended for row in self.rows)

    @property
    def peak_dbfs(self) -> float | None:
        return max((row.peak_dbfs for row in self.rows if row.peak_dbfs is not None), default=None)


class Hour(NamedTuple):
    events: int  # that sound in it
    sounding_s: float
    recorded_s: float


class Day(NamedTuple):
    date: date
    hours: list[Hour]
    days_before: int  # without recording or event, which get no row


def pieces(started: float, ended: float, step_s: int = _STEP_S) -> Iterator[tuple[int, float]]:
    """The start of each step that it reaches into, and for how long."""
    step = int(started // step_s) * step_s
    while True:
        yield step, min(ended, step + step_s) - max(started, step)
        if (step := step + step_s) >= ended:
            return


def totals(rows: Iterable[Row]) -> dict[str, Total]:
    by_label: dict[str, Total] = defaultdict(Total)
    for row in rows:
        by_label[row.label].count += 1
        by_label[row.label].duration_s += row.duration_s
    return dict(sorted(by_label.items()))


def totals_within(
    rows: Iterable[Row], hours: Sequence[str], zone: tzinfo | None
) -> dict[str, Total]:
    is_within = cache(lambda minute: within(hours, minute, zone))
    by_label: dict[str, Total] = defaultdict(Total)
    for row in rows:
        if own := [s for minute, s in pieces(row.started, row.ended, 60) if is_within(minute)]:
            by_label[row.label].count += 1
            by_label[row.label].duration_s += sum(own)
    return dict(by_label)


def totals_by_day(rows: Iterable[Row], zone: tzinfo | None) -> dict[tuple[date, str], Total]:
    day_of = cache(lambda step: local_time(step, zone).date())
    by_day: dict[tuple[date, str], Total] = defaultdict(Total)
    for row in rows:
        own = [(day_of(step), length_s) for step, length_s in pieces(row.started, row.ended)]
        for day in {day for day, _ in own}:
            by_day[day, row.label].count += 1
        for day, length_s in own:
            by_day[day, row.label].duration_s += length_s
    return dict(by_day)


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
    @cache
    def hour_of(step: int) -> tuple[date, int]:
        moment = local_time(step, zone)
        return moment.date(), moment.hour

    counts: Counter[tuple[date, int]] = Counter()
    sounding_s: dict[tuple[date, int], float] = defaultdict(float)
    recorded_s: dict[tuple[date, int], float] = defaultdict(float)
    for row in rows:
        own = [(hour_of(step), length_s) for step, length_s in pieces(row.started, row.ended)]
        counts.update({hour for hour, _ in own})
        for hour, length_s in own:
            sounding_s[hour] += length_s
    for span in _once(recorded):
        for step, length_s in pieces(*span):
            recorded_s[hour_of(step)] += length_s
    dates = sorted({day for day, _ in (*counts, *recorded_s)})
    return [
        Day(
            day,
            [Hour(counts[day, h], sounding_s[day, h], recorded_s[day, h]) for h in range(24)],
            max(0, (day - before).days - 1),
        )
        for before, day in zip(dates[:1] + dates, dates, strict=False)
    ]


def listened_s(recorded: Iterable[Listening], label: str) -> float:
    return sum(ended - started for started, ended in _once(s for s in recorded if s.covers(label)))


def _once(recorded: Iterable[Listening]) -> Iterator[tuple[float, float]]:
    """Time that was recorded twice counts once."""
    now = float("-inf")
    for span in sorted(recorded, key=lambda span: span.started):
        if (now := max(now, span.started)) < span.ended:
            yield now, span.ended
            now = span.ended
