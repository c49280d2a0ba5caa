"""The Python API for following daemons."""

import contextlib
import logging
import os
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path

from streamsed.client.cursor import Cursor
from streamsed.client.subscriber import Subscriber
from streamsed.errors import unknown_name
from streamsed.messages import DEFAULT_ENDPOINT, Offset, Onset, Page, Status, with_carbon_monoxide

log = logging.getLogger(__name__)

File = str | os.PathLike[str]

_POLL_S = 0.5


def subscribe(
    endpoint: str | Iterable[str] = DEFAULT_ENDPOINT,
    labels: Iterable[str] | None = None,
    *,
    server_key: File | None = None,
    client_key: File | None = None,
    cursor: File | None = None,
) -> Generator[Onset | Offset, None, None]:
    """Yield the onsets and offsets of one daemon or several, for ever.

    Every onset gets an offset. A message with the `id` and `type` of an earlier one is a repeat.
    The keys are files from `streamsed keygen`.

    Without a `cursor`, a missed onset is made up from the daemon's status, and an event whose
    daemon restarts or falls silent ends with the reason "lost". With one, it goes on from where the
    last run with that file stopped. A message counts as handled when the next is asked for.
    """
    return _open(endpoint, labels, server_key, client_key, cursor).events()


def subscribe_async(
    endpoint: str | Iterable[str] = DEFAULT_ENDPOINT,
    labels: Iterable[str] | None = None,
    *,
    server_key: File | None = None,
    client_key: File | None = None,
    cursor: File | None = None,
) -> AsyncGenerator[Onset | Offset, None]:
    """`subscribe` for asyncio. Cancelling it loses no message."""
    return _open(endpoint, labels, server_key, client_key, cursor).async_events()


def _open(
    endpoint: str | Iterable[str], labels: Iterable[str] | None, *files: File | None
) -> "Subscription":
    """Connected now and not at the first `next`, so that nothing in between is missed."""
    endpoints = [endpoint] if isinstance(endpoint, str) else list(endpoint)
    wanted = None if labels is None else [labels] if isinstance(labels, str) else list(labels)
    wanted = wanted and with_carbon_monoxide(wanted)
    paths = (None if file is None else Path(file) for file in files)
    return Subscription(endpoints, lambda offered: offered if wanted is None else wanted, *paths)


class Subscription:
    def __init__(
        self,
        endpoints: Sequence[str],
        choose: Callable[[list[str]], list[str]],
        server_key: Path | None = None,
        client_key: Path | None = None,
        cursor: Path | None = None,
    ) -> None:
        """`choose` says which labels are wanted, given some that a daemon has."""
        self._endpoints, self._choose = endpoints, choose
        self._warned: set[str] = set()
        self._checked = False
        with contextlib.ExitStack() as opened:
            self._cursor = cursor and opened.enter_context(contextlib.closing(Cursor(cursor)))
            # Status tells that a daemon is there, and makes up for lost events.
            topics = ["status/"] if cursor else ["event/", "status/"]
            self._subscriber = Subscriber(endpoints, topics, server_key, client_key)
            opened.callback(self._subscriber.close)
            self._renew_requests()
            self._opened = opened.pop_all()

    def events(self) -> Generator[Onset | Offset, None, None]:
        with self._opened:
            while True:
                yield from self._arrived(_POLL_S)

    async def async_events(self) -> AsyncGenerator[Onset | Offset, None]:
        import zmq.asyncio

        with self._opened:
            while True:
                poller = zmq.asyncio.Poller()
                for socket in self._subscriber.sockets.values():
                    poller.register(socket, zmq.POLLIN)
                await poller.poll(round(1000 * _POLL_S))
                for event in self._arrived(0):
                    yield event

    def _arrived(self, timeout_s: float) -> Iterator[Onset | Offset]:
        for endpoint, message in self._subscriber.receive(timeout_s):
            events: Iterable[Onset | Offset] = ()
            if isinstance(message, Status):
                self._check(endpoint, message)
            elif isinstance(message, Page) and self._cursor:
                events = self._cursor.read(endpoint, message)
            elif isinstance(message, Onset | Offset) and not self._cursor:
                events = [message]
            yield from (event for event in events if event.label in self._choose([event.label]))
        self._renew_requests()
        for endpoint in self._subscriber.quiet - self._warned:
            log.warning("nothing from %s; waiting for a daemon there", endpoint)
        self._warned = set(self._subscriber.quiet)

    def _renew_requests(self) -> None:
        if self._cursor:
            for endpoint in self._endpoints:
                self._subscriber.request(endpoint, self._cursor.request(endpoint))

    def _check(self, endpoint: str, status: Status) -> None:
        if not self._checked:
            self._checked = True
            for label in set(self._choose(list(status.labels))) - status.labels.keys():
                advice = unknown_name("label", label, status.labels)
                log.warning("for %s at %s: %s", status.source, endpoint, advice)
