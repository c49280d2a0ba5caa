"""What `teach` added to a model: heads, corrections and tunes."""

import numpy as np

from streamsed.detection.frames import Frames
from streamsed.detection.stages.base import Scores, Slots
from streamsed.detection.tunes import NoteMeter, Tune
from streamsed.model.folder import Model
from streamsed.model.heads import head_inputs, head_logits, sigmoid, to_logits
from streamsed.units import Floats

_ECHO_S = 1.5
_RELEASED_SLICES = 5  # enough for any rule's smoothing


class Heads:
    """A head gives a new label its score, or corrects one of the network's."""

    def __init__(self, model: Model, slots: int) -> None:
        self._weights, self._own_labels = model.taught, model.spec.names[: model.spec.outputs]
        taught = (label for label in model.spec.labels if label.taught)
        self._labels = [label.name for label in taught if label.evidence != "tune"]
        self._context: Floats | None = None  # [slot, slice, width], once that width is known
        self._is_fresh = np.ones(slots, bool)

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        if not self._labels:
            return
        context = None if self._context is None else self._context[slots]
        inputs, context = head_inputs(
            scores.embedding, frames.by_slice, context, self._is_fresh[slots]
        )
        if self._context is None:
            self._context = np.zeros((len(self._is_fresh), *context.shape[1:]), np.float32)
        self._context[slots], self._is_fresh[slots] = context, False
        for label in self._labels:
            hidden, output = (self._weights[f"{label}/{part}"] for part in ("hidden", "output"))
            logits = head_logits(inputs, hidden, output)
            if label in self._own_labels:
                logits += to_logits(scores[label])
            scores[label][:] = sigmoid(logits)

    def skip(self, slots: Slots, seconds: float) -> None:
        self.reset(slots)

    def reset(self, slots: Slots) -> None:
        self._is_fresh[slots] = True


class _Playing:
    """One tune on one source. A label that was mistaken for it waits while it may be playing."""

    def __init__(self, model: Model, column: int, notes: Floats) -> None:
        spec, label = model.spec, model.spec.labels[column]
        self.tune, self.column = Tune(notes), column
        mistaken = model.taught[f"{label.name}/mistaken_for"].tolist()
        self.others = [other for other in mistaken if not spec.labels[other].traits.urgent]
        rest_s = float(model.taught[f"{label.name}/length_s"][0]) - self.tune.length_s
        self._rest_slices = round((max(0, rest_s) + _ECHO_S) / spec.slice_s)
        self._on = label.rules["normal"].on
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


class Tunes:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._tunes = [
            (column, notes)
            for column, label in enumerate(model.spec.labels)
            if label.evidence == "tune"
            for notes in model.tunes_of(label.name)
        ]
        self._listeners: dict[int, tuple[NoteMeter, list[_Playing]]] = {}

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        for row, slot in enumerate(slots.tolist() if self._tunes else ()):
            if slot not in self._listeners:
                playings = [_Playing(self._model, *tune) for tune in self._tunes]
                self._listeners[slot] = NoteMeter(), playings
            meter, playings = self._listeners[slot]
            onsets, own = meter.push(frames.samples[row])[0], scores.values[row]
            slices = np.arange(len(onsets)) * len(own) // max(1, len(onsets))
            for playing in playings:
                np.maximum.at(own[:, playing.column], slices, playing.tune.push(onsets).clip(0, 1))
                if playing.others:
                    under_way = {*slices[playing.tune.under_way()].tolist()}
                    for index, of_slice in enumerate(own):
                        playing.withhold(of_slice, index in under_way)

    def skip(self, slots: Slots, seconds: float) -> None:
        self.reset(slots)

    def reset(self, slots: Slots) -> None:
        for slot in slots.tolist():
            self._listeners.pop(slot, None)
