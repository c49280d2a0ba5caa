"""Following daemons over ZeroMQ."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path

import zmq

from streamsed import messages
from streamsed.errors import UsageError, unknown_name
from streamsed.messages import Message, Offset, Onset, Status
from streamsed.outputs.curve import read_key_pair, read_public_key
from streamsed.outputs.event_recovery import EventRecovery

log = logging.getLogger(__name__)

EVENT_TOPICS = ("event/", "status/")  # status is what mends lost events
QUIET_S = 4.0  # a daemon sends its status every second

_MAX_BATCH = 1000


class Subscriber:
    """Use it from one thread."""

    def __init__(
        self,
        endpoints: Sequence[str],
        topics: Sequence[str],
        server_key: Path | None = None,
        client_key: Path | None = None,
        context: "zmq.Context[zmq.Socket[bytes]] | None" = None,
    ) -> None:
        if (server_key is None) != (client_key is None):
            raise UsageError(
                "CURVE needs both the daemon's public key and this subscriber's secret key"
            )
        self._keys = (
            (read_public_key(server_key), *read_key_pair(client_key))
            if server_key and client_key
            else None
        )
        self._context = context or zmq.Context.instance()
        self._topics = topics
        self._poller = zmq.Poller()
        self._sockets: dict[str, zmq.Socket[bytes]] = {}
        self._recoveries = {endpoint: EventRecovery() for endpoint in endpoints}
        self._renew_at: dict[str, float] = {}
        self.quiet: set[str] = set()  # the endpoints that have sent nothing for a while
        try:
            for endpoint in self._recoveries:
                self._connect(endpoint)
        except BaseException:
            self.close()
            raise

    def receive(self, timeout_s: float) -> list[tuple[str, Message]]:
        """(endpoint, message) for all that has arrived. Malformed messages are left out."""
        ready = dict(self._poller.poll(round(1000 * timeout_s)))
        received = []
        for endpoint, socket in list(self._sockets.items()):
            recovery = self._recoveries[endpoint]
            arrived = self._drain(socket) if socket in ready else []
            if arrived:
                self._renew_at[endpoint] = time.monotonic() + QUIET_S
                self.quiet.discard(endpoint)
                received += [
                    (endpoint, recovered)
                    for message in arrived
                    for recovered in recovery.push(message)
                ]
            elif time.monotonic() > self._renew_at[endpoint]:
                # ZeroMQ never retries after a protocol error, nor notices a stalled relay.
                self.quiet.add(endpoint)
                received += [(endpoint, offset) for offset in recovery.flush()]
                self._connect(endpoint)
        return received

    def close(self) -> None:
        for socket in self._sockets.values():
            socket.close()

    def _drain(self, socket: "zmq.Socket[bytes]") -> list[Message]:
        arrived = []
        for _ in range(_MAX_BATCH):
            try:
                frames = socket.recv_multipart(zmq.NOBLOCK)
            except zmq.Again:
                break
            if len(frames) == 2 and (message := messages.decode(frames[1])):
                arrived.append(message)
        return arrived

    def _connect(self, endpoint: str) -> None:
        if endpoint in self._sockets:
            self._poller.unregister(self._sockets[endpoint])
            self._sockets[endpoint].close()
        self._sockets[endpoint] = socket = self._context.socket(zmq.SUB)
        socket.linger = 0
        socket.maxmsgsize = messages.MAX_MESSAGE_BYTES
        socket.ipv6 = "[" in endpoint
        if self._keys:
            socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = self._keys
        for topic in self._topics:
            socket.subscribe(topic)
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            raise UsageError(
                f"{endpoint!r} is not an endpoint; give one like {messages.DEFAULT_ENDPOINT}"
            ) from error
        self._poller.register(socket, zmq.POLLIN)
        self._renew_at[endpoint] = time.monotonic() + QUIET_S


def subscribe(
    endpoint: str | Iterable[str] = messages.DEFAULT_ENDPOINT,
    labels: Iterable[str] | None = None,
    *,
    server_key: str | os.PathLike[str] | None = None,
    client_key: str | os.PathLike[str] | None = None,
) -> Generator[Onset | Offset, None, None]:
    """Yield the onsets and offsets of one daemon or several, for ever.

    Every onset gets one offset. A missed onset is made up from the daemon's status, and an event
    whose daemon restarts or falls silent ends with the reason "lost". The keys are files from
    `streamsed keygen`.
    """
    endpoints = [endpoint] if isinstance(endpoint, str) else list(endpoint)
    wanted = None if labels is None else [labels] if isinstance(labels, str) else list(labels)
    server, client = (None if key is None else Path(key) for key in (server_key, client_key))
    # Connected now and not at the first `next`, so that nothing in between is missed.
    subscriber = Subscriber(endpoints, EVENT_TOPICS, server, client)
    return follow_events(subscriber, lambda offered: offered if wanted is None else wanted)


def follow_events(
    subscriber: Subscriber, choose: Callable[[list[str]], list[str]]
) -> Generator[Onset | Offset, None, None]:
    """`choose` says which labels are wanted, given some that a daemon has."""
    warned: set[str] = set()
    checked = False
    with contextlib.closing(subscriber):
        while True:
            for endpoint, message in subscriber.receive(0.5):
                if isinstance(message, messages.Edge) and message.label in choose([message.label]):
                    yield message
                elif isinstance(message, Status) and not checked:
                    checked = True
                    for label in set(choose(list(message.labels))) - message.labels.keys():
                        advice = unknown_name("label", label, message.labels)
                        log.warning("for %s at %s: %s", message.source, endpoint, advice)
            for endpoint in subscriber.quiet - warned:
                log.warning("nothing from %s; waiting for a daemon there", endpoint)
            warned = set(subscriber.quiet)
