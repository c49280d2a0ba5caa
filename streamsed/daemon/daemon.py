"""Starting the threads, watching them, and stopping in good order."""

import logging
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal

from streamsed.alerts.service import Alerts
from streamsed.audio.sources.base import Source
from streamsed.audio.sources.browser import MAX_BROWSERS
from streamsed.audio.sources.choice import MAX_SOURCES, NamedSource
from streamsed.daemon.control import Control
from streamsed.daemon.health import MOST_LAG_S, Health
from streamsed.daemon.monitored_source import MonitoredSource
from streamsed.daemon.systemd import Systemd
from streamsed.daemon.workers import Workers
from streamsed.detection.pipeline import Pipeline
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.scorer import Scorer
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import StreamsedError, UsageError
from streamsed.model.engines.choice import open_engine
from streamsed.model.folder import Model
from streamsed.outputs.dispatch import Dispatcher
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Output, Removed

log = logging.getLogger(__name__)

STUCK_S = 60.0

_STATUS_INTERVAL_S = 1.0
_DRAIN_S = 0.5  # an exit takes at most 2 s, unless an alarm has yet to be sent
_LOSS_LINES: dict[Literal["dropped", "missed"], str] = {
    "dropped": "dropped {:.1f} s of audio from {}; if this goes on, the machine is too busy",
    # A capture thread that gets too little CPU cannot be told from a poor connection.
    "missed": "{:.1f} s of audio from {} never arrived; if this goes on, the connection is poor "
    "or the machine is too busy",
}


class Daemon:
    """`run` blocks. `stop` and `call_soon` are safe in any thread and in a signal handler."""

    def __init__(
        self,
        settings: LayeredSettings,
        sources: Sequence[NamedSource],
        alerts: Alerts,
        dispatcher: Dispatcher,
    ) -> None:
        """Its events go to `alerts` and `dispatcher`, and so do the incidents of `alerts`."""
        if len(sources) > MAX_SOURCES:
            raise UsageError(
                f"one daemon takes up to {MAX_SOURCES} sources; spread them over several"
            )
        self.settings, model = settings, settings.model
        self.live = all(named.source.live for named in sources)
        names = [named.name for named in sources]
        self.control = Control(settings, names, self._apply, alerts, self.live)
        self.alerts, self._dispatcher, self.journal = alerts, dispatcher, dispatcher.journal
        self.health = Health(names, time.monotonic(), self.live)
        self._slice_samples = model.spec.slice_samples
        # Unlike Event.set, SimpleQueue.put is safe in a signal handler.
        self._requests: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        slots = len(sources) + (0 if settings.config.web.bind is None else MAX_BROWSERS)
        engine = open_engine(model, settings.config.compute, slots)
        self._scorer = Scorer(model, engine, slots)
        self._free_slots = deque(range(slots))
        self._workers = Workers(
            engine.max_slices, self._slice_samples, len(sources), partial(self._requests.put, None)
        )
        self._sources = {named.name: self._monitored(named) for named in sources}
        self._changing = threading.Lock()  # `_sources` is replaced whole, so reading needs none
        self._stopping = self._is_capturing = False
        self._failure: str | None = None
        self._threads: list[threading.Thread] = []
        self._systemd = Systemd()
        self._summary = ""
        self._log = RateLimitedLog(log)

    @property
    def source_names(self) -> list[str]:
        return list(self.control.sources)

    @property
    def sources(self) -> dict[str, Source]:
        return {name: monitored.source for name, monitored in self._sources.items()}

    def add_source(self, named: NamedSource) -> None:
        """Any thread may call this, and `remove_source`."""
        with self._changing:
            self.control.add_source(named.name)
            self._sources = self._sources | {named.name: (source := self._monitored(named))}
            with self._dispatcher.lock:
                self.health.add(named.name, time.monotonic())
            self._publish_statuses([source])
            if self._is_capturing:
                self._start_capture(source)

    def remove_source(self, name: str) -> None:
        with self._changing:
            source = self._sources[name]
            source.stop.set()
            source.abandon("source_lost")
            source.ring.close("source_lost", keep=0)
            with self._dispatcher.lock:
                self.health.remove(name)
            self._publish_statuses([source])
            self.control.remove_source(name)
            with self._dispatcher.lock:
                self._sources = {key: each for key, each in self._sources.items() if key != name}
                self._dispatcher.put(Removed(name))
                self.alerts.forget_source(name)
            self._free_slots.append(source.pipeline.slot)

    def _monitored(self, named: NamedSource) -> MonitoredSource:
        return MonitoredSource(
            named,
            Pipeline(self._scorer, self.control.rulebooks[named.name], self._free_slots.popleft()),
            self.alerts,
            self._dispatcher,
            self._workers.mark_ready,
            lambda source: self._publish_statuses([source]),
        )

    def _start_capture(self, source: MonitoredSource) -> None:
        work = partial(source.capture.run, source.stop)
        self._threads.append(self.start_thread(f"capture thread of {source.name}", work))

    def add_output(self, output: Output) -> None:
        self._dispatcher.add(output)

    def dropped_messages(self) -> int:
        return sum(output_queue.dropped for output_queue in self._dispatcher.queues)

    def stop(self) -> None:
        self._stopping = True
        self._requests.put(None)

    def call_soon(self, action: Callable[[], object]) -> None:
        """Have the thread in `run` do this."""
        self._requests.put(action)

    def _apply(self, model: Model, rulebooks: Mapping[str, Rulebook]) -> None:
        self._scorer.model = model
        for source, rulebook in rulebooks.items():
            if monitored := self._sources.get(source):
                monitored.pipeline.rulebook = rulebook

    def start_thread(self, name: str, work: Callable[[], None]) -> threading.Thread:
        """Its crash ends the daemon, which would otherwise go on deaf."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._crash(name, error)

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    def fail(self, cause: str) -> None:
        """End with an exit code that makes systemd start it again."""
        self._failure = cause
        self.stop()

    def _crash(self, name: str, error: Exception) -> None:
        cause = f"{type(error).__name__}: {error}"
        self.fail(f"the {name} crashed ({cause}); restart streamsed, and report this")

    @property
    def failed_sources(self) -> list[str]:
        return [source.name for source in self._sources.values() if source.capture.failed]

    @property
    def lingers(self) -> bool:
        """Whether a thread is still stuck in a library, which can hang a normal exit."""
        return any(thread.is_alive() for thread in self._threads) or not all(
            output_queue.join(0) for output_queue in self._dispatcher.queues
        )

    def run(self, may_begin: Callable[[], bool] = lambda: True, stay: bool = False) -> None:
        """Until `stop` or, without `stay`, every source's end. Capture waits for `may_begin`."""
        self._threads += [
            self.start_thread("thread for alerts", self.alerts.run),
            self.start_thread("feature worker", self._workers.extract_features),
            self.start_thread("inference worker", self._workers.infer),
        ]
        try:
            self._beat()
            self._supervise(may_begin, poll_s=0.05)
            if not self._stopping:
                with self._changing:
                    self._is_capturing = True
                    for source in self._sources.values():
                        self._start_capture(source)
                self._systemd.notify("READY=1")
            self._supervise(lambda: not stay and self._has_ended(), poll_s=_STATUS_INTERVAL_S)
        finally:
            self._shut_down()
        if self._failure:
            raise StreamsedError(self._failure)

    def _has_ended(self) -> bool:
        """Without any source, it waits for a phone."""
        with self._changing:
            return bool(self._sources) and self._all_ended()

    def _all_ended(self) -> bool:
        return all(source.ended for source in self._sources.values())

    def _supervise(self, done: Callable[[], bool], poll_s: float) -> None:
        interval_s = min(_STATUS_INTERVAL_S, self._systemd.watchdog_s / 2 or _STATUS_INTERVAL_S)
        beat_at = time.monotonic() + interval_s
        stuck_beats = 0
        while not self._stopping and not done():
            try:
                if request := self._requests.get(
                    timeout=max(0.0, min(poll_s, beat_at - time.monotonic()))
                ):
                    request()
            except queue.Empty:
                pass
            if time.monotonic() >= beat_at:
                beat_at = max(beat_at + interval_s, time.monotonic() + interval_s / 2)
                self._beat()
                # Counted in beats, so that a suspended process is not taken for a stuck one.
                stuck_beats = stuck_beats + 1 if self._workers.stuck_s > 2 * interval_s else 0
                if stuck_beats * interval_s > STUCK_S:
                    self.fail("a worker hangs; restart streamsed, and report this")
                elif self._systemd.watchdog_s and not stuck_beats:
                    self._systemd.notify("WATCHDOG=1")

    def _beat(self) -> None:
        self.control.follow_hours()
        self._publish_statuses(sources := list(self._sources.values()))
        for source in filter(MonitoredSource.has_stalled, sources):
            self._workers.mark_ready(source)
        for counter, line in _LOSS_LINES.items():
            lost = {s.name: lost_s for s in sources if (lost_s := s.take_lost_s(counter))}
            if lost:
                where = next(iter(lost)) if len(lost) == 1 else f"{len(lost)} sources"
                self._log.write(logging.WARNING, line.format(sum(lost.values()), where))
        states = Counter(source.capture.state[0] for source in sources)
        if (
            summary := ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
        ) != self._summary:
            self._summary = summary
            self._systemd.notify(f"STATUS={summary}")

    def _publish_statuses(self, sources: Sequence[MonitoredSource]) -> None:
        """Any thread may call this."""
        with self._dispatcher.lock:
            now_s = time.monotonic()
            for source in sources:
                self.health.note(source.name, self._deafness(source), source.switched_off, now_s)
            failures = self.alerts.failures() + self.control.failures()
            failures += [f for queue in self._dispatcher.queues for f in queue.output.failures()]
            self.alerts.report(self.health.problems(failures, now_s))
        for source in sources:
            with self._dispatcher.lock:
                if self._sources.get(source.name) is source:
                    source.publish_status()

    def _deafness(self, source: MonitoredSource) -> str:
        """Why it is not heard, if it is not."""
        state, detail = source.state
        if state != "listening":
            return detail.rstrip(".") or {"ended": "its input has ended"}.get(
                state, f"it is {state}"
            )
        # A pipe may run ahead, and loses nothing by that.
        is_behind = self._workers.stuck_s > MOST_LAG_S or not source.waits
        return "the machine cannot keep up" if is_behind and source.lag_s > MOST_LAG_S else ""

    def _shut_down(self) -> None:
        self._systemd.notify("STOPPING=1")
        for source in self._sources.values():
            source.stop.set()
            source.ring.close("shutdown", keep=2 * self._slice_samples)
        deadline = time.monotonic() + _DRAIN_S
        while not self._all_ended() and not self._failure and time.monotonic() < deadline:
            time.sleep(0.005)
        self._workers.close()
        for source in self._sources.values():
            source.abandon("error" if self._failure else "shutdown")
        self._publish_statuses(list(self._sources.values()))
        self.alerts.leave(lambda: self._stopping)
        self._dispatcher.close(lambda: self._stopping)
        deadline = time.monotonic() + 0.1
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
