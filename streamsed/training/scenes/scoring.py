"""Running a network over the validation scenes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from streamsed.audio.conditioning import Floats
from streamsed.detection.taught import sigmoid
from streamsed.training.scenes.validation import Validation

_QUICK_LOOK_MINUTES = 30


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
    """The loss, and the share of events whose label wins, over the first few scenes."""
    scores = sigmoid(scene_logits(network, validation.log_mel[:_QUICK_LOOK_MINUTES]))
    slices_per_s = scores.shape[1] / 60
    targets, known, wins = np.zeros_like(scores), np.ones_like(scores), []
    for minute, truth in enumerate(validation.truths[: len(scores)]):
        for label, onset, offset in truth.maybes:
            if label in labels:
                rows = slice(int(onset * slices_per_s), int((offset + 1) * slices_per_s))
                known[minute, rows, labels.index(label)] = 0
        for label, onset, offset in truth.events:
            rows = slice(int(onset * slices_per_s), int(offset * slices_per_s) + 2)
            column = labels.index(label)
            targets[minute, rows, column] = known[minute, rows, column] = 1
            wins.append(scores[minute, rows].mean(0).argmax() == column)
    likelihood = np.where(targets > 0, scores, 1 - scores)
    loss = -(np.log(likelihood + 1e-7) * known).sum(-1).mean()
    return {
        "validation_loss": float(loss),
        "validation_accuracy": float(np.mean(wins)) if wins else 0.0,
    }
