"""The ZeroMQ publisher."""

import contextlib
import errno
import logging
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import msgspec
import zmq
from filelock import FileLock, Timeout

from streamsed import messages
from streamsed.config.schema import ZeroMqSettings
from streamsed.errors import StreamsedError, UsageError
from streamsed.outputs.zeromq.catch_up import CatchUp
from streamsed.outputs.zeromq.keys import read_key_pair, read_public_key
from streamsed.plumbing.output import Item, Output
from streamsed.plumbing.urls import is_loopback
from streamsed.store.journal import Journal

log = logging.getLogger(__name__)

# To subscribe to everything is to subscribe to these, and not to other subscribers' pages.
_EVERYTHING = (b"d", b"e", b"i", b"s")
_TICK_S, _CATCH_UP_TICK_S = 0.5, 0.05
_MAX_TOPIC_BYTES = 1024
_MAX_SUBSCRIPTIONS = 4096
_QUEUED_PER_SUBSCRIBER = 2000
_LINGER_MS = 300  # enough for the last offsets; a stalled subscriber must not block the exit


def is_local(endpoint: str) -> bool:
    host = _host_of(endpoint)
    return not endpoint.startswith("tcp://") or host == "lo" or is_loopback(host)


def _host_of(endpoint: str) -> str:
    return endpoint.partition("://")[2].rpartition(":")[0].strip("[]")


class Drills(Protocol):
    def begin_drill(self, ticked: Sequence[str] | None) -> None: ...

    def stop_drill(self) -> None: ...


class Publisher(Output):
    name = "ZeroMQ"
    takes = (messages.Envelope,)
    tick_s = _TICK_S

    def __init__(
        self,
        settings: ZeroMqSettings,
        context: "zmq.Context[zmq.Socket[bytes]] | None" = None,
        journal: Journal | None = None,
    ) -> None:
        """Pass a `context` to share an inproc endpoint with a subscriber."""
        self._owns_context = context is None
        self._socket = (context or zmq.Context()).socket(zmq.XPUB)
        self._socket.xpub_manual = True
        self._socket.maxmsgsize = _MAX_TOPIC_BYTES
        self._socket.sndhwm = _QUEUED_PER_SUBSCRIBER
        self._socket.linger = _LINGER_MS
        self._sends_spectrum = (
            is_local(settings.bind) if settings.spectrum is None else settings.spectrum
        )
        self._catch_up = journal and CatchUp(journal)
        self._between_batches = True
        self._score_subscribers: Counter[bytes] = Counter()
        self._prefixes: tuple[bytes, ...] = ()
        self._scored: dict[str, bool] = {}
        self._ipc_lock: FileLock | None = None
        self._authenticator: Any = None
        self.subscribed = threading.Event()
        self.drills: Drills | None = None
        self._run, self._drill_request = journal.run if journal else "", b""
        try:
            if settings.secret_key and settings.allowed_keys:
                self._secure(
                    Path(settings.secret_key).expanduser(), Path(settings.allowed_keys).expanduser()
                )
            self._bind(settings.bind)
        except BaseException:
            self.close()
            raise
        self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        if not is_local(settings.bind) and not settings.secret_key:
            log.warning(
                "anyone who can reach %s learns what is heard here; "
                "set zeromq.secret_key and allowed_keys",
                settings.bind,
            )

    def wants_scores(self, source: str) -> bool:
        scored = self._scored  # replaced, not cleared, when subscriptions change
        if source not in scored:
            scored[source] = f"scores/{source}/".encode().startswith(self._prefixes)
        return scored[source]

    def send(self, item: Item) -> None:
        assert isinstance(item, messages.Envelope)
        if self._between_batches:  # a subscription counts only once it has been taken
            self._between_batches = False
            self._take_subscriptions()
        if isinstance(item, messages.Scores) and not self._sends_spectrum:
            item = msgspec.structs.replace(item, spectrum=None)
        self._socket.send(messages.topic_of(item).encode(), zmq.SNDMORE)
        self._socket.send(messages.encode(item))

    def tick(self) -> None:
        if self._between_batches:
            self._take_subscriptions()
        self._between_batches = True
        if self._catch_up:
            for topic, page in self._catch_up.pages():
                self._socket.send_multipart([topic, messages.encode(page)])
            self.tick_s = _CATCH_UP_TICK_S if self._catch_up.busy else _TICK_S

    def _take_subscriptions(self) -> None:
        for _ in range(_MAX_SUBSCRIPTIONS):
            if not self._socket.poll(0):
                return
            frame = self._socket.recv(copy=False)
            request = frame.bytes
            if request[1:].startswith(f"drill/{self._run}/".encode()):
                self._take_drill_request(frame)
            elif request[:1] in (b"\x00", b"\x01"):
                self._take_subscription(request[1:], added=bool(request[0]))

    def _take_drill_request(self, frame: zmq.Frame) -> None:
        """A drill rings people's phones, so only this machine may ask. It ends with its asker."""
        is_added, topic = bool(frame.bytes[0]), frame.bytes[1:]
        if self.drills and is_added and topic != self._drill_request and self._is_own(frame):
            self._drill_request = topic
            self._socket.setsockopt(zmq.SUBSCRIBE, topic)  # or its end would not be reported
            with contextlib.suppress(UsageError):  # the asker sees the real alarm too
                self.drills.begin_drill(None if topic.endswith(b"/everyone/") else ())
        elif self.drills and not is_added and topic == self._drill_request:
            self.drills.stop_drill()

    def _is_own(self, frame: zmq.Frame) -> bool:
        if is_local(self.endpoint):
            return True
        peer = str(frame.get("Peer-Address")).removeprefix("::ffff:")
        return is_loopback(peer) or peer == _host_of(self.endpoint)

    def _take_subscription(self, prefix: bytes, added: bool) -> None:
        for topic in [prefix] if prefix else _EVERYTHING:
            self._socket.setsockopt(zmq.SUBSCRIBE if added else zmq.UNSUBSCRIBE, topic)
        if self._catch_up:
            (self._catch_up.add if added else self._catch_up.remove)(prefix)
        if b"scores/".startswith(prefix[:7]):
            counts = self._score_subscribers
            key = prefix if prefix in counts or len(counts) < _MAX_SUBSCRIPTIONS else b""
            counts[key] += 1 if added else -1
            self._score_subscribers = +counts  # without those that have no subscriber left
            self._prefixes, self._scored = tuple(self._score_subscribers), {}
        if added:
            self.subscribed.set()

    def close(self) -> None:
        self._socket.close()
        if self._authenticator:
            self._authenticator.stop()
        if self._owns_context:
            self._socket.context.term()
        if self._ipc_lock:
            self._ipc_lock.release()

    def _secure(self, secret_key: Path, allowed_keys: Path) -> None:
        from zmq.auth.thread import ThreadAuthenticator

        self._socket.curve_publickey, self._socket.curve_secretkey = read_key_pair(secret_key)
        if not [read_public_key(path) for path in allowed_keys.glob("*.key")]:
            raise UsageError(
                f"{allowed_keys} holds no .key file; copy each subscriber's public key there"
            )
        # Without an authenticator, whoever knows the daemon's public key gets in.
        self._authenticator = ThreadAuthenticator(self._socket.context)
        self._authenticator.start()
        self._authenticator.configure_curve(location=allowed_keys)
        self._socket.curve_server = True

    def _bind(self, endpoint: str) -> None:
        taken = StreamsedError(
            f"{endpoint} is in use, perhaps by another streamsed; "
            "stop that, or choose another with --bind"
        )
        try:
            if endpoint.startswith("ipc://"):
                self._lock_ipc(Path(endpoint.removeprefix("ipc://")))
            self._socket.ipv6 = "[" in endpoint
            self._socket.bind(endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:"))
        except Timeout:
            raise taken from None
        except zmq.ZMQError as error:
            if error.errno == errno.EADDRINUSE:
                raise taken from error
            raise UsageError(
                f"cannot publish on {endpoint!r} ({zmq.strerror(error.errno or 0)}); "
                f"give one like {messages.DEFAULT_ENDPOINT}"
            ) from error

    def _lock_ipc(self, path: Path) -> None:
        """ZeroMQ would silently replace another daemon's socket, or any file."""
        if path.exists() and not path.is_socket():
            raise UsageError(f"{path} exists and is not a socket; choose another with --bind")
        self._ipc_lock = FileLock(f"{path}.lock", thread_local=False)
        self._ipc_lock.acquire(0)
