"""The feature worker and the inference worker, which all sources share."""

import queue
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from streamsed.audio.ring import Break
from streamsed.daemon.monitored_source import MonitoredSource
from streamsed.daemon.tagging import Tagging
from streamsed.detection.pipeline import Batch, Pipeline, batched, infer
from streamsed.units import SAMPLE_RATE, Floats

_MANY_SOURCES = 6
_GATHER_S_PER_SOURCE, _LONGEST_GATHER_S = 0.0006, 0.05


class _Arrival(NamedTuple):
    source: MonitoredSource
    samples: Floats | None  # for outputs that record
    is_last: bool


class _Round(NamedTuple):
    arrivals: dict[Pipeline, _Arrival]
    batches: list[Batch]


class Workers:
    """Sources that are ready together go through the network as one batch.

    Only one round waits between the two threads. When the network falls behind, audio gathers in
    the rings, and the next rounds take it in larger and cheaper pieces.
    """

    def __init__(
        self, max_slices: int, slice_samples: int, sources: int, on_source_end: Callable[[], None]
    ) -> None:
        self._max_slices, self._slice_samples = max_slices, slice_samples
        self.tagging = Tagging(on_source_end)
        # Simple queues and bare locks, which are written in C: a Condition is Python.
        self._ready: queue.SimpleQueue[MonitoredSource | None] = queue.SimpleQueue()
        self._queued: set[MonitoredSource] = set()  # which bounds `_ready`
        self._rounds: queue.SimpleQueue[_Round | None] = queue.SimpleQueue()
        self._round_waiting = threading.Lock()  # held while there is one in `_rounds`
        self._closed = False
        # Many sources are seldom ready at once. A short wait fills a batch; a few need none.
        gather_s = min(_GATHER_S_PER_SOURCE * sources, _LONGEST_GATHER_S)
        self._gather_s = gather_s if sources >= _MANY_SOURCES else 0.0
        self._busy_since: dict[str, float] = {}

    def mark_ready(self, source: MonitoredSource) -> None:
        if source not in self._queued:
            self._queued.add(source)
            self._ready.put(source)

    def close(self) -> None:
        self._closed = True
        self._ready.put(None)
        self.tagging.close()

    @property
    def stuck_s(self) -> float:
        """How long the slower worker has been at its present round."""
        return time.monotonic() - min(list(self._busy_since.values()), default=time.monotonic())

    def extract_features(self) -> None:
        while sources := self._ready_sources():
            self._busy_since["features"] = time.monotonic()
            # Each source's share shrinks as more are waiting, which keeps a round short.
            share = max(self._max_slices // len(sources), min(8, self._max_slices // 4))
            next_round = _next_round(sources, share * self._slice_samples)
            del self._busy_since["features"]
            if next_round.arrivals:
                self._round_waiting.acquire()
                self._rounds.put(next_round)
        self._rounds.put(None)

    def infer(self) -> None:
        while (next_round := self._rounds.get()) is not None:
            self._round_waiting.release()
            self._busy_since["inference"] = time.monotonic()
            arrivals, batches = next_round
            for source, samples, _ in arrivals.values():
                if samples is not None:
                    source.publish_audio(samples)
            for batch in batches:
                self._infer(batch, arrivals)
            del self._busy_since["inference"]

    def _infer(self, batch: Batch, arrivals: dict[Pipeline, _Arrival]) -> None:
        heard = [job.pipeline.heard_samples + job.cut.sample_count for job in batch.jobs]
        for row, (job, update) in enumerate(infer([batch])):
            source, _, is_last = arrivals[job.pipeline]
            source.publish(update)
            self.tagging.put(source, batch.frames, row, job.end, heard[row] / SAMPLE_RATE)
            if is_last:
                self.tagging.end(source)

    def _ready_sources(self) -> list[MonitoredSource]:
        """Wait for a round's worth, in order of arrival. Empty once closed."""
        arrivals = [self._ready.get()]
        if self._gather_s and self._ready.qsize() < self._max_slices:
            time.sleep(self._gather_s)
        for _ in range(min(self._ready.qsize(), self._max_slices - 1)):
            arrivals.append(self._ready.get())
        # Two threads can queue a source at once, and it must be in a round only once.
        sources = list(dict.fromkeys(filter(None, arrivals)))
        self._queued.difference_update(sources)  # before their rings are read, so none is missed
        return [] if self._closed else sources


def _next_round(sources: list[MonitoredSource], most_samples: int) -> _Round:
    arrivals, jobs = {}, []
    for source in sources:
        item = source.ring.read(most_samples)
        if item is None:
            continue
        jobs.append(source.pipeline.cut(item))
        if isinstance(item, Break):
            arrivals[source.pipeline] = _Arrival(source, None, source.ring.finished)
        else:
            arrivals[source.pipeline] = _Arrival(source, item, False)
    return _Round(arrivals, batched(jobs))
