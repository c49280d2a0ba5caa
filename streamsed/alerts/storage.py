"""Keeping the alerts' state through a restart. Nothing waits for this but the daemon's start."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path

import msgspec

from streamsed.alerts import clock
from streamsed.alerts.engine import Engine, State
from streamsed.alerts.migrations import from_version_1
from streamsed.messages import Offset, Onset, unix_time
from streamsed.plumbing.files import Stored, replace_file
from streamsed.plumbing.output import Failure
from streamsed.store.journal import Journal

log = logging.getLogger(__name__)

_RETRY_S, _FAILING_S = 5, 10
_UNSAVED_S, _MAX_UNSAVED = 5, 1000  # older events were handled, though the disk may not show it
_UNREADABLE = (OSError, ValueError, LookupError, TypeError)


def decode_state(content: bytes | None, sites: Mapping[str, str]) -> State:
    if content is None:
        return State()
    version = msgspec.json.decode(content, type=Stored).version
    if version > State().version:
        raise ValueError("it was written by a newer streamsed")
    if version == 1:
        return from_version_1(msgspec.json.decode(content), sites)
    return msgspec.json.decode(content, type=State)


def read_state(path: Path, sites: Mapping[str, str]) -> State:
    try:
        return decode_state(path.read_bytes() if path.exists() else None, sites)
    except _UNREADABLE as error:
        aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%dT%H%M%S')}")
        with contextlib.suppress(OSError):
            path.rename(aside)
        lost = f"it is kept as {aside}, and what waited in it is not sent"
        log.error("%s cannot be read (%s); %s", path, error, lost)
        return State()


def catch_up(engine: Engine, state: State, journal: Journal) -> None:
    """Take the events that reached the history just before a kill, and not the alerts' state."""
    missed: deque[Onset | Offset] = deque(maxlen=_MAX_UNSAVED)
    position = state.journal_position
    while position and (entries := journal.read(position)):
        missed += (message for _, message in entries if message.source in engine.incidents.sites)
        position = entries[-1].position
    onsets_s = [unix_time(message.time) for message in missed if isinstance(message, Onset)]
    now = clock.now()
    for message in missed:
        made_s = min(unix_time(message.time), now.unix_s)
        if isinstance(message, Offset) or made_s > min(onsets_s[-1], now.unix_s) - _UNSAVED_S:
            engine.push(message, clock.Now(now.steady_s - (now.unix_s - made_s), made_s))
    state.journal_position = journal.last


class Saver:
    """Writes the latest content that it was given, on a thread of its own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = self._written = b""
        self._wake, self._closing = threading.Event(), False
        self._unwritten_since_s: float | None = None
        self._cause = ""
        self._thread = threading.Thread(target=self._run, name="alerts' state", daemon=True)
        self._thread.start()

    def save(self, content: bytes) -> None:
        self._content = content
        self._unwritten_since_s = self._unwritten_since_s or time.monotonic()
        self._wake.set()

    def failures(self) -> list[Failure]:
        waited_s = time.monotonic() - (self._unwritten_since_s or time.monotonic())
        if not self._cause and (waited_s < _FAILING_S or self._content is self._written):
            return []
        cause = f"cannot write {self._path} ({self._cause or 'the disk does not answer'})"
        return [Failure("saving", waited_s, f"{cause}, so a restart would lose an alarm", 0)]

    def close(self, timeout_s: float) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(timeout_s)

    def _run(self) -> None:
        closing = False
        while not closing:
            self._wake.wait(None if self._content is self._written else _RETRY_S)
            self._wake.clear()
            closing, content = self._closing, self._content
            try:
                if content is not self._written:
                    self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    replace_file(self._path, content, private=True)
                self._written, self._cause, self._unwritten_since_s = content, "", None
            except OSError as error:
                self._cause = error.strerror or "it failed"
