"""The capsule network's scores."""

import numpy as np

from streamsed.detection.frames import Frames
from streamsed.detection.stages.base import History, Scores, Slots
from streamsed.model.engines.base import Engine, Inference
from streamsed.model.folder import Spec
from streamsed.units import Floats


class Network:
    def __init__(self, spec: Spec, engine: Engine, slots: int) -> None:
        self._engine, self._frames_per_slice = engine, spec.architecture.frames_per_slice
        self._spec = spec
        unheard = np.zeros((2, spec.members, spec.outputs), np.float32)
        unheard[1] = -np.inf  # no attention
        self._outputs = History(slots, spec.window_slices, unheard)

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        outputs, embedding = self._run(slots.tolist(), frames.ahead, frames.valid)
        # A network that looks ahead begins with answers for the time before the start.
        slices = scores.values.shape[1]
        outputs, scores.embedding = outputs[:, -slices:], embedding[:, -slices:]
        scores.uncorrected = self._spec.own_scores(outputs[:, :, 0])
        scores.values[..., : self._spec.outputs] = scores.uncorrected
        scores.recent_outputs = self._outputs.before(slots, outputs)
        self._outputs.push(slots, outputs)

    def _run(self, slots: list[int], log_mel: Floats, valid: Floats) -> Inference:
        """In halves, until the engine can take them: first of the sources, then of the time."""
        slices = log_mel.shape[1] // self._frames_per_slice
        if len(slots) * slices <= self._engine.max_slices:
            return self._engine.step(slots, log_mel, valid)
        if half := len(slots) // 2:
            parts = np.s_[:half], np.s_[half:]
            answers = [self._run(slots[part], log_mel[part], valid[part]) for part in parts]
        else:
            frames = slices // 2 * self._frames_per_slice
            parts = np.s_[:frames], np.s_[frames:]
            answers = [self._run(slots, log_mel[:, part], valid[:, part]) for part in parts]
        axis = 0 if half else 1
        return Inference(*(np.concatenate(both, axis) for both in zip(*answers, strict=True)))

    def skip(self, slots: Slots, seconds: float) -> None:
        self.reset(slots)

    def reset(self, slots: Slots) -> None:
        self._outputs.reset(slots)
        for slot in slots.tolist():
            self._engine.reset(slot)
