"""Writing events, the journal, and when each source was listening, to the history."""

import contextlib
import sqlite3
import time
from collections.abc import Collection

from streamsed.errors import StreamsedError
from streamsed.history import retention
from streamsed.history.database import HistorySettings, RunLocks, opening
from streamsed.history.journal import Journal
from streamsed.messages import Edge, Offset, Onset, Reason, Status, unix_time
from streamsed.outputs.output_queue import Item, Output

_INTERRUPTED: Reason = "interrupted"
_PRUNE_INTERVAL_S = 3600
_JOURNAL_DAYS = 30
_MAX_UNSAVED = 10_000
# How stale these can be after a crash. Every write wears a memory card.
_PROGRESS_INTERVAL_S, _LISTENING_INTERVAL_S = 5, 30
_LONGEST_STATUS_PAUSE_S = 5  # after a longer one, the machine was asleep


class History(Output):
    """Opens the database when it can, and again after a failure: a full disk may be emptied."""

    name = "history"
    takes = (Edge, Status)

    def __init__(
        self, settings: HistorySettings, journal: Journal, marks: Collection[str] = ()
    ) -> None:
        self._settings, self._journal, self._marks = settings, journal, marks
        self._connection: sqlite3.Connection | None = None
        self._locks = RunLocks(settings.file, journal.run)
        self._unsaved: dict[str, tuple[Onset | Offset, float]] = {}
        self._listening: dict[str, tuple[float, float]] = {}  # by source: from when to when
        self._unsaved_listening: dict[tuple[str, float], float] = {}
        self._pruned_at: float | None = None
        self._retry_at = float("-inf")
        # Now, since the journal's readers need their places. `tick` reports a failure.
        with contextlib.suppress(sqlite3.Error, OSError, StreamsedError):
            self._open(may_take_over=True)

    def send(self, item: Item) -> None:
        if isinstance(item, Offset):
            self._unsaved[item.id] = item, item.offset
        elif isinstance(item, Onset):
            self._unsaved[item.id] = item, item.detected_at
        elif isinstance(item, Status):
            self._note_listening(item)
            if item.seq % _PROGRESS_INTERVAL_S == 0:
                self._unsaved |= {onset.id: (onset, item.position) for onset in item.active}
        for unsaved in (self._unsaved, self._unsaved_listening):
            if len(unsaved) > _MAX_UNSAVED:
                unsaved.pop(next(iter(unsaved)))  # type: ignore[call-overload]

    def _note_listening(self, status: Status) -> None:
        now, span = unix_time(status.time), self._listening.pop(status.source, None)
        goes_on = span is not None and 0 <= now - span[1] <= _LONGEST_STATUS_PAUSE_S
        listening = status.state == "listening" and status.labels.keys() - status.paused.keys()
        if listening:
            self._listening[status.source] = span[0] if span and goes_on else now, now
        if span and not (listening and goes_on and status.seq % _LISTENING_INTERVAL_S):
            self._unsaved_listening[status.source, span[0]] = now if goes_on else span[1]

    def tick(self) -> None:
        now = time.monotonic()
        due = self._pruned_at is None or now - self._pruned_at > _PRUNE_INTERVAL_S
        waiting = self._unsaved or self._unsaved_listening or self._journal.has_unstored
        if not (waiting or due) or now < self._retry_at:
            return
        try:
            with (connection := self._connection or self._open(may_take_over=False)):
                if due:  # first, since the newest event tells what time it last was
                    self._prune(connection, now - (self._pruned_at or now))
                self._write(connection)
        except (sqlite3.Error, OSError, StreamsedError) as error:
            self._retry_at = now + 5
            raise StreamsedError(f"cannot write {self._settings.file} ({error})") from error
        self._unsaved.clear()
        self._unsaved_listening.clear()
        self._pruned_at = now if due else self._pruned_at

    def close(self) -> None:
        self._retry_at = float("-inf")
        try:
            self.tick()
        finally:
            if self._connection:
                self._connection.close()
            self._locks.release()

    def _open(self, may_take_over: bool) -> sqlite3.Connection:
        path = self._settings.file
        with opening(path) as connection, connection:
            self._locks.hold()
            living = self._locks.living()
            open_runs = connection.execute("SELECT DISTINCT run FROM events WHERE reason IS NULL")
            connection.executemany(
                "UPDATE events SET reason = ? WHERE run = ? AND reason IS NULL",
                [(_INTERRUPTED, run) for run in {run for (run,) in open_runs} - living],
            )
            self._journal.attach(connection, path, self._marks, living, may_take_over)
            self._journal.store(connection)
        self._connection = connection
        return connection

    def _write(self, connection: sqlite3.Connection) -> None:
        connection.executemany(
            "INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [_row(*entry) for entry in self._unsaved.values()],
        )
        connection.executemany(
            "INSERT OR REPLACE INTO levels VALUES (?, ?)",
            [(edge.id, edge.peak_dbfs) for edge, _ in self._unsaved.values()],
        )
        connection.executemany(
            "INSERT OR REPLACE INTO listening VALUES (?, ?, ?)",
            [(*key, ended) for key, ended in self._unsaved_listening.items()],
        )
        self._journal.store(connection)

    def _prune(self, connection: sqlite3.Connection, running_s: float) -> None:
        now = retention.believed_time(connection, running_s)
        days = retention.days_to_keep(connection, self._settings.keep_days)
        self._journal.prune(
            connection, now - min(days or _JOURNAL_DAYS, _JOURNAL_DAYS) * retention.DAY_S
        )
        if days:
            oldest = [now - days * retention.DAY_S]
            connection.execute(
                "DELETE FROM events WHERE started < ? AND reason IS NOT NULL", oldest
            )
            connection.execute("DELETE FROM listening WHERE ended < ?", oldest)
            connection.execute("DELETE FROM levels WHERE id NOT IN (SELECT id FROM events)")


def _row(edge: Onset | Offset, until_s: float) -> tuple[object, ...]:
    return (
        edge.id,
        edge.run,
        edge.source,
        edge.label,
        unix_time(edge.onset_time),
        round(max(0, until_s - edge.onset), 3),
        edge.score,
        edge.reason if isinstance(edge, Offset) else None,
    )
