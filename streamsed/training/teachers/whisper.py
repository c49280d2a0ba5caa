"""What Whisper's frozen encoder makes of each training recording, as targets for the trunk.

The encoder is too slow to hear every scene, so it hears each recording once. The trunk then
learns to give the same description of it from within a noisy scene.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from streamsed.annotations.reading import readable_recordings
from streamsed.annotations.recordings import Recording
from streamsed.audio.conditioning import SAMPLE_RATE, Floats
from streamsed.training.acoustics import frame_power, sounding
from streamsed.training.cache import cached_folder, file_stamps
from streamsed.training.run import cpu_has_bfloat16
from streamsed.training.teachers.loading import pretrained

ROW_S = 0.32

_TOKEN_SAMPLES = 320
_ROW_TOKENS = 16
_WINDOW_ROWS = 16
_MAX_WINDOWS = 3
_LAYERS = (3, 4)  # later ones keep little but the words
_CLASS_AXES = 64
_MAIN_AXES = 48


def recording_descriptions(
    model: str, recordings: Sequence[Recording], kept: Collection[Path]
) -> dict[Path, Floats]:
    """[row, axis] for each, with zeros where it is silent. Only `kept` ones choose the axes."""
    rows, owners, positions, audible = _encoded(model, recordings)
    fitted = audible & np.array([recording.path in kept for recording in recordings])[owners]
    for position in np.unique(positions):  # the encoder adds where in its window a row is
        rows[positions == position] -= rows[positions == position].mean(0)
    rows -= rows[fitted].mean(0)
    rows /= rows[fitted].std(0) + 1e-6
    classes = np.array([recording.category for recording in recordings])[owners]
    described = rows @ _axes(rows[fitted], classes[fitted]) * audible[:, None]
    indices, starts = np.unique(owners, return_index=True)
    return {
        recordings[index].path: part
        for index, part in zip(indices, np.split(described, starts[1:]), strict=True)
    }


def _axes(rows: Floats, classes: np.ndarray) -> Floats:
    """Those that best tell the classes apart, then those along which all sounds vary most."""
    variances, main = np.linalg.eigh(rows.T @ rows / len(rows))
    whitening = main / np.sqrt(variances + 0.1)
    centres = np.array(
        [rows[classes == name].mean(0) * min(1, (classes == name).sum() / 300) ** 0.5
         for name in np.unique(classes)]
    )  # fmt: skip
    telling = whitening @ np.linalg.svd(centres @ whitening)[2][:_CLASS_AXES].T
    axes: Floats = np.hstack([telling, 0.7 * whitening[:, -_MAIN_AXES:]]).astype(np.float32)
    return axes


def _encoded(
    model: str, recordings: Sequence[Recording]
) -> tuple[Floats, np.ndarray, np.ndarray, np.ndarray]:
    """Every row, its recording's index, its place in its window, and whether it sounds."""

    def build(folder: Path) -> None:
        encoder, columns = _Encoder(model), defaultdict(list)
        window_samples = _WINDOW_ROWS * _ROW_TOKENS * _TOKEN_SAMPLES
        for index, samples in readable_recordings(
            recordings, f"describing recordings with {model}", []
        ):
            samples = samples[: _MAX_WINDOWS * window_samples]
            samples = np.pad(samples, (0, -len(samples) % (_ROW_TOKENS * _TOKEN_SAMPLES)))
            if not samples.any():
                continue
            loud = sounding(frame_power(samples, _TOKEN_SAMPLES)).reshape(-1, _ROW_TOKENS)
            windows = np.split(samples, range(window_samples, len(samples), window_samples))
            tokens = np.concatenate([encoder.tokens(window) for window in windows])
            weights = (loud + 0.05) / (loud + 0.05).sum(1, keepdims=True)
            rows = np.einsum("rt,rtw->rw", weights, tokens.reshape(*loud.shape, -1))
            columns["rows"].append(rows.astype(np.float16))
            columns["owners"].append(np.full(len(rows), index))
            columns["positions"].append(np.arange(len(rows)) % _WINDOW_ROWS)
            columns["audible"].append(loud.any(1))
        for name, parts in columns.items():
            np.save(folder / name, np.concatenate(parts))

    key = [model, [recording.path for recording in recordings], file_stamps(recordings)]
    folder = cached_folder("whisper", key, build)
    rows, owners, positions, audible = (
        np.load(folder / f"{name}.npy") for name in ("rows", "owners", "positions", "audible")
    )
    return rows.astype(np.float32), owners, positions, audible


class _Encoder:
    """The first layers, on a few seconds: the library's own forward pass insists on thirty."""

    def __init__(self, model: str) -> None:
        self._features = pretrained("WhisperFeatureExtractor", model)
        self._encoder = pretrained("WhisperModel", model).float().encoder

    @torch.no_grad()
    def tokens(self, samples: Floats) -> Floats:
        log_mel = self._features(
            samples, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt"
        ).input_features
        encoder = self._encoder
        with torch.autocast("cpu", enabled=cpu_has_bfloat16()):
            hidden = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(log_mel)))).mT
            hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
            taken = []
            for number, layer in enumerate(encoder.layers[: max(_LAYERS)], 1):
                hidden = layer(hidden, None)
                if number in _LAYERS:
                    taken.append(functional.layer_norm(hidden[0].float(), hidden.shape[-1:]))
        return torch.cat(taken, 1).numpy()
