"""The paper's training loop."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsed.model.networks.multi_scale import build_network
from streamsed.model.networks.network import Network
from streamsed.plumbing.progress import progress
from streamsed.training.recipes import Recipe, WeakLabelTraining
from streamsed.training.run import Run
from streamsed.training.synthesis.signals import Random
from streamsed.training.weak_labels.windows import Windows

_NORM_WINDOWS = 64


class Tagger(nn.Module):
    """Gives the tags y, and the answers that the loss sees: but for EMSI, the same."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, log_mel: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, label] and [batch, answer, label]. Each of EMSI's segments is an answer."""
        slices = self.network(log_mel)
        answers = (tags := slices.tags())[:, None]
        if slices.segment_logits is not None:
            answers = slices.segment_logits.sigmoid().transpose(0, 1).flatten(1, 2)
        return tags.detach(), answers.clamp(1e-7, 1 - 1e-7)


def balanced_order(targets: np.ndarray, count: int, rng: Random) -> np.ndarray:
    """Draw `count` windows. As in the paper's code, a class of n weighs min(n // 1000 + 1, 5)."""
    pools = [
        pool for column in [*targets.T, ~targets.any(1)] if len(pool := np.flatnonzero(column))
    ]
    turns = np.repeat(np.arange(len(pools)), [min(len(pool) // 1000 + 1, 5) for pool in pools])
    classes = np.concatenate(
        [rng.permutation(turns) for _ in range(math.ceil(count / len(turns)))]
    )[:count]
    order = np.empty(count, int)
    for index, pool in enumerate(pools):
        order[classes == index] = np.resize(rng.permutation(pool), (classes == index).sum())
    return order


def fit(
    recipe: Recipe,
    training: WeakLabelTraining,
    labels: Sequence[str],
    windows: Windows,
    validation: Windows,
    run: Run,
    identity: str,
) -> list[Network]:
    """Train, or go on from the checkpoint. Returns the networks of the best epochs."""
    torch.manual_seed(recipe.seed)
    network = build_network(recipe.architecture, recipe.features.bands, len(labels))
    network.mean_db[:], network.deviation_db[:] = map(
        torch.from_numpy, windows.mean_and_deviation()
    )
    tagger = Tagger(network)
    tagger.to(run.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.Adam(tagger.parameters(), recipe.learning_rate)
    parts = {"tagger": tagger, "optimiser": optimiser}
    run.resume(identity, parts)
    parallel, targets = run.parallel(tagger), _targets(windows, labels)
    # Each process takes an equal share of the batch.
    shape = (
        math.ceil(len(windows) / recipe.batch_size),
        run.world_size,
        math.ceil(recipe.batch_size / run.world_size),
    )
    for epoch in range(len(run.history), recipe.epochs):
        if run.agreed(run.leads and _has_converged(run.history, training.patience_epochs)):
            break
        order = balanced_order(
            targets, math.prod(shape), np.random.default_rng([recipe.seed, epoch])
        )
        torch.manual_seed(np.random.default_rng([recipe.seed, epoch, run.rank]).integers(2**31))
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * training.decay ** (
            epoch // training.decay_epochs
        )
        tagger.train()
        results = []
        for batch in progress(order.reshape(shape)[:, run.rank].tolist(), f"epoch {epoch + 1}"):
            with run.mixed_precision():
                tags, answers = parallel(torch.from_numpy(windows.read(batch)).to(run.device))
            loss, accuracy = _judge(tags, answers, targets[batch])
            run.descend(loss, optimiser)
            results.append((loss.item(), accuracy))
        figures = dict(zip(("loss", "accuracy"), np.mean(results, 0).tolist(), strict=True))
        if run.leads:
            _measure_norms(
                network,
                torch.from_numpy(windows.read(order[:_NORM_WINDOWS].tolist())).to(run.device),
            )
            figures |= _validate(tagger, validation, labels, run)
            weights = {name: value.contiguous() for name, value in network.state_dict().items()}
            safetensors.torch.save_file(weights, run.folder / f"epoch-{epoch + 1}.safetensors")
        run.finish_epoch(figures, recipe.epochs, parts)
    if not run.leads:
        return []
    members = []
    for epoch in best_epochs(run.history[: recipe.epochs], training.best_epochs):
        members.append(copy.deepcopy(network).cpu().eval())
        members[-1].load_state_dict(
            safetensors.torch.load_file(run.folder / f"epoch-{epoch}.safetensors")
        )
    return members


def _has_converged(history: Sequence[dict[str, float]], patience_epochs: int | None) -> bool:
    if not patience_epochs or not history:
        return False
    best = int(np.argmin([epoch["validation_loss"] for epoch in history]))
    return len(history) - 1 - best >= patience_epochs


def best_epochs(history: Sequence[dict[str, float]], count: int) -> list[int]:
    """By validation accuracy, then loss. Epochs count from 1."""
    ranking = sorted(
        (-e["validation_accuracy"], e["validation_loss"], epoch)
        for epoch, e in enumerate(history, 1)
    )
    return sorted(epoch for _, _, epoch in ranking[:count])


def _targets(windows: Windows, labels: Sequence[str]) -> np.ndarray:
    return np.array([[label in present for label in labels] for present in windows.labels])


def _judge(tags: Tensor, answers: Tensor, targets: np.ndarray) -> tuple[Tensor, float]:
    """The loss, and how often the highest tag of a labelled window is one of its labels."""
    wanted = torch.from_numpy(targets).to(answers)[:, None].expand_as(answers)
    loss = functional.binary_cross_entropy(answers, wanted)
    right = targets[np.arange(len(targets)), tags.argmax(1).cpu().numpy()]
    return loss, float(right.sum() / max(1, targets.any(1).sum()))


@torch.no_grad()
def _measure_norms(network: Network, log_mel: Tensor) -> None:
    """Measure batch norm's statistics without dropout, as they will be in use."""
    network.eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.train().momentum = 1.0
    network(log_mel)


@torch.no_grad()
def _validate(
    tagger: Tagger, windows: Windows, labels: Sequence[str], run: Run
) -> dict[str, float]:
    tagger.eval()
    results = [
        tagger(torch.from_numpy(windows.read(batch)).to(run.device))
        for batch in windows.batches(16)
    ]
    tags, answers = map(torch.cat, zip(*results, strict=True))
    loss, accuracy = _judge(tags, answers, _targets(windows, labels))
    return {"validation_loss": loss.item(), "validation_accuracy": accuracy}
