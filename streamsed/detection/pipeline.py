"""The way from one source's samples to its events.

    samples -> Slicer -> frames -> the Scorer's stages -> scores -> Tracker -> changes

`push` takes the next input, and returns what that settles. `flush` returns what was still held
back, and leaves all as new. `reset` leaves it as new, and returns nothing.

`Pipeline.push` is `batched` and then `infer`. The daemon calls the same two, each on its own thread
and for many sources at once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamsed.audio.ring import Break
from streamsed.config.schema import Compute
from streamsed.detection.frames import Cut, Frames, Slicer, frames_of
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.scorer import Reading, Scorer
from streamsed.detection.stages.base import Scores
from streamsed.detection.stages.loudness import Limits
from streamsed.detection.tracker import Change, Tracker
from streamsed.model.engines.choice import open_engine
from streamsed.model.folder import LOUD, Model
from streamsed.units import SAMPLE_RATE, Floats

_SLICES_AT_ONCE = 128  # each step of a stage has a fixed cost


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
    pipeline: "Pipeline"
    cut: Cut
    end: Break | None = None  # what follows it, if not more of the same stream


class Batch(NamedTuple):
    """Jobs of one shape, which wait for the stages."""

    jobs: list[Job]
    frames: Frames | None  # none if they complete no slice


class Pipeline:
    """Takes 16 kHz mono. Pipelines that share a scorer each have their own `slot` in it."""

    def __init__(self, scorer: Scorer, rulebook: Rulebook, slot: int = 0) -> None:
        self.scorer, self.slot, spec = scorer, slot, scorer.spec
        self.rulebook = rulebook  # any thread may replace it, from the next slice on
        self._applied: Rulebook | None = None
        self._slicer = Slicer(spec)
        self.labels = scorer.labels
        self._tracker = Tracker(self.labels, {}, spec.slice_s, spec.architecture.lookahead_slices)
        self.heard_samples = 0  # how far the network has got, on the source's clock
        self._scored_samples = 0  # and its answers

    @property
    def model(self) -> Model:
        return self.scorer.model

    @property
    def scored_labels(self) -> list[str]:
        """All of the model's, and `loud` if that is on."""
        return [label for label in self.labels if label != LOUD or LOUD in self.rulebook.rules]

    def push(self, samples: Floats) -> Update:
        update = Update([], [])
        most = max(_SLICES_AT_ONCE, self.scorer.engine.max_slices) * self.scorer.spec.slice_samples
        for start in range(0, len(samples), most):
            ((_, part),) = infer(batched([self.cut(samples[start : start + most])]))
            update.readings.extend(part.readings)
            update.changes.extend(part.changes)
        return update

    def flush(self) -> Update:
        """The last slices, and the offsets of what is then still open."""
        ((_, update),) = infer(batched([self.cut(Break("end_of_input", 0))]))
        return update

    def reset(self) -> None:
        self._slicer.reset()
        self.scorer.reset(np.array([self.slot]))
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

    def cut(self, arrival: Floats | Break) -> Job:
        if isinstance(arrival, Break):
            return Job(self, self._slicer.flush(), arrival)
        return Job(self, self._slicer.push(arrival))

    def _prepare(self) -> Rulebook:
        """On the thread that scores, since the slot's last owner may have had jobs waiting."""
        rulebook = self.rulebook
        if self._applied is None:
            self.scorer.reset(np.array([self.slot]))
        if rulebook is not self._applied:
            limits = rulebook.loudness if LOUD in rulebook.rules else Limits()
            self.scorer.loudness.set_limits(self.slot, limits)
            if self.scorer.taggers:
                self.scorer.taggers.set_labels(self.slot, rulebook.active)
        return rulebook

    def _track(
        self, job: Job, rulebook: Rulebook, frames: Frames | None, scores: Scores | None, row: int
    ) -> Update:
        readings, changes, scorer = [], [], self.scorer
        if new_labels := scorer.labels is not self.labels:
            self.labels = scorer.labels
            changes += self._tracker.set_labels(self.labels)
        if new_labels or rulebook is not self._applied:
            self._applied = rulebook
            elsewhere = {} if scorer.taggers else self.model.taggers
            rules = {name: rule for name, rule in rulebook.active.items() if name not in elsewhere}
            changes += self._tracker.set_rules(rules)
        self.heard_samples += job.cut.sample_count
        if frames and scores:
            self._scored_samples += frames.samples.shape[1]
            reading = Reading(
                self._scored_samples / SAMPLE_RATE,
                self.labels,
                scores.values[row],
                frames.log_mel[row],
                frames.levels_dbfs[row],
                scores.embedding[row],
                scores.recent_outputs[row],
                scorer.spec,
            )
            readings.append(reading)
            changes += self._tracker.push(
                reading.scores,
                reading.tags() if self._tracker.needs_tags else reading.scores,
                self.heard_samples / SAMPLE_RATE,
                reading.levels_dbfs,
                scores.sustained.get(row, {}),
            )
        if job.end:
            changes += self._tracker.flush(job.end.reason)
            if job.end.reason in ("gap", "source_lost"):
                lost_s = max(0, job.end.resume_sample - self._scored_samples) / SAMPLE_RATE
                scorer.skip(np.array([self.slot]), lost_s)
            else:
                scorer.reset(np.array([self.slot]))
            self._restart(job.end.resume_sample)
        return Update(readings, changes, self._tracker.lasted_s())

    def _restart(self, start_sample: int) -> None:
        """Not the slicer, which another thread may already be feeding."""
        self.heard_samples = self._scored_samples = start_sample
        self._tracker.reset(start_sample / SAMPLE_RATE)


def open_pipeline(model: Model, compute: Compute, rulebook: Rulebook) -> Pipeline:
    """One with a scorer to itself."""
    # Once glibc has freed this much at once, it keeps a step's arrays paged in for the next step.
    np.empty(8 << 20, np.uint8)
    return Pipeline(Scorer(model, open_engine(model, compute), slots=1), rulebook)


def batched(jobs: Iterable[Job]) -> list[Batch]:
    """The frames of at most one job of each pipeline."""
    by_shape = defaultdict(list)
    for job in jobs:
        by_shape[job.cut.shape].append(job)
    batches = []
    for shape, alike in by_shape.items():
        scorer, cuts = alike[0].pipeline.scorer, [job.cut for job in alike]
        frames = frames_of(cuts, scorer.spec, scorer.features) if shape.scored else None
        batches.append(Batch(alike, frames))
    return batches


def infer(batches: Sequence[Batch]) -> Iterator[tuple[Job, Update]]:
    for jobs, frames in batches:
        rulebooks, scores = [job.pipeline._prepare() for job in jobs], None
        if frames:
            frames.starts = [job.pipeline._scored_samples for job in jobs]
            slots = np.array([job.pipeline.slot for job in jobs])
            scores = jobs[0].pipeline.scorer.step(slots, frames)
        for row, (job, rulebook) in enumerate(zip(jobs, rulebooks, strict=True)):
            yield job, job.pipeline._track(job, rulebook, frames, scores, row)


def finished(changes: Iterable[Change]) -> list[Event]:
    """The events that these changes end, by onset."""
    events = [
        Event(c.label, c.onset, c.offset, c.score, c.detected_at, c.peak_dbfs)
        for c in changes
        if c.offset is not None
    ]
    return sorted(events, key=lambda event: (event.onset, event.label))
