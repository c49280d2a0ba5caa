"""The training loop for scenes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from streamsed.audio.conditioning import Floats
from streamsed.networks.network import Network
from streamsed.progress import progress
from streamsed.training.recipes import Recipe, SceneTraining
from streamsed.training.run import Run
from streamsed.training.scenes.mixer import Mixer, Scene
from streamsed.training.scenes.scoring import quick_look
from streamsed.training.scenes.student import Student, optimiser_for
from streamsed.training.scenes.validation import Validation

_WARM_UP_SHARE = 0.04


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
    network = _untrained(recipe, len(labels), mixer)
    student = Student(network, len(labels), len(mixer.sound_names), training)
    student.to(run.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    steps = recipe.epochs * training.steps_per_epoch
    blend = get_ema_multi_avg_fn(1 - min(1, 40 / steps))  # type: ignore[no-untyped-call]
    average = AveragedModel(network, multi_avg_fn=blend, use_buffers=True)
    optimiser = optimiser_for(student, recipe.learning_rate, training.weight_decay)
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
            with run.mixed_precision():
                loss, scores = parallel(*_batch(scenes, run.device))
            run.descend(loss, optimiser, max_norm=3.0)
            average.update_parameters(network)
            _record_mistakes(mixer, scenes, scores.float().cpu().numpy())
            losses.append(loss.item())
        figures = {"loss": float(np.mean(losses))}
        if run.leads:
            figures |= quick_look(average.module, validation, labels)
        run.finish_epoch(figures, recipe.epochs, parts)
    assert isinstance(average.module, Network)
    return average.module.eval()


def _untrained(recipe: Recipe, labels: int, mixer: Mixer) -> Network:
    torch.manual_seed(recipe.seed)
    network = Network(recipe.architecture, recipe.features.bands, labels)
    rng = np.random.default_rng(recipe.seed)
    sample = torch.from_numpy(np.concatenate([mixer.scene(rng).log_mel for _ in range(64)]))
    network.mean_db[:], network.deviation_db[:] = sample.mean(0), sample.std()
    return network


def _batch(scenes: Sequence[Scene], device: torch.device) -> list[Tensor]:
    rows = [(scene.log_mel, scene.targets, scene.weights, scene.sounds) for scene in scenes]
    return [torch.from_numpy(np.stack(column)).to(device) for column in zip(*rows, strict=True)]


def _schedule(done: float) -> float:
    return min(done / _WARM_UP_SHARE, max(0.01, (1 - done) / (1 - _WARM_UP_SHARE)))


def _record_mistakes(mixer: Mixer, scenes: Sequence[Scene], scores: Floats) -> None:
    for scene, scored in zip(scenes, scores, strict=True):
        false_scores = (scored * scene.weights * (1 - scene.targets)).max(1)
        for sound, first, end in scene.placed:
            mixer.sampler.record(sound, false_scores[first:end].max())
