"""What every stage takes, gives and keeps."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Protocol

import numpy as np
import numpy.typing as npt

from streamsed.detection.frames import Frames
from streamsed.detection.tracker import Sustained
from streamsed.units import Floats

Slots = npt.NDArray[np.intp]  # where each source of a batch has its state


class Scores:
    """A batch's. `scores[label]` is [source, slice], and a stage changes it in place."""

    # These three are the network's.
    uncorrected: Floats  # [source, slice, its own labels]
    embedding: Floats  # [source, slice, width]
    recent_outputs: Floats  # the engine's, over the window before these slices and then over them

    def __init__(self, columns: Mapping[str, int], sources: int, slices: int) -> None:
        self.columns = columns
        self.values: Floats = np.zeros((sources, slices, len(columns)), np.float32)
        # By source, and then by slice and label.
        self.sustained: dict[int, dict[tuple[int, str], Sustained]] = defaultdict(dict)

    def __getitem__(self, label: str) -> Floats:
        return self.values[..., self.columns[label]]

    def __contains__(self, label: str) -> bool:
        return label in self.columns


class Stage(Protocol):
    """A source's scores depend neither on how its samples are cut, nor on the other sources."""

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        """Take the next slices of these sources, and raise or lower their scores."""

    def skip(self, slots: Slots, seconds: float) -> None:
        """Audio was lost. What takes longer than a few seconds to hear is still remembered."""

    def reset(self, slots: Slots) -> None:
        """Forget all that these sources have heard."""


class History:
    """Each slot's last `length` rows. A ring, so that a step costs only what it reads."""

    def __init__(self, slots: int, length: int, blank: np.ndarray) -> None:
        self._blank, self._length = blank, length
        self._rows = np.empty((slots, length, *blank.shape), blank.dtype)
        self._next = np.zeros(slots, np.intp)

    def reset(self, slots: Slots) -> None:
        self._rows[slots] = self._blank

    def before(self, slots: Slots, new: np.ndarray, count: int | None = None) -> np.ndarray:
        """`new` [source, row, ...], after the last `count` rows or all of them."""
        count = count or self._length
        if len(slots) == 1:  # slices cost far less than indices
            own, end = self._rows[slots.item()], self._next.item(slots.item()) % self._length
            wrapped = own[self._length + min(0, end - count) :]
            return np.concatenate([wrapped, own[max(0, end - count) : end], new[0]])[None]
        positions = (self._next[slots, None] + np.arange(-count, new.shape[1])) % self._length
        # One copy, with room for `new`, where indexing and then joining would make two.
        rows = self._rows.reshape(-1, *self._blank.shape)
        joined = rows.take(positions + self._length * slots[:, None], 0)
        joined[:, count:] = new
        return joined

    def push(self, slots: Slots, new: np.ndarray) -> None:
        if len(slots) == 1:
            start = self._next.item(slots.item()) % self._length
            if (end := start + new.shape[1]) <= self._length:
                self._rows[slots.item(), start:end], self._next[slots.item()] = new[0], end
                return
        new, starts = new[:, -self._length :], self._next[slots]
        self._rows[slots[:, None], (starts[:, None] + np.arange(new.shape[1])) % self._length] = new
        self._next[slots] = starts + new.shape[1]
