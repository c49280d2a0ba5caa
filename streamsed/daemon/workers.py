"""The feature worker and the inference worker, which all sources share."""

import queue
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from streamsed.audio.ring import Break
from streamsed.daemon.monitored_source import MonitoredSource
from streamsed.detection import pipeline
from streamsed.units import Floats

_MANY_SOURCES = 16
_GATHER_S_PER_SOURCE, _LONGEST_GATHER_S = 0.0004, 0.05


class _Task(NamedTuple):
    source: MonitoredSource
    job: pipeline.Job
    samples: Floats | None  # for outputs that record
    last: bool = False


class Workers:
    """Sources that are ready together go through the network as one batch.

    Only one round waits between the two threads. When the network falls behind, audio gathers in
    the rings, and the next rounds take it in larger and cheaper pieces.
    """

    def __init__(
        self, max_slices: int, slice_samples: int, sources: int, on_source_end: Callable[[], None]
    ) -> None:
        self._max_slices, self._slice_samples = max_slices, slice_samples
        self._on_source_end = on_source_end
        # Simple queues and bare locks, which are written in C: a Condition is Python.
        self._ready: queue.SimpleQueue[MonitoredSource | None] = queue.SimpleQueue()
        self._queued: set[MonitoredSource] = set()  # which bounds `_ready`
        self._rounds: queue.SimpleQueue[list[_Task] | None] = queue.SimpleQueue()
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

    @property
    def stuck_s(self) -> float:
        """How long the slower worker has been at its present round."""
        return time.monotonic() - min(list(self._busy_since.values()), default=time.monotonic())

    def extract_features(self) -> None:
        while sources := self._ready_sources():
            self._busy_since["features"] = time.monotonic()
            # Each source's share shrinks as more are waiting, which keeps a round short.
            share = max(self._max_slices // len(sources), min(8, self._max_slices // 4))
            tasks = _next_tasks(sources, share * self._slice_samples)
            del self._busy_since["features"]
            if tasks:
                self._round_waiting.acquire()
                self._rounds.put(tasks)
        self._rounds.put(None)

    def infer(self) -> None:
        while (tasks := self._rounds.get()) is not None:
            self._round_waiting.release()
            self._busy_since["inference"] = time.monotonic()
            for task in tasks:
                if task.samples is not None:
                    task.source.publish_audio(task.samples)
            for task, update in zip(tasks, pipeline.infer([t.job for t in tasks]), strict=True):
                task.source.publish(update)
                if task.last:
                    task.source.ended = True
                    self._on_source_end()
            del self._busy_since["inference"]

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


def _next_tasks(sources: list[MonitoredSource], most_samples: int) -> list[_Task]:
    tasks, arrived = [], []
    for source in sources:
        item = source.ring.read(most_samples)
        if isinstance(item, Break):
            tasks.append(_Task(source, source.pipeline.cut_last(item), None, source.ring.finished))
        elif item is not None:
            arrived.append((source, item))
    jobs = pipeline.cut([(source.pipeline, samples) for source, samples in arrived])
    return tasks + [
        _Task(source, job, samples) for (source, samples), job in zip(arrived, jobs, strict=True)
    ]
