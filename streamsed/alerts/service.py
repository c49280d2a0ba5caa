"""The engine in a daemon: its lock, its clock, and a thread for each attempt to send."""

import contextlib
import copy
import itertools
import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import msgspec

from streamsed.alerts import clock
from streamsed.alerts.answers import Question
from streamsed.alerts.engine import Attempt, Engine, Recipient
from streamsed.alerts.health_news import Problem
from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.storage import Saver
from streamsed.alerts.wording import Context, letter_of
from streamsed.messages import Incident, Offset, Onset, Overview, Status, iso_time
from streamsed.model.folder import Spec
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Failure

log = logging.getLogger(__name__)

_TICK_S, _QUICK_TICK_S = 1.0, 0.02
# While an incident sounds, so that a restart can tell how long it was away. And at other times,
# so that a disk which takes no more is found before it is needed.
_SAVE_INTERVAL_S, _PROOF_INTERVAL_S = 10, 60
_LAST_SAVE_S, _LAST_URGENT_S, _LAST_LESSER_S = 2.0, 12.0, 0.2
_MAX_THREADS = 32  # of each recipient's lane, with those that hang beyond their deadline
_MAX_PROBLEMS = 20
_MANY_PARTS = 50  # an incident of dozens of rooms changes all the time, and is saved once a tick


class Alerts:
    """Any thread may call any method. The events that it takes are in order under `lock`."""

    def __init__(
        self,
        engine: Engine,
        publish: Callable[[Incident | Overview], None],
        lock: "threading.RLock",
        context: Context,
        saver: Saver | None,
    ) -> None:
        self._engine, self._board, self.incidents = engine, engine.board, engine.incidents
        self._publish, self._lock, self.context, self._saver = publish, lock, context, saver
        self._problems: Sequence[Problem] = ()
        self._wake, self._sequence = threading.Event(), itertools.count()
        self._threads: Counter[tuple[str, str, bool]] = Counter()
        self._saved_changes, self._saved_at_s, self._rests_until_s = -1, 0.0, 0.0
        self._held_up: set[str] = set()
        self._logs: dict[str, RateLimitedLog] = defaultdict(lambda: RateLimitedLog(log))
        self.overview = self._overview(clock.now())

    def run(self) -> None:
        """Until `leave`."""
        while not self._board.is_leaving:
            with self._lock:
                is_waiting = self._engine.is_waiting_for_rooms(clock.now())
            if self._wake.wait(_QUICK_TICK_S if is_waiting else _TICK_S) or is_waiting:
                self._wake.clear()
                self.tick()

    def push(self, message: Onset | Offset | Status) -> None:
        with self._lock:
            self._engine.push(message, clock.now())
        if not isinstance(message, Status):
            self._wake.set()

    def report(self, problems: Sequence[Problem]) -> None:
        """To be called every second or so. It publishes the overview."""
        with self._lock:
            self._problems = problems
            self.tick(always_publishes=True)

    def tick(self, always_publishes: bool = False) -> None:
        with self._lock:
            messages, attempts = self._engine.step(self._problems, now := clock.now())
            for attempt in attempts:
                self._start(attempt)
            for message in messages:
                self._publish(message)
            if messages or always_publishes:
                self.overview = msgspec.structs.replace(
                    self._overview(now), seq=next(self._sequence)
                )
                self._publish(self.overview)
            self._log_failures()
            self._save(now)
            for (alert, sender), outbox in self._engine.lines.values():
                may_have_a_button = sender.sent or not outbox.notices
                if (
                    sender.has_replies
                    and may_have_a_button
                    and self._engine.awaits_answer(alert.name)
                ):
                    sender.follow_replies(partial(self._awaits_answer, alert.name), self.use_key)

    def failures(self) -> list[Failure]:
        with self._lock:
            return self._engine.failures(clock.now()) + (
                self._saver.failures() if self._saver else []
            )

    def configure(
        self,
        recipients: Sequence[Recipient],
        sites: Mapping[str, str],
        spec: Spec,
        context: Context,
    ) -> None:
        with self._lock:
            self.incidents.sites, self.incidents.spec, self.context = sites, spec, context
            self._engine.set_recipients(recipients, clock.now())

    def begin_drill(self, ticked: Sequence[str] | None) -> None:
        with self._changing():
            self._engine.begin_drill(ticked, clock.now())

    def stop_drill(self) -> None:
        with self._changing():
            self._engine.stop_drill(clock.now())

    def forget_source(self, source: str) -> None:
        with self._lock:
            self._engine.forget_source(source)

    def leave(self, is_hurried: Callable[[], bool] = lambda: True) -> None:
        """Tell everyone of what is unanswered or lost, and try once what has not been tried."""
        with self._changing():
            self._engine.leave(clock.now())
        self._wake.set()
        began_s = time.monotonic()
        while lanes := [is_urgent for (*_, is_urgent), count in [*self._threads.items()] if count]:
            patience_s = _LAST_URGENT_S if any(lanes) else _LAST_LESSER_S
            if is_hurried() and time.monotonic() - began_s > patience_s:
                break
            time.sleep(_QUICK_TICK_S)
        if self._saver:
            with self._lock:
                self._saver.save(self._engine.saved(clock.now()))
            self._saver.close(_LAST_SAVE_S)

    def find(self, reference: str) -> Incident | None:
        """By the id of a question, an incident or an event."""
        with self._lock:
            found = self._board.find(reference)
            return self._board.describe(found[0], None, self._now()) if found else None

    def find_by_key(self, token: str) -> tuple[Incident, str] | None:
        """The incident as it is now, and the same alert's key to that."""
        with self._lock:
            if not (found := self._board.find_key(token)):
                return None
            incident, _, key = found
            message = self._board.describe(incident, None, self._now(), key.is_second)
            return message, incident.questions[-1].key_for(key.alert, key.is_second).token

    def acknowledge(self, reference: str, by: str) -> bool:
        """False if there is no such question, incident or event."""
        with self._changing() as now:
            if found := self._board.find(reference):
                self._board.acknowledge(found[1], by, now)
            return found is not None

    def use_key(self, token: str) -> bool:
        with self._lock:
            if is_answer := self._board.use_key(token, self._now()):
                self._engine.changes += 1
                self.tick(always_publishes=True)
            return is_answer

    def question(self, reference: str, source: str, label: str) -> Question:
        """What a snooze would cover. An event whose incident is forgotten stands for itself."""
        with self._lock:
            found, kinds = self._board.find(reference), self.incidents.spec.alarm_kinds
            return found[1] if found else Question("", kinds.get(label, label), [source])

    def snooze_s(self, kind: str) -> int:
        return self._board.snooze_s(kind)

    def snooze(self, question: Question, by: str) -> None:
        with self._changing() as now:
            self._board.snooze(question, by, now)

    def wake(self, source: str, label: str) -> None:
        with self._changing() as now:
            self._board.wake(source, label, now)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[clock.Now]:
        with self._lock:
            yield self._now()
            self._engine.changes += 1
            self.tick(always_publishes=True)

    def _now(self) -> clock.Now:
        return self._engine.own(clock.now())

    def _overview(self, now: clock.Now) -> Overview:
        incidents, recent = self._board.shown(self._engine.own(now))
        return Overview(
            source="",
            run=self._board.run,
            seq=0,
            time=iso_time(now.unix_s),
            problems=[problem.sentence for problem in self._problems[:_MAX_PROBLEMS]],
            incidents=incidents,
            recent=recent,
            snoozes=self._board.snoozes(self._engine.own(now)),
            name=self.context.name,
            drill=copy.deepcopy(self._engine.drills.last),
        )

    def _awaits_answer(self, alert: str) -> bool:
        with self._lock:
            return self._engine.awaits_answer(alert)

    def _start(self, attempt: Attempt) -> None:
        if self._threads[_lane(attempt)] >= _MAX_THREADS:
            self._engine.finish(attempt, DeliveryError("it never answers"), clock.now())
            return
        self._threads[_lane(attempt)] += 1
        threading.Thread(target=self._attempt, args=[attempt], name="sender", daemon=True).start()

    def _attempt(self, attempt: Attempt) -> None:
        (alert, sender), _, notice, waited_s = attempt
        failure = None
        try:
            if notice.kind == "withdrawn":
                sender.withdraw(notice.id)
            else:
                sender.send(letter_of(notice, waited_s, time.time(), alert.zone, self.context))
        except DeliveryError as error:
            failure = error
        except Exception as error:  # its text could hold the URL
            failure = DeliveryError(f"sending failed ({type(error).__name__})", refused=True)
        with self._lock:
            self._engine.finish(attempt, failure, clock.now())
            self.tick()
            self._threads[_lane(attempt)] -= 1

    def _log_failures(self) -> None:
        causes = {failure.name: failure.cause for failure in self.failures()}
        for name in causes.keys() - self._held_up:
            self._logs[name].write(logging.WARNING, f"{name} is held up: {causes[name]} (retrying)")
        for name in self._held_up - causes.keys():
            self._logs[name].write(logging.INFO, f"{name} gets through again")
        self._held_up = set(causes)

    def _save(self, now: clock.Now) -> None:
        is_sounding = any(each.sounding and each.urgent for each in self.overview.incidents)
        interval_s = _SAVE_INTERVAL_S if is_sounding else _PROOF_INTERVAL_S
        is_stale = now.steady_s - self._saved_at_s > interval_s
        is_due = self._engine.changes != self._saved_changes or is_stale
        if self._saver and is_due and now.steady_s >= self._rests_until_s:
            self._saved_changes, self._saved_at_s = self._engine.changes, now.steady_s
            self._saver.save(self._engine.saved(now))
            is_large = any(len(each.parts) > _MANY_PARTS for each in self.incidents.kept)
            self._rests_until_s = now.steady_s + (_TICK_S if is_large else 0)


def _lane(attempt: Attempt) -> tuple[str, str, bool]:
    return attempt.recipient.alert.name, attempt.recipient.sender.name, attempt.notice.is_urgent
