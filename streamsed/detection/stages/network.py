"""The capsule network's scores."""

import numpy as np

from streamsed.detection.frames import Frames
from streamsed.detection.stages.base import History, Scores, Slots
from streamsed.model.engines.base import Engine
from streamsed.model.folder import Spec


class Network:
    def __init__(self, spec: Spec, engine: Engine, slots: int) -> None:
        self._engine, self._frames_per_slice = engine, spec.architecture.frames_per_slice
        unheard = np.zeros((2, spec.members, spec.outputs), np.float32)
        unheard[1] = -np.inf  # no attention
        self._outputs = History(slots, spec.window_slices, unheard)

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        size = max(1, self._engine.max_slices * self._frames_per_slice // frames.ahead.shape[1])
        batches = (slice(start, start + size) for start in range(0, len(slots), size))
        answers = [
            self._engine.step(slots[rows].tolist(), frames.ahead[rows], frames.valid[rows])
            for rows in batches
        ]
        outputs, embedding = answers[0]
        if len(answers) > 1:
            outputs, embedding = map(np.concatenate, zip(*answers, strict=True))
        # A network that looks ahead begins with answers for the time before the start.
        slices = scores.values.shape[1]
        outputs, scores.embedding = outputs[:, -slices:], embedding[:, -slices:]
        members = outputs[:, :, 0]
        scores.uncorrected = members[:, :, 0] if members.shape[2] == 1 else members.mean(2)
        scores.values[..., : members.shape[3]] = scores.uncorrected
        scores.recent_outputs = self._outputs.before(slots, outputs)
        self._outputs.push(slots, outputs)

    def skip(self, slots: Slots, seconds: float) -> None:
        self.reset(slots)

    def reset(self, slots: Slots) -> None:
        self._outputs.reset(slots)
        for slot in slots.tolist():
            self._engine.reset(slot)
