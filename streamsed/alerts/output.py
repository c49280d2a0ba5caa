"""The engine in a daemon: its lock, its clock, and a thread for each attempt to send."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from streamsed.alerts import clock
from streamsed.alerts.engine import Attempt, Engine
from streamsed.alerts.health_news import Problem
from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.planning import Alert
from streamsed.alerts.senders.base import Sender
from streamsed.alerts.storage import Saver
from streamsed.alerts.wording import PageUrls, letter_of
from streamsed.messages import Edge, Incident, Offset, Onset, Status
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Failure, Item, Output, Removed

log = logging.getLogger(__name__)

_TICK_S, _QUICK_TICK_S = 0.5, 0.02
_SAVE_INTERVAL_S = 10  # while an incident sounds, so that a restart can tell how long it was away
_LAST_SAVE_S = 2.0
_MAX_THREADS = 32  # of each recipient's lane, with those that hang beyond their deadline


class View(NamedTuple):
    """What other threads may read, without a lock."""

    incidents: Sequence[Incident] = ()  # the open ones, but for speech and music
    snoozes_s: Mapping[str, Mapping[str, float]] = {}  # what is left, by site and family
    failures: Sequence[Failure] = ()
    recent: Sequence[Incident] = ()  # those that have ended in the last minutes, unanswered


class Alerts(Output):
    """Any thread may call any of its methods."""

    name = "alerts"
    takes = (Edge, Status, Removed)
    patient = vital = True
    closing_stage = 0  # its last incidents go to the others
    tick_s = _TICK_S

    def __init__(
        self,
        engine: Engine,
        senders: Sequence[tuple[Alert, Sender]],
        problems: Callable[[], Sequence[Problem]],
        publish: Callable[[Incident], None],
        urls: PageUrls,
        saver: Saver | None,
        everyday: Container[str],
    ) -> None:
        """`senders` are in the order of the engine's recipients."""
        self._engine, self._senders, self._urls, self._saver = engine, senders, urls, saver
        self._problems, self._publish, self._everyday = problems, publish, everyday
        self.snooze_s = engine.incidents.snooze_s
        self.view = View()
        self.titles: Mapping[str, str] = {}  # by label
        self._lock = threading.RLock()
        self._threads: Counter[tuple[int, bool]] = Counter()
        self._saved_changes, self._saved_at_s = -1, 0.0
        self._held_up: set[str] = set()
        self._logs = {alert.name: RateLimitedLog(log) for alert, _ in senders}

    @property
    def sites(self) -> Mapping[str, str]:
        return self._engine.incidents.sites

    def add_source(self, source: str, site: str) -> None:
        with self._lock:
            self._engine.incidents.sites = {**self.sites, source: site}

    def send(self, item: Item) -> None:
        assert isinstance(item, Onset | Offset | Status | Removed)
        with self._lock:
            if isinstance(item, Removed):
                self._engine.forget_source(item.source)
            else:
                self._engine.push(item, clock.now())

    def tick(self) -> None:
        with self._lock:
            engine, now = self._engine, clock.now()
            messages, attempts = engine.step(self._problems(), now)
            for attempt in attempts:
                self._start(attempt)
            failures = engine.failures(now)
            self.view = View(
                [each for each in engine.open_incidents(now) if each.label not in self._everyday],
                engine.snoozes_s(now),
                [Failure(f"alert {name}", *failure) for name, failure in failures.items()],
                [each for each in engine.recent_incidents(now) if each.label not in self._everyday],
            )
            for message in messages:
                self._publish(message)
            self.tick_s = _QUICK_TICK_S if engine.is_waiting_for_rooms(now) else _TICK_S
            self._log_failures(failures)
            self._save(now)
            for alert, sender in self._senders:
                if sender.has_replies and engine.awaits_answer(alert.name):
                    sender.follow_replies(partial(self._awaits_answer, alert.name), self.use_key)

    def failures(self) -> Sequence[Failure]:
        return self.view.failures

    def close(self) -> None:
        """What has not been tried yet is tried once."""
        with self._lock:
            self._engine.stop_waiting_for_rooms()
            self.tick()
        while self._engine.is_busy:
            time.sleep(_QUICK_TICK_S)
            self.tick()
        if self._saver:
            with self._lock:
                self._saver.save(self._engine.saved(clock.now()))
            self._saver.close(_LAST_SAVE_S)

    def find(self, incident_or_event: str) -> Incident | None:
        with self._lock:
            incident = self._engine.find(incident_or_event)
            return self._engine.describe(incident, None, clock.now()) if incident else None

    def find_by_key(self, key: str) -> Incident | None:
        with self._lock:
            found = self._engine.find_by_key(key)
            return self.find(found[0].id) if found else None

    def acknowledge(self, incident_or_event: str, by: str) -> bool:
        """False if there is no such incident."""
        with self._lock:
            if incident := self._engine.find(incident_or_event):
                self._engine.incidents.acknowledge(incident, by)
                self.tick()
            return incident is not None

    def use_key(self, key: str) -> bool:
        with self._lock:
            found = self._engine.find_by_key(key)
            return found is not None and self.acknowledge(found[0].id, found[1])

    def snooze(self, source: str, label: str, by: str) -> None:
        with self._lock:
            self._engine.snooze(source, label, by, clock.now())
            self.tick()

    def wake(self, source: str, label: str) -> None:
        with self._lock:
            self._engine.wake(source, label, clock.now())
            self.tick()

    def _awaits_answer(self, alert: str) -> bool:
        with self._lock:
            return self._engine.awaits_answer(alert)

    def _start(self, attempt: Attempt) -> None:
        lane = attempt.recipient, attempt.notice.is_urgent
        if self._threads[lane] >= _MAX_THREADS:
            self._engine.finish(attempt, DeliveryError("it never answers"), clock.now())
            return
        self._threads[lane] += 1
        threading.Thread(target=self._attempt, args=[attempt], name="sender", daemon=True).start()

    def _attempt(self, attempt: Attempt) -> None:
        alert, sender = self._senders[attempt.recipient]
        failure = None
        try:
            sender.send(
                letter_of(
                    attempt.notice,
                    attempt.waited_s,
                    time.time(),
                    alert.zone,
                    self._urls,
                    self.titles,
                )
            )
        except DeliveryError as error:
            failure = error
        except Exception as error:  # its text could hold the URL
            failure = DeliveryError(f"sending failed ({type(error).__name__})", refused=True)
        with self._lock:
            self._threads[attempt.recipient, attempt.notice.is_urgent] -= 1
            self._engine.finish(attempt, failure, clock.now())
            self.tick()

    def _log_failures(self, failures: Mapping[str, tuple[float, str]]) -> None:
        for name in failures.keys() - self._held_up:
            line = f"alert {name} is held up: {failures[name][1]} (retrying)"
            self._logs[name].write(logging.WARNING, line)
        for name in self._held_up - failures.keys():
            self._logs[name].write(logging.INFO, f"alert {name} gets through again")
        self._held_up = set(failures)

    def _save(self, now: clock.Now) -> None:
        is_sounding = any(each.sounding and each.urgent for each in self.view.incidents)
        is_stale = is_sounding and now.steady_s - self._saved_at_s > _SAVE_INTERVAL_S
        if self._saver and (self._engine.changes != self._saved_changes or is_stale):
            self._saved_changes, self._saved_at_s = self._engine.changes, now.steady_s
            self._saver.save(self._engine.saved(now))
