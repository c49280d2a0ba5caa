"""A connection to an MQTT broker that is tried again for ever."""

import hashlib
import secrets
import socket
import ssl
import sys
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote

from streamsed.config.schema import MqttSettings
from streamsed.errors import UsageError
from streamsed.outputs.mqtt.topics import slug
from streamsed.plumbing import tls
from streamsed.plumbing.urls import split_url

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_OTHER_SCHEMES = {"tcp": "mqtt", "ssl": "mqtts", "tls": "mqtts"}  # as other programs write them
_KEEPALIVE_S = 15
_MAX_UNSENT = 20_000


def default_node(bind: str) -> str:
    """The host's name, and a checksum that parts namesakes and two daemons on one host."""
    machine_id = Path("/etc/machine-id")
    identity = (machine_id.read_text() if machine_id.is_file() else "") + bind
    host = slug(socket.gethostname().partition(".")[0]).partition("-")[0]
    return f"{host}_{hashlib.sha256(identity.encode()).hexdigest()[:6]}"


class Received(NamedTuple):
    topic: str
    payload: bytes | bytearray
    retained: bool


class MqttConnection:
    """All goes at QoS 0: paho would queue QoS 1 while offline, and send it again out of turn.

    What paho's thread learns waits in `news`, where None stands for a new connection.
    """

    def __init__(self, settings: MqttSettings, on_problem: Callable[[str], None]) -> None:
        import paho.mqtt.client as paho
        from paho.mqtt.enums import CallbackAPIVersion

        self.news: deque[Received | None] = deque(maxlen=_MAX_UNSENT)
        self.overflowed = False
        self._on_problem, self._complained = on_problem, False
        self._queued = self._written = 0
        self._awaited: dict[int, Callable[[], None]] = {}
        self._answered: deque[int] = deque()
        self._availability = ""
        self._subscriptions: list[str] = []
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2, client_id=f"streamsed-{secrets.token_hex(6)}"
        )
        client.suppress_exceptions = True  # one would end the network thread unnoticed
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_disconnect, client.on_publish = self._on_disconnect, self._on_publish
        client.on_message = lambda _c, _u, m: self.news.append(
            Received(m.topic, m.payload, m.retain)
        )
        client.on_unsubscribe = lambda _c, _u, number, *_: self._answered.append(number)
        client.reconnect_delay_set(1, 10)
        url = _split(settings.url)
        self._host, self._port = url.hostname or "", url.port or _PORTS[url.scheme]
        self.address = f"{self._host}:{self._port}"
        if username := settings.username or unquote(url.username or ""):
            client.username_pw_set(username, settings.password or unquote(url.password or ""))
        if url.scheme == "mqtts":
            client.tls_set_context(_tls_context(settings))
        elif settings.ca_file or settings.cert_file:
            raise UsageError("mqtt: ca_file and cert_file need TLS; begin the URL with mqtts://")

    def start(self, availability: str = "", subscriptions: Sequence[str] = ()) -> None:
        """`availability` is the topic of its last will."""
        self._availability, self._subscriptions = availability, list(subscriptions)
        if availability:
            self._client.will_set(availability, "offline", 1, retain=True)
        self._client.connect_async(self._host, self._port, _KEEPALIVE_S)
        self._client.loop_start()

    @property
    def connected(self) -> bool:
        return self._client.is_connected()

    def publish(self, topic: str, payload: str, retain: bool = False) -> bool:
        """False if it could not even be tried."""
        if not self.connected:
            return False
        # paho's queue has no bound at QoS 0, and a frozen broker takes a while to be noticed.
        if self._queued - self._written >= _MAX_UNSENT:
            self.overflowed = True
            return False
        self._queued += 1
        self._client.publish(topic, payload, retain=retain)
        return True

    def when_received(self, action: Callable[[], None]) -> None:
        """Have `confirm` do this once the broker has all that was published so far.

        It answers in order, so any request that needs an answer will do.
        """
        if None not in self.news.copy():  # or some of that went to an earlier connection
            _, number = self._client.unsubscribe("streamsed/nothing")
            if number is not None:
                self._awaited[number] = action

    def confirm(self) -> None:
        while self._answered:
            self._awaited.pop(self._answered.popleft(), lambda: None)()

    def close(self) -> None:
        if self.connected and self._availability:  # a clean disconnect sends no will
            self._client.publish(self._availability, "offline", 1, retain=True).wait_for_publish(
                0.5
            )
        self._client.disconnect()
        self.confirm()

    def _complain(self, problem: str) -> None:
        if not self._complained:
            self._on_problem(f"it {problem}")
        self._complained = True

    def _on_connect(
        self, client: Any, _userdata: object, _flags: object, reason: Any, _properties: object
    ) -> None:
        if reason.is_failure:
            self._complain(f"refused us ({reason}); check the user name and password")
            return
        self._complained, self._written = False, self._queued
        self._awaited.clear()
        self.news.append(None)
        if self._subscriptions:
            client.subscribe([(topic, 0) for topic in self._subscriptions])

    def _on_connect_fail(self, *_: object) -> None:
        error = sys.exception()  # paho is still handling it
        if isinstance(error, ssl.SSLCertVerificationError):
            self._complain(f"is not trusted: {tls.refusal(error)}")
        else:
            self._complain("cannot be reached; check its address, port and TLS settings")

    def _on_disconnect(
        self, _client: object, _userdata: object, _flags: object, reason: Any, _properties: object
    ) -> None:
        if reason.is_failure:
            self._complain("dropped the connection")

    def _on_publish(self, *_: object) -> None:
        self._written += 1


def _split(text: str) -> SplitResult:
    url = split_url(text if "://" in text else f"mqtt://{text}")
    url = url._replace(scheme=_OTHER_SCHEMES.get(url.scheme, url.scheme))
    if url.scheme not in _PORTS or url.path.strip("/") or url.query or url.fragment:
        raise UsageError("the MQTT URL must be like mqtt://host:1883 or mqtts://user:password@host")
    return url


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = tls.client_context(settings.ca_file)
        if settings.cert_file:
            key_file = settings.key_file and Path(settings.key_file).expanduser()
            context.load_cert_chain(Path(settings.cert_file).expanduser(), key_file or None)
    except OSError as error:
        raise UsageError(
            f"mqtt: cannot load the TLS files ({error}); check ca_file, cert_file and key_file"
        ) from error
    return context
