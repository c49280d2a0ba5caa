"""The models that were learnt from reviews: the one in use, and the one before it."""

import hashlib
import logging
import shutil
import time
from pathlib import Path
from typing import Annotated

import msgspec

from streamsed.config.paths import shipped_folder
from streamsed.errors import StreamsedError
from streamsed.model.folder import Model, load_model
from streamsed.plumbing.files import Stored, read_json, write_json

log = logging.getLogger(__name__)

FolderName = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]*$")]  # empty for the base model


class Outcome(msgspec.Struct, frozen=True):
    """What a model raises on one reviewed clip, before and after learning."""

    id: str
    description: str
    before: list[str]
    after: list[str]
    was_right: bool
    is_right: bool


class Learnt(msgspec.Struct, frozen=True):
    folder: FolderName = ""
    made: float = 0.0  # Unix time
    labels: list[str] = []  # those that the base model lacks
    notes: list[str] = []
    outcomes: list[Outcome] = []


class State(Stored):
    base: str = ""  # the checksum of the model that these were learnt on
    current: Learnt = Learnt()
    previous: Learnt | None = None
    labels: list[str] = []  # all that were ever learnt, since a configuration may name them


class LearntModels:
    """Each base model has its own. A daemon follows `state.json`, whoever changes that."""

    def __init__(self, clips: Path, base: Model) -> None:
        self.clips, self.base = clips, base
        folder = base.folder.resolve()
        # A shipped model's path changes with the installation.
        name = folder.name if folder.parent == shipped_folder("models").resolve() else str(folder)
        self.folder = clips / "learnt" / _digest(name.encode(errors="surrogateescape"))
        self._file = self.folder / "state.json"
        # Stored checksums count a model of format 1 as the format 2 that it is read as.
        stored = msgspec.structs.replace(base.spec.as_stored, format=max(base.spec.format, 2))
        self._base = _digest(msgspec.json.encode(stored))

    def stamp(self) -> int | None:
        """Changes whenever the state does."""
        try:
            return self._file.stat().st_mtime_ns
        except OSError:
            return None

    def state(self) -> State:
        try:
            return read_json(self._file, State) or State()
        except StreamsedError as error:
            log.warning("%s; run `streamsed learn` again", error)
            return State()

    @property
    def outdated(self) -> bool:
        """Whether the base model has changed under a learnt one."""
        state = self.state()
        return bool(state.current.folder) and state.base != self._base

    def in_force(self) -> State:
        """Without what was learnt on another base."""
        state = self.state()
        return state if state.base == self._base else State(base=self._base, labels=state.labels)

    def model(self) -> Model:
        """The one to use. A damaged one must not leave the home unheard."""
        if name := self.in_force().current.folder:
            try:
                return load_model(self.folder / name)
            except StreamsedError:
                log.warning("the learnt model is damaged, and unused; run `streamsed learn` again")
        return self.base

    def use(self, learnt: Learnt) -> None:
        state = self.in_force()
        labels = sorted({*state.labels, *learnt.labels})
        self._write(State(base=self._base, current=learnt, previous=state.current, labels=labels))

    def go_back(self) -> None:
        """Doing so twice changes nothing."""
        state = self.in_force()
        if state.previous is None:
            raise StreamsedError("nothing has been learnt, so there is no model to go back to")
        self._write(msgspec.structs.replace(state, current=state.previous, previous=state.current))

    def use_base(self) -> None:
        """`go_back` undoes this."""
        if self.in_force().current.folder:
            self.use(Learnt(made=time.time()))

    def _write(self, state: State) -> None:
        write_json(self._file, state)
        kept = {learnt.folder for learnt in (state.current, state.previous) if learnt}
        for folder in self.folder.glob("[0-9a-f]*"):
            if folder.name not in kept:
                shutil.rmtree(folder, ignore_errors=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
