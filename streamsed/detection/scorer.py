"""From the engine's outputs for one source to its scores and tags."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from streamsed.detection.loudness import LoudnessMeter
from streamsed.detection.patterns import Patterns
from streamsed.detection.repetition import STAGES
from streamsed.detection.room_tone import RoomTone
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.slicer import Block
from streamsed.detection.taught_tunes import TaughtTunes
from streamsed.detection.tones import has_same_frames
from streamsed.detection.tracker import Certain
from streamsed.model.engines.base import Inference
from streamsed.model.folder import ALARM, LOUD, SMOKE_ALARM, Model
from streamsed.model.heads import TaughtHeads
from streamsed.units import Floats

_NEW_TONE_S = 2.0  # how long after a new sound the network may still call it a smoke alarm


@dataclass(slots=True)
class Reading:
    """Consecutive slices. Columns are the model's labels, then `loud`."""

    end_s: float  # where the last of them ends
    scores: Floats  # [slice, label]
    log_mel: Floats  # [frame, band]
    levels_dbfs: Floats  # [slice]
    certain: dict[tuple[int, int], Certain]  # by slice and column
    _recent_outputs: tuple[Floats, ...]  # the engine's, ending with those of these slices
    _window_slices: int
    _untagged_columns: list[int]  # whose scores are not the network's own

    @property
    def attention(self) -> Floats:
        """[slice, member, the network's labels]."""
        return _weights(self._recent_outputs[-1][:, 1]).astype(np.float32)

    def tags(self) -> Floats:
        """[slice, label]: the paper's equation 6 over the 10 s up to each slice.

        Few readers want them, so they are made on demand. A label without attention gets its score.
        """
        count, window = len(self.scores), self._window_slices
        outputs = np.concatenate(self._recent_outputs)[-(window + count) :]
        terms = np.zeros((window + count, *outputs.shape[1:]))
        weights = _weights(outputs[:, 1])
        terms[len(terms) - len(outputs) :] = np.stack([outputs[:, 0] * weights, weights], 1)
        totals = terms.cumsum(0)
        sums = totals[window:] - totals[:count]
        tags = self.scores.copy()
        tags[:, : sums.shape[-1]] = (sums[:, 0] / (sums[:, 1] + 1e-7)).mean(1).clip(0, 1)
        tags[:, self._untagged_columns] = self.scores[:, self._untagged_columns]
        return tags


def _weights(attention_logits: Floats) -> npt.NDArray[np.float64]:
    """A sigmoid that stays exact near 0."""
    return np.exp(-np.logaddexp(0, -attention_logits, dtype=np.float64))


class Scorer:
    """Adds taught labels, repetition, the standard signals and `loud` to the network's scores."""

    def __init__(self, model: Model) -> None:
        self._spec = spec = model.spec
        self._slice_s, self._window_slices = spec.slice_s, spec.window_slices
        self._lookahead_slices = spec.architecture.lookahead_slices
        self._stages = {
            column: STAGES[label.evidence](spec.slice_s)
            for column, label in enumerate(spec.labels)
            if label.evidence in STAGES
        }
        self._patterns = Patterns() if SMOKE_ALARM in spec.names else None
        self._shares_spectra = has_same_frames(spec) and not self._lookahead_slices
        self._room = RoomTone(spec.slice_s) if self._stages or self._patterns else None
        self._meter = LoudnessMeter(spec.slice_s)
        self.set_heads(model)
        self.reset()

    def set_heads(self, model: Model) -> None:
        """Go on with what another model of the same trunk was taught."""
        self.labels = [*model.spec.names, LOUD]
        self._taught = TaughtHeads(model)
        self._tunes = TaughtTunes(model)
        self._untagged_columns = [*self._taught.columns, *self._stages]
        self._untagged_columns += range(self._spec.outputs, len(self.labels))

    def reset(self) -> None:
        for memory in (self._patterns, self._room, *self._stages.values()):
            if memory:
                memory.reset()
        self._slices_since_new = math.inf
        self._begin(0.0)

    def resume(self, start_s: float) -> None:
        """Go on at `start_s` after a gap, with the long memory of what came before it."""
        for memory in (self._patterns, *self._stages.values()):
            if memory:
                memory.skip(max(0.0, start_s - self._scored_s))
        self._begin(start_s)

    def _begin(self, start_s: float) -> None:
        self._scored_s = start_s
        self._early_slices = self._lookahead_slices
        # Features wait here until the network's late answer for them arrives.
        self._log_mel: Floats = np.empty((0, self._spec.features.bands), np.float32)
        self._levels_dbfs: Floats = np.empty(0, np.float32)
        self._samples: Floats = np.empty(0, np.float32)
        self._recent_outputs: deque[Floats] = deque()
        self._recent_slices = 0
        self._taught.reset()
        self._tunes.reset()
        self._meter.reset()

    def push(self, block: Block, answer: Inference, rulebook: Rulebook) -> Reading:
        """Take a block, and one source's row of the engine's answer to it."""
        outputs, embedding = answer
        log_mel, levels, samples = block.log_mel, block.levels_dbfs, block.samples
        if self._lookahead_slices:
            early = min(self._early_slices, len(outputs))
            self._early_slices -= early
            outputs, embedding = outputs[early:], embedding[early:]
            log_mel, levels, samples = self._delayed(block, len(outputs))
        scores = self._scores(outputs, embedding, log_mel)
        if self._tunes.columns and len(scores):
            self._tunes.apply(scores, samples)
        certain = self._recognise(samples, block.spectra if self._shares_spectra else None, scores)
        if LOUD in rulebook.rules:
            scores[:, -1] = self._meter.push(levels, rulebook.loudness)
        self._remember(outputs)
        self._scored_s += len(scores) * self._slice_s
        return Reading(
            self._scored_s,
            scores,
            log_mel,
            levels,
            certain,
            tuple(self._recent_outputs),
            self._window_slices,
            self._untagged_columns,
        )

    def _delayed(self, block: Block, count: int) -> tuple[Floats, Floats, Floats]:
        """The features, levels and samples of the slices that the network has now answered for."""
        log_mel = np.concatenate([self._log_mel, block.log_mel])
        levels = np.concatenate([self._levels_dbfs, block.levels_dbfs])
        frames = count * self._spec.architecture.frames_per_slice
        self._log_mel, self._levels_dbfs = log_mel[frames:], levels[count:]
        samples, self._samples = np.split(
            np.concatenate([self._samples, block.samples]), [count * self._spec.slice_samples]
        )
        return log_mel[:frames], levels[:count], samples

    def _scores(self, outputs: Floats, embedding: Floats, log_mel: Floats) -> Floats:
        scores = np.zeros((len(outputs), len(self.labels)), np.float32)
        alone = self._spec.members == 1
        scores[:, : self._spec.outputs] = outputs[:, 0, 0] if alone else outputs[:, 0].mean(1)
        if self._taught.columns and len(scores):
            self._taught.apply(scores, embedding, log_mel)
        if self._room and len(scores):
            is_new = self._room.push(log_mel.reshape(len(scores), -1, log_mel.shape[1]).mean(1))
            if self._patterns:
                self._pass_over_old_tones(scores, is_new)
            for column, stage in self._stages.items():
                scores[:, column] = stage.push(scores[:, column], log_mel, is_new)
        return scores

    def _pass_over_old_tones(self, scores: Floats, is_new: np.ndarray) -> None:
        for index, any_new in enumerate(is_new.sum(1).tolist()):
            self._slices_since_new = 0 if any_new else self._slices_since_new + 1
            if self._slices_since_new * self._slice_s > _NEW_TONE_S:
                scores[index, self.labels.index(SMOKE_ALARM)] = 0

    def _recognise(
        self, samples: Floats, spectra: Floats | None, scores: Floats
    ) -> dict[tuple[int, int], Certain]:
        """It comes last, so that no training or teaching can take a standard signal away."""
        soundings = self._patterns.push(samples, spectra) if self._patterns else []
        certain = {}
        for label, sample, *times_s in soundings:
            index = max(0, sample) // self._spec.slice_samples
            for name in {label, ALARM} & {*self.labels}:
                scores[index, self.labels.index(name)] = 1
                certain[index, self.labels.index(name)] = Certain(*times_s)
        return certain

    def _remember(self, outputs: Floats) -> None:
        """Keep `outputs`, and at least a window's worth before them."""
        recent = self._recent_outputs
        while recent and self._recent_slices - len(recent[0]) >= self._window_slices:
            self._recent_slices -= len(recent.popleft())
        recent.append(outputs.copy())  # a view would keep its whole batch alive
        self._recent_slices += len(outputs)
