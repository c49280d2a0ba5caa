"""Reading the history, without changing it."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streamsed.errors import StreamsedError
from streamsed.store.database import open_for_reading


class Record(NamedTuple):
    id: str
    source: str
    label: str
    started: float  # Unix time
    duration_s: float
    score: float
    reason: str | None  # None while the event lasts
    peak_dbfs: float | None  # None in the oldest events


class Listening(NamedTuple):
    source: str
    started: float
    ended: float
    labels: str | None = None  # those that were listened for, as JSON; None if that is not known

    def covers(self, label: str) -> bool:
        return self.labels is None or json.dumps(label) in self.labels


class Filter(NamedTuple):
    """An empty list admits all."""

    since: float
    until: float
    labels: Sequence[str]
    sources: Sequence[str]

    @property
    def where(self) -> str:
        among = _among("label", self.labels) + _among("source", self.sources)
        return f"WHERE started >= ? AND started < ?{among}"

    @property
    def values(self) -> list[object]:
        return [self.since, self.until, *self.labels, *self.sources]

    def admits(self, event: Record) -> bool:
        return (
            self.since <= event.started < self.until
            and event.label in (self.labels or [event.label])
            and event.source in (self.sources or [event.source])
        )


_EVENTS = f"SELECT {', '.join(Record._fields)} FROM events"


def read_history(
    path: Path, since: float, until: float, labels: Sequence[str], sources: Sequence[str]
) -> Iterator[Record]:
    """The events that started in this time, oldest first. An empty filter admits all."""
    wanted = Filter(since, until, labels, sources)
    query = f"{_EVENTS} {wanted.where} ORDER BY started"
    return map(Record._make, _select(path, query, wanted.values))


def read_newest(path: Path, wanted: Filter, most: int) -> tuple[int, list[Record]]:
    """How many events there are, and the last of them, newest first."""
    ((count,),) = _select(path, f"SELECT count(*) FROM events {wanted.where}", wanted.values)
    query = f"{_EVENTS} {wanted.where} ORDER BY started DESC, id DESC LIMIT ?"
    return count, list(map(Record._make, _select(path, query, [*wanted.values, most])))


def read_event(path: Path, event: str) -> Record | None:
    return next(map(Record._make, list(_select(path, f"{_EVENTS} WHERE id = ?", [event]))), None)


def read_listening(
    path: Path, since: float, until: float, sources: Sequence[str]
) -> Iterator[Listening]:
    """When each source could be heard, within this time."""
    query = (
        "SELECT source, max(started, ?), min(ended, ?), labels FROM listening "
        f"WHERE ended > ? AND started < ?{_among('source', sources)} ORDER BY started"
    )
    return map(Listening._make, _select(path, query, [since, until, since, until, *sources]))


def _among(column: str, values: Sequence[str]) -> str:
    return f" AND {column} IN ({', '.join('?' * len(values))})" if values else ""


def stored_names(path: Path, column: str) -> list[str]:
    """Every `label` or `source` that has an event."""
    return [name for (name,) in _select(path, f"SELECT DISTINCT {column} FROM events", [])]


def _select(path: Path, query: str, values: Sequence[object]) -> Iterator[Any]:
    if not path.exists():
        raise StreamsedError(f"there is no history at {path}; `streamsed listen` writes it")
    try:
        with contextlib.closing(open_for_reading(path)) as connection:
            yield from connection.execute(query, values)
    except sqlite3.Error as error:
        raise StreamsedError(
            f"cannot read {path} ({error}); check its permissions. If it is damaged, "
            "`streamsed listen` sets it aside when it starts, and begins a new one"
        ) from error
