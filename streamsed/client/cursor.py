"""A subscriber's place in each daemon's journal, kept in a file."""

import logging
import secrets
from collections.abc import Iterator
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from streamsed.errors import UsageError
from streamsed.messages import PAGE_CREDIT, Offset, Onset, Page, offset_of, onset_of
from streamsed.plumbing.files import (
    Stored,
    UnreadableError,
    read_json,
    write_json,
)

log = logging.getLogger(__name__)


class _Place(msgspec.Struct):
    feed: str
    position: int
    open: dict[str, Onset] = {}  # whose offsets are still owed


class _File(Stored, kw_only=True):
    daemons: dict[str, _Place]  # by endpoint


class Cursor:
    """The place moves when the reader comes back for the next message, and not before."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._places = _read(path)
        self._lock = FileLock(f"{path}.lock", thread_local=False)
        try:
            self._lock.acquire(0)
        except Timeout:
            raise UsageError(f"another subscriber uses {path}; give each its own cursor") from None
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot keep a cursor at {path}; give a file in a folder") from error
        self._asked: dict[str, tuple[str, int, str]] = {}  # by endpoint: feed, position, topic
        self._received: dict[str, int] = {}  # entries since then

    def close(self) -> None:
        self._lock.release()

    def request(self, endpoint: str) -> str:
        """The topic to be subscribed to. It changes before the daemon's credit runs out."""
        place = self._places.get(endpoint, _Place("", 0))
        feed, _, topic = self._asked.get(endpoint, (None, 0, ""))
        if feed != place.feed or self._received[endpoint] >= PAGE_CREDIT // 2:
            topic = f"journal/{secrets.token_hex(6)}/{place.feed}/{place.position}/"
            self._asked[endpoint], self._received[endpoint] = (place.feed, place.position, topic), 0
        return topic

    def read(self, endpoint: str, page: Page) -> Iterator[Onset | Offset]:
        """What is new in a page."""
        if endpoint not in self._places or self._places[endpoint].feed != page.feed:
            yield from self._change_feed(endpoint, page)
        place = self._places[endpoint]
        self._received[endpoint] += len(page.entries)
        if page.after > place.position:  # a page was lost, so ask again
            self._received[endpoint] = PAGE_CREDIT
            return
        if page.pruned_through > place.position:
            log.warning("%s has pruned events since this cursor's place; they are missed", endpoint)
            place.position = page.pruned_through
        for position, message in page.entries:
            if position > place.position:
                if isinstance(message, Offset) and message.id not in place.open:
                    yield from self._hand_over(place, onset_of(message), place.position)
                yield from self._hand_over(place, message, position)
        if page.caught_up:
            yield from self._end_open(place, but_of_run=page.run)
        if page.through > place.position:
            place.position = page.through
            self._save()

    def _change_feed(self, endpoint: str, page: Page) -> Iterator[Onset | Offset]:
        moved = [name for name, place in self._places.items() if place.feed == page.feed]
        if endpoint in self._places:
            yield from self._end_open(self._places[endpoint], but_of_run="")
        if moved:
            self._places[endpoint] = self._places.pop(moved[0])
        elif endpoint in self._places:
            log.warning(
                "%s has begun a new record, as it does at each start if its history is off; "
                "events from before that may be missed",
                endpoint,
            )
            self._places[endpoint] = _Place(page.feed, 0)
        else:
            self._places[endpoint] = place = _Place(page.feed, page.after)
            self._save()
            for onset in page.active:
                yield from self._hand_over(place, onset, page.after)
        self._save()

    def _end_open(self, place: _Place, but_of_run: str) -> Iterator[Onset | Offset]:
        """Their daemon is gone, and left no offset for them."""
        for onset in [onset for onset in place.open.values() if onset.run != but_of_run]:
            offset = offset_of(onset, onset.detected_at, "lost", late=True)
            yield from self._hand_over(place, offset, place.position)

    def _hand_over(
        self, place: _Place, message: Onset | Offset, position: int
    ) -> Iterator[Onset | Offset]:
        yield message
        place.position = position
        if isinstance(message, Onset):
            place.open[message.id] = message
        else:
            del place.open[message.id]
        self._save()

    def _save(self) -> None:
        write_json(self._path, _File(daemons=self._places))


def _read(path: Path) -> dict[str, _Place]:
    try:
        stored = read_json(path, _File) if path.exists() and path.stat().st_size else None
    except UnreadableError as error:
        raise UsageError(f"{path} is not a cursor; name a new file to start from now") from error
    return stored.daemons if stored else {}
