"""A daemon's one identity: a folder under its name, with all that it keeps between starts.

A daemon without a name is known by its configuration file, and one without a file by its command
line.
"""

import contextlib
import hashlib
import itertools
import json
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from filelock import FileLock, Timeout

from streamsed.config.paths import data_folder
from streamsed.config.schema import SwitchState
from streamsed.errors import StreamsedError
from streamsed.plumbing.files import Stored, read_json_or_new, write_json
from streamsed.plumbing.names import as_name

_RECORD, _LOCK = "daemon.json", "lock"
_SURVEY_S = 5  # another daemon holds the survey's lock only for a moment


class Record(Stored):
    id: str = ""  # under which the history has its journal
    name: str = ""
    config_file: str = ""
    command_line: str = ""  # a checksum of its sources and its --notify
    sources: list[str] = []
    endpoint: str = ""
    node: str = ""  # on an MQTT broker, unless the configuration gives one
    switches: dict[str, SwitchState] = {}  # by source
    keeps_clips: bool = False


class _Found(NamedTuple):
    folder: Path
    record: Record
    is_alive: bool


class Identity:
    """It holds the folder's lock for as long as its process lives. Any thread may call this."""

    def __init__(
        self,
        name: str = "",
        config_file: Path | None = None,
        sources: Sequence[str] = (),
        command_line: Sequence[Sequence[str | None]] = ((), ()),
    ) -> None:
        """`command_line` has the names of the sources that it gives, and its --notify URLs."""
        file = str(config_file.resolve()) if config_file else ""
        wanted = Record(name=name, config_file=file, sources=[*sources])
        wanted.command_line = _checksum(command_line)
        self._writing = threading.Lock()
        with _survey() as found:
            _refuse_a_second(wanted, [each.record for each in found if each.is_alive])
            own = _earlier(wanted, [each for each in found if not each.is_alive])
            # The first is what release 0.3 called this daemon, so its journal goes on.
            ids = (
                _checksum([[[file] if file else [], *command_line], n]) for n in itertools.count()
            )
            taken = {each.record.id for each in found}
            self.record = own.record if own else Record(id=next(i for i in ids if i not in taken))
            others = {each.folder for each in found if each is not own and each.record.id}
            self.folder = _free_folder(name or f"unnamed-{self.record.id}", others)
            try:
                if own:
                    own.folder.rename(self.folder)
            except OSError:
                self.folder = own.folder if own else self.folder
            self._lock = FileLock(self.folder / _LOCK, thread_local=False)
            # A disk that fails must not stop the listening. Saving the alerts reports it.
            with contextlib.suppress(OSError):
                self.folder.mkdir(mode=0o700, exist_ok=True)
                self._lock.acquire(0)
            known_by = ("name", "config_file", "command_line", "sources")
            self.note(**{field: getattr(wanted, field) for field in known_by})

    def keep(self, **fields: Any) -> None:
        """Change the record. Raises OSError if that will not outlast a restart."""
        with self._writing:
            self.record = msgspec.structs.replace(self.record, **fields)
            write_json(self.folder / _RECORD, self.record)

    def note(self, **fields: Any) -> None:
        """As `keep`, for what the next start can do without."""
        if any(getattr(self.record, name) != value for name, value in fields.items()):
            with contextlib.suppress(OSError):
                self.keep(**fields)

    def take_over(self, earlier: Path, name: str) -> Path:
        """The file of this name in its folder. Release 0.3 had it at `earlier`."""
        path = self.folder / name
        with contextlib.suppress(OSError):
            if earlier.exists() and not path.exists():
                path.touch(0o600)
                path.write_bytes(earlier.read_bytes())
                earlier.unlink()
        return path

    def release(self) -> None:
        self._lock.release()


def living_daemons() -> list[Record]:
    with _survey() as found:
        return [each.record for each in found if each.is_alive]


def _root() -> Path:
    return data_folder() / "daemons"


@contextlib.contextmanager
def _survey() -> Iterator[list[_Found]]:
    """One at a time, or two daemons could choose one folder, or take a probe for its owner."""
    with contextlib.ExitStack() as held:
        found = []
        with contextlib.suppress(OSError):
            for folder in (data_folder(), _root()):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            held.enter_context(FileLock(_root() / f".{_LOCK}").acquire(_SURVEY_S))
        with contextlib.suppress(OSError):
            for path in sorted(
                _root().glob(f"*/{_RECORD}"), key=lambda path: -path.stat().st_mtime
            ):
                found.append(
                    _Found(path.parent, read_json_or_new(path, Record), _is_held(path.parent))
                )
        yield found


def _is_held(folder: Path) -> bool:
    try:
        with FileLock(folder / _LOCK).acquire(0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def _refuse_a_second(wanted: Record, living: Sequence[Record]) -> None:
    """Both would alert, and an answer to one would not stop the other."""
    for other in living:
        if wanted.name and other.name == wanted.name:
            raise StreamsedError(
                f"a streamsed named {wanted.name!r} is running already; stop that one, or give "
                "this one's configuration another name"
            )
        is_same_file = wanted.config_file and other.config_file == wanted.config_file
        is_same_home = other.command_line == wanted.command_line or {*other.sources} & {
            *wanted.sources
        }
        if is_same_file and is_same_home:
            raise StreamsedError(
                f"another streamsed is running with {wanted.config_file} already; stop that one, "
                "or give this one a configuration of its own"
            )


def _earlier(wanted: Record, free: Sequence[_Found]) -> _Found | None:
    """The folder that this daemon had at its last start. `free` has the newest first."""

    def likeness(record: Record) -> int:
        if wanted.name and record.name == wanted.name:
            return 4
        if record.config_file == wanted.config_file and record.command_line == wanted.command_line:
            return 3
        if not (wanted.config_file and record.config_file):
            return 0
        if record.config_file == wanted.config_file:
            return 2
        has_same_rooms = record.sources == wanted.sources or {*record.sources} & {*wanted.sources}
        has_moved = not record.name and has_same_rooms and not Path(record.config_file).exists()
        return 1 if has_moved else 0

    alike = [each for each in free if each.record.id and likeness(each.record)]
    return max(alike, key=lambda each: likeness(each.record), default=None)


def _free_folder(name: str, taken: set[Path]) -> Path:
    stem = as_name(name)[:60]
    folders = (_root() / (f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    return next(folder for folder in folders if folder not in taken)


def _checksum(description: object) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()[:16]
