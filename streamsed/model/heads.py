"""The small heads that `teach` adds. They read the trunk, and leave routing untouched."""

import numpy as np

from streamsed.units import Floats

_CONTEXT_SLICES = 3


def prominence_db(levels_db: Floats) -> Floats:
    """How far each band stands over its neighbours. The two at either end have none."""
    heights_db: Floats = levels_db[..., 2:-2] - (levels_db[..., :-4] + levels_db[..., 4:]) / 2
    return heights_db


def head_inputs(
    embedding: Floats,
    log_mel: Floats,
    context: Floats | None = None,
    is_fresh: np.ndarray | None = None,
) -> tuple[Floats, Floats]:
    """What a head reads, and the `context` for the next slices of the same sources.

    That is the trunk's activations [source, slice, width] and the spectral peaks of `log_mel`
    [source, slice, frame, band], which keep exact pitch. Each is the mean over the last few slices.
    """
    peaks = prominence_db(log_mel.max(2)).clip(0, 30) / 10
    rows = np.concatenate([embedding, peaks], axis=2, dtype=np.float32)
    before = rows[:, [0] * (_CONTEXT_SLICES - 1)]
    if context is not None and is_fresh is not None:
        before[~is_fresh] = context[~is_fresh]
    joined, count = np.concatenate([before, rows], axis=1), rows.shape[1]
    for start in range(_CONTEXT_SLICES - 1):
        rows += joined[:, start : start + count]
    rows /= _CONTEXT_SLICES
    return rows, joined[:, count:]


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def head_logits(inputs: Floats, hidden: Floats, output: Floats) -> Floats:
    """One hidden layer. The last row of each matrix is its bias."""
    logits: Floats = np.maximum(inputs @ hidden[:-1] + hidden[-1], 0) @ output[:-1] + output[-1]
    return logits


def to_logits(scores: Floats) -> Floats:
    bounded = np.clip(scores, 1e-4, 1 - 1e-4)
    logits: Floats = np.log(bounded / (1 - bounded))
    return logits
