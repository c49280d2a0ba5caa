"""The trunk of an exported graph in 8-bit integers, which takes two thirds of the time."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from streamsed.units import Floats


class _Scenes(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, graph: onnx.GraphProto, scenes: Iterable[Floats]) -> None:
        self._scenes = iter(scenes)
        self._state_size = graph.input[-1].type.tensor_type.shape.dim[1].dim_value

    def get_next(self) -> dict[str, Floats] | None:
        if (log_mel := next(self._scenes, None)) is None:
            return None
        return {"log_mel": log_mel[None], "state": np.zeros((1, self._state_size), np.float32)}


def quantised(model: onnx.ModelProto, scenes: Iterable[Floats]) -> onnx.ModelProto:
    """Of a causal network. The log-mel `scenes` [frame, band] set each layer's range."""
    logging.disable(logging.WARNING)  # it advises an optimisation that the exporter has done
    try:
        with tempfile.TemporaryDirectory() as folder:
            floats, integers = Path(folder, "floats.onnx"), Path(folder, "integers.onnx")
            onnx.save(model, floats)
            quantize_static(
                floats,
                integers,
                _Scenes(model.graph, scenes),
                per_channel=True,
                reduce_range=True,  # or AVX2 without VNNI would overflow
                activation_type=QuantType.QUInt8,
                nodes_to_quantize=_trunk_nodes(model.graph),
                # A usual scene's range, which halves the error that the widest one's gives.
                extra_options={"CalibMovingAverage": True},
            )
            result = onnx.load(integers)
    finally:
        logging.disable(logging.NOTSET)
    del result.graph.value_info[:]
    _scale_states(result.graph)
    return result


def _scale_states(graph: onnx.GraphProto) -> None:
    """Give each layer's kept rows the scale of the new rows that they are joined with.

    They then come back as the very integers that they were, so scores do not depend on the steps.
    """
    makers = {name: node for node in graph.node for name in node.output}
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        parts = [makers.get(name) for name in node.input] if node.op_type == "Concat" else []
        scaled = [part for part in parts if part and part.op_type == "DequantizeLinear"]
        if len(scaled) == 2 and "embedding" not in node.output:
            for kept, new in zip(scaled[0].input[1:], scaled[1].input[1:], strict=True):
                tensors[kept].CopyFrom(tensors[new])
                tensors[kept].name = kept


def _trunk_nodes(graph: onnx.GraphProto) -> list[str]:
    """Those between the first layer and the capsules, both of which need the range of floats."""
    after = set(next(node for node in graph.node if node.op_type == "Conv").output)
    for node in graph.node:
        if after.intersection(node.input):
            after.update(node.output)
    before = {"embedding"}
    for node in reversed(graph.node):
        if before.intersection(node.output):
            before.update(node.input)
    return [
        node.name
        for node in graph.node
        if after.intersection(node.input)
        and before.intersection(node.output)
        and "embedding" not in node.output
    ]
