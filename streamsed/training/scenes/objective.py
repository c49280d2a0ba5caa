"""What training on scenes minimises, and with which optimiser."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsed.model.networks.convolutions import GatedConvolution
from streamsed.model.networks.network import Network
from streamsed.training.recipes import SceneTraining
from streamsed.training.scenes.earlier_model import EarlierModel
from streamsed.training.scenes.mixer import NO_SOUND, Mixer
from streamsed.training.scenes.muon import Muon

_POSITIVE_WEIGHT = 2.0
_LINEAR_LOSS_WEIGHT = 0.3
_TAG_LOSS_WEIGHT = 0.15
_DESCRIPTION_LOSS_WEIGHT = 15.0
_EARLIER_TRUNK_WEIGHT = 5.0
_FAR_LOGIT = 30.0


class Batch(NamedTuple):
    """The fields of scenes, stacked."""

    log_mel: Tensor
    targets: Tensor
    weights: Tensor
    sounds: Tensor
    descriptions: Tensor
    unmasked: Tensor
    is_in_front: Tensor


class Objective(nn.Module):
    """A network with plain heads that help its trunk learn, and are dropped afterwards."""

    def __init__(
        self,
        network: Network,
        labels: Sequence[str],
        mixer: Mixer,
        training: SceneTraining,
        earlier: EarlierModel | None,
    ):
        super().__init__()
        self.network = network
        self._widths = [len(labels), len(mixer.sound_names), mixer.description_axes]
        self.heads = nn.Linear(network.trunk_width, sum(self._widths))
        nn.init.constant_(self.heads.bias[: len(labels)], -3.0)
        self._training, self._earlier = training, earlier
        self._kept: list[int] = []
        if earlier:
            self._kept, self._kept_earlier = earlier.columns(labels, earlier.kept)
            self.imitation = nn.Linear(network.trunk_width, earlier.network.trunk_width)
            nn.init.eye_(self.imitation.weight)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the scores [scene, slice, label]."""
        log_mel, targets, weights, sounds, descriptions, unmasked, is_in_front = batch
        if self._kept:  # these labels learn from the earlier model alone
            targets[..., self._kept] = weights[..., self._kept] = 0
            unmasked, is_in_front = log_mel, torch.ones_like(is_in_front)
        slices = self.network(log_mel)
        plain, fine, described = self.heads(slices.layer(-1)).split(self._widths, 2)
        emphasis = weights * (1 + (_POSITIVE_WEIGHT - 1) * targets)
        present = targets.amax(1)
        tag_logits = torch.logit(slices.tags(), eps=1e-5)
        tag_weights = torch.maximum(present, weights.amin(1))
        sound_loss = functional.cross_entropy(
            fine.flatten(0, 1),
            sounds.flatten(),
            ignore_index=NO_SOUND,
            reduction="sum",
            label_smoothing=0.1,
        )
        loss = (
            _slice_loss(slices.logits, targets, emphasis)
            + _LINEAR_LOSS_WEIGHT * _slice_loss(plain, targets, emphasis)
            + self._training.peak_loss_weight * peak_loss(slices.logits.float(), targets, weights)
            + _TAG_LOSS_WEIGHT * _slice_loss(tag_logits, present, tag_weights)
            + self._training.sound_loss_weight * sound_loss / sounds.numel()
            + _DESCRIPTION_LOSS_WEIGHT * _direction_loss(described, descriptions)
        )
        if self._earlier:
            # It hears each scene without the masker, so it teaches to hear through one.
            with torch.no_grad():
                taught = self._earlier.network(unmasked)
            trunk, is_in_front = taught.layer(-1).float(), is_in_front[..., None]
            goal = (trunk - trunk.mean((0, 1))) * is_in_front
            loss += _EARLIER_TRUNK_WEIGHT * _direction_loss(self.imitation(slices.layer(-1)), goal)
            if self._kept:
                scores = taught.logits.float()[..., self._kept_earlier].sigmoid()
                imitation = _slice_loss(slices.logits[..., self._kept], scores, scores.new_ones(1))
                loss += self._training.imitation_weight * imitation
        return loss, slices.logits.detach().sigmoid()


def _direction_loss(vectors: Tensor, goals: Tensor) -> Tensor:
    """A goal of zeros asks for nothing."""
    misses = 1 - functional.cosine_similarity(vectors.float(), goals, dim=2)
    return (misses * goals.any(2)).mean()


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
    missed = functional.softplus(-best) * (weights * inside)[:, 1:].amax(1)
    return (missed + functional.softplus(worst)).sum(-1).mean()


def optimiser_for(objective: Objective, learning_rate: float, weight_decay: float) -> Muon:
    gated = [layer for layer in objective.modules() if isinstance(layer, GatedConvolution)]
    kernels = [layer.convolution.weight for layer in gated[1:]]
    rest = [p for p in objective.parameters() if all(p is not kernel for kernel in kernels)]
    groups: list[dict[str, Any]] = [
        {"params": kernels, "gated": True},
        {"params": [p for p in rest if p.ndim > 1]},
        {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return Muon(groups, learning_rate, betas=(0.9, 0.98), weight_decay=weight_decay)
