"""Running a network over the validation scenes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from streamsed.model.heads import sigmoid
from streamsed.training.scenes.validation import Validation
from streamsed.units import Floats

_QUICK_LOOK_MINUTES = 120
_STRETCHES = 15  # of each minute, in each of which a label can be false once


@torch.no_grad()
def scene_logits(network: nn.Module, log_mel: Floats) -> Floats:
    """[minute, frame, band] to [minute, slice, label]."""
    network.eval()
    device = next(network.parameters()).device
    return np.concatenate(
        [
            network(torch.tensor(minute[None], device=device)).logits.cpu().numpy()
            for minute in log_mel
        ]
    )


def quick_look(
    network: nn.Module, validation: Validation, labels: Sequence[str]
) -> dict[str, float]:
    """Over the first scenes: the loss, the share of events whose label wins, and the precision."""
    scores = sigmoid(scene_logits(network, validation.log_mel[:_QUICK_LOOK_MINUTES]))
    slices_per_s = scores.shape[1] / 60
    targets, known, wins = np.zeros_like(scores), np.ones_like(scores), []
    peaks: list[list[float]] = [[] for _ in labels]
    for minute, truth in enumerate(validation.truths[: len(scores)]):
        for label, onset, offset in truth.maybes:
            if label in labels:
                rows = slice(int(onset * slices_per_s), int((offset + 1) * slices_per_s))
                known[minute, rows, labels.index(label)] = 0
        for label, onset, offset in truth.events:
            if label not in labels:
                continue
            rows = slice(int(onset * slices_per_s), int(offset * slices_per_s) + 2)
            column = labels.index(label)
            targets[minute, rows, column] = known[minute, rows, column] = 1
            wins.append(scores[minute, rows].mean(0).argmax() == column)
            peaks[column].append(scores[minute, rows, column].max())
    likelihood = np.where(targets > 0, scores, 1 - scores)
    loss = -(np.log(likelihood + 1e-7) * known).sum(-1).mean()
    false_peaks = np.where((targets == 0) & (known > 0), scores, 0)
    false_peaks = false_peaks[:, : scores.shape[1] // _STRETCHES * _STRETCHES]
    false_peaks = false_peaks.reshape(len(scores) * _STRETCHES, -1, len(labels)).max(1)
    precisions = [
        _average_precision(true, false)
        for true, false in zip(peaks, false_peaks.T, strict=True)
        if true
    ]
    return {
        "validation_precision": float(np.mean(precisions or [0])),
        "validation_loss": float(loss),
        "validation_accuracy": float(np.mean(wins)) if wins else 0.0,
    }


def _average_precision(true_peaks: Sequence[float], false_peaks: Floats) -> float:
    """The mean precision at the thresholds that just find each event."""
    ranked = np.sort(true_peaks)[::-1]
    found = np.arange(1, len(ranked) + 1)
    return float(np.mean(found / (found + (false_peaks >= ranked[:, None]).sum(1))))
