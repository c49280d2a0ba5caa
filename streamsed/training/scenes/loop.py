"""The training loop for scenes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from streamsed.audio.conditioning import Floats
from streamsed.networks.convolutions import GatedConvolution
from streamsed.networks.network import Network
from streamsed.progress import progress
from streamsed.training.recipes import Recipe, SceneTraining
from streamsed.training.run import Run
from streamsed.training.scenes.mixer import NO_SOUND, Mixer, Scene
from streamsed.training.scenes.muon import Muon
from streamsed.training.scenes.validation import Validation

_POSITIVE_WEIGHT = 2.0
_LINEAR_LOSS_WEIGHT = 0.3
_TAG_LOSS_WEIGHT = 0.15
_WARM_UP_SHARE = 0.04
_FAR_LOGIT = 30.0


class Student(nn.Module):
    """The network with two plain heads that help its trunk learn, and are dropped afterwards."""

    def __init__(
        self, network: Network, labels: int, mixer: Mixer, training: SceneTraining
    ) -> None:
        super().__init__()
        self.network = network
        self.linear = nn.Linear(network.trunk_width, labels)
        self.sounds = nn.Linear(network.trunk_width, len(mixer.sound_names))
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
        loss = loss + self._peak_loss_weight * _peak_loss(slices.logits.float(), targets, weights)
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


def _peak_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """An alert follows from a scene's best moment, however short the sound, so judge that too."""
    steady = (logits[:, 1:] + logits[:, :-1]) / 2
    inside, outside = targets > 0, (targets == 0) & (weights > 0)
    best = steady.masked_fill(~inside[:, 1:], -_FAR_LOGIT).amax(1)
    worst = steady.masked_fill(~(outside[:, 1:] & outside[:, :-1]), -_FAR_LOGIT).amax(1)
    missed = functional.softplus(-best) * inside[:, 1:].any(1)
    return (missed + functional.softplus(worst)).sum(-1).mean()


def fit(
    recipe: Recipe,
    training: SceneTraining,
    labels: Sequence[str],
    mixer: Mixer,
    validation: Validation,
    run: Run,
    identity: str,
) -> Network:
    """Train, or go on from the checkpoint. Returns the running average of the weights."""
    torch.manual_seed(recipe.seed)
    network = Network(recipe.architecture, recipe.features.bands, len(labels))
    rng = np.random.default_rng(recipe.seed)
    sample = torch.from_numpy(np.concatenate([mixer.scene(rng).log_mel for _ in range(64)]))
    network.mean_db[:], network.deviation_db[:] = sample.mean(0), sample.std()
    student = Student(network, len(labels), mixer, training)
    student.to(run.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    steps = recipe.epochs * training.steps_per_epoch
    blend = get_ema_multi_avg_fn(1 - min(1, 40 / steps))  # type: ignore[no-untyped-call]
    average = AveragedModel(network, multi_avg_fn=blend, use_buffers=True)
    optimiser = _optimiser(student, recipe.learning_rate, training.weight_decay)
    parts = {
        "student": student,
        "average": average,
        "optimiser": optimiser,
        "sampler": mixer.sampler,
    }
    run.resume(identity, parts)
    parallel = run.parallel(student)
    for epoch in range(len(run.history), recipe.epochs):
        # Seeded by epoch, so that a resumed run equals an unbroken one.
        rng = np.random.default_rng([recipe.seed, epoch, run.rank])
        torch.manual_seed(rng.integers(2**31))
        losses = []
        first_step = epoch * training.steps_per_epoch
        for step in progress(
            range(first_step, first_step + training.steps_per_epoch), f"epoch {epoch + 1}"
        ):
            for group in optimiser.param_groups:
                group["lr"] = recipe.learning_rate * _schedule((step + 1) / steps)
            mixer.sampler.refresh()
            scenes = [
                mixer.scene(rng) for _ in range(math.ceil(recipe.batch_size / run.world_size))
            ]
            batch = [
                torch.from_numpy(np.stack(column)).to(run.device)
                for column in list(zip(*scenes, strict=True))[:4]
            ]
            with run.mixed_precision():
                loss, scores = parallel(*batch)
            run.descend(loss, optimiser, max_norm=3.0)
            average.update_parameters(network)
            _record_mistakes(mixer, scenes, scores.float().cpu().numpy())
            losses.append(loss.item())
        figures = {"loss": float(np.mean(losses))}
        if run.leads:
            figures |= _validate(average.module, validation, labels)
        run.finish_epoch(figures, recipe.epochs, parts)
    assert isinstance(average.module, Network)
    return average.module.eval()


def _optimiser(student: Student, learning_rate: float, weight_decay: float) -> Muon:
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


def _schedule(done: float) -> float:
    return min(done / _WARM_UP_SHARE, max(0.01, (1 - done) / (1 - _WARM_UP_SHARE)))


def _record_mistakes(mixer: Mixer, scenes: Sequence[Scene], scores: Floats) -> None:
    for scene, scored in zip(scenes, scores, strict=True):
        false_scores = (scored * scene.weights * (1 - scene.targets)).max(1)
        for sound, first, end in scene.placed:
            mixer.sampler.record(sound, false_scores[first:end].max())


@torch.no_grad()
def score_scenes(network: nn.Module, log_mel: Floats) -> Floats:
    """[minute, frame, band] to scores [minute, slice, label]."""
    network.eval()
    device = next(network.parameters()).device
    return np.concatenate(
        [
            network(torch.tensor(minute[None], device=device)).logits.sigmoid().cpu().numpy()
            for minute in log_mel
        ]
    )


def _validate(
    network: nn.Module, validation: Validation, labels: Sequence[str]
) -> dict[str, float]:
    """A quick look at the first half hour: the loss, and the share of events whose label wins."""
    scores = score_scenes(network, validation.log_mel[:30])
    slices_per_s = scores.shape[1] / 60
    targets, known, wins = np.zeros_like(scores), np.ones_like(scores), []
    for minute, truth in enumerate(validation.truths[:30]):
        for label, onset, offset in truth.maybes:
            if label in labels:
                known[
                    minute,
                    int(onset * slices_per_s) : int((offset + 1) * slices_per_s),
                    labels.index(label),
                ] = 0
        for label, onset, offset in truth.events:
            rows = slice(int(onset * slices_per_s), int(offset * slices_per_s) + 2)
            targets[minute, rows, labels.index(label)] = known[
                minute, rows, labels.index(label)
            ] = 1
            wins.append(scores[minute, rows].mean(0).argmax() == labels.index(label))
    likelihood = np.where(targets > 0, scores, 1 - scores)
    loss = -(np.log(likelihood + 1e-7) * known).sum(-1).mean()
    return {
        "validation_loss": float(loss),
        "validation_accuracy": float(np.mean(wins)) if wins else 0.0,
    }
