"""Publishing to an MQTT broker, in the form that Home Assistant discovers."""

import json
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from streamsed.config.schema import MqttSettings, SwitchState
from streamsed.messages import Edge, Offset, Onset, Overview, Status
from streamsed.model.folder import Traits
from streamsed.outputs.mqtt.connection import MqttConnection, Received
from streamsed.outputs.mqtt.events import EventSender, details
from streamsed.outputs.mqtt.incident import DaemonEntities
from streamsed.outputs.mqtt.topics import SourceTopics, device_prefix, slug
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Failure, Item, Output, Removed
from streamsed.store.journal import Journal

log = logging.getLogger(__name__)

_NOT_PASSED_ON = "it does not pass our messages on; let this user read and write our topics"


class Switchboard(Protocol):
    def state(self, source: str) -> SwitchState: ...

    def change(self, source: str, state: SwitchState) -> None: ...


class Mqtt(Output):
    """Keeps what should be retained, and sends it again whenever the broker may have lost it."""

    name = "MQTT"
    takes = (Edge, Overview, Status, Removed)
    tick_s = 0.5

    def __init__(
        self,
        settings: MqttSettings,
        sources: list[str],
        traits: Callable[[], Mapping[str, Traits]],
        journal: Journal,
        switches: Switchboard | None,
        acknowledge: Callable[[str, str], object],
        live: bool,
        page: Callable[[], str | None] = lambda: None,
    ) -> None:
        """`page` gives the address at which events can be heard, if they can."""
        self._settings, self._traits, self._switches = settings, traits, switches
        self._root = f"{settings.topic_prefix}/{slug(settings.node)}"
        self._availability = f"{self._root}/availability"
        prefix = settings.discovery_prefix
        self._live, self._page = live, page
        self._topics: dict[str, SourceTopics] = {}
        self._event_topics: dict[str, str] = {}
        self._level_at: dict[str, float] = {}
        for source in sources:
            self._add(source)
        self._retained: dict[str, str] = {self._availability: "online"}
        # Each source's labels, and their topics.
        self._entities: dict[str, tuple[list[str], set[str]]] = {}
        self._log = RateLimitedLog(log)
        self._own = DaemonEntities(self._root, settings.node, prefix, traits)
        self._acknowledge = acknowledge
        # Only our own availability, coming back, shows that the broker passes our messages on.
        self._failing_since: float | None = time.monotonic()
        self._cause = _NOT_PASSED_ON
        self._connection = MqttConnection(settings, self._complain)
        for topic, config in self._own.discovery(settings.control).items():
            self._retained[topic] = json.dumps(config)
        self._retained |= self._own.states()
        self._journal = journal
        # Its birth topic is a setting of its own, which a changed prefix leaves as it was.
        self._birth_topics = {"homeassistant/status", f"{prefix}/status"}

    def start(self) -> None:
        self._events = EventSender(self._connection, self._journal, self._event_topics, self._page)
        prefix = self._settings.discovery_prefix
        self._connection.start(
            self._availability, [*self._birth_topics, f"{prefix}/+/+/+/config", f"{self._root}/#"]
        )

    def _add(self, source: str) -> SourceTopics:
        name, settings = source if self._live else f"replay_{source}", self._settings
        topics = SourceTopics(self._root, settings.node, name, settings.discovery_prefix)
        self._topics[source], self._event_topics[source] = topics, topics.event
        self._level_at[source] = -math.inf
        return topics

    def _remove(self, source: str) -> None:
        if topics := self._topics.pop(source, None):
            del self._event_topics[source]
            _, own = self._entities.pop(source, (None, set()))
            self._clear(own | {t for t in self._retained if t.startswith(f"{topics.root}/")})

    def _clear(self, topics: set[str]) -> None:
        # An entity goes before its topics, or Home Assistant warns of their empty payloads.
        for topic in sorted(topics, key=lambda topic: not topic.endswith("/config")):
            self._retained.pop(topic, None)
            self._connection.publish(topic, "", retain=True)

    @property
    def connected(self) -> bool:
        return self._connection.connected

    def failures(self) -> Sequence[Failure]:
        if (since := self._failing_since) is None:
            return ()
        return [Failure("the MQTT broker", time.monotonic() - since, self._cause)]

    def _complain(self, problem: str) -> None:
        self._cause = problem
        self._failing_since = self._failing_since or time.monotonic()
        self._log.write(
            logging.WARNING, f"the MQTT broker at {self._connection.address}: {problem} (retrying)"
        )

    def send(self, item: Item) -> None:
        if isinstance(item, Overview):
            self._own.push(item)
            for topic, payload in self._own.states().items():
                self._retain(topic, payload)
        if isinstance(item, Removed):
            self._remove(item.source)
        if not isinstance(item, Onset | Offset | Status):
            return
        topics = self._topics.get(item.source) or self._add(item.source)
        if isinstance(item, Status):
            self._describe(item, topics)
            return
        attributes = details(item, self._page())
        if isinstance(item, Offset):
            attributes |= {"duration_s": round(item.offset - item.onset, 3), "reason": item.reason}
        self._retain(topics.label_attributes(item.label), json.dumps(attributes))
        self._retain(topics.label_state(item.label), "ON" if isinstance(item, Onset) else "OFF")

    def tick(self) -> None:
        if len(self._entities) < len(self._topics):
            return
        connection = self._connection
        connection.confirm()
        if not connection.connected:
            self._failing_since = self._failing_since or time.monotonic()
        resend, connection.overflowed = connection.overflowed, False
        while connection.news:
            resend |= self._take(connection.news.popleft())
        if resend:
            # The daemon's availability goes last, so that a stale ON is never shown as current.
            for topic in sorted(self._retained, key=lambda topic: topic == self._availability):
                connection.publish(topic, self._retained[topic], retain=True)
        self._events.tick()  # after the availability, or Home Assistant would ignore them

    def close(self) -> None:
        self._connection.close()

    def _take(self, news: Received | None) -> bool:
        """Returns whether all that is retained must be sent again."""
        if news is None:
            where = f"{self._connection.address}, as {self._root}"
            self._log.write(logging.INFO, f"connected to the MQTT broker at {where}")
            self._events.connected()
            self._cause = _NOT_PASSED_ON
            return True
        topic, payload, retained = news
        if topic in self._birth_topics:
            if payload == b"offline":
                self._events.home_assistant_left(just_now=not retained)
            elif payload == b"online" and not retained:
                self._events.home_assistant_came()
            return payload == b"online"
        if topic == self._availability:
            if payload == b"online" and not retained:
                self._failing_since = None
            return payload == b"offline"  # the will of our own earlier connection can come late
        ours = (
            topic.startswith(f"{self._root}/") or f"/{device_prefix(self._settings.node)}" in topic
        )
        is_in_use = topic in self._retained or any(
            topic in own for _, own in self._entities.values()
        )
        if retained and ours and not is_in_use:
            # What a dropped label or source left behind, or a command that is not for now.
            self._connection.publish(topic, "", retain=True)
        elif topic == self._own.acknowledge and self._settings.control and not retained:
            self._acknowledge(self._own.pressed(payload.decode(errors="replace")), "Home Assistant")
        elif topic.endswith("/set") and not retained:
            self._obey(topic, payload.decode(errors="replace"))
        return False

    def _obey(self, topic: str, payload: str) -> None:
        for source, topics in self._topics.items():
            if self._switches and topic.startswith(f"{topics.root}/"):
                before, labels = self._switches.state(source), self._entities[source][0]
                if (after := topics.commanded(before, labels, topic, payload)) != before:
                    self._switches.change(source, after)
                    self._echo_switches(source)

    def _echo_switches(self, source: str) -> None:
        if self._switches:
            state, labels = self._switches.state(source), self._entities[source][0]
            for topic, payload in self._topics[source].switch_states(state, labels).items():
                self._retain(topic, payload)

    def _describe(self, status: Status, topics: SourceTopics) -> None:
        labels, old_topics = self._entities.get(status.source, (None, set()))
        if labels != list(status.labels):
            described = {name: self._traits().get(name, Traits()) for name in status.labels}
            configs = topics.discovery(
                described, self._settings.level_interval_s > 0, self._switches is not None
            )
            own = {
                *configs,
                *map(topics.label_state, status.labels),
                *map(topics.label_attributes, status.labels),
                *map(topics.label_switch, status.labels if self._switches else ()),
            }
            self._entities[status.source] = list(status.labels), own
            self._clear(old_topics - own)
            for topic, config in configs.items():
                self._retain(topic, json.dumps(config))
        self._echo_switches(status.source)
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
            self._connection.publish(topics.level, f"{status.level_dbfs:.1f}")

    def _retain(self, topic: str, payload: str) -> None:
        if self._retained.get(topic) != payload:
            self._retained[topic] = payload
            self._connection.publish(topic, payload, retain=True)
