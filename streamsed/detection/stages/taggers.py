"""The scores of other people's models. They never touch a label of our own."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from streamsed.detection.frames import Frames
from streamsed.detection.stages.base import Scores, Slots
from streamsed.errors import StreamsedError
from streamsed.model.folder import Model
from streamsed.model.taggers import Tagger, cause_of
from streamsed.units import SAMPLE_RATE, Floats

NEW_BANDS = 2  # over the room's background, for a slice to stand out; a whistle has no more


@dataclass
class _Heard:
    """Of one source, by one tagger."""

    samples: Floats  # the last window
    held: Floats  # its labels' scores for that
    slices: int = 0
    last_new: int = -(1 << 30)  # the count of slices when one last stood out


@dataclass
class _Listener:
    """A window is scored every half window, and the slices up to the next one get its scores."""

    tagger: Tagger
    labels: list[str]
    slice_samples: int
    heard: dict[int, _Heard] = field(default_factory=dict)  # by slot
    error: str = ""  # of its last window
    _score: Callable[[Floats], Floats] | None = None

    def push(self, slot: int, samples: Floats, stands_out: np.ndarray) -> Floats:
        """Returns [slice, label]."""
        length = round(self.tagger.window_s * SAMPLE_RATE)
        window_slices = length / self.slice_samples
        hop_slices = max(1, int(window_slices / 2))
        if slot not in self.heard:
            self.heard[slot] = _Heard(
                np.zeros(length, np.float32), np.zeros(len(self.labels), np.float32)
            )
        heard = self.heard[slot]
        joined, rows = np.concatenate([heard.samples, samples]), []
        for index, is_new in enumerate(stands_out.tolist(), 1):
            heard.slices += 1
            heard.last_new = heard.slices if is_new else heard.last_new
            if heard.slices % hop_slices == 0:
                is_worth_it = heard.slices - heard.last_new + 1 <= window_slices
                window = joined[index * self.slice_samples :][:length]
                heard.held = self._scores(window) if is_worth_it else np.zeros_like(heard.held)
            rows.append(heard.held)
        heard.samples = joined[-length:].copy()
        return np.array(rows)

    def _scores(self, window: Floats) -> Floats:
        try:
            self._score = self._score or self.tagger.open()
            scores, self.error = self._score(window), ""
            return np.array([scores[self.tagger.columns[label]].max() for label in self.labels])
        except Exception as error:  # each library has errors of its own
            self.error = f"{cause_of(error)}; check its file"
            return np.zeros(len(self.labels), np.float32)


class Taggers:
    """It needs `frames.is_new`, and costs nothing for a source that has none of its labels on."""

    def __init__(self, model: Model) -> None:
        self.taggers, self._labels = model.taggers, [*model.taggers]
        self._listeners = [
            _Listener(
                tagger,
                [name for name, own in model.taggers.items() if own is tagger],
                model.spec.slice_samples,
            )
            for tagger in dict.fromkeys(model.taggers.values())
        ]
        self._wanted: dict[int, list[_Listener]] = {}  # by slot

    def set_labels(self, slot: int, labels: Collection[str]) -> None:
        """Those that are on for this source."""
        self._wanted[slot] = []
        for listener in self._listeners:
            if any(label in labels for label in listener.labels):
                self._wanted[slot].append(listener)
            else:
                listener.heard.pop(slot, None)

    def scores_of(self, slot: int, frames: Frames, row: int) -> Floats:
        """[slice, label of a tagger]. One that fails gives zeros, and is among the `errors`."""
        scores = np.zeros((frames.levels_dbfs.shape[1], len(self._labels)), np.float32)
        for listener in self._wanted.get(slot, ()):
            stands_out = frames.is_new[row].sum(1) >= NEW_BANDS
            columns = [self._labels.index(label) for label in listener.labels]
            scores[:, columns] = listener.push(slot, frames.samples[row], stands_out)
        return scores

    def errors(self) -> dict[str, str]:
        """By tagger."""
        return {each.tagger.name: each.error for each in self._listeners if each.error}

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        columns = [scores.columns[label] for label in self._labels]
        for row, slot in enumerate(slots.tolist()):
            scores.values[row][:, columns] = self.scores_of(slot, frames, row)
        for name, cause in self.errors().items():
            for listener in self._listeners:
                listener.error = ""
            raise StreamsedError(f"the tagger {name} failed: {cause}")

    def skip(self, slots: Slots, seconds: float) -> None:
        self.reset(slots)

    def reset(self, slots: Slots) -> None:
        for listener in self._listeners:
            for slot in slots.tolist():
                listener.heard.pop(slot, None)
