"""Running a network over the validation scenes."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import torch
from torch import nn

from streamsed.config.schema import Compute
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.detection.scorer import Reading
from streamsed.model.features import LogMel
from streamsed.model.folder import Model
from streamsed.model.heads import sigmoid
from streamsed.training.scenes.validation import Validation
from streamsed.units import Floats

_QUICK_LOOK_MINUTES = 72
_STRETCHES = 15  # of each minute, in each of which a label can be false once


@torch.no_grad()
def scene_logits(network: nn.Module, minutes: Iterable[Floats], log_mel: LogMel) -> Floats:
    """[minute, slice, label]"""
    network.eval()
    device = next(network.parameters()).device
    features = (torch.tensor(log_mel.whole(samples)[None], device=device) for samples in minutes)
    return np.concatenate([network(minute).logits.cpu().numpy() for minute in features])


def staged_scores(model: Model, minutes: Iterable[Floats], labels: list[str]) -> Floats:
    """[minute, slice, label], through the very stages that a user's scores come from."""
    pipeline, scores = open_pipeline(model, Compute(device="cpu"), resolve(model.spec)), []
    for samples in minutes:
        readings: list[Reading] = []
        pipeline.run([samples], readings.append)
        scores.append(np.concatenate([reading.of(labels) for reading in readings]))
    return np.stack(scores)


def quick_look(
    network: nn.Module, validation: Validation, log_mel: LogMel, labels: Sequence[str]
) -> dict[str, float]:
    """Over the first scenes: the loss, the share of events whose label wins, and the precision."""
    minutes = islice(validation.minutes(), _QUICK_LOOK_MINUTES)
    scores = sigmoid(scene_logits(network, minutes, log_mel))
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
