"""Following daemons over ZeroMQ, and mending what the network loses."""

import logging
import os
import time
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

import msgspec
import zmq

from streamsed import messages
from streamsed.errors import UsageError
from streamsed.messages import Message, Offset, Onset, Status
from streamsed.outputs.curve import read_key_pair, read_public_key

log = logging.getLogger(__name__)

QUIET_S = 4.0  # a daemon sends its status every second
LOST = "lost"

_MAX_BATCH = 1000
_MAX_OPEN_EVENTS = 100_000


class Mender:
    """Makes one daemon's messages hold one offset for every onset, whatever was missed."""

    def __init__(self) -> None:
        self._open: dict[str, dict[str, Onset]] = {}  # by source, then id
        self._positions: dict[
            str, tuple[str, float]
        ] = {}  # each source's run, and how far it had got

    def push(self, message: Message) -> list[Message]:
        if isinstance(message, messages.Scores):
            return [message]
        known = self._open.get(message.source, {})
        mended: list[Message] = [
            self._lose(onset) for onset in list(known.values()) if _outdated(onset, message)
        ]
        if isinstance(message, Status):
            self._positions[message.source] = message.run, message.position
            mended += [
                onset
                for onset in message.active
                if onset.source == message.source and self._begin(onset)
            ]
            return [*mended, message]
        if isinstance(message, Onset):
            return [*mended, message] if self._begin(message) else mended
        if message.id in known:
            del known[message.id]
            return [*mended, message]
        shared = {name: getattr(message, name) for name in Onset.__struct_fields__}
        return [*mended, Onset(**shared), message]

    def flush(self) -> list[Message]:
        """The daemon is gone: end all that is open."""
        offsets: list[Message] = [
            self._lose(onset) for known in self._open.values() for onset in list(known.values())
        ]
        self._open.clear()
        self._positions.clear()
        return offsets

    def _begin(self, onset: Onset) -> bool:
        known = self._open.setdefault(onset.source, {})
        if onset.id in known or len(known) + len(self._open) > _MAX_OPEN_EVENTS:
            return False
        known[onset.id] = onset
        return True

    def _lose(self, onset: Onset) -> Offset:
        del self._open[onset.source][onset.id]
        run, position = self._positions.get(onset.source, ("", 0.0))
        fields = msgspec.structs.asdict(onset)
        fields["time"] = messages.iso_time(time.time())
        return Offset(
            **fields,
            offset=max(onset.detected_at, position if run == onset.run else 0.0),
            reason=LOST,
        )


def _outdated(onset: Onset, news: Onset | Offset | Status) -> bool:
    if onset.run != news.run:
        return True
    if isinstance(news, Status):
        return all(onset.id != active.id for active in news.active)
    return onset.label == news.label and onset.id != news.id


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
        self._menders = {endpoint: Mender() for endpoint in endpoints}
        self._renew_at: dict[str, float] = {}
        self.quiet: set[str] = set()  # the endpoints that have sent nothing for a while
        try:
            for endpoint in self._menders:
                self._connect(endpoint)
        except BaseException:
            self.close()
            raise

    def receive(self, timeout_s: float) -> list[tuple[str, Message]]:
        """(endpoint, message) for all that has arrived. Malformed messages are left out."""
        ready = dict(self._poller.poll(round(1000 * timeout_s)))
        received = []
        for endpoint, socket in list(self._sockets.items()):
            mender = self._menders[endpoint]
            arrived = self._drain(socket) if socket in ready else []
            if arrived:
                self._renew_at[endpoint] = time.monotonic() + QUIET_S
                self.quiet.discard(endpoint)
                received += [
                    (endpoint, mended) for message in arrived for mended in mender.push(message)
                ]
            elif time.monotonic() > self._renew_at[endpoint]:
                # ZeroMQ never retries after a protocol error, nor notices a stalled relay.
                self.quiet.add(endpoint)
                received += [(endpoint, offset) for offset in mender.flush()]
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
        socket.linger, socket.maxmsgsize, socket.ipv6 = (
            0,
            messages.MAX_MESSAGE_BYTES,
            "[" in endpoint,
        )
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
    wanted = None if labels is None else {labels} if isinstance(labels, str) else set(labels)
    keys = (None if key is None else Path(key) for key in (server_key, client_key))
    # Connected now and not at the first `next`, so that nothing in between is missed.
    return _events(Subscriber(endpoints, ["event/", "status/"], *keys), wanted)  # type: ignore[arg-type]


def _events(
    subscriber: Subscriber, wanted: set[str] | None
) -> Generator[Onset | Offset, None, None]:
    warned: set[str] = set()
    unheard_of = set(wanted or ())
    try:
        while True:
            for endpoint, message in subscriber.receive(0.5):
                if isinstance(message, messages.Edge) and (
                    wanted is None or message.label in wanted
                ):
                    yield message
                elif isinstance(message, Status):
                    for label in unheard_of - set(message.labels):
                        log.warning(
                            "%s at %s does not listen for %r", message.source, endpoint, label
                        )
                    unheard_of.clear()
            for endpoint in subscriber.quiet - warned:
                log.warning("nothing from %s; waiting for a daemon there", endpoint)
            warned = set(subscriber.quiet)
    finally:
        subscriber.close()
