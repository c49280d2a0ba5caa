"""The CPU engine: ONNX Runtime, computing only new frames."""

from collections.abc import Sequence

import numpy as np
import onnxruntime

from streamsed.model.engines.base import Inference
from streamsed.model.folder import GRAPH_FILE, Model, reading_model
from streamsed.units import Floats

_OUTPUTS = ["outputs", "embedding", "next_state"]


def open_session(graph: str | bytes, threads: int) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # in case the program imported it before streamsed
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxEngine:
    max_slices = 64  # more are no faster, and take more memory

    def __init__(self, model: Model, slots: int, threads: int) -> None:
        self._shape = 2, model.spec.members, model.spec.outputs
        with reading_model(model.folder):
            self._session = open_session(str(model.folder / GRAPH_FILE), threads)
            # A graph has only the inputs that its network reads.
            self._inputs = {node.name: node.shape for node in self._session.get_inputs()}
            self._states = np.zeros((slots, self._inputs.get("state", (0, 1))[1]), np.float32)
            frames = model.spec.architecture.frames_per_slice
            silence = np.zeros((1, frames, model.spec.features.bands), np.float32)
            # This fails now, and not later, if model.json does not describe the graph.
            self.step([0], silence, np.ones((1, frames), np.float32))
            self.reset(0)

    def step(self, slots: Sequence[int], log_mel: Floats, valid: Floats) -> Inference:
        rows = slice(slots[0], slots[0] + 1) if len(slots) == 1 else slots  # a slice is no copy
        offered = {"log_mel": log_mel, "valid": valid, "state": self._states[rows]}
        outputs, embedding, self._states[rows] = self._session.run(
            _OUTPUTS, {name: offered[name] for name in self._inputs}
        )
        return Inference(outputs.reshape(*outputs.shape[:2], *self._shape), embedding)

    def reset(self, slot: int) -> None:
        self._states[slot] = 0
