"""Writing events to the history."""

import sqlite3
import time
from datetime import datetime

from streamsed.errors import StreamsedError
from streamsed.history import retention
from streamsed.history.database import HistorySettings, RunLocks, opening
from streamsed.messages import Edge, Offset, Onset, Reason, Status
from streamsed.outputs.output_queue import Item, Output

_INTERRUPTED: Reason = "interrupted"
_PRUNE_INTERVAL_S = 3600
_PROGRESS_INTERVAL_S = 5  # how stale the length of an event can be after a crash


class History(Output):
    """Opens the database when it can, and again after a failure: a full disk may be emptied."""

    name = "history"
    takes = (Edge, Status)

    def __init__(self, settings: HistorySettings, run: str) -> None:
        self._settings, self._run = settings, run
        self._connection: sqlite3.Connection | None = None
        self._locks = RunLocks(settings.file, run)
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
                if due:  # first, since the newest event tells what time it last was
                    self._prune(connection, 0 if self._pruned_at < 0 else now - self._pruned_at)
                connection.executemany(
                    "INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    [_row(*entry) for entry in self._unsaved.values()],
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
            self._locks.release()

    def _open(self) -> sqlite3.Connection:
        with opening(self._settings.file) as connection, connection:
            self._locks.hold()
            open_runs = connection.execute("SELECT DISTINCT run FROM events WHERE reason IS NULL")
            connection.executemany(
                "UPDATE events SET reason = ? WHERE run = ? AND reason IS NULL",
                [(_INTERRUPTED, run) for run in {r for (r,) in open_runs} - self._locks.living()],
            )
        self._connection = connection
        return connection

    def _prune(self, connection: sqlite3.Connection, running_s: float) -> None:
        now = retention.believed_time(connection, running_s)
        if days := retention.days_to_keep(connection, self._settings.keep_days):
            connection.execute(
                "DELETE FROM events WHERE started < ? AND reason IS NOT NULL",
                [now - days * retention.DAY_S],
            )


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
