"""The daemon's side of catching up. docs/messages.md specifies the exchange.

A subscriber can say nothing to a publisher but what it subscribes to, so that is its request. No
second socket is needed, and the same keys guard both.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from streamsed.messages import LATE_S, PAGE_CREDIT, Onset, Page, unix_time
from streamsed.store.journal import Journal

_REQUEST = re.compile(rb"journal/\w{1,32}/(\w{0,32})/(\d{1,18})/")
_MAX_REQUESTS = 256


@dataclass
class _Request:
    after: int | None  # None for "from now"
    credit: int = PAGE_CREDIT
    answered: bool = False


class CatchUp:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._requests: dict[bytes, _Request] = {}

    def add(self, topic: bytes) -> None:
        if (found := _REQUEST.fullmatch(topic)) and len(self._requests) < _MAX_REQUESTS:
            feed = found[1].decode()
            after = int(found[2]) if feed == self._journal.feed else 0 if feed else None
            self._requests[topic] = _Request(after)

    def remove(self, topic: bytes) -> None:
        self._requests.pop(topic, None)

    @property
    def busy(self) -> bool:
        """Whether a subscriber is about to ask for more."""
        return any(request.credit <= 0 for request in self._requests.values())

    def pages(self) -> Iterator[tuple[bytes, Page]]:
        """What each request is owed by now."""
        journal = self._journal
        for topic, request in self._requests.items():
            active: list[Onset] = []
            if request.after is None:
                request.after, active = journal.now()
            while request.credit > 0 and (request.after < journal.last or not request.answered):
                last = journal.last
                entries, now = journal.read(request.after), time.time()
                through = entries[-1].position if entries else max(last, request.after)
                marked = [
                    (at, msgspec.structs.replace(m, late=now - unix_time(m.time) > LATE_S))
                    for at, m in entries
                ]
                yield (
                    topic,
                    Page(
                        feed=journal.feed,
                        run=journal.run,
                        after=request.after,
                        through=through,
                        pruned_through=journal.pruned_through,
                        caught_up=through >= last,
                        active=active,
                        entries=marked,
                    ),
                )
                request.after, request.answered, active = through, True, []
                request.credit -= len(entries)
