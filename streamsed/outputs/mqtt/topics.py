"""The MQTT topics of one source, and their Home Assistant discovery."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

import msgspec

import streamsed
from streamsed.config.schema import SENSITIVITIES, SwitchState
from streamsed.messages import State
from streamsed.model.folder import Traits
from streamsed.plumbing.names import spoken


def slug(name: str) -> str:
    """What Home Assistant allows in an id. A checksum keeps names apart that would collide."""
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return (
        name if plain == name else f"{plain or 'x'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    )


class SourceTopics:
    def __init__(self, node_topic: str, node: str, source: str, discovery_prefix: str) -> None:
        self._source, self._prefix = source, discovery_prefix
        self._daemon_availability = f"{node_topic}/availability"
        self.device_id = device_prefix(node) + slug(source)
        self.root = f"{node_topic}/{slug(source)}"
        self.availability = f"{self.root}/availability"
        self.state = f"{self.root}/state"
        self.level = f"{self.root}/level"
        self.event = f"{self.root}/event"
        self.switch = f"{self.root}/switch"
        self.sensitivity = f"{self.root}/sensitivity"

    def label_state(self, label: str) -> str:
        return f"{self.root}/{slug(label)}/state"

    def label_attributes(self, label: str) -> str:
        return f"{self.root}/{slug(label)}/attributes"

    def label_switch(self, label: str) -> str:
        return f"{self.root}/{slug(label)}/switch"

    def switch_states(self, state: SwitchState, labels: Iterable[str]) -> dict[str, str]:
        """Payloads, by their topics."""
        on = {self.label_switch(label): label not in state.labels_off for label in labels}
        on[self.switch] = state.listening
        states = {topic: "ON" if is_on else "OFF" for topic, is_on in on.items()}
        return states | {self.sensitivity: state.sensitivity or "normal"}

    def commanded(
        self, state: SwitchState, labels: Iterable[str], topic: str, payload: str
    ) -> SwitchState:
        """The state after a command. One that means nothing changes nothing."""
        topic, changed = topic.removesuffix("/set"), msgspec.structs.replace
        if topic == self.sensitivity and payload in SENSITIVITIES:
            return changed(state, sensitivity=payload)
        if payload not in ("ON", "OFF"):
            return state
        if topic == self.switch:
            return changed(state, listening=payload == "ON")
        named = {label for label in labels if self.label_switch(label) == topic}
        off = state.labels_off - named if payload == "ON" else state.labels_off | named
        return changed(state, labels_off=off)

    def discovery(
        self, labels: Mapping[str, Traits], with_level: bool, with_switches: bool = False
    ) -> dict[str, dict[str, Any]]:
        """Each entity's configuration, by its topic."""
        entities = [
            self._entity(
                "binary_sensor",
                slug(label),
                traits.title or spoken(label),
                enabled_by_default=traits.prominent,
                device_class=traits.device_class,
                state_topic=self.label_state(label),
                json_attributes_topic=self.label_attributes(label),
            )
            for label, traits in labels.items()
        ]
        # These stay available while the source is not: for late events, and in order to say why.
        always = {"availability": [{"topic": self._daemon_availability}]}
        if labels:
            entities.append(
                self._entity(
                    "event",
                    "sound",
                    "Sound",
                    state_topic=self.event,
                    event_types=[*labels],
                    **always,
                )
            )
        if with_switches:
            entities += self._switches(labels, always)
        entities.append(
            self._entity(
                "sensor",
                "state",
                "State",
                state_topic=self.state,
                device_class="enum",
                options=list(get_args(State)),
                entity_category="diagnostic",
                **always,
            )
        )
        if with_level:
            entities.append(
                self._entity(
                    "sensor",
                    "level",
                    "Level",
                    state_topic=self.level,
                    unit_of_measurement="dBFS",
                    state_class="measurement",
                    enabled_by_default=False,
                )
            )
        return dict(entities)

    def _switches(
        self, labels: Mapping[str, Traits], shared: dict[str, Any]
    ) -> list[tuple[str, dict[str, Any]]]:
        def control(
            component: str, key: str, name: str, topic: str, **own: Any
        ) -> tuple[str, dict[str, Any]]:
            topics = {"state_topic": topic, "command_topic": f"{topic}/set"}
            return self._entity(component, key, name, **topics, **shared, **own)

        return [
            control("switch", "listening", "Listening", self.switch),
            control(
                "select", "sensitivity", "Sensitivity", self.sensitivity, options=SENSITIVITIES
            ),
            *(
                control(
                    "switch",
                    f"hear_{slug(label)}",
                    f"Hear {traits.title or label.replace('_', ' ')}",
                    self.label_switch(label),
                    entity_category="config",
                    enabled_by_default=traits.prominent,
                )
                for label, traits in labels.items()
            ),
        ]

    def _entity(
        self, component: str, key: str, name: str, **own: Any
    ) -> tuple[str, dict[str, Any]]:
        unique = key if component == "binary_sensor" else f"{key}-{component}"
        return f"{self._prefix}/{component}/{self.device_id}/{key}/config", {
            "name": name,
            "unique_id": f"{self.device_id}_{unique}",
            "default_entity_id": f"{component}.{slug(self._source)}_{key}".replace("-", "_"),
            "availability": [{"topic": self._daemon_availability}, {"topic": self.availability}],
            "availability_mode": "all",
            "device": {
                "identifiers": [self.device_id],
                "name": f"{self._source[:1].upper()}{self._source[1:]} sounds",
                "model": "streamsed",
                "sw_version": streamsed.__version__,
            },
            "origin": {"name": "streamsed"},
        } | own


def device_prefix(node: str) -> str:
    """No slug holds a double underscore, so one daemon's prefix never matches another's devices."""
    return f"streamsed_{slug(node)}__"
