"""Earlier models, as a start and as teachers: they pass on what their own teachers taught them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from streamsed.errors import UsageError
from streamsed.model.engines.pytorch import load_networks
from streamsed.model.folder import load_model
from streamsed.model.networks.network import Network
from streamsed.training.recipes import Recipe

# Where the teachers are plainly wrong, their score is brought to within this of the truth.
_MOST_ERROR = 0.4
# The weights that have a part for each label, and the axis along which those parts lie.
_LABEL_AXES = {
    "head.transforms": 2,
    "head.slope": 0,
    "head.bias": 0,
    "head.output.weight": 0,
    "head.output.bias": 0,
    "attention.weight": 0,
    "attention.bias": 0,
}


class EarlierModel:
    def __init__(
        self, folder: str, recipe: Recipe, labels: Sequence[str], device: torch.device
    ) -> None:
        model = load_model(folder)
        spec = model.spec
        if spec.features != recipe.features or spec.slice_s != recipe.slice_s:
            raise UsageError(f"{folder} cannot teach, since its features or slices are others")
        self.network = load_networks(model)[0]
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        known = spec.names[: spec.outputs]
        self.columns = [column for column, name in enumerate(labels) if name in known]
        if not self.columns:
            raise UsageError(f"{folder} cannot teach, since it has none of these labels")
        self.own_columns = [known.index(labels[column]) for column in self.columns]
        self._outputs, self._labels = spec.outputs, len(labels)

    @torch.no_grad()
    def blend_into(self, network: Network, share: float) -> None:
        """Move a network of the same architecture towards it. New labels keep their weights."""
        weights = network.state_dict()
        for name, earlier in self.network.state_dict().items():
            if not earlier.is_floating_point():  # a count of batches
                continue
            if name not in _LABEL_AXES:
                weights[name].lerp_(earlier.to(weights[name]), share)
                continue
            axis = _LABEL_AXES[name]
            by_label = weights[name].unflatten(axis, (self._labels, -1)).movedim(axis, 0)
            earlier_by_label = earlier.unflatten(axis, (self._outputs, -1)).movedim(axis, 0)
            goal = earlier_by_label[self.own_columns].to(by_label)
            by_label[self.columns] = by_label[self.columns].lerp(goal, share)


class Ensemble:
    """Several models together hear more than each alone, so their mean logits are the lesson."""

    def __init__(self, models: Sequence[EarlierModel], judged_columns: Sequence[int]) -> None:
        self._models = models
        known = {column for model in models for column in model.columns}
        self.columns = [column for column in judged_columns if column in known]
        self.widths = [model.network.trunk_width for model in models]

    @torch.no_grad()
    def judge(
        self, log_mel: Tensor, targets: Tensor, weights: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Its scores for `columns`, and each trunk's output: all [scene, slice, _]."""
        sums, counts, trunks = torch.zeros_like(targets), torch.zeros_like(targets), []
        for model in self._models:
            slices = model.network(log_mel)
            sums[..., model.columns] += slices.logits.float()[..., model.own_columns]
            counts[..., model.columns] += 1
            trunk = slices.layer(-1).float()
            trunks.append(trunk - trunk.mean((0, 1)))
        scores = (sums / counts)[..., self.columns].sigmoid()
        truth, is_known = targets[..., self.columns], weights[..., self.columns] > 0
        corrected = scores.clamp(truth - _MOST_ERROR, truth + _MOST_ERROR)
        return torch.where(is_known, corrected, scores), trunks
