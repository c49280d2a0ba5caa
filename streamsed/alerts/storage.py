"""Keeping the alerts' state through a restart. Nothing waits for this but the daemon's start."""

import contextlib
import logging
import threading
import time
from collections import deque
from pathlib import Path

import msgspec

from streamsed.alerts import clock
from streamsed.alerts.engine import AlertState, Engine, State
from streamsed.alerts.notices import Notice, Summary
from streamsed.alerts.planning import Alert
from streamsed.errors import StreamsedError
from streamsed.messages import Offset, Onset, unix_time
from streamsed.plumbing.files import read_json, replace_file
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.store.journal import Journal

log = logging.getLogger(__name__)

_RETRY_S = 5
_UNSAVED_S, _MAX_UNSAVED = 5, 1000  # older events were handled, though the disk may not show it


def read_state(path: Path) -> State:
    try:
        return read_json(path, State) or State()
    except StreamsedError as error:
        aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%dT%H%M%S')}")
        with contextlib.suppress(OSError):
            path.rename(aside)
        log.error("%s; it is kept as %s, and what waited in it is not sent", error, aside)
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


class _Unsent(msgspec.Struct):
    message: dict[str, object]
    id: str
    due: float
    began: float


class _Reader(msgspec.Struct):
    unsent: list[_Unsent] = []


def migrate(state: State, journal: Journal, alert: Alert, urgent: list[str]) -> None:
    """Take over what waits for an alert in a history of revision 2: its list, and unread events."""
    place = journal.places.pop(f"alert {alert.name}", None)
    if place is None:
        return
    waiting: list[tuple[Onset | Summary, str, float, float]] = []
    with contextlib.suppress(msgspec.DecodeError):
        for old in msgspec.json.decode(place.state, type=_Reader).unsent:
            if old.message["type"] != "status":  # a source that is still deaf is reported anew
                message = msgspec.convert(old.message, Onset | Summary)
                waiting.append((message, old.id, old.due, old.began))
    for _, message in journal.read_rest_of_start(place):
        if isinstance(message, Onset) and message.label in alert.labels:
            made = unix_time(message.time)
            if alert.hears(message.source) and alert.is_on_at(made):
                waiting.append((message, message.id, made, unix_time(message.onset_time)))
    now = clock.now()
    state.alerts.setdefault(alert.name, AlertState()).waiting["migrated"] = [
        Notice(
            "first" if isinstance(message, Onset) else "summary",
            message,
            notice_id,
            now.steady_s + state.offset_s - (now.unix_s - due),
            began,
            is_urgent=isinstance(message, Onset) and message.label in urgent,
        )
        for message, notice_id, due, began in waiting
    ]


class Saver:
    """Writes the latest content that it was given, on a thread of its own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = self._written = b""
        self._wake, self._closing = threading.Event(), False
        self._log = RateLimitedLog(log)
        self._thread = threading.Thread(target=self._run, name="alerts' state", daemon=True)
        self._thread.start()

    def save(self, content: bytes) -> None:
        self._content = content
        self._wake.set()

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
                self._written = content
            except OSError as error:
                self._log.write(
                    logging.WARNING,
                    f"cannot write {self._path} ({error.strerror}); alerts go on, "
                    "but those that wait would not outlast a restart",
                )
