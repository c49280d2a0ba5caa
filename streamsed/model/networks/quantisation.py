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
            )
            result = onnx.load(integers)
    finally:
        logging.disable(logging.NOTSET)
    del result.graph.value_info[:]
    return result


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
