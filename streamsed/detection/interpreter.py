"""One source's side of inference: from the engine's numbers to scores, tags and events."""

from typing import NamedTuple

import numpy as np

from streamsed.audio.conditioning import SAMPLE_RATE, Floats
from streamsed.detection.loudness import LoudnessMeter
from streamsed.detection.model import LOUD, Model
from streamsed.detection.selection import Rulebook
from streamsed.detection.slicer import Block
from streamsed.detection.taught import TaughtHeads
from streamsed.detection.tracker import Change, Tracker


class Reading(NamedTuple):
    """Consecutive slices. Columns are the model's labels, then `loud`."""

    end_s: float  # where the last of them ends
    scores: Floats  # [slice, label]
    tags: Floats  # [slice, label], over the 10 s up to each slice
    attention: Floats  # [slice, member, the network's labels]
    log_mel: Floats  # [frame, band]
    levels_dbfs: Floats  # [slice]
    changes: list[Change]


class SlidingTags:
    """The paper's equation 6 over the last `window_slices`, averaged over an ensemble."""

    def __init__(self, window_slices: int, members: int, labels: int) -> None:
        self._terms = np.zeros((window_slices, 2, members, labels))

    def reset(self) -> None:
        self._terms[:] = 0

    def push(self, outputs: Floats) -> Floats:
        """[slice, 2, member, label] to [slice, label]."""
        count, window = len(outputs), len(self._terms)
        joined = np.concatenate([self._terms, outputs])
        joined[window:, 0] *= joined[window:, 1]
        sums = self._terms.sum(0) + np.cumsum(joined[window:] - joined[:count], 0)
        self._terms = joined[count:]
        tags: Floats = (sums[:, 0] / (sums[:, 1] + 1e-7)).mean(1).clip(0, 1)
        return tags


class Interpreter:
    def __init__(self, model: Model, rulebook: Rulebook) -> None:
        self._spec = spec = model.spec
        self.columns = [*spec.names, LOUD]
        self.rulebook = rulebook
        self._slice_s, self._frames = spec.slice_s, spec.architecture.frames_per_slice
        self._tracker = Tracker(
            self.columns, rulebook.rules, spec.slice_s, spec.architecture.lookahead_slices
        )
        self._tags = SlidingTags(spec.window_slices, spec.members, spec.outputs)
        self._taught = TaughtHeads(model)
        self._meter = LoudnessMeter(spec.slice_s)
        self.reset()

    def reset(self, start_sample: int = 0) -> None:
        """Begin a new stretch of audio at this point of the source's clock."""
        self.heard_samples = start_sample
        self._scored_s = start_sample / SAMPLE_RATE
        self._early_slices = self._spec.architecture.lookahead_slices
        # Features wait here until the network's late answer for them arrives.
        self._log_mel: Floats = np.empty((0, self._spec.features.bands), np.float32)
        self._levels_dbfs: Floats = np.empty(0, np.float32)
        self._tracker.reset(self._scored_s)
        self._tags.reset()
        self._taught.reset()
        self._meter.reset()

    def set_rules(self, rulebook: Rulebook) -> list[Change]:
        self.rulebook = rulebook
        return self._tracker.set_rules(rulebook.rules)

    def push(self, block: Block, outputs: Floats, embedding: Floats) -> Reading:
        """Take a block, and one source's row of the engine's answer to it."""
        early = min(self._early_slices, len(outputs))
        self._early_slices -= early
        outputs, count = outputs[early:], len(outputs) - early
        log_mel = np.concatenate([self._log_mel, block.log_mel])
        levels = np.concatenate([self._levels_dbfs, block.levels_dbfs])
        log_mel, self._log_mel = log_mel[: count * self._frames], log_mel[count * self._frames :]
        levels, self._levels_dbfs = levels[:count], levels[count:]

        scores, tags = np.zeros((2, count, len(self.columns)), np.float32)
        scores[:, : self._spec.outputs] = outputs[:, 0].sum(1) / self._spec.members
        tags[:, : self._spec.outputs] = self._tags.push(outputs)
        if self._taught.columns and count:
            self._taught.apply(scores, embedding[early:], log_mel)
            tags[:, self._taught.columns] = scores[
                :, self._taught.columns
            ]  # they have no attention
        if LOUD in self.rulebook.rules:
            scores[:, -1] = tags[:, -1] = self._meter.push(levels, self.rulebook.loudness)

        self.heard_samples += block.sample_count
        self._scored_s += count * self._slice_s
        changes = self._tracker.push(scores, tags, self.heard_samples / SAMPLE_RATE)
        return Reading(self._scored_s, scores, tags, outputs[:, 1], log_mel, levels, changes)

    def flush(self, reason: str) -> list[Change]:
        return self._tracker.flush(reason)
