"""The feature worker and the inference worker, which all sources share."""

import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamsed.audio.conditioning import Floats
from streamsed.audio.ring import Break
from streamsed.daemon.monitored_source import Dispatcher, MonitoredSource
from streamsed.detection.engines.base import Engine
from streamsed.detection.model import Spec
from streamsed.detection.slicer import Block, Slicer
from streamsed.outputs.output_queue import Audio

_MANY_SOURCES = 16
_GATHER_S_PER_SOURCE, _LONGEST_GATHER_S = 0.0004, 0.05


class Job(NamedTuple):
    source: MonitoredSource
    block: Block
    samples: Floats | None
    closing: Break | None  # what follows the block
    last: bool


class Workers:
    """Sources that are ready together go through the network as one batch.

    Only one round waits between the two threads. When the network falls behind, audio gathers in
    the rings, and the next rounds take it in larger and cheaper pieces.
    """

    def __init__(
        self,
        engine: Engine,
        spec: Spec,
        dispatcher: Dispatcher,
        sources: int,
        on_source_end: Callable[[], None],
    ) -> None:
        self._engine, self._spec, self._dispatcher, self._on_source_end = (
            engine,
            spec,
            dispatcher,
            on_source_end,
        )
        self._slice_samples = spec.slice_samples
        # Simple queues and bare locks, which are written in C: a Condition is Python.
        self._ready: queue.SimpleQueue[MonitoredSource | None] = queue.SimpleQueue()
        self._queued: set[MonitoredSource] = set()  # which bounds `_ready`
        self._rounds: queue.SimpleQueue[list[Job] | None] = queue.SimpleQueue()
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
        most_slices = self._engine.max_slices
        while sources := self._ready_sources():
            self._busy_since["features"] = time.monotonic()
            # Each source's share shrinks as more are waiting, which keeps a round short.
            share = max(most_slices // len(sources), min(4, most_slices // 4))
            jobs = _next_jobs(sources, share * self._slice_samples)
            del self._busy_since["features"]
            if jobs:
                self._round_waiting.acquire()
                self._rounds.put(jobs)
        self._rounds.put(None)

    def infer(self) -> None:
        most_frames = self._engine.max_slices * self._spec.architecture.frames_per_slice
        while (jobs := self._rounds.get()) is not None:
            self._round_waiting.release()
            self._busy_since["inference"] = time.monotonic()
            by_length = defaultdict(list)
            for job in jobs:
                self._prepare(job)
                by_length[len(job.block.log_mel)].append(job)
            by_length.pop(0, None)
            for frames, group in by_length.items():
                size = max(1, most_frames // frames)
                for start in range(0, len(group), size):
                    self._step(group[start : start + size])
            for job in jobs:
                if job.closing:
                    self._break_off(job.source, job.closing, job.last)
            del self._busy_since["inference"]

    def _ready_sources(self) -> list[MonitoredSource]:
        """Wait for a round's worth, in order of arrival. Empty once closed."""
        arrivals = [self._ready.get()]
        if self._gather_s and self._ready.qsize() < self._engine.max_slices:
            time.sleep(self._gather_s)
        for _ in range(min(self._ready.qsize(), self._engine.max_slices - 1)):
            arrivals.append(self._ready.get())
        # Two threads can queue a source at once, and it must be in a round only once.
        sources = list(dict.fromkeys(filter(None, arrivals)))
        self._queued.difference_update(sources)  # before their rings are read, so none is missed
        return [] if self._closed else sources

    def _prepare(self, job: Job) -> None:
        source = job.source
        if source.next_rulebook is not source.interpreter.rulebook:
            source.publish_changes(source.interpreter.set_rules(source.next_rulebook))
        if job.samples is not None:
            with self._dispatcher.lock:
                self._dispatcher.put(
                    Audio(source.name, source.interpreter.heard_samples, job.samples)
                )

    def _step(self, jobs: list[Job]) -> None:
        slots = [job.source.slot for job in jobs]
        answer = self._engine.step(
            slots,
            np.array([job.block.log_mel for job in jobs]),
            np.array([job.block.valid for job in jobs]),
        )
        for job, outputs, embedding in zip(jobs, *answer, strict=True):
            job.source.publish_reading(job.source.interpreter.push(job.block, outputs, embedding))

    def _break_off(self, source: MonitoredSource, closing: Break, last: bool) -> None:
        source.publish_changes(source.interpreter.flush(closing.reason))
        source.interpreter.reset(closing.resume_sample)
        self._engine.reset(source.slot)
        if last:
            source.ended = True
            self._on_source_end()


def _next_jobs(sources: list[MonitoredSource], most_samples: int) -> list[Job]:
    jobs, arrived = [], []
    for source in sources:
        item = source.ring.read(most_samples)
        if isinstance(item, Break):
            jobs.append(Job(source, source.slicer.flush(), None, item, source.ring.finished))
        elif item is not None:
            arrived.append((source, item))
    blocks = Slicer.push_together([(source.slicer, samples) for source, samples in arrived])
    return jobs + [
        Job(source, block, samples, None, False)
        for (source, samples), block in zip(arrived, blocks, strict=True)
    ]
