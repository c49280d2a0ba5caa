"""The entities of a whole daemon: its open incident, the button that answers it, its health."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

import streamsed
from streamsed.messages import Incident, Overview
from streamsed.model.folder import Traits
from streamsed.outputs.mqtt.topics import device_prefix, slug
from streamsed.plumbing.names import sound_in_rooms

_NONE = {"id": None, "question": None, "state": None, "stage": None, "urgent": False, "text": ""}


class DaemonEntities:
    def __init__(
        self,
        root: str,
        node: str,
        discovery_prefix: str,
        traits: Callable[[], Mapping[str, Traits]],
    ) -> None:
        self._traits = traits
        self._root, self._node, self._prefix = root, node, discovery_prefix
        # No source's slug has a hyphen without a checksum, so these are never a source's topics.
        self._incident, self._health = f"{root}/open-incident", f"{root}/health-state"
        self.acknowledge = f"{self._incident}/acknowledge"
        self._incident_shown: Incident | None = None
        self._problems: list[str] = []

    def push(self, overview: Overview) -> None:
        real = (each for each in overview.incidents if not each.drill)
        unanswered = (each for each in real if each.acknowledged_by is None)
        self._incident_shown, self._problems = next(unanswered, None), overview.problems

    def pressed(self, payload: str) -> str:
        """What a command answers: the question or incident that it names, or else the one shown."""
        if payload == "PRESS":
            return self._incident_shown.question if self._incident_shown else ""
        # Home Assistant's templates would take some ids for numbers, so a word may come first.
        return payload.strip().rpartition("_")[2]

    def states(self) -> dict[str, str]:
        """Payloads, by their topics."""
        attributes: dict[str, Any] = _NONE
        if incident := self._incident_shown:
            attributes = msgspec.to_builtins(incident)
            title = self._traits().get(incident.label, Traits()).title or incident.label
            attributes["text"] = sound_in_rooms(title, incident.sources)
            attributes["acknowledge_topic"] = self.acknowledge
            attributes["stage"] = incident.state  # Home Assistant drops an attribute of that name
            for name in ("type", "v", "run", "seq", "time", "late", "drill"):
                del attributes[name]
        return {
            f"{self._incident}/attributes": json.dumps(attributes),
            f"{self._incident}/state": "ON" if incident else "OFF",
            f"{self._incident}/urgent": "ON" if incident and incident.urgent else "OFF",
            f"{self._health}/attributes": json.dumps({"problems": self._problems}),
            f"{self._health}/problem": "ON" if self._problems else "OFF",
        }

    def discovery(self, with_button: bool) -> dict[str, dict[str, Any]]:
        """Each entity's configuration, by its topic."""
        about = {"json_attributes_topic": f"{self._incident}/attributes"}
        entities: list[tuple[str, str, dict[str, str]]] = [
            ("binary_sensor", "incident", {"state_topic": f"{self._incident}/state", **about}),
            (
                "binary_sensor",
                "urgent_incident",
                {"state_topic": f"{self._incident}/urgent", "device_class": "safety", **about},
            ),
            (
                "binary_sensor",
                "problem",
                {
                    "state_topic": f"{self._health}/problem",
                    "json_attributes_topic": f"{self._health}/attributes",
                    "device_class": "problem",
                },
            ),
        ]
        if with_button:
            entities.append(("button", "acknowledge", {"command_topic": self.acknowledge}))
        device = f"{device_prefix(self._node)}-daemon"
        return {
            f"{self._prefix}/{component}/{device}/{key}/config": {
                "name": key.replace("_", " ").capitalize(),
                "unique_id": f"{device}_{key}",
                "default_entity_id": f"{component}.{slug(self._node)}_{key}".replace("-", "_"),
                "availability": [{"topic": f"{self._root}/availability"}],
                "device": {
                    "identifiers": [device],
                    "name": f"streamsed {self._node}",
                    "model": "streamsed",
                    "sw_version": streamsed.__version__,
                },
                "origin": {"name": "streamsed"},
                **own,
            }
            for component, key, own in entities
        }
