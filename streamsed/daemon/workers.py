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
from streamsed.daemon.station import Hub, Station
from streamsed.detection.engines.base import Engine
from streamsed.detection.model import Spec
from streamsed.detection.slicer import Block, Slicer
from streamsed.outputs.outlet import Audio

_MANY_SOURCES = 16
_GATHER_S_PER_SOURCE, _LONGEST_GATHER_S = 0.0004, 0.05


class Job(NamedTuple):
    station: Station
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
        self, engine: Engine, spec: Spec, hub: Hub, sources: int, on_source_end: Callable[[], None]
    ) -> None:
        self._engine, self._spec, self._hub, self._on_source_end = engine, spec, hub, on_source_end
        self._slice_samples = spec.slice_samples
        # Simple queues and bare locks, which are written in C: a Condition is Python.
        self._ready: queue.SimpleQueue[Station | None] = queue.SimpleQueue()
        self._queued: set[Station] = set()  # which bounds `_ready`
        self._rounds: queue.SimpleQueue[list[Job] | None] = queue.SimpleQueue()
        self._round_waiting = threading.Lock()  # held while there is one in `_rounds`
        self._closed = False
        # Many sources are seldom ready at once. A short wait fills a batch; a few need none.
        gather_s = min(_GATHER_S_PER_SOURCE * sources, _LONGEST_GATHER_S)
        self._gather_s = gather_s if sources >= _MANY_SOURCES else 0.0
        self._busy_since: dict[str, float] = {}

    def mark_ready(self, station: Station) -> None:
        if station not in self._queued:
            self._queued.add(station)
            self._ready.put(station)

    def close(self) -> None:
        self._closed = True
        self._ready.put(None)

    @property
    def stuck_s(self) -> float:
        """How long the slower worker has been at its present round."""
        return time.monotonic() - min(list(self._busy_since.values()), default=time.monotonic())

    def extract_features(self) -> None:
        most_slices = self._engine.max_slices
        while stations := self._ready_stations():
            self._busy_since["features"] = time.monotonic()
            # Each source's share shrinks as more are waiting, which keeps a round short.
            share = max(most_slices // len(stations), min(4, most_slices // 4))
            jobs = _next_jobs(stations, share * self._slice_samples)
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
                    self._break_off(job.station, job.closing, job.last)
            del self._busy_since["inference"]

    def _ready_stations(self) -> list[Station]:
        """Wait for a round's worth, in order of arrival. Empty once closed."""
        arrivals = [self._ready.get()]
        if self._gather_s and self._ready.qsize() < self._engine.max_slices:
            time.sleep(self._gather_s)
        for _ in range(min(self._ready.qsize(), self._engine.max_slices - 1)):
            arrivals.append(self._ready.get())
        # Two threads can queue a station at once, and it must be in a round only once.
        stations = list(dict.fromkeys(filter(None, arrivals)))
        self._queued.difference_update(stations)  # before their rings are read, so none is missed
        return [] if self._closed else stations

    def _prepare(self, job: Job) -> None:
        station = job.station
        if station.next_rulebook is not station.interpreter.rulebook:
            station.publish_changes(station.interpreter.set_rules(station.next_rulebook))
        if job.samples is not None:
            with self._hub.lock:
                self._hub.put(Audio(station.name, station.interpreter.heard_samples, job.samples))

    def _step(self, jobs: list[Job]) -> None:
        slots = [job.station.slot for job in jobs]
        answer = self._engine.step(
            slots,
            np.array([job.block.log_mel for job in jobs]),
            np.array([job.block.valid for job in jobs]),
        )
        for job, outputs, embedding in zip(jobs, *answer, strict=True):
            job.station.publish_reading(job.station.interpreter.push(job.block, outputs, embedding))

    def _break_off(self, station: Station, closing: Break, last: bool) -> None:
        station.publish_changes(station.interpreter.flush(closing.reason))
        station.interpreter.reset(closing.resume_sample)
        self._engine.reset(station.slot)
        if last:
            station.ended = True
            self._on_source_end()


def _next_jobs(stations: list[Station], most_samples: int) -> list[Job]:
    jobs, arrived = [], []
    for station in stations:
        item = station.ring.read(most_samples)
        if isinstance(item, Break):
            jobs.append(Job(station, station.slicer.flush(), None, item, station.ring.finished))
        elif item is not None:
            arrived.append((station, item))
    blocks = Slicer.push_together([(station.slicer, samples) for station, samples in arrived])
    return jobs + [
        Job(station, block, samples, None, False)
        for (station, samples), block in zip(arrived, blocks, strict=True)
    ]
