"""Cutting streams of samples into whole slices, and all that is computed from those alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamsed.audio.conditioning import level_dbfs
from streamsed.model.features import LogMel
from streamsed.model.folder import Spec
from streamsed.units import Floats


class Cutter:
    """Holds back the samples that are short of a step, and the `lead` that a frame reaches back."""

    def __init__(self, lead: int, step: int) -> None:
        self._lead, self._step = lead, step
        self._pending: Floats | None = None

    @property
    def rest(self) -> Floats:
        return np.empty(0, np.float32) if self._pending is None else self._pending[self._lead :]

    def push(self, samples: Floats) -> Floats:
        """The steps that `samples` complete, after their lead."""
        before = self._pending
        if before is None:  # zeros would turn a DC offset into a click
            before = np.full(self._lead, samples[0] if len(samples) else 0, np.float32)
        joined = np.concatenate([before, samples], dtype=np.float32)
        whole = (len(joined) - self._lead) // self._step * self._step
        if len(samples):
            self._pending = joined[whole:].copy()
        return joined[: self._lead + whole]


class Shape(NamedTuple):
    """Of a cut, in slices. Cuts of one shape share a step."""

    scored: int  # the first ones, for which the network now answers
    known: int  # the first ones, which it has been given before
    total: int


class Cut(NamedTuple):
    samples: Floats  # whole slices, after their first frame's lead
    shape: Shape
    sample_count: int  # how much new audio it stands for


class Slicer:
    """A network that looks ahead answers late, so slices wait here until it does."""

    def __init__(self, spec: Spec) -> None:
        self._lead = spec.features.frame_samples - spec.features.hop_samples
        self._slice_samples = spec.slice_samples
        self._lookahead = spec.architecture.lookahead_slices
        self.reset()

    def reset(self) -> None:
        self._cutter = Cutter(self._lead, self._slice_samples)
        self._waiting: Floats = np.empty(0, np.float32)
        self._known = 0

    def push(self, samples: Floats) -> Cut:
        new = self._cutter.push(samples)
        joined = np.concatenate([self._waiting, new]) if self._lookahead else new
        total = (len(joined) - self._lead) // self._slice_samples
        shape = Shape(max(0, total - self._lookahead), self._known, total)
        if self._lookahead:
            self._waiting = joined[shape.scored * self._slice_samples : total * self._slice_samples]
            self._known = self._lookahead if shape.scored else self._known
        return Cut(joined, shape, len(new) - self._lead)

    def flush(self) -> Cut:
        """The last, incomplete slice, and those that wait."""
        rest = self._cutter.rest
        # Mirrored, since a sudden silence would sound like the end of a bang.
        filler = np.pad(rest, (0, -len(rest) % self._slice_samples), "reflect")[len(rest) :]
        samples, shape, _ = self.push(filler)
        self.reset()
        return Cut(samples, shape._replace(scored=shape.total), len(rest))


@dataclass(slots=True)
class Frames:
    """The same number of slices of each source in a batch."""

    samples: Floats  # [source, sample]
    spectra: Floats  # [source, frame, bin], as power
    log_mel: Floats  # [source, frame, band]
    levels_dbfs: Floats  # [source, slice]
    ahead: Floats  # the log-mel frames that the network needs in order to answer for these
    valid: Floats  # [source, frame]: 0 where those lie past the end
    starts: Sequence[int] = ()  # each source's clock, in samples
    # [source, slice, band]: whether it stands over the room's background
    is_new: np.ndarray = field(default_factory=lambda: np.empty(0, bool))

    def of_source(self, row: int) -> "Frames":
        """A batch of that one alone, without its features."""
        own, none = np.s_[row : row + 1], np.empty((1, 0), np.float32)
        samples, levels_dbfs = self.samples[own], self.levels_dbfs[own]
        return Frames(
            samples, none, none, levels_dbfs, none, none, self.starts[own], self.is_new[own]
        )

    @property
    def by_slice(self) -> Floats:
        """The log-mel as [source, slice, frame, band]."""
        return self.log_mel.reshape(*self.levels_dbfs.shape, -1, self.log_mel.shape[2])


def frames_of(cuts: Sequence[Cut], spec: Spec, features: LogMel) -> Frames:
    """Of cuts that have one shape."""
    scored, known, total = cuts[0].shape
    signals = cuts[0].samples[None] if len(cuts) == 1 else np.array([cut.samples for cut in cuts])
    spectra = features.spectra(signals)
    log_mel = features.to_db(features.power(spectra))
    samples = signals[:, features.lead_samples :][:, : scored * spec.slice_samples]
    per_slice = spec.architecture.frames_per_slice
    ahead = log_mel[:, known * per_slice :]
    valid = np.ones(ahead.shape[:2], np.float32)
    if missing := (scored + spec.architecture.lookahead_slices - total) * per_slice:
        ahead = np.pad(ahead, ((0, 0), (0, missing), (0, 0)))
        valid = np.pad(valid, ((0, 0), (0, missing)))
    return Frames(
        samples,
        spectra[:, : scored * per_slice],
        log_mel[:, : scored * per_slice],
        level_dbfs(samples.reshape(len(cuts), scored, -1)),
        ahead,
        valid,
    )
