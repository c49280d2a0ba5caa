"""The frozen model, as teaching uses it."""

from typing import NamedTuple

from streamsed.model.engines.onnx import OnnxEngine
from streamsed.model.engines.window import run_whole
from streamsed.model.folder import Model
from streamsed.model.heads import head_inputs, to_logits
from streamsed.units import Floats


class Activations(NamedTuple):
    inputs: Floats  # [slice, width], for a head
    logits: Floats  # [slice, label], of the network's own labels


class Trunk:
    def __init__(self, model: Model) -> None:
        self.spec, self.log_mel = model.spec, model.log_mel()
        self._engine = OnnxEngine(model, slots=1, threads=1)

    def run(self, samples: Floats) -> Activations:
        return self.run_features(self.log_mel.whole(samples))

    def run_features(self, log_mel: Floats) -> Activations:
        log_mel = log_mel[: len(log_mel) - len(log_mel) % self.spec.architecture.frames_per_slice]
        outputs, embedding = run_whole(self._engine, self.spec, log_mel)
        by_slice = log_mel.reshape(1, len(embedding), -1, log_mel.shape[1])
        inputs, _ = head_inputs(embedding[None], by_slice)
        return Activations(inputs[0], to_logits(self.spec.own_scores(outputs[:, 0])))
