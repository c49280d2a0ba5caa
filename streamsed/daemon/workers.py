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

_MANY_SOURCES, _GATHER_S = 16, 0.02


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
        self._ready: dict[Station, None] = {}  # in order of arrival
        self._wake = threading.Condition(threading.Lock())
        self._rounds: queue.Queue[list[Job] | None] = queue.Queue(1)
        self._closed = False
        # Many sources are seldom ready at once. A short wait fills a batch; a few need none.
        self._gather_s = _GATHER_S if sources >= _MANY_SOURCES else 0.0
        self._busy_since: dict[str, float] = {}

    def mark_ready(self, station: Station) -> None:
        with self._wake:
            self._ready[station] = None
            self._wake.notify()

    def close(self) -> None:
        with self._wake:
            self._closed = True
            self._wake.notify()

    @property
    def stuck_s(self) -> float:
        """How long the slower worker has been at its present round."""
        return time.monotonic() - min(list(self._busy_since.values()), default=time.monotonic())

    def extract_features(self) -> None:
        while True:
            with self._wake:
                self._wake.wait_for(lambda: self._ready or self._closed)
                sparse = len(self._ready) < self._engine.max_slices
            if sparse and self._gather_s:
                time.sleep(self._gather_s)
            with self._wake:
                if self._closed:
                    break
                # Each source's share shrinks as more are waiting, which keeps a round short.
                stations = list(self._ready)[: self._engine.max_slices]
                share = self._engine.max_slices // len(stations)
                for station in stations:
                    del self._ready[station]
            self._busy_since["features"] = time.monotonic()
            most = max(share, min(4, self._engine.max_slices // 4)) * self._spec.slice_samples
            jobs = _next_jobs(stations, most)
            del self._busy_since["features"]
            if jobs:
                self._rounds.put(jobs)
        self._rounds.put(None)

    def infer(self) -> None:
        while (jobs := self._rounds.get()) is not None:
            self._busy_since["inference"] = time.monotonic()
            by_length = defaultdict(list)
            for job in jobs:
                self._prepare(job)
                by_length[len(job.block.log_mel)].append(job)
            by_length.pop(0, None)
            for frames, group in by_length.items():
                size = max(
                    1, self._engine.max_slices * self._spec.architecture.frames_per_slice // frames
                )
                for start in range(0, len(group), size):
                    self._step(group[start : start + size])
            for job in jobs:
                if job.closing:
                    self._break_off(job.station, job.closing, job.last)
            del self._busy_since["inference"]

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
