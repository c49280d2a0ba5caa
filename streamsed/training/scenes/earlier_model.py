"""An earlier model as a teacher: it passes on what its own teachers taught it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from streamsed.errors import UsageError
from streamsed.model.engines.pytorch import load_networks
from streamsed.model.folder import load_model
from streamsed.training.recipes import Recipe

# Where it is plainly wrong, its score is brought to within this of the truth.
_MOST_ERROR = 0.4


class EarlierModel:
    def __init__(
        self, folder: str, recipe: Recipe, labels: Sequence[str], device: torch.device
    ) -> None:
        model = load_model(folder)
        spec = model.spec
        if spec.features != recipe.features or spec.slice_s != recipe.slice_s:
            raise UsageError(f"{folder} cannot teach, since its features or slices are others")
        self._network = load_networks(model)[0]
        self._network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.width = self._network.trunk_width
        known = [label.name for label in spec.labels[: spec.outputs] if label.evidence == "sound"]
        self.columns = [column for column, name in enumerate(labels) if name in known]
        if not self.columns:
            raise UsageError(f"{folder} cannot teach, since it has none of these labels")
        self._own_columns = [spec.names.index(labels[column]) for column in self.columns]

    @torch.no_grad()
    def judge(self, log_mel: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Its scores for `columns`, and its trunk's output: both [scene, slice, _]."""
        slices = self._network(log_mel)
        scores = slices.logits.float().sigmoid()[..., self._own_columns]
        truth, is_known = targets[..., self.columns], weights[..., self.columns] > 0
        corrected = scores.clamp(truth - _MOST_ERROR, truth + _MOST_ERROR)
        trunk = slices.layer(-1).float()
        return torch.where(is_known, corrected, scores), trunk - trunk.mean((0, 1))
