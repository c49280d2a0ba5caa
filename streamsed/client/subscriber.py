"""Following daemons over ZeroMQ."""

import time
from collections.abc import Sequence
from pathlib import Path

import zmq

from streamsed import messages
from streamsed.client.event_recovery import EventRecovery
from streamsed.errors import UsageError
from streamsed.messages import Message, Page
from streamsed.outputs.zeromq.keys import read_key_pair, read_public_key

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
        self.sockets: dict[str, zmq.Socket[bytes]] = {}
        self._recoveries = {endpoint: EventRecovery() for endpoint in endpoints}
        self._requests: dict[str, list[str]] = {endpoint: [] for endpoint in endpoints}
        self._renew_at: dict[str, float] = {}
        self.quiet: set[str] = set()  # the endpoints that have sent nothing for a while
        try:
            for endpoint in self._recoveries:
                self._connect(endpoint)
        except BaseException:
            self.close()
            raise

    def receive(self, timeout_s: float) -> list[tuple[str, Message | Page]]:
        """(endpoint, message) for all that has arrived. Malformed messages are left out."""
        ready = dict(self._poller.poll(round(1000 * timeout_s)))
        received: list[tuple[str, Message | Page]] = []
        for endpoint, socket in list(self.sockets.items()):
            recovery = self._recoveries[endpoint]
            arrived = self._drain(socket) if socket in ready else []
            if arrived:
                self._renew_at[endpoint] = time.monotonic() + QUIET_S
                self.quiet.discard(endpoint)
                for message in arrived:
                    whole = [message] if isinstance(message, Page) else recovery.push(message)
                    received += [(endpoint, each) for each in whole]
            elif time.monotonic() > self._renew_at[endpoint]:
                # ZeroMQ never retries after a protocol error, nor notices a stalled relay.
                self.quiet.add(endpoint)
                received += [(endpoint, offset) for offset in recovery.flush()]
                self._connect(endpoint)
        return received

    def request(self, endpoint: str, topic: str) -> None:
        """Ask for the journal. The last request stays too, since its answer may be on its way."""
        requests, socket = self._requests[endpoint], self.sockets[endpoint]
        if topic not in requests:
            socket.subscribe(topic)
            requests.append(topic)
            if len(requests) > 2:
                socket.unsubscribe(requests.pop(0))

    def close(self) -> None:
        for socket in self.sockets.values():
            socket.close()

    def _drain(self, socket: "zmq.Socket[bytes]") -> list[Message | Page]:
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
        if endpoint in self.sockets:
            self._poller.unregister(self.sockets[endpoint])
            self.sockets[endpoint].close()
        self.sockets[endpoint] = socket = self._context.socket(zmq.SUB)
        socket.linger = 0
        socket.maxmsgsize = messages.MAX_MESSAGE_BYTES
        socket.ipv6 = "[" in endpoint
        if self._keys:
            socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = self._keys
        del self._requests[endpoint][:-1]
        for topic in [*self._topics, *self._requests[endpoint]]:
            socket.subscribe(topic)
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            raise UsageError(
                f"{endpoint!r} is not an endpoint; give one like {messages.DEFAULT_ENDPOINT}"
            ) from error
        self._poller.register(socket, zmq.POLLIN)
        self._renew_at[endpoint] = time.monotonic() + QUIET_S
