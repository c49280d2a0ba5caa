"""The literal design, and the reference: the whole 10 s window at every slice."""

from collections.abc import Sequence

import numpy as np

from streamsed.model.engines.base import Engine, Inference
from streamsed.model.folder import Spec
from streamsed.units import Floats


def run_whole(engine: Engine, spec: Spec, log_mel: Floats) -> Inference:
    """Every slice of a complete signal [frame, band], on time, through the engine's slot 0."""
    architecture = spec.architecture
    late = architecture.lookahead_slices if architecture.streams else 0
    padded = np.pad(log_mel, ((0, late * architecture.frames_per_slice), (0, 0)))
    valid = (np.arange(len(padded)) < len(log_mel)).astype(np.float32)
    engine.reset(0)
    outputs, embedding = engine.step([0], padded[None], valid[None])
    return Inference(outputs[0, late:], embedding[0, late:])


class WindowEngine:
    max_slices = 4  # each is slow, and the daemon must stay quick to stop

    def __init__(self, inner: Engine, spec: Spec, slots: int) -> None:
        self._inner, self._spec = inner, spec
        self._windows = [np.empty((0, spec.features.bands), np.float32)] * slots
        self._slices_past_end = [0] * slots

    def step(self, slots: Sequence[int], log_mel: Floats, valid: Floats) -> Inference:
        frames = self._spec.architecture.frames_per_slice
        answers = [
            [
                self._slide(slot, log_mel[row, start : start + frames], valid[row, start])
                for start in range(0, log_mel.shape[1], frames)
            ]
            for row, slot in enumerate(slots)
        ]
        return Inference(
            *(np.array([[answer[part] for answer in row] for row in answers]) for part in (0, 1))
        )

    def reset(self, slot: int) -> None:
        self._windows[slot] = self._windows[slot][:0]
        self._slices_past_end[slot] = 0

    def _slide(self, slot: int, frames: Floats, valid: float) -> Inference:
        """The newest slice that has its full look-ahead."""
        if valid:
            self._windows[slot] = np.concatenate([self._windows[slot], frames])[
                -self._spec.window_slices * len(frames) :
            ]
        else:
            self._slices_past_end[slot] += 1
        outputs, embedding = run_whole(self._inner, self._spec, self._windows[slot])
        index = (
            len(outputs)
            - 1
            - self._spec.architecture.lookahead_slices
            + self._slices_past_end[slot]
        )
        return Inference(outputs[max(0, index)], embedding[max(0, index)])
