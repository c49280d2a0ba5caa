"""The model that training starts from. It also passes on what its own teachers taught it."""

from collections.abc import Iterable, Sequence

import msgspec
import torch

from streamsed.errors import UsageError
from streamsed.model.engines.pytorch import load_networks
from streamsed.model.folder import load_model
from streamsed.model.networks.architecture import Architecture
from streamsed.model.networks.network import Network
from streamsed.training.recipes import Recipe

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
    def __init__(self, folder: str, recipe: Recipe, device: torch.device) -> None:
        model = load_model(folder)
        spec = model.spec
        if spec.features != recipe.features or spec.slice_s != recipe.slice_s:
            raise UsageError(
                f"training cannot start from {folder}, whose features or slices are not the "
                "recipe's; give the recipe that it was trained with"
            )
        self.network = load_networks(model)[0]
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.labels = {label.name: label for label in spec.labels[: spec.outputs]}
        self.kept: list[str] = []  # its labels that are to score as they do

    def columns(self, labels: Sequence[str], names: Iterable[str]) -> tuple[list[int], list[int]]:
        """The places of these `names` among `labels`, and among its own."""
        shared = [name for name in names if name in labels]
        return list(map(labels.index, shared)), list(map(list(self.labels).index, shared))

    def fits(self, architecture: Architecture) -> bool:
        """Whether all its weights have a place there. A recurrent layer may be new."""
        without = msgspec.structs.replace(architecture, recurrent_units=msgspec.UNSET)
        return self.network.architecture in (architecture, without)

    @torch.no_grad()
    def copy_into(self, network: Network, labels: Sequence[str]) -> None:
        """A network that it fits, whose new labels keep their weights."""
        weights, (columns, own_columns) = network.state_dict(), self.columns(labels, self.labels)
        for name, earlier in self.network.state_dict().items():
            if name not in _LABEL_AXES:
                weights[name].copy_(earlier)
                continue
            axis = _LABEL_AXES[name]
            by_label = weights[name].unflatten(axis, (len(labels), -1)).movedim(axis, 0)
            earlier_by_label = earlier.unflatten(axis, (len(self.labels), -1)).movedim(axis, 0)
            by_label[columns] = earlier_by_label[own_columns].to(by_label)
