"""Past events, in SQLite. docs/home-assistant.md describes the table."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO, Annotated, Any, NamedTuple

import msgspec
import platformdirs

from streamsed.errors import StreamsedError
from streamsed.messages import Edge, Offset, Onset, Reason, Status
from streamsed.outputs.locks import try_lock
from streamsed.outputs.output_queue import Item, Output
from streamsed.textfiles import Settings

SCHEMA_VERSION = 1
INTERRUPTED: Reason = "interrupted"

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    source TEXT NOT NULL,
    label TEXT NOT NULL,
    started REAL NOT NULL,
    duration_s REAL NOT NULL,
    score REAL NOT NULL,
    reason TEXT
);
CREATE INDEX IF NOT EXISTS events_by_time ON events (started);
CREATE INDEX IF NOT EXISTS open_events ON events (run) WHERE reason IS NULL;
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
_PRUNE_INTERVAL_S = 3600
_PROGRESS_INTERVAL_S = 5  # how stale the length of an event can be after a crash


def data_folder() -> Path:
    return platformdirs.user_data_path("streamsed", appauthor=False)


class HistorySettings(Settings, frozen=True):
    enabled: bool = True
    path: str | None = None
    keep_days: Annotated[float, msgspec.Meta(gt=0)] = 90.0

    @property
    def file(self) -> Path:
        return Path(self.path).expanduser() if self.path else data_folder() / "history.sqlite"


class Record(NamedTuple):
    id: str
    source: str
    label: str
    started: float  # Unix time
    duration_s: float
    score: float
    reason: str | None  # None while the event lasts


def _check_version(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > SCHEMA_VERSION:
        raise StreamsedError(
            f"{path} was written by a newer streamsed; upgrade, or set history.path"
        )
    if version == 0 and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise StreamsedError(f"{path} is another program's database; set history.path")
    return version


class History(Output):
    """Opens the database when it can, and again after a failure: a full disk may be emptied."""

    name = "history"
    takes = (Edge, Status)

    def __init__(self, settings: HistorySettings, run: str) -> None:
        self._settings, self._run = settings, run
        self._connection: sqlite3.Connection | None = None
        self._lock: IO[str] | None = None
        self._unsaved: dict[str, tuple[Onset | Offset, float]] = {}
        self._pruned_at = self._retry_at = float("-inf")

    def send(self, item: Item) -> None:
        if isinstance(item, Offset):
            self._unsaved[item.id] = item, item.offset
        elif isinstance(item, Onset):
            self._unsaved[item.id] = item, item.detected_at
        elif isinstance(item, Status) and item.seq % _PROGRESS_INTERVAL_S == 0:
            self._unsaved |= {onset.id: (onset, item.position) for onset in item.active}
        if len(self._unsaved) > 10_000:
            del self._unsaved[next(iter(self._unsaved))]

    def tick(self) -> None:
        now = time.monotonic()
        due = now - self._pruned_at > _PRUNE_INTERVAL_S
        if not (self._unsaved or due) or now < self._retry_at:
            return
        try:
            with (connection := self._connection or self._open()):
                connection.executemany(
                    "INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    [_row(*entry) for entry in self._unsaved.values()],
                )
                if due:
                    oldest = time.time() - self._settings.keep_days * 86_400
                    connection.execute(
                        "DELETE FROM events WHERE started < ? AND reason IS NOT NULL", [oldest]
                    )
        except (sqlite3.Error, OSError, StreamsedError) as error:
            self._retry_at = now + 5
            raise StreamsedError(f"cannot write {self._settings.file} ({error})") from error
        self._unsaved.clear()
        self._pruned_at = now if due else self._pruned_at

    def close(self) -> None:
        self._retry_at = float("-inf")
        try:
            self.tick()
        finally:
            if self._connection:
                self._connection.close()
            if self._lock:
                self._lock_path(self._run).unlink(missing_ok=True)
                self._lock.close()

    def _open(self) -> sqlite3.Connection:
        path = self._settings.file
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.ExitStack() as undo:
            connection = undo.enter_context(contextlib.closing(sqlite3.connect(path, timeout=1)))
            version = _check_version(connection, path)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            if version == 0:
                connection.executescript(_SCHEMA)
            self._lock = self._lock or try_lock(self._lock_path(self._run))
            self._close_orphans(connection)
            undo.pop_all()
        self._connection = connection
        return connection

    def _close_orphans(self, connection: sqlite3.Connection) -> None:
        """Daemons may share the file, so a run counts as dead only when its lock is free."""
        prefix = self._lock_path("").name
        runs = {
            run
            for (run,) in connection.execute("SELECT DISTINCT run FROM events WHERE reason IS NULL")
        }
        runs |= {
            path.name.removeprefix(prefix)
            for path in self._settings.file.parent.iterdir()
            if path.name.startswith(prefix)
        }
        for run in runs - {self._run}:
            if run.isalnum() and (lock := try_lock(self._lock_path(run))):
                with lock, connection:
                    connection.execute(
                        "UPDATE events SET reason = ? WHERE run = ? AND reason IS NULL",
                        [INTERRUPTED, run],
                    )
                    self._lock_path(run).unlink()

    def _lock_path(self, run: str) -> Path:
        return Path(f"{self._settings.file}-run-{run}")


def _row(edge: Onset | Offset, until_s: float) -> tuple[object, ...]:
    started = datetime.fromisoformat(edge.onset_time).timestamp()
    reason = edge.reason if isinstance(edge, Offset) else None
    return (
        edge.id,
        edge.run,
        edge.source,
        edge.label,
        started,
        round(max(0, until_s - edge.onset), 3),
        edge.score,
        reason,
    )


def read_history(
    path: Path, since: float, until: float, labels: Sequence[str], sources: Sequence[str]
) -> Iterator[Record]:
    """The events that started in this time, oldest first. An empty filter admits all."""
    query = f"SELECT {', '.join(Record._fields)} FROM events WHERE started >= ? AND started < ?"
    for column, values in (("label", labels), ("source", sources)):
        query += f" AND {column} IN ({', '.join('?' * len(values))})" if values else ""
    return map(
        Record._make, _select(path, f"{query} ORDER BY started", [since, until, *labels, *sources])
    )


def stored_names(path: Path, column: str) -> list[str]:
    """Every `label` or `source` that has an event."""
    return [name for (name,) in _select(path, f"SELECT DISTINCT {column} FROM events", [])]


def _select(path: Path, query: str, values: Sequence[object]) -> Iterator[Any]:
    if not path.exists():
        raise StreamsedError(f"there is no history at {path}; `streamsed listen` writes it")
    try:
        with contextlib.closing(
            sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
        ) as connection:
            if _check_version(connection, path):
                yield from connection.execute(query, values)
    except sqlite3.Error as error:
        raise StreamsedError(
            f"cannot read {path} ({error}); check its permissions, or move it away to start afresh"
        ) from error
