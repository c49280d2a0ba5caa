"""What is switched from Home Assistant. It lies over the file's rules, and outlasts a restart."""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec

from streamsed.config.paths import data_folder
from streamsed.config.schema import SwitchState
from streamsed.outputs.mqtt.topics import slug
from streamsed.plumbing.files import Stored, read_json_or_new
from streamsed.store.identity import Identity

if TYPE_CHECKING:
    from streamsed.daemon.daemon import Daemon


class _EarlierFile(Stored):
    sources: dict[str, SwitchState] = {}


def take_over_switches(identity: Identity, node: str) -> None:
    """Releases 0.2 and 0.3 kept them by the MQTT node."""
    path = data_folder() / f"switches-{slug(node)}.json"
    with contextlib.suppress(OSError):
        if path.exists():
            identity.keep(switches=read_json_or_new(path, _EarlierFile).sources)
            path.unlink()


class Switches:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon

    def state(self, source: str) -> SwitchState:
        """With the sensitivity that is in force, wherever that comes from."""
        settings = self._daemon.settings
        state = settings.switch(source)
        sensitivity = state.sensitivity or settings.sensitivity(source)
        return msgspec.structs.replace(state, sensitivity=sensitivity)

    def change(self, source: str, state: SwitchState) -> None:
        with self._daemon.changing() as settings:
            if state.sensitivity == settings.sensitivity(source):
                # The file's own rules count again.
                state = msgspec.structs.replace(state, sensitivity=None)
            switches = {**settings.switches, source: state}
            self._daemon.apply(replace(settings, switches=switches))
