"""Publishing to an MQTT broker, in the form that Home Assistant discovers."""

import hashlib
import json
import logging
import math
import secrets
import socket
import ssl
import sys
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

import msgspec

from streamsed import tls
from streamsed.detection.model import Traits
from streamsed.errors import UsageError
from streamsed.logs import RateLimitedLog
from streamsed.messages import Edge, Offset, Onset, Status
from streamsed.outputs.home_assistant import SourceTopics, device_prefix, slug
from streamsed.outputs.output_queue import Item, Output
from streamsed.textfiles import Settings

log = logging.getLogger(__name__)

Prefix = Annotated[str, msgspec.Meta(pattern=r"^[\w-]+(/[\w-]+)*$")]

_KEEPALIVE_S = 15
_MAX_UNSENT = 20_000


class MqttSettings(Settings, frozen=True):
    url: str = ""
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    node: str = ""  # tells this daemon from others on the broker
    topic_prefix: Prefix = "streamsed"
    discovery_prefix: Prefix = "homeassistant"
    level_interval_s: Annotated[float, msgspec.Meta(ge=0)] = 10.0  # 0 for no level sensor


def default_node(bind: str) -> str:
    """The host's name, and a checksum that parts namesakes and two daemons on one host."""
    machine_id = Path("/etc/machine-id")
    identity = (machine_id.read_text() if machine_id.is_file() else "") + bind
    host = slug(socket.gethostname().partition(".")[0]).partition("-")[0]
    return f"{host}_{hashlib.sha256(identity.encode()).hexdigest()[:6]}"


class Mqtt(Output):
    """Keeps what should be retained, and sends it again whenever the broker may have lost it.

    Everything goes at QoS 0: paho would queue QoS 1 while offline, and a stale ON would then
    overwrite a fresh OFF.
    """

    name = "MQTT"
    takes = (Edge, Status)
    tick_s = 0.5

    def __init__(
        self,
        settings: MqttSettings,
        sources: list[str],
        traits: Mapping[str, Traits],
        live: bool = True,
    ) -> None:
        import paho.mqtt.client as paho
        from paho.mqtt.enums import CallbackAPIVersion

        self._settings, self._traits = settings, traits
        self._root = f"{settings.topic_prefix}/{slug(settings.node)}"
        self._availability = f"{self._root}/availability"
        self._topics = {
            source: SourceTopics(
                self._root,
                settings.node,
                source if live else f"replay_{source}",
                settings.discovery_prefix,
            )
            for source in sources
        }
        self._retained: dict[str, str] = {self._availability: "online"}
        # Each source's labels, and their topics.
        self._entities: dict[str, tuple[list[str], set[str]]] = {}
        self._level_at = dict.fromkeys(sources, -math.inf)
        # Retained topics, perhaps of an earlier run.
        self._found: deque[str] = deque(maxlen=_MAX_UNSENT)
        self._queued = self._written = 0
        self._resend = False
        self._log = RateLimitedLog(log)
        self._client = paho.Client(
            CallbackAPIVersion.VERSION2, client_id=f"streamsed-{secrets.token_hex(6)}"
        )
        self._client.suppress_exceptions = True  # one would end the network thread unnoticed
        self._client.on_connect, self._client.on_message = self._on_connect, self._on_message
        self._client.on_publish = self._on_publish
        self._client.on_connect_fail = self._on_connect_fail
        self._client.on_disconnect = lambda _c, _u, _f, reason, _p: (
            self._complain("dropped the connection") if reason.is_failure else None
        )
        self._client.will_set(self._availability, "offline", 1, retain=True)
        self._client.reconnect_delay_set(1, 10)
        self._complained = False
        self._connect()

    def _connect(self) -> None:
        settings = self._settings
        try:
            url = urlsplit(settings.url if "://" in settings.url else f"mqtt://{settings.url}")
            if (
                url.scheme not in ("mqtt", "mqtts")
                or not url.hostname
                or url.path.strip("/")
                or url.query
                or url.fragment
            ):
                raise ValueError
            port = url.port or (8883 if url.scheme == "mqtts" else 1883)
        except ValueError:
            raise UsageError(
                "the MQTT URL must be like mqtt://host:1883 or mqtts://host, with any "
                "user:password@ before the host; in a password write / ? # as %2F %3F %23"
            ) from None
        self._address = f"{url.hostname}:{port}"
        if username := settings.username or unquote(url.username or ""):
            self._client.username_pw_set(username, settings.password or unquote(url.password or ""))
        ca_file, cert_file, key_file = (
            name and Path(name).expanduser()
            for name in (settings.ca_file, settings.cert_file, settings.key_file)
        )
        if url.scheme == "mqtts":
            try:
                context = tls.client_context(settings.ca_file)
                if cert_file:
                    context.load_cert_chain(cert_file, key_file or None)
            except OSError as error:
                raise UsageError(
                    f"mqtt: cannot load the TLS files ({error}); "
                    "check ca_file, cert_file and key_file"
                ) from error
            self._client.tls_set_context(context)
        elif ca_file or cert_file:
            raise UsageError("mqtt: ca_file and cert_file need TLS; begin the URL with mqtts://")
        self._client.connect_async(url.hostname, port, _KEEPALIVE_S)
        self._client.loop_start()

    @property
    def connected(self) -> bool:
        return self._client.is_connected()

    def _complain(self, problem: str) -> None:
        if not self._complained:
            self._log.write(
                logging.WARNING, f"the MQTT broker at {self._address} {problem} (retrying)"
            )
        self._complained = True

    def _on_connect_fail(self, *_: object) -> None:
        if isinstance(
            error := sys.exception(), ssl.SSLCertVerificationError
        ):  # paho is handling it
            self._complain(f"is not trusted: {tls.refusal(error)}")
        else:
            self._complain("cannot be reached; check its address, port and TLS settings")

    def _on_connect(
        self, client: Any, _userdata: object, _flags: object, reason: Any, _properties: object
    ) -> None:
        if reason.is_failure:
            self._complain(f"refused us ({reason}); check the user name and password")
            return
        self._log.write(
            logging.INFO, f"connected to the MQTT broker at {self._address}, as {self._root}"
        )
        self._complained = False
        self._written = self._queued
        prefix = self._settings.discovery_prefix
        client.subscribe(
            [
                (topic, 0)
                for topic in (f"{prefix}/status", f"{prefix}/+/+/+/config", f"{self._root}/#")
            ]
        )
        self._resend = True

    def _on_message(self, _client: object, _userdata: object, message: Any) -> None:
        prefix = self._settings.discovery_prefix
        if message.topic == f"{prefix}/status":
            self._resend |= message.payload == b"online"
        elif message.topic == self._availability and message.payload == b"offline":
            self._resend = True  # the will of our own earlier connection can come late
        elif message.retain and (
            message.topic.startswith(f"{self._root}/")
            or f"/{device_prefix(self._settings.node)}" in message.topic
        ):
            self._found.append(message.topic)

    def send(self, item: Item) -> None:
        assert isinstance(item, Onset | Offset | Status)
        topics = self._topics[item.source]
        if isinstance(item, Status):
            self._describe(item, topics)
            return
        details = {"id": item.id, "score": item.score, "onset_time": item.onset_time}
        if isinstance(item, Offset):
            details |= {"duration_s": round(item.offset - item.onset, 3), "reason": item.reason}
        else:  # never retained, or it would fire again at every restart
            self._publish(topics.event, json.dumps({"event_type": item.label} | details))
        self._retain(topics.label_attributes(item.label), json.dumps(details))
        self._retain(topics.label_state(item.label), "ON" if isinstance(item, Onset) else "OFF")

    def _describe(self, status: Status, topics: SourceTopics) -> None:
        labels, old_topics = self._entities.get(status.source, (None, set()))
        if labels != list(status.labels):
            described = {name: self._traits.get(name, Traits()) for name in status.labels}
            configs = topics.discovery(described, self._settings.level_interval_s > 0)
            own = {
                *configs,
                *map(topics.label_state, status.labels),
                *map(topics.label_attributes, status.labels),
            }
            self._entities[status.source] = list(status.labels), own
            for topic in old_topics - own:
                self._retained.pop(topic, None)
                self._publish(topic, "", retain=True)
            for topic, config in configs.items():
                self._retain(topic, json.dumps(config))
        active = {onset.label for onset in status.active}
        for label in status.labels:
            self._retain(topics.label_state(label), "ON" if label in active else "OFF")
        self._retain(topics.state, status.state)
        self._retain(topics.availability, "online" if status.state == "listening" else "offline")
        interval_s = self._settings.level_interval_s
        # Status comes about once a second, not exactly.
        if (
            interval_s
            and status.level_dbfs is not None
            and time.monotonic() - self._level_at[status.source] > interval_s - 0.5
        ):
            self._level_at[status.source] = time.monotonic()
            self._publish(topics.level, f"{status.level_dbfs:.1f}")

    def tick(self) -> None:
        if len(self._entities) < len(self._topics) or not self._client.is_connected():
            return
        if self._resend:
            self._resend = False
            # The daemon's availability goes last, so that a stale ON is never shown as current.
            for topic in sorted(self._retained, key=lambda topic: topic == self._availability):
                self._publish(topic, self._retained[topic], retain=True)
        while self._found:  # what a dropped label or source left behind
            if (topic := self._found.popleft()) not in self._retained:
                self._publish(topic, "", retain=True)

    def close(self) -> None:
        self._retained[self._availability] = "offline"
        self.tick()
        if self._client.is_connected():  # a clean disconnect sends no will
            self._client.publish(self._availability, "offline", 1, retain=True).wait_for_publish(
                0.5
            )
        self._client.disconnect()

    def _retain(self, topic: str, payload: str) -> None:
        if self._retained.get(topic) != payload:
            self._retained[topic] = payload
            self._publish(topic, payload, retain=True)

    def _publish(self, topic: str, payload: str, retain: bool = False) -> None:
        if not self._client.is_connected():
            return
        # paho's queue has no bound at QoS 0, and a frozen broker takes a while to be noticed.
        if self._queued - self._written >= _MAX_UNSENT:
            self._resend = True
            return
        self._queued += 1
        self._client.publish(topic, payload, retain=retain)

    def _on_publish(self, *_: object) -> None:
        self._written += 1
