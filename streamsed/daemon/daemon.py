"""Starting the threads, watching them, and stopping in good order."""

import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from streamsed.audio.sources.choice import MAX_SOURCES, NamedSource
from streamsed.daemon.control import Control
from streamsed.daemon.monitored_source import MonitoredSource
from streamsed.daemon.systemd import Systemd
from streamsed.daemon.workers import Workers
from streamsed.detection.message_builder import new_run_id
from streamsed.detection.pipeline import Pipeline
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import StreamsedError, UsageError
from streamsed.model.engines.choice import open_engine
from streamsed.model.folder import Model
from streamsed.outputs.dispatch import Dispatcher, OutputQueue
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Output
from streamsed.store.journal import Journal

log = logging.getLogger(__name__)

STUCK_S = 60.0

_STATUS_INTERVAL_S = 1.0
_DRAIN_S = 0.6  # these two keep an exit within 2 s
_OUTPUTS_S = 0.9
_LOSS_LINES: dict[Literal["dropped", "missed"], str] = {
    "dropped": "dropped {:.1f} s of audio from {}; if this goes on, the machine is too busy",
    # A capture thread that gets too little CPU cannot be told from a poor connection.
    "missed": "{:.1f} s of audio from {} never arrived; if this goes on, the connection is poor "
    "or the machine is too busy",
}


class Daemon:
    """`run` blocks. `stop` and `call_soon` are safe in any thread and in a signal handler."""

    def __init__(self, settings: LayeredSettings, sources: Sequence[NamedSource]) -> None:
        if len(sources) > MAX_SOURCES:
            raise UsageError(
                f"one daemon takes up to {MAX_SOURCES} sources; spread them over several"
            )
        self.settings, model = settings, settings.model
        self.source_names, self.live = [named.name for named in sources], sources[0].source.live
        self.control = Control(settings, self.source_names, self._apply, self.live)
        self.journal = Journal(new_run_id())
        self._dispatcher = Dispatcher(self.journal)
        self._slice_samples = model.spec.slice_samples
        # Unlike Event.set, SimpleQueue.put is safe in a signal handler.
        self._requests: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        engine = open_engine(model, settings.config.compute, len(sources))
        self._workers = Workers(
            engine.max_slices, self._slice_samples, len(sources), partial(self._requests.put, None)
        )
        self._sources = [
            MonitoredSource(
                named,
                Pipeline(model, engine, self.control.rulebooks[named.name], slot),
                self._dispatcher,
                self._workers.mark_ready,
            )
            for slot, named in enumerate(sources)
        ]
        self._stopping = False
        self._stop_capture = threading.Event()
        self._failure: str | None = None
        self._threads: list[threading.Thread] = []
        self._systemd = Systemd()
        self._summary = ""
        self._log = RateLimitedLog(log)

    def add_output(self, output: Output) -> None:
        self._dispatcher.queues.append(OutputQueue(output))

    def dropped_messages(self) -> int:
        return sum(output_queue.dropped for output_queue in self._dispatcher.queues)

    def stop(self) -> None:
        self._stopping = True
        self._requests.put(None)

    def call_soon(self, action: Callable[[], object]) -> None:
        """Have the thread in `run` do this."""
        self._requests.put(action)

    def _apply(self, source: str, model: Model, rulebook: Rulebook) -> None:
        pipeline = self._sources[self.source_names.index(source)].pipeline
        pipeline.model, pipeline.rulebook = model, rulebook

    def start_thread(self, name: str, work: Callable[[], None]) -> threading.Thread:
        """Its crash ends the daemon, which would otherwise go on deaf."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._failure = (
                    f"the {name} crashed ({type(error).__name__}: {error}); "
                    "restart streamsed, and report this"
                )
                self.stop()

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    @property
    def failed_sources(self) -> list[str]:
        return [source.name for source in self._sources if source.capture.failed]

    @property
    def lingers(self) -> bool:
        """Whether a thread is still stuck in a library, which can hang a normal exit."""
        return any(thread.is_alive() for thread in self._threads) or not all(
            output_queue.join(0) for output_queue in self._dispatcher.queues
        )

    def run(self, may_begin: Callable[[], bool] = lambda: True, stay: bool = False) -> None:
        """Until `stop` or, without `stay`, every source's end. Capture waits for `may_begin`."""
        self._threads += [
            self.start_thread("feature worker", self._workers.extract_features),
            self.start_thread("inference worker", self._workers.infer),
        ]
        try:
            self._beat()
            self._supervise(may_begin, poll_s=0.05)
            if not self._stopping:
                for source in self._sources:
                    self._threads.append(
                        self.start_thread(
                            f"capture thread of {source.name}",
                            partial(source.capture.run, self._stop_capture),
                        )
                    )
                self._systemd.notify("READY=1")
            self._supervise(lambda: not stay and self._all_ended(), poll_s=_STATUS_INTERVAL_S)
        finally:
            self._shut_down()
        if self._failure:
            raise StreamsedError(self._failure)

    def _all_ended(self) -> bool:
        return all(source.ended for source in self._sources)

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
                    self._failure, self._stopping = (
                        "a worker hangs; restart streamsed, and report this",
                        True,
                    )
                elif self._systemd.watchdog_s and not stuck_beats:
                    self._systemd.notify("WATCHDOG=1")

    def _beat(self) -> None:
        self.control.follow_hours()
        for source in self._sources:
            source.publish_status()
        for counter, line in _LOSS_LINES.items():
            lost = {s.name: lost_s for s in self._sources if (lost_s := s.take_lost_s(counter))}
            if lost:
                where = next(iter(lost)) if len(lost) == 1 else f"{len(lost)} sources"
                self._log.write(logging.WARNING, line.format(sum(lost.values()), where))
        states = Counter(source.capture.state[0] for source in self._sources)
        if (
            summary := ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
        ) != self._summary:
            self._summary = summary
            self._systemd.notify(f"STATUS={summary}")

    def _shut_down(self) -> None:
        self._systemd.notify("STOPPING=1")
        self._stop_capture.set()
        for source in self._sources:
            source.ring.close("shutdown", keep=2 * self._slice_samples)
        deadline = time.monotonic() + _DRAIN_S
        while not self._all_ended() and not self._failure and time.monotonic() < deadline:
            time.sleep(0.005)
        self._workers.close()
        for source in self._sources:
            source.abandon("error" if self._failure else "shutdown")
            source.publish_status()
        self.close_outputs()
        deadline = time.monotonic() + 0.1
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def close_outputs(self) -> None:
        deadline = time.monotonic() + _OUTPUTS_S
        for output_queue in self._dispatcher.queues:
            output_queue.finish()
        for output_queue in self._dispatcher.queues:
            # When a replay simply ends, a slow reader of its results still gets them all.
            while (
                not output_queue.join(deadline - time.monotonic())
                and output_queue.output.patient
                and not self._stopping
            ):
                deadline = time.monotonic() + 0.1
