"""What has been switched from Home Assistant: a layer of rules that outlasts a restart."""

from pathlib import Path

import msgspec

from streamsed.config.schema import Selection, Sensitivity
from streamsed.daemon.control import Control
from streamsed.outputs.mqtt.topics import SwitchState
from streamsed.plumbing.files import Stored, read_json_or_new, write_json


class _File(Stored):
    sources: dict[str, SwitchState] = {}


class Switches:
    def __init__(self, path: Path, control: Control) -> None:
        self._path, self._control = path, control
        self._states = read_json_or_new(path, _File).sources
        for source in self._states.keys() & control.sources:
            self._apply(source)

    def state(self, source: str) -> SwitchState:
        """With the sensitivity that is in force, wherever that comes from."""
        state = self._states.get(source, SwitchState())
        return msgspec.structs.replace(state, sensitivity=self._in_force(source, state.sensitivity))

    def change(self, source: str, state: SwitchState) -> None:
        if state.sensitivity == self._in_force(source, None):  # the file's own rules count again
            state = msgspec.structs.replace(state, sensitivity=None)
        self._states[source] = state
        self._apply(source)
        write_json(self._path, _File(sources=self._states))

    def _in_force(self, source: str, chosen: Sensitivity | None) -> Sensitivity:
        return chosen or self._control.settings.sensitivity(source)

    def _apply(self, source: str) -> None:
        state = self._states[source]
        self._control.set_layer(source, "switches", Selection(sensitivity=state.sensitivity))
        self._control.switch_off(source, state.labels_off if state.listening else None)
