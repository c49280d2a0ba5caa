"""Starting the threads, changing them while they run, watching them, and stopping in good order."""

import contextlib
import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

from streamsed.alerts.matching import context_of, never_sent, open_recipients, unmatched_alerts
from streamsed.alerts.service import Alerts
from streamsed.audio.sources.choice import NamedSource
from streamsed.config.settings_files import read_settings_text
from streamsed.daemon.health import Health, problems_of
from streamsed.daemon.monitored_source import MonitoredSource
from streamsed.daemon.outputs import Outputs
from streamsed.daemon.sources import Sources
from streamsed.daemon.systemd import Systemd
from streamsed.daemon.workers import Workers
from streamsed.detection.pipeline import Pipeline
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import StreamsedError, UsageError
from streamsed.model.folder import Model
from streamsed.outputs.dispatch import Dispatcher
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Failure, Output, Removed
from streamsed.plumbing.timer import Chore, Timer
from streamsed.store.identity import Identity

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
        given: Sequence[NamedSource],
        alerts: Alerts,
        dispatcher: Dispatcher,
        identity: Identity | None = None,
    ) -> None:
        """It has the `given` sources besides its configuration's. Its events go to `alerts` and
        `dispatcher`, and so do the incidents of `alerts`."""
        self.settings, self.identity = settings, identity
        self.given_sources = [named.name for named in given]
        self.live = all(named.source.live for named in given)
        self.alerts, self._dispatcher, self.journal = alerts, dispatcher, dispatcher.journal
        self.health = Health((), time.monotonic(), self.live)
        self.rulebooks: dict[str, Rulebook] = {}  # by source
        self._sources = Sources(settings, given, self._monitored)
        self.outputs, self._timers = Outputs(self, dispatcher), list[Timer]()
        self.checks: list[Callable[[], Sequence[Failure]]] = []  # which health asks
        self._slice_samples = settings.model.spec.slice_samples
        # Unlike Event.set, SimpleQueue.put is safe in a signal handler.
        self._requests: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._workers = Workers(
            self._sources.scorer.engine.max_slices,
            self._slice_samples,
            len(given) + len(settings.sources),
            partial(self._requests.put, None),
        )
        self.checks.append(self._workers.tagging.failures)
        self._changing = threading.RLock()
        self._stopping = self._is_capturing = False
        self._failure: str | None = None
        self._threads: list[threading.Thread] = []
        self._systemd, self._summary, self._log = Systemd(), "", RateLimitedLog(log)
        self._checked_minute = 0
        self.apply(settings)

    @property
    def sources(self) -> dict[str, MonitoredSource]:
        return self._sources.all

    @contextlib.contextmanager
    def changing(self) -> Iterator[LayeredSettings]:
        """The present settings, which no other thread changes meanwhile."""
        with self._changing:
            yield self.settings

    def apply(self, settings: LayeredSettings, store: Callable[[], object] = lambda: None) -> None:
        """The one way to change a running daemon: wholly or, with an error, not at all.

        What stays the same loses no audio, no event and no waiting alert. `store` is called once
        all else is known to work, and if it fails, nothing changes either.
        """
        with self._changing, contextlib.ExitStack() as undo:
            if self._stopping and settings is not self.settings:
                raise UsageError("streamsed is stopping, so nothing was changed")
            names = [*self.given_sources, *settings.sources]
            rulebooks = self._rulebooks_now(settings)
            unmatched = unmatched_alerts(settings, rulebooks) if self.live else []
            before = unmatched_alerts(self.settings, self.rulebooks)
            if settings.text != self.settings.text and (new := {*unmatched} - {*before}):
                raise never_sent(min(new))
            recipients = open_recipients(settings, names if self.live else None)
            opened, outputs = self._sources.prepare(settings), self.outputs.prepare(settings, undo)
            store()
            undo.pop_all()

            self.settings = settings
            self.outputs.commit(outputs)
            with self._dispatcher.lock:
                for source in self._sources.stop_others(names, opened):
                    if source.name not in rulebooks:
                        source.publish_status()
                        self._dispatcher.put(Removed(source.name))
                        self.alerts.forget_source(source.name)
                added, self.rulebooks = self._sources.commit(settings, opened, rulebooks), rulebooks
                self.health.set_sources(names, time.monotonic())
                self.health.of_the_settings = problems_of(settings, unmatched)
                sites = {name: settings.site(name) for name in names}
                context = context_of(settings, self.alerts.context.urls)
                self.alerts.configure(recipients, sites, settings.model.spec, context)
            if self._is_capturing:
                self._publish_statuses(added)
                self._start_captures(added)
            if self.identity:
                rooms = sorted(name for name in names if name not in settings.phones)
                self.identity.note(
                    name=settings.config.name, sources=rooms, switches=settings.switches
                )

    def reload(self) -> None:
        """Apply the file as it is now."""
        with self.changing() as settings:
            if settings.path is None:
                raise UsageError("there is nothing to reload; start with --config FILE")
            self.apply(settings.with_text(read_settings_text(settings.path)))
        log.info("reloaded %s", settings.path)
        if unapplied := self.settings.unapplied():
            log.warning("restart streamsed to apply the changes to %s", ", ".join(unapplied))

    def use_model(self, model: Model) -> None:
        """One of the same trunk, so that no audio is dropped."""
        with self.changing() as settings:
            if model.folder != settings.model.folder:
                self.apply(settings.with_model(model))
                log.info("now using the model in %s", model.folder)

    def _follow_hours(self) -> None:
        """Hours begin on the minute. A change that waits for the disk must not hold up the beat."""
        has_hours = any(rulebook.hours for rulebook in self.rulebooks.values())
        minute = int(time.time() // 60)
        if has_hours and minute != self._checked_minute and self._changing.acquire(blocking=False):
            try:
                self._checked_minute = minute
                if self._rulebooks_now(self.settings) != self.rulebooks:
                    self.apply(self.settings)
            finally:
                self._changing.release()

    def _rulebooks_now(self, settings: LayeredSettings) -> dict[str, Rulebook]:
        names = [*self.given_sources, *settings.sources]
        return settings.rulebooks(names, time.time() if self.live else None)

    def _monitored(self, named: NamedSource, pipeline: Pipeline) -> MonitoredSource:
        return MonitoredSource(
            named,
            pipeline,
            self.alerts,
            self._dispatcher,
            self._workers.mark_ready,
            lambda source: self._publish_statuses([source]),
        )

    def _start_captures(self, sources: Sequence[MonitoredSource]) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for source in sources:
            work = partial(source.capture.run, source.stop)
            self._threads.append(self.start_thread(f"capture thread of {source.name}", work))

    def add_output(self, output: Output) -> None:
        self._dispatcher.add(output)

    def add_chore(self, chore: Chore) -> None:
        self._timers.append(Timer(chore))
        self.checks.append(chore.failures)

    def stop(self) -> None:
        self._stopping = True
        self._requests.put(None)

    def call_soon(self, action: Callable[[], object]) -> None:
        """Have the thread in `run` do this."""
        self._requests.put(action)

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
        return [source.name for source in self.sources.values() if source.capture.failed]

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
            self.start_thread("thread for taggers", self._workers.tagging.run),
        ]
        try:
            self._beat()
            self._supervise(may_begin, poll_s=0.05)
            if not self._stopping:
                with self._changing:
                    self._is_capturing = True
                    self._start_captures(list(self.sources.values()))
                self._systemd.notify("READY=1")
            self._supervise(lambda: not stay and self._has_ended(), poll_s=_STATUS_INTERVAL_S)
        finally:
            self._shut_down()
        if self._failure:
            raise StreamsedError(self._failure)

    def _has_ended(self) -> bool:
        """Without any source, it waits for a phone."""
        with self._dispatcher.lock:  # a source that is being replaced has ended for a moment
            return bool(self.sources) and self._all_ended()

    def _all_ended(self) -> bool:
        return all(source.ended for source in self.sources.values())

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
        self._follow_hours()
        self._workers.tagging.watch()
        self._publish_statuses(sources := list(self.sources.values()))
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
                deafness = source.deafness(self._workers.stuck_s)
                self.health.note(source.name, deafness, source.switched_off, now_s)
            failures = self.alerts.failures()
            failures += [failure for check in self.checks for failure in check()]
            failures += [f for queue in self._dispatcher.queues for f in queue.output.failures()]
            self.alerts.report(self.health.problems(failures, now_s))
        for source in sources:
            with self._dispatcher.lock:
                if self.sources.get(source.name) is source:
                    source.publish_status()

    def _shut_down(self) -> None:
        self._systemd.notify("STOPPING=1")
        for timer in self._timers:
            timer.stop()
        for source in self.sources.values():
            source.stop.set()
            source.ring.close("shutdown", keep=2 * self._slice_samples)
        deadline = time.monotonic() + _DRAIN_S
        while not self._all_ended() and not self._failure and time.monotonic() < deadline:
            time.sleep(0.005)
        self._workers.close()
        for source in self.sources.values():
            source.abandon("error" if self._failure else "shutdown")
        self._publish_statuses(list(self.sources.values()))
        self.alerts.leave(lambda: self._stopping)
        self._dispatcher.close(lambda: self._stopping)
        deadline = time.monotonic() + 0.1
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
