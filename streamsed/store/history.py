"""Writing events, the journal, and when each source was listening, to the history."""

import contextlib
import json
import logging
import sqlite3
import time
from collections.abc import Sequence

import msgspec

from streamsed.config.schema import HistorySettings
from streamsed.errors import StreamsedError
from streamsed.messages import Edge, Offset, Onset, Reason, Status, unix_time
from streamsed.plumbing.output import Item, Output
from streamsed.store import database, retention
from streamsed.store.identity import living_daemons
from streamsed.store.journal import Journal
from streamsed.store.queries import Listening

log = logging.getLogger(__name__)

_INTERRUPTED: Reason = "interrupted"
_FAILURES = (sqlite3.Error, OSError, StreamsedError, msgspec.DecodeError)
_RETRY_S = 5
_PRUNE_INTERVAL_S = 3600
_JOURNAL_DAYS = 30
_MAX_UNSAVED = 10_000
# How stale these can be after a crash. Every write wears a memory card.
_PROGRESS_INTERVAL_S, _LISTENING_INTERVAL_S = 5, 30
_LONGEST_STATUS_PAUSE_S = 8  # after a longer one, the machine was asleep


class History(Output):
    """Opens the file when it can, and again if it fails, is damaged or is taken away."""

    name = "history"
    takes = (Edge, Status)
    patient = True
    closes_last = True  # it stores the places at which the others stop

    def __init__(self, settings: HistorySettings, journal: Journal, names: Sequence[str]) -> None:
        """Its journal is stored under the first of the `names`, and may have been under another."""
        self._settings, self._journal, self._name = settings, journal, names[0]
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._unsaved: dict[str, tuple[Onset | Offset, float]] = {}
        self._listening: dict[str, Listening] = {}  # by source
        self._positions: dict[str, float] = {}  # likewise
        self._unsaved_listening: dict[tuple[str, float], Listening] = {}
        self._pruned_at: float | None = None
        self._retry_at = float("-inf")
        # Now, since the journal's readers need their places. `tick` reports a failure.
        with contextlib.suppress(*_FAILURES):
            self._open(names)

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
        wanted = sorted(status.labels.keys() - status.paused.keys())
        labels, is_listening = json.dumps(wanted), status.state == "listening" and bool(wanted)
        is_recent = span is not None and 0 <= now - span.ended <= _LONGEST_STATUS_PAUSE_S
        # Time counts as heard only once audio for it has come.
        if span and is_recent and status.position != self._positions.get(status.source):
            span = span._replace(ended=now)
        self._positions[status.source] = status.position
        goes_on = span and is_recent and is_listening and span.labels == labels
        if span and not (goes_on and status.seq % _LISTENING_INTERVAL_S):
            self._unsaved_listening[span.source, span.started] = span
        if is_listening:
            new = Listening(status.source, now, now, labels)
            self._listening[status.source] = span if span and goes_on else new

    def tick(self) -> None:
        now = time.monotonic()
        due = self._pruned_at is None or now - self._pruned_at > _PRUNE_INTERVAL_S
        waiting = self._unsaved or self._unsaved_listening or self._journal.has_unstored
        if not (waiting or due) or now < self._retry_at:
            return
        try:
            try:
                self._store(prune=due)
            except sqlite3.Error as error:
                if not database.is_damage(error):
                    raise
                self._replace_file(error)
                self._store(prune=due)
        except _FAILURES as error:
            self._retry_at = now + _RETRY_S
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

    def _store(self, prune: bool) -> None:
        path = self._settings.file
        if self._connection and not (path.exists() and path.stat().st_ino == self._inode):
            log.warning("%s has been moved or deleted, so the history goes on in a new file", path)
            with contextlib.closing(self._connection) as moved, contextlib.suppress(sqlite3.Error):
                self._connection = None
                moved.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # its log was left behind
        with (connection := self._connection or self._open([])):
            if prune:  # first, since the newest event tells what time it last was
                self._prune(connection)
            self._write(connection)

    def _replace_file(self, cause: Exception) -> None:
        aside = database.set_aside(self._settings.file)
        if self._connection:
            self._connection.close()
        self._connection = None
        log.error(
            "the history is damaged (%s); it is kept as %s, and a new one begins", cause, aside
        )

    def _open(self, names: Sequence[str]) -> sqlite3.Connection:
        """With the `names` under which its journal may be stored, at the start alone."""
        path = self._settings.file
        connection = database.open_for_writing(path)
        with contextlib.ExitStack() as undo:
            undo.callback(connection.close)
            dead = self._dead_runs(connection)
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                connection.executemany(
                    "UPDATE events SET reason = ? WHERE run = ? AND reason IS NULL",
                    [(_INTERRUPTED, run) for run in dead],
                )
                self._journal.take_over(connection, names)
                self._journal.attach(connection, path, self._name)
                self._journal.store(connection)
            self._connection, self._inode = connection, path.stat().st_ino
            undo.pop_all()
        return connection

    def _dead_runs(self, connection: sqlite3.Connection) -> set[str]:
        """With open events. Who lives is asked last, since a daemon may start meanwhile."""
        runs = connection.execute("SELECT DISTINCT run FROM events WHERE reason IS NULL").fetchall()
        feeds = connection.execute("SELECT run, daemon FROM feeds").fetchall()
        others = {record.id for record in living_daemons()} - {self._name}
        living = {run for run, name in feeds if name in others}
        return {run for (run,) in runs} - living - {self._journal.run}

    def _write(self, connection: sqlite3.Connection) -> None:
        connection.executemany(
            "INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [_row(*entry) for entry in self._unsaved.values()],
        )
        connection.executemany(
            "INSERT OR REPLACE INTO listening VALUES (?, ?, ?, ?)",
            self._unsaved_listening.values(),
        )
        self._journal.store(connection)

    def _prune(self, connection: sqlite3.Connection) -> None:
        if (
            self._pruned_at is None
            and connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok"
        ):
            raise database.DamagedError("it fails its check")
        days = retention.days_to_keep(connection, self._settings.keep_days)
        self._journal.prune(connection, retention.oldest_kept(connection, min(days, _JOURNAL_DAYS)))
        oldest = [retention.oldest_kept(connection, days)]
        connection.execute("DELETE FROM events WHERE started < ? AND reason IS NOT NULL", oldest)
        connection.execute("DELETE FROM listening WHERE ended < ?", oldest)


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
        edge.peak_dbfs,
    )
