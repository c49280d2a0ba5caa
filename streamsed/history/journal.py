"""The one ordered record of a daemon's onsets and offsets, whose readers keep their own places.

A daemon that starts takes over the *feed* of the dead one that is most like it, and goes on from
there. Entries are in memory at once, so that no reader waits for the disk. The history's writer
stores them, and without a history the newest stay in memory alone.
"""

import bisect
import contextlib
import json
import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Collection, Container
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamsed import messages
from streamsed.history.database import connect
from streamsed.logs import RateLimitedLog
from streamsed.messages import Offset, Onset

log = logging.getLogger(__name__)

# Each start counts on from a new multiple, so that a position that a crash kept off the disk is
# never given to another entry.
_POSITIONS_PER_START = 10**9
_MAX_IN_MEMORY = 10_000
_MAX_READ = 200
_SAVE_RETRY_S = 5

_decode = msgspec.json.Decoder(Onset | Offset).decode


class Entry(NamedTuple):
    position: int
    message: Onset | Offset


class Journal:
    """Any thread may read it."""

    def __init__(self, run: str) -> None:
        self.run, self.feed = run, secrets.token_hex(8)
        self.path: Path | None = None  # once it is stored
        self.start = 1
        self.last = _POSITIONS_PER_START
        self.pruned_through = 0  # entries up to here are gone
        self._recent: list[Entry] = []
        self._active: dict[str, Onset] = {}
        self._only_stored_through = self._stored_through = 0
        self._lock = threading.Lock()

    def append(self, message: Onset | Offset) -> None:
        with self._lock:
            self.last += 1
            self._recent.append(Entry(self.last, message))
            if isinstance(message, Onset):
                self._active[message.id] = message
            else:
                self._active.pop(message.id, None)
            if len(self._recent) > _MAX_IN_MEMORY:
                dropped = self._recent[_MAX_IN_MEMORY // 10 - 1].position
                del self._recent[: _MAX_IN_MEMORY // 10]
                self._only_stored_through = dropped
                if dropped > self._stored_through:
                    self.pruned_through = dropped

    def now(self) -> tuple[int, list[Onset]]:
        """The last position, and the events that are open there."""
        with self._lock:
            return self.last, list(self._active.values())

    def read(self, after: int) -> list[Entry]:
        """The next few entries."""
        with self._lock:
            boundary, recent = self._only_stored_through, self._in_memory(after)[:_MAX_READ]
        if self.path is None or after >= boundary:
            return recent
        with contextlib.closing(connect(self.path)) as connection:
            rows = connection.execute(
                "SELECT position, message FROM journal "
                "WHERE feed = ? AND position > ? AND position <= ? ORDER BY position LIMIT ?",
                [self.feed, after, boundary, _MAX_READ],
            )
            return [Entry(position, _decode(text)) for position, text in rows] or recent

    def _in_memory(self, after: int) -> list[Entry]:
        return self._recent[bisect.bisect(self._recent, after, key=lambda entry: entry.position) :]

    def attach(
        self,
        connection: sqlite3.Connection,
        path: Path,
        marks: Collection[str],
        living: Container[str],
        may_take_over: bool,
    ) -> None:
        """Begin to be stored. `marks` are what this daemon is known by, such as its sources."""
        feeds = connection.execute(
            "SELECT id, run, start, pruned_through, marks FROM feeds ORDER BY rowid DESC"
        )
        likeness = {
            (feed, start, pruned): len({*marks} & {*json.loads(its_marks)})
            for feed, run, start, pruned, its_marks in feeds
            if run not in living and may_take_over
        }
        if any(likeness.values()):
            self.feed, last_start, self.pruned_through = max(likeness, key=likeness.__getitem__)
            self.start = last_start + 1
            self.last = self._only_stored_through = self.start * _POSITIONS_PER_START
            self._end_interrupted(connection, last_start)
        connection.execute(
            "INSERT OR REPLACE INTO feeds VALUES (?, ?, ?, ?, ?)",
            [self.feed, self.run, self.start, self.pruned_through, json.dumps(sorted(marks))],
        )
        self.path = path

    def _end_interrupted(self, connection: sqlite3.Connection, last_start: int) -> None:
        unpaired = connection.execute(
            "SELECT message, duration_s FROM journal LEFT JOIN events ON events.id = event "
            "WHERE feed = ? AND position > ? GROUP BY event HAVING count(*) = 1 ORDER BY position",
            [self.feed, last_start * _POSITIONS_PER_START],
        )
        for text, duration_s in unpaired.fetchall():
            if isinstance(onset := _decode(text), Onset):
                offset_s = max(onset.detected_at, round(onset.onset + (duration_s or 0), 3))
                self.append(messages.offset_of(onset, offset_s, "interrupted", seq=onset.seq + 1))

    @property
    def has_unstored(self) -> bool:
        return bool(self._recent) and self.last > self._stored_through

    def store(self, connection: sqlite3.Connection) -> None:
        """Write the new entries, and commit them with all else that the connection holds."""
        with self._lock:
            entries = self._in_memory(self._stored_through)
        connection.executemany(
            "INSERT OR IGNORE INTO journal VALUES (?, ?, ?, ?, ?)",
            [
                (self.feed, position, m.id, messages.unix_time(m.time), messages.encode(m).decode())
                for position, m in entries
            ],
        )
        connection.commit()
        self._stored_through = entries[-1].position if entries else self._stored_through

    def prune(self, connection: sqlite3.Connection, before: float) -> None:
        """Of every feed in the file."""
        connection.execute(
            "UPDATE feeds SET pruned_through = max(pruned_through, coalesce("
            "(SELECT max(position) FROM journal WHERE feed = feeds.id AND made < ?), 0))",
            [before],
        )
        connection.execute("DELETE FROM journal WHERE made < ?", [before])
        query = "SELECT pruned_through FROM feeds WHERE id = ?"
        for (stored,) in connection.execute(query, [self.feed]):
            self.pruned_through = max(self.pruned_through, stored)


class Reader:
    """A place in the journal that outlasts the daemon, and whatever its owner keeps with it.

    A new one begins now. None gets the entries of a run in which it was not configured.
    """

    def __init__(self, journal: Journal, name: str) -> None:
        self._journal, self._name = journal, name
        self._own_start = journal.start * _POSITIONS_PER_START
        self._earlier_end = self.position = self._own_start
        self.state = b""
        self._saved: tuple[int, bytes] | None = None
        self._connection: sqlite3.Connection | None = None
        self._retry_at = 0.0
        self._log = RateLimitedLog(log)
        if journal.path:
            self._connection = connect(journal.path)
            query = "SELECT start, position, state FROM readers WHERE feed = ? AND name = ?"
            if row := self._connection.execute(query, [journal.feed, name]).fetchone():
                start, self.position, self.state = row
                self._earlier_end = (start + 1) * _POSITIONS_PER_START
        self.save()

    def read(self, after: int) -> list[Entry]:
        entries = self._journal.read(after)
        if after >= self._own_start:
            return entries
        earlier = [entry for entry in entries if entry.position < self._earlier_end]
        return earlier or self._journal.read(self._own_start)

    def save(self) -> None:
        """Note `position` and `state`. If the disk refuses, a later call tries again."""
        path, noted = self._journal.path, (self.position, self.state)
        if path is None or noted == self._saved or time.monotonic() < self._retry_at:
            return
        try:
            self._connection = self._connection or connect(path)
            with self._connection:
                self._connection.execute(
                    "INSERT OR REPLACE INTO readers VALUES (?, ?, ?, ?, ?)",
                    [self._journal.feed, self._name, self._journal.start, *noted],
                )
            self._saved = noted
        except sqlite3.Error as error:
            self._retry_at = time.monotonic() + _SAVE_RETRY_S
            self._log.write(
                logging.WARNING,
                f"cannot note how far {self._name} has got ({error}); a restart may repeat some",
            )

    def close(self) -> None:
        self._retry_at = 0.0
        self.save()
        if self._connection:
            self._connection.close()
