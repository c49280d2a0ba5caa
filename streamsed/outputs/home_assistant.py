"""The MQTT topics of one source, and their Home Assistant discovery."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, get_args

import streamsed
from streamsed.detection.model import Traits
from streamsed.messages import State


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

    def label_state(self, label: str) -> str:
        return f"{self.root}/{slug(label)}/state"

    def label_attributes(self, label: str) -> str:
        return f"{self.root}/{slug(label)}/attributes"

    def discovery(
        self, labels: Mapping[str, Traits], with_level: bool
    ) -> dict[str, dict[str, Any]]:
        """Each entity's configuration, by its topic."""
        entities = [
            self._entity(
                "binary_sensor",
                slug(label),
                label.replace("_", " ").capitalize(),
                device_class=traits.device_class,
                state_topic=self.label_state(label),
                json_attributes_topic=self.label_attributes(label),
            )
            for label, traits in labels.items()
        ]
        if labels:
            entities.append(
                self._entity(
                    "event", "sound", "Sound", state_topic=self.event, event_types=list(labels)
                )
            )
        # This one stays available while the source is not, in order to say why.
        entities.append(
            self._entity(
                "sensor",
                "state",
                "State",
                state_topic=self.state,
                device_class="enum",
                options=list(get_args(State)),
                entity_category="diagnostic",
                availability=[{"topic": self._daemon_availability}],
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
                )
            )
        return dict(entities)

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
