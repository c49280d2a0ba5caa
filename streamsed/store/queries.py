"""Reading the history, without changing it."""

import contextlib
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


_EVENTS = f"SELECT {', '.join(Record._fields)} FROM events"


def read_history(
    path: Path, since: float, until: float, labels: Sequence[str], sources: Sequence[str]
) -> Iterator[Record]:
    """The events that started in this time, oldest first. An empty filter admits all."""
    query = (
        f"{_EVENTS} WHERE started >= ? AND started < ?"
        f"{_among('label', labels)}{_among('source', sources)} ORDER BY started"
    )
    return map(Record._make, _select(path, query, [since, until, *labels, *sources]))


def read_newest(
    path: Path, before: tuple[float, str], labels: Sequence[str], sources: Sequence[str], most: int
) -> list[Record]:
    """The last events before this start and id, newest first."""
    query = (
        f"{_EVENTS} WHERE started <= ? AND (started, id) < (?, ?)"
        f"{_among('label', labels)}{_among('source', sources)} "
        "ORDER BY started DESC, id DESC LIMIT ?"
    )
    values = [before[0], *before, *labels, *sources, most]
    return list(map(Record._make, _select(path, query, values)))


def read_event(path: Path, event: str) -> Record | None:
    return next(map(Record._make, list(_select(path, f"{_EVENTS} WHERE id = ?", [event]))), None)


def read_listening(
    path: Path, since: float, until: float, sources: Sequence[str]
) -> Iterator[Listening]:
    """When each source could be heard, within this time."""
    query = (
        "SELECT source, max(started, ?), min(ended, ?) FROM listening "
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
