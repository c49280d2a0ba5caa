"""The training loop for scenes."""

import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn, update_bn

from streamsed.model.networks.network import Network
from streamsed.plumbing.progress import progress
from streamsed.training.recipes import Recipe, SceneTraining
from streamsed.training.run import Run
from streamsed.training.scenes.earlier_model import EarlierModel
from streamsed.training.scenes.mixer import Mixer, Scene
from streamsed.training.scenes.objective import Batch, Objective, optimiser_for
from streamsed.training.scenes.scoring import quick_look
from streamsed.training.scenes.validation import Validation
from streamsed.units import Floats

log = logging.getLogger(__name__)

_WARM_UP_EPOCHS = 0.3
_AVERAGED_EPOCHS = 0.4
_NORM_BATCHES = 12


def fit_network(
    recipe: Recipe,
    training: SceneTraining,
    labels: Sequence[str],
    mixer: Mixer,
    validation: Validation,
    earlier: EarlierModel | None,
    run: Run,
    identity: str,
) -> Network:
    """Train, or go on from the checkpoint.

    The result is the weights' running average.
    """
    torch.manual_seed(recipe.seed)
    network = Network(recipe.architecture, recipe.features.bands, len(labels))
    rng = np.random.default_rng(recipe.seed)
    batches = _batches(mixer, 4, 16, rng, run.device)
    sample = torch.cat([batch.log_mel.flatten(0, 1) for batch in batches])
    network.mean_db[:], network.deviation_db[:] = sample.mean(0), sample.std()
    if earlier and earlier.network.architecture == recipe.architecture:
        earlier.copy_into(network, labels)
    elif earlier:
        log.info("the model to start from has other layers than the recipe, so it only teaches")
    objective = Objective(network, labels, mixer, training, earlier)
    objective.to(run.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    decay = 1 - 1 / max(1, _AVERAGED_EPOCHS * training.steps_per_epoch)
    blend = get_ema_multi_avg_fn(decay)  # type: ignore[no-untyped-call]
    average = AveragedModel(network, multi_avg_fn=blend, use_buffers=True)
    optimiser = optimiser_for(objective, recipe.learning_rate, training.weight_decay)
    parts = {
        "objective": objective,
        "average": average,
        "optimiser": optimiser,
        "sampler": mixer.sampler,
    }
    # A few recordings must not replace the statistics that the kept labels were trained with.
    keeps_statistics = bool(earlier and earlier.kept)
    network.train(not keeps_statistics)
    run.resume(identity, parts)
    parallel = run.parallel(objective)
    epochs = recipe.epochs + training.cooling_epochs
    size = math.ceil(recipe.batch_size / run.world_size)
    for epoch in range(len(run.history), epochs):
        # Seeded by epoch, so that a resumed run equals an unbroken one.
        rng = np.random.default_rng([recipe.seed, epoch, run.rank])
        torch.manual_seed(rng.integers(2**31))
        losses = []
        for step in progress(range(training.steps_per_epoch), f"epoch {epoch + 1}"):
            done = epoch + (step + 1) / training.steps_per_epoch
            for group in optimiser.param_groups:
                group["lr"] = recipe.learning_rate * _pace(done, epochs, training.cooling_epochs)
            mixer.sampler.refresh()
            scenes = [mixer.scene(rng) for _ in range(size)]
            with run.mixed_precision():
                loss, scores = parallel(_stacked(scenes, run.device))
            run.descend(loss, optimiser, max_norm=3.0)
            average.update_parameters(network)
            _record_mistakes(mixer, scenes, scores.float().cpu().numpy())
            losses.append(loss.item())
        if not keeps_statistics:
            # Averaged weights are smaller than those that the averaged statistics came from.
            batches = _batches(mixer, _NORM_BATCHES, size, rng, run.device)
            update_bn((batch.log_mel for batch in batches), average.module)
        figures = {"loss": float(np.mean(losses))}
        if run.leads:
            figures |= quick_look(average.module, validation, mixer.log_mel, labels)
        run.finish_epoch(figures, epochs, parts)
    mixer.sampler.refresh()  # scenes are still drawn after this, also if no epoch was left
    network.load_state_dict(average.module.state_dict())
    return network.eval()


def _batches(
    mixer: Mixer, count: int, size: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Batch]:
    for _ in range(count):
        yield _stacked([mixer.scene(rng) for _ in range(size)], device)


def _stacked(scenes: Sequence[Scene], device: torch.device) -> Batch:
    columns = (np.stack([getattr(scene, field) for scene in scenes]) for field in Batch._fields)
    return Batch(*(torch.from_numpy(column).to(device) for column in columns))


def _pace(epochs_done: float, epochs: int, cooling_epochs: int) -> float:
    """The share of the full learning rate: it rises, holds, and falls to nothing."""
    falling = max(0.01, (epochs - epochs_done) / cooling_epochs)
    return min(epochs_done / _WARM_UP_EPOCHS, 1, falling)


def _record_mistakes(mixer: Mixer, scenes: Sequence[Scene], scores: Floats) -> None:
    for scene, scored in zip(scenes, scores, strict=True):
        false_scores = (scored * scene.weights * (1 - scene.targets)).max(1)
        for sound, first, end in scene.placed:
            mixer.sampler.record(sound, false_scores[first:end].max())
