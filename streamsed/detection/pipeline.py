"""The way from one source's samples to its events.

    samples -> Slicer -> log-mel -> Engine -> outputs -> Scorer -> scores -> Tracker -> changes

Every stage uses the same verbs. `push` takes the next input, and returns what that settles.
`flush` returns what was still held back, and leaves the stage as new. `reset` leaves it as new,
and returns nothing.

`Pipeline.push` is `cut` and then `infer`. The daemon calls the same two, each on its own thread
and for many sources at once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamsed.audio.ring import Break
from streamsed.config.schema import Compute
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.scorer import Reading, Scorer
from streamsed.detection.slicer import Block, Slicer
from streamsed.detection.tracker import Change, Tracker
from streamsed.model.engines.base import Engine, Inference
from streamsed.model.engines.choice import open_engine
from streamsed.model.folder import Model
from streamsed.units import SAMPLE_RATE, Floats


class Event(msgspec.Struct, frozen=True):
    """A finished event. Times are seconds from the start of the recording."""

    label: str
    onset: float
    offset: float
    score: float
    detected_at: float
    peak_dbfs: float | None = None  # the level of its loudest slice


class Update(NamedTuple):
    readings: list[Reading]
    changes: list[Change]
    lasted_s: Mapping[str, float] = {}  # how long each open event has been heard for


class Job(NamedTuple):
    """Features that wait for the network."""

    pipeline: "Pipeline"
    block: Block
    end: Break | None = None  # what follows them, if not more of the same stream


class Pipeline:
    """Takes 16 kHz mono. Pipelines that share an engine each have their own `slot` in it."""

    def __init__(self, model: Model, engine: Engine, rulebook: Rulebook, slot: int = 0) -> None:
        self.model, self.engine, self.slot = model, engine, slot
        # Any thread may replace it, or `model` by one of the same trunk, from the next slice on.
        self.rulebook = rulebook
        self._applied_model, self._applied = model, rulebook
        self._slicer = Slicer(model)
        self._scorer = Scorer(model)
        self.labels = self._scorer.labels
        self._tracker = Tracker(
            self.labels,
            rulebook.active,
            model.spec.slice_s,
            model.spec.architecture.lookahead_slices,
        )
        self.heard_samples = 0  # how far the scores have got, on the source's clock

    def push(self, samples: Floats) -> Update:
        update, most = Update([], []), self.engine.max_slices * self.model.spec.slice_samples
        for start in range(0, len(samples), most):
            (part,) = infer(cut([(self, samples[start : start + most])]))
            update.readings.extend(part.readings)
            update.changes.extend(part.changes)
        return update

    def flush(self) -> Update:
        """The last slices, and the offsets of what is then still open."""
        return infer([self.cut_last(Break("end_of_input", 0))])[0]

    def reset(self) -> None:
        self._slicer.reset()
        self._scorer.reset()
        self._restart(0)

    def run(
        self, blocks: Iterable[Floats], on_reading: Callable[[Reading], object] = lambda _: None
    ) -> list[Event]:
        """The events of a whole recording. `on_reading` gets its scores as they come."""
        self.reset()
        changes: list[Change] = []

        def keep(update: Update) -> None:
            changes.extend(update.changes)
            for reading in update.readings:
                on_reading(reading)

        for samples in blocks:
            keep(self.push(samples))
        keep(self.flush())
        return finished(changes)

    def cut_last(self, end: Break) -> Job:
        return Job(self, self._slicer.flush(), end)

    def _track(self, job: Job, answer: Inference | None) -> Update:
        """Take this source's row of the engine's answer. A job without a whole slice has none."""
        update = Update([], [])
        rulebook, model = self.rulebook, self.model
        if new_model := model is not self._applied_model:
            self._scorer.set_heads(model)
            self._applied_model, self.labels = model, self._scorer.labels
            update.changes.extend(self._tracker.set_labels(self.labels))
        if new_model or rulebook is not self._applied:
            self._applied = rulebook
            update.changes.extend(self._tracker.set_rules(rulebook.active))
        if answer is not None:
            reading = self._scorer.push(job.block, answer, rulebook)
            self.heard_samples += job.block.sample_count
            tags = reading.tags() if self._tracker.needs_tags else reading.scores
            update.readings.append(reading)
            heard_s, levels = self.heard_samples / SAMPLE_RATE, reading.levels_dbfs
            update.changes.extend(
                self._tracker.push(reading.scores, tags, heard_s, levels, reading.certain)
            )
        if job.end:
            update.changes.extend(self._tracker.flush(job.end.reason))
            if job.end.reason in ("gap", "source_lost"):
                self._scorer.resume(job.end.resume_sample / SAMPLE_RATE)
            else:
                self._scorer.reset()
            self._restart(job.end.resume_sample)
        return Update(update.readings, update.changes, self._tracker.lasted_s())

    def _restart(self, start_sample: int) -> None:
        """Not the slicer, which another thread may already be feeding."""
        self.heard_samples = start_sample
        self.engine.reset(self.slot)
        self._tracker.reset(start_sample / SAMPLE_RATE)


def open_pipeline(model: Model, compute: Compute, rulebook: Rulebook) -> Pipeline:
    """One with an engine to itself."""
    return Pipeline(model, open_engine(model, compute), rulebook)


def cut(pushes: Sequence[tuple[Pipeline, Floats]]) -> list[Job]:
    """The features of each pipeline's next samples."""
    blocks = Slicer.push_together([(pipeline._slicer, samples) for pipeline, samples in pushes])
    return [Job(pipeline, block) for (pipeline, _), block in zip(pushes, blocks, strict=True)]


def infer(jobs: Sequence[Job]) -> list[Update]:
    """Score and track at most one job of each pipeline. Jobs of one length share a step."""
    engine, spec = jobs[0].pipeline.engine, jobs[0].pipeline.model.spec
    by_frames = defaultdict(list)
    for job in jobs:
        by_frames[len(job.block.log_mel)].append(job)
    by_frames.pop(0, None)
    answers: dict[int, Inference] = {}
    for frames, group in by_frames.items():
        size = max(1, engine.max_slices * spec.architecture.frames_per_slice // frames)
        for batch in (group[start : start + size] for start in range(0, len(group), size)):
            slots = [job.pipeline.slot for job in batch]
            outputs, embeddings = engine.step(
                slots,
                np.array([job.block.log_mel for job in batch]),
                np.array([job.block.valid for job in batch]),
            )
            answers.update(zip(slots, map(Inference, outputs, embeddings), strict=True))
    return [job.pipeline._track(job, answers.get(job.pipeline.slot)) for job in jobs]


def finished(changes: Iterable[Change]) -> list[Event]:
    """The events that these changes end, by onset."""
    events = [
        Event(c.label, c.onset, c.offset, c.score, c.detected_at, c.peak_dbfs)
        for c in changes
        if c.offset is not None
    ]
    return sorted(events, key=lambda event: (event.onset, event.label))
