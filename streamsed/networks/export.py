"""The streaming step as an ONNX graph."""

import warnings
from pathlib import Path

import torch

from streamsed.networks.step import Step


def export_graph(step: Step, path: Path) -> None:
    frames = 2 * step.architecture.frames_per_slice
    example = (
        torch.zeros(2, frames, step.bands),
        torch.ones(2, frames),
        torch.zeros(2, step.state_size),
    )
    by_frame, by_slice = {0: "source", 1: "frame"}, {0: "source", 1: "slice"}
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but the newer one fixes a GRU's length in time, and
        # writes stack traces with the trainer's paths into the graph.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            step,
            example,
            path,
            input_names=["log_mel", "valid", "state"],
            output_names=["outputs", "embedding", "next_state"],
            dynamic_axes={
                "log_mel": by_frame,
                "valid": by_frame,
                "state": {0: "source"},
                "outputs": by_slice,
                "embedding": by_slice,
                "next_state": {0: "source"},
            },
            opset_version=17,
            dynamo=False,
        )
