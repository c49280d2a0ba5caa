"""The streaming step as an ONNX graph."""

import copy
import logging
import warnings

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from streamsed.model.networks.baselines import PlainHead
from streamsed.model.networks.recurrence import Recurrence
from streamsed.model.networks.step import Step


def exported_graph(step: Step) -> onnx.ModelProto:
    step = copy.deepcopy(step)
    for module in list(step.modules()):
        if isinstance(module, PlainHead | Recurrence) and isinstance(module.gru, nn.GRU):
            module.gru = _OnnxGru(module.gru)
    frames = 3 * step.architecture.frames_per_slice
    example = (
        torch.zeros(2, frames, step.bands),
        torch.ones(2, frames),
        torch.zeros(2, step.state_size),
    )
    sizes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim.AUTO, 1: Dim.AUTO}, {0: Dim.AUTO}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists what it has no use for
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            step.eval(),
            example,
            input_names=["log_mel", "valid", "state"],
            output_names=["outputs", "embedding", "next_state"],
            dynamic_shapes=sizes,
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    # These hold stack traces, with the paths of the machine that trained.
    for part in [graph, *graph.node, *graph.input, *graph.output, *graph.initializer]:
        del part.metadata_props[:]
    del graph.value_info[:]
    used = {name for node in graph.node for name in node.input}
    for unused in [each for each in graph.input if each.name not in used]:
        graph.input.remove(unused)
    return model


class _OnnxGru(nn.Module):
    """ONNX's own operator: the exporter fails on a GRU of open length."""

    def __init__(self, gru: nn.GRU) -> None:
        super().__init__()
        self._units, self._ways = gru.hidden_size, 1 + gru.bidirectional

        def each_way(name: str) -> Tensor:
            ways = ("", "_reverse")[: self._ways]
            stacked = torch.stack([getattr(gru, f"{name}_l0{way}") for way in ways])
            reset, update, new = stacked.chunk(3, 1)
            return torch.cat([update, reset, new], 1)

        self.input_weights = nn.Buffer(each_way("weight_ih"))
        self.hidden_weights = nn.Buffer(each_way("weight_hh"))
        self.biases = nn.Buffer(torch.cat([each_way("bias_ih"), each_way("bias_hh")], 1))

    def forward(self, slices: Tensor, earlier: Tensor | None = None) -> tuple[Tensor, Tensor]:
        weights = self.input_weights, self.hidden_weights, self.biases
        direction = "bidirectional" if self._ways == 2 else "forward"
        shape = self._ways, slices.shape[0], self._units
        states, last = torch.onnx.ops.symbolic_multi_out(
            "GRU",
            [slices.transpose(0, 1), *weights, None, earlier],
            {"direction": direction, "hidden_size": self._units, "linear_before_reset": 1},
            dtypes=[slices.dtype] * 2,
            shapes=[(slices.shape[1], *shape), shape],
            version=18,
        )
        return states.permute(2, 0, 1, 3).flatten(2), last
