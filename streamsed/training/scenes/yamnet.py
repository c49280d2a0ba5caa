"""The teacher: what Google's YAMNet makes of each training sound, as a target for the trunk.

YAMNet hears each varied copy once, alone. The trunk learns to give the same description of it from
within a noisy scene. That needs no labels, so unlabelled sound teaches too.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn import functional

from streamsed.errors import StreamsedError, require_extra
from streamsed.units import SAMPLE_RATE, Floats

WINDOW_SAMPLES = 15_360
WINDOW_S = WINDOW_SAMPLES / SAMPLE_RATE

_FRAME_SAMPLES, _HOP_SAMPLES, _FFT_SAMPLES = 400, 160, 512
_EMBEDDING_WIDTH = 1024
_PEAK = 0.5
_AXES = 144
_MAX_FITTED_WINDOWS = 40_000


class Yamnet:
    """The weights of its TFLite file, run in batches by PyTorch, which is faster than LiteRT."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise StreamsedError(
                f"the recipe's teacher {path} is missing; put YAMNet's TFLite file there "
                '(docs/training.md says where to get it), or set scenes.teachers.yamnet = ""'
            )
        require_extra("ai_edge_litert", "teachers", "the teacher YAMNet")
        try:
            self._read(path.read_bytes())
        except Exception as error:
            raise StreamsedError(
                f"{path} is not YAMNet's TFLite file; give its path as scenes.teachers.yamnet"
            ) from error

    def _read(self, content: bytes) -> None:
        from ai_edge_litert import schema_py_generated as schema

        model, kinds = schema.ModelT.InitFromPackedBuf(content, 0), schema.BuiltinOperator
        self._layers: list[tuple[Tensor, Tensor, int, int]] = []
        dense = []
        for operator in model.subgraphs[0].operators:
            code = model.operatorCodes[operator.opcodeIndex]
            kind = max(code.builtinCode, code.deprecatedBuiltinCode)
            if kind not in (kinds.CONV_2D, kinds.DEPTHWISE_CONV_2D, kinds.FULLY_CONNECTED):
                continue
            weight, bias = (_dequantised(model, index) for index in operator.inputs[1:])
            if kind == kinds.FULLY_CONNECTED:
                dense.append((weight, bias))
                continue
            depthwise = kind == kinds.DEPTHWISE_CONV_2D
            weight = weight.permute(3, 0, 1, 2) if depthwise else weight.permute(0, 3, 1, 2)
            weight = weight.contiguous(memory_format=torch.channels_last)
            groups = len(bias) if depthwise else 1
            self._layers.append((weight, bias, operator.builtinOptions.strideW, groups))
        self._mel_filters, self._log_offset = dense[0]

    def embed(self, windows: Floats) -> Floats:
        """[window, sample] to [window, width]. A silent window gets zeros."""
        embeddings = np.zeros((len(windows), _EMBEDDING_WIDTH), np.float32)
        sounding = windows.any(1)
        embeddings[sounding] = self._run(windows[sounding])
        return embeddings

    @torch.no_grad()
    def _run(self, windows: Floats) -> Floats:
        padded = np.pad(windows, ((0, 0), (0, _FRAME_SAMPLES - _HOP_SAMPLES)), "reflect")
        frames = sliding_window_view(padded, _FRAME_SAMPLES, 1)[:, ::_HOP_SAMPLES]
        tapered = torch.tensor(frames, dtype=torch.float32) * torch.hann_window(_FRAME_SAMPLES)
        spectra = torch.fft.rfft(tapered, _FFT_SAMPLES).abs()
        maps = functional.linear(spectra, self._mel_filters, self._log_offset).log()[:, None]
        for weight, bias, stride, groups in self._layers:
            if stride == 2:  # TensorFlow pads only the far edges
                maps = functional.pad(maps, (0, 1, 0, 1))
            padding = weight.shape[2] // 2 if stride == 1 else 0
            maps = maps.contiguous(memory_format=torch.channels_last)
            maps = functional.conv2d(maps, weight, bias, stride, padding, groups=groups)
            maps.clamp_(0, 6)
        embeddings: Floats = maps.mean((2, 3)).numpy()
        return embeddings


def _dequantised(model: Any, index: int) -> Tensor:
    from ai_edge_litert.schema_py_generated import TensorType

    tensor = model.subgraphs[0].tensors[index]
    types = {TensorType.FLOAT32: "<f4", TensorType.INT32: "<i4", TensorType.INT8: "i1"}
    values = np.frombuffer(model.buffers[tensor.buffer].data, types[tensor.type])
    values = values.reshape(tensor.shape).astype(np.float32)
    if tensor.type != TensorType.FLOAT32:
        shape = [1] * values.ndim
        shape[min(tensor.quantization.quantizedDimension, values.ndim - 1)] = -1
        values *= tensor.quantization.scale.reshape(shape)
    return torch.from_numpy(values)


def windows_of(samples: Floats) -> Floats:
    """Consecutive windows of a sound, at one level. The last is filled up with silence."""
    padded = np.pad(samples, (0, -len(samples) % WINDOW_SAMPLES))
    scaled: Floats = padded * float(_PEAK / (np.abs(samples).max() + 1e-12))
    return scaled.reshape(-1, WINDOW_SAMPLES)


class Projection:
    """From embeddings to descriptions: the main axes of their square roots."""

    def __init__(self, embeddings: Sequence[Floats]) -> None:
        step = max(1, sum(map(len, embeddings)) // _MAX_FITTED_WINDOWS)
        rows = np.concatenate(embeddings[::step], dtype=np.float32)
        roots = np.sqrt(rows[rows.any(1)])
        self._mean = roots.mean(0)
        variances, axes = np.linalg.eigh(np.cov(roots.T))
        # Partly whitened, or a few broad axes would drown those that tell similar sounds apart.
        scales = (variances[-_AXES:].clip(0) + 1e-3) ** -0.2
        self._basis = (axes[:, -_AXES:] * scales).astype(np.float32)

    def describe(self, embeddings: Floats) -> Floats:
        """[window, axis]. A window that was not heard stays zeros."""
        roots = np.sqrt(embeddings, dtype=np.float32)
        described: Floats = (roots - self._mean) @ self._basis * roots.any(1, keepdims=True)
        return described
