"""The training loop for scenes."""

import logging
import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn, update_bn
from torch.utils.data import DataLoader, Dataset

from streamsed.model.networks.network import Network
from streamsed.plumbing.progress import progress
from streamsed.training.recipes import Recipe, SceneTraining
from streamsed.training.run import Run
from streamsed.training.scenes.earlier_model import EarlierModel
from streamsed.training.scenes.mixer import Mixer
from streamsed.training.scenes.objective import Batch, Objective, optimiser_for
from streamsed.training.scenes.scoring import quick_look
from streamsed.training.scenes.validation import Validation

log = logging.getLogger(__name__)

_WARM_UP_EPOCHS = 0.3
_AVERAGED_EPOCHS = 0.4
_NORM_BATCHES = 12

Placed = list[list[tuple[int, int, int]]]  # of each scene in a batch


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
    sample = _Batches(mixer, 1, 64, [recipe.seed])[0][0].log_mel.flatten(0, 1)
    network.mean_db[:], network.deviation_db[:] = sample.mean(0), sample.std()
    if earlier and earlier.fits(recipe.architecture):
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
        seed = [recipe.seed, epoch, run.rank]
        torch.manual_seed(np.random.default_rng(seed).integers(2**31))
        mixer.sampler.refresh()
        count = training.steps_per_epoch + _NORM_BATCHES
        batches = iter(_Batches(mixer, count, size, seed).loader(run))
        losses = []
        for step in progress(range(training.steps_per_epoch), f"epoch {epoch + 1}"):
            done = epoch + (step + 1) / training.steps_per_epoch
            for group in optimiser.param_groups:
                group["lr"] = recipe.learning_rate * _pace(done, epochs, training.cooling_epochs)
            batch, placed = next(batches)
            batch = Batch(*(field.to(run.device, non_blocking=True) for field in batch))
            with run.mixed_precision():
                loss, scores = parallel(batch)
            run.descend(loss, optimiser, max_norm=3.0)
            average.update_parameters(network)
            _record_mistakes(mixer, batch, placed, scores)
            losses.append(loss.item())
        if not keeps_statistics:
            # Averaged weights are smaller than those that the averaged statistics came from.
            update_bn((batch.log_mel for batch, _ in batches), average.module, run.device)
        figures = {"loss": float(np.mean(losses))}
        if run.leads:
            figures |= quick_look(average.module, validation, mixer.log_mel, labels)
        run.finish_epoch(figures, epochs, parts)
    mixer.sampler.refresh()  # scenes are still drawn after this, also if no epoch was left
    network.load_state_dict(average.module.state_dict())
    return network.eval()


class _Batches(Dataset[tuple[Batch, Placed]]):
    def __init__(self, mixer: Mixer, count: int, size: int, seed: list[int]) -> None:
        self._mixer, self._count, self._size, self._seed = mixer, count, size, seed

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[Batch, Placed]:
        rng = np.random.default_rng([*self._seed, index])
        scenes = [self._mixer.scene(rng) for _ in range(self._size)]
        columns = (np.stack([getattr(scene, field) for scene in scenes]) for field in Batch._fields)
        return Batch(*map(torch.from_numpy, columns)), [scene.placed for scene in scenes]

    def loader(self, run: Run) -> Iterable[tuple[Batch, Placed]]:
        """One core cannot mix scenes as fast as a card learns from them."""
        workers = run.spare_cores
        return DataLoader(
            self,
            batch_size=None,
            num_workers=workers,
            collate_fn=tuple,
            multiprocessing_context="fork" if workers else None,  # they share the sounds
        )


def _pace(epochs_done: float, epochs: int, cooling_epochs: int) -> float:
    """The share of the full learning rate: it rises, holds, and falls to nothing."""
    falling = max(0.01, (epochs - epochs_done) / cooling_epochs)
    return min(epochs_done / _WARM_UP_EPOCHS, 1, falling)


def _record_mistakes(mixer: Mixer, batch: Batch, placed: Placed, scores: torch.Tensor) -> None:
    false_scores = (scores * (batch.weights * (1 - batch.targets))).amax(2).cpu().numpy()
    for tracks, by_slice in zip(placed, false_scores, strict=True):
        for sound, first, end in tracks:
            mixer.sampler.record(sound, by_slice[first:end].max())
