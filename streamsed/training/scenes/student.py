"""What is trained on scenes: the network, its helpers, its losses and its optimiser."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsed.networks.convolutions import GatedConvolution
from streamsed.networks.network import Network
from streamsed.training.recipes import SceneTraining
from streamsed.training.scenes.mixer import NO_SOUND
from streamsed.training.scenes.muon import Muon

_POSITIVE_WEIGHT = 2.0
_LINEAR_LOSS_WEIGHT = 0.3
_TAG_LOSS_WEIGHT = 0.15
_FAR_LOGIT = 30.0


class Student(nn.Module):
    """The network with two plain heads that help its trunk learn, and are dropped afterwards."""

    def __init__(self, network: Network, labels: int, sounds: int, training: SceneTraining) -> None:
        super().__init__()
        self.network = network
        self.linear = nn.Linear(network.trunk_width, labels)
        self.sounds = nn.Linear(network.trunk_width, sounds)
        nn.init.constant_(self.linear.bias, -3.0)
        self._sound_loss_weight = training.sound_loss_weight
        self._peak_loss_weight = training.peak_loss_weight

    def forward(
        self, log_mel: Tensor, targets: Tensor, weights: Tensor, sounds: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The loss, and the scores [scene, slice, label]."""
        slices = self.network(log_mel)
        trunk = slices.layer(-1)
        emphasis = weights * (1 + (_POSITIVE_WEIGHT - 1) * targets)
        loss = _slice_loss(slices.logits, targets, emphasis)
        loss = loss + _LINEAR_LOSS_WEIGHT * _slice_loss(self.linear(trunk), targets, emphasis)
        loss = loss + self._peak_loss_weight * peak_loss(slices.logits.float(), targets, weights)
        present = targets.amax(1)
        tag_logits = torch.logit(slices.tags(), eps=1e-5)
        loss = loss + _TAG_LOSS_WEIGHT * _slice_loss(
            tag_logits, present, torch.maximum(present, weights.amin(1))
        )
        sound_loss = functional.cross_entropy(
            self.sounds(trunk).flatten(0, 1),
            sounds.flatten(),
            ignore_index=NO_SOUND,
            reduction="sum",
            label_smoothing=0.1,
        )
        return (
            loss + self._sound_loss_weight * sound_loss / sounds.numel(),
            slices.logits.detach().sigmoid(),
        )


def _slice_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(
        logits.float(), targets, weights, reduction="none"
    )
    return losses.sum(-1).mean()


def peak_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """An alert follows from a scene's best moment, however short the sound, so judge that too."""
    steady = (logits[:, 1:] + logits[:, :-1]) / 2
    inside, outside = targets > 0, (targets == 0) & (weights > 0)
    best = steady.masked_fill(~inside[:, 1:], -_FAR_LOGIT).amax(1)
    worst = steady.masked_fill(~(outside[:, 1:] & outside[:, :-1]), -_FAR_LOGIT).amax(1)
    missed = functional.softplus(-best) * inside[:, 1:].any(1)
    return (missed + functional.softplus(worst)).sum(-1).mean()


def optimiser_for(student: Student, learning_rate: float, weight_decay: float) -> Muon:
    kernels = [
        layer.convolution.weight
        for layer in student.network.trunk[1:]
        if isinstance(layer, GatedConvolution)
    ]
    rest = [p for p in student.parameters() if all(p is not kernel for kernel in kernels)]
    groups: list[dict[str, Any]] = [
        {"params": kernels, "gated": True},
        {"params": [p for p in rest if p.ndim > 1]},
        {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return Muon(groups, learning_rate, betas=(0.9, 0.98), weight_decay=weight_decay)
