"""The scores of the labels that were taught as tunes, and what they take from other labels."""

import numpy as np

from streamsed.detection.tunes import NoteMeter, Tune
from streamsed.model.folder import Model
from streamsed.units import Floats

_ECHO_S = 1.5
_RELEASED_SLICES = 5  # enough for any rule's smoothing


class _Taught:
    """A label that was mistaken for its tune waits while that may be playing."""

    def __init__(self, model: Model, column: int, notes: Floats) -> None:
        spec, label = model.spec, model.spec.labels[column]
        self.tune, self.column = Tune(notes), column
        mistaken = model.taught[f"{label.name}/mistaken_for"].tolist()
        self.others = [other for other in mistaken if not spec.labels[other].traits.urgent]
        rest_s = float(model.taught[f"{label.name}/length_s"][0]) - self.tune.length_s
        self._rest_slices = round((max(0, rest_s) + _ECHO_S) / spec.slice_s)
        self._on = label.rules["normal"].on
        self.reset()

    def reset(self) -> None:
        self.tune.reset()
        self._withheld = np.zeros(len(self.others), np.float32)
        self._own_slices = self._release_slices = 0

    def withhold(self, scores: Floats, is_under_way: bool) -> None:
        """One slice's. If it turns out to be another tune, the others get theirs after all."""
        if scores[self.column] >= self._on:
            self._own_slices, self._release_slices = self._rest_slices, 0
        if self._own_slices:
            self._own_slices -= 1
            self._withheld[:] = scores[self.others] = 0
        elif is_under_way:
            self._withheld = np.maximum(self._withheld, scores[self.others])
            self._release_slices, scores[self.others] = _RELEASED_SLICES, 0
        elif self._release_slices:
            self._release_slices -= 1
            scores[self.others] = np.maximum(self._withheld, scores[self.others])
        else:
            self._withheld[:] = 0


class TaughtTunes:
    def __init__(self, model: Model) -> None:
        labels = enumerate(model.spec.labels)
        self.columns = [column for column, label in labels if label.evidence == "tune"]
        self._taught = [
            _Taught(model, column, notes)
            for column in self.columns
            for notes in model.tunes_of(model.spec.names[column])
        ]
        self._meter = NoteMeter()

    def reset(self) -> None:
        self._meter = NoteMeter()
        for taught in self._taught:
            taught.reset()

    def apply(self, scores: Floats, samples: Floats) -> None:
        """Fill in its columns of `scores` [slice, label]."""
        onsets, _ = self._meter.push(samples)
        slices = np.arange(len(onsets)) * len(scores) // max(1, len(onsets))
        for taught in self._taught:
            np.maximum.at(scores[:, taught.column], slices, taught.tune.push(onsets).clip(0, 1))
            if taught.others:
                under_way = {*slices[taught.tune.under_way()].tolist()}
                for index, row in enumerate(scores):
                    taught.withhold(row, index in under_way)
