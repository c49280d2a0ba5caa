"""What has been switched from Home Assistant: a layer of rules that outlasts a restart."""

import logging
from pathlib import Path

import msgspec

from streamsed.daemon.control import Control
from streamsed.detection.rules import Sensitivity
from streamsed.detection.selection import Selection
from streamsed.errors import StreamsedError
from streamsed.outputs.home_assistant import SwitchState
from streamsed.textfiles import replace_file

log = logging.getLogger(__name__)

VERSION = 1


class _File(msgspec.Struct):
    version: int
    sources: dict[str, SwitchState] = {}


class Switches:
    def __init__(self, path: Path, control: Control) -> None:
        self._path, self._control = path, control
        self._states: dict[str, SwitchState] = {}
        try:
            stored = msgspec.json.decode(path.read_bytes(), type=_File)
        except FileNotFoundError:
            return
        except (OSError, msgspec.DecodeError) as error:
            log.warning("every switch is on, since %s cannot be read (%s)", path, error)
            return
        if stored.version > VERSION:
            raise StreamsedError(f"{path} was written by a newer streamsed; upgrade, or delete it")
        self._states = stored.sources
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
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(self._path, msgspec.json.encode(_File(VERSION, self._states)))

    def _in_force(self, source: str, chosen: Sensitivity | None) -> Sensitivity:
        return chosen or self._control.settings.sensitivity(source)

    def _apply(self, source: str) -> None:
        state = self._states[source]
        self._control.set_layer(source, "switches", Selection(sensitivity=state.sensitivity))
        self._control.switch_off(source, state.labels_off if state.listening else None)
