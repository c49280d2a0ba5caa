"""The one ordered record of a daemon's onsets and offsets, whose readers keep their own places.

A daemon that starts takes over its own *feed*, and goes on from there. Entries and places are in
memory at once, so that no reader waits for the disk. The history's writer stores them.
"""

import bisect
import contextlib
import secrets
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamsed import messages
from streamsed.errors import StreamsedError
from streamsed.messages import Offset, Onset
from streamsed.store.database import open_for_reading

# Each start counts on from a new multiple, so that a position that a crash kept off the disk is
# never given to another entry.
_POSITIONS_PER_START = 10**9
_MAX_IN_MEMORY = 10_000
_MAX_READ = 200

_decode = msgspec.json.Decoder(Onset | Offset).decode


class Entry(NamedTuple):
    position: int
    message: Onset | Offset


class Place(NamedTuple):
    start: int  # of the daemon, when the reader last ran
    position: int
    state: bytes = b""


class Journal:
    """Any thread may read it."""

    def __init__(self, run: str) -> None:
        self.run, self.feed = run, secrets.token_hex(8)
        self.path: Path | None = None  # once it is stored
        self.start = 1
        self.last = _POSITIONS_PER_START
        self.pruned_through = 0  # entries up to here are gone
        self.places: dict[str, Place] = {}  # by reader
        self._stored_places: dict[str, Place] = {}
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
        try:
            with contextlib.closing(open_for_reading(self.path)) as connection:
                rows = connection.execute(
                    "SELECT position, message FROM journal "
                    "WHERE feed = ? AND position > ? AND position <= ? ORDER BY position LIMIT ?",
                    [self.feed, after, boundary, _MAX_READ],
                )
                return [Entry(position, _decode(text)) for position, text in rows] or recent
        except (sqlite3.Error, msgspec.DecodeError, StreamsedError):
            # What is in memory must not wait for what may never be read again.
            self.pruned_through = max(self.pruned_through, boundary)
            return recent

    def read_rest_of_start(self, place: Place) -> Iterator[Entry]:
        """What a reader had yet to read when its daemon stopped."""
        position, end = place.position, (place.start + 1) * _POSITIONS_PER_START
        while entries := [entry for entry in self.read(position) if entry.position < end]:
            yield from entries
            position = entries[-1].position

    def _in_memory(self, after: int) -> list[Entry]:
        return self._recent[bisect.bisect(self._recent, after, key=lambda entry: entry.position) :]

    def take_over(self, connection: sqlite3.Connection, names: Sequence[str]) -> None:
        """Go on with the feed that is stored under the first of these names, if there is one."""
        query = "SELECT id, start, pruned_through FROM feeds WHERE daemon = ? ORDER BY rowid DESC"
        feeds = [feed for name in names for feed in connection.execute(query, [name])]
        if not feeds:
            return
        self.feed, last_start, self.pruned_through = feeds[0]
        self.start = last_start + 1
        self.last = self._only_stored_through = self.start * _POSITIONS_PER_START
        query = "SELECT name, start, position, state FROM readers WHERE feed = ?"
        self.places = {name: Place(*rest) for name, *rest in connection.execute(query, [self.feed])}
        self._end_interrupted(connection, last_start)

    def attach(self, connection: sqlite3.Connection, path: Path, name: str) -> None:
        """Begin to be stored in this file, which may be a new one."""
        connection.execute(
            "INSERT OR REPLACE INTO feeds VALUES (?, ?, ?, ?, ?)",
            [self.feed, self.run, self.start, self.pruned_through, name],
        )
        self.path, self._stored_through, self._stored_places = path, 0, {}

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
        has_new_entries = bool(self._recent) and self.last > self._stored_through
        return has_new_entries or self.places != self._stored_places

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
        if (places := self.places.copy()) != self._stored_places:
            connection.execute("DELETE FROM readers WHERE feed = ?", [self.feed])
            connection.executemany(
                "INSERT INTO readers VALUES (?, ?, ?, ?, ?)",
                [(self.feed, name, *place) for name, place in places.items()],
            )
        connection.commit()
        self._stored_places = places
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
    """A place in the journal that outlasts the daemon.

    A new one begins now. None gets the entries of a run in which it was not configured.
    """

    def __init__(self, journal: Journal, name: str) -> None:
        self._journal, self._name = journal, name
        self._own_start = journal.start * _POSITIONS_PER_START
        stored = journal.places.get(name, Place(journal.start - 1, journal.last))
        self._earlier_end = (stored.start + 1) * _POSITIONS_PER_START
        self.position = stored.position

    @property
    def position(self) -> int:
        return self._journal.places[self._name].position

    @position.setter
    def position(self, position: int) -> None:
        self._journal.places[self._name] = Place(self._journal.start, position)

    def read(self, after: int) -> list[Entry]:
        entries = self._journal.read(after)
        if after >= self._own_start:
            return entries
        earlier = [entry for entry in entries if entry.position < self._earlier_end]
        return earlier or self._journal.read(self._own_start)
