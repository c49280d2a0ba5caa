"""Writing a trained network as a model folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx
import safetensors.torch
import torch
from torch import nn

from streamsed.model.features import FeatureSettings, design_filters
from streamsed.model.folder import (
    FILTERS_KEY,
    GRAPH_FILE,
    LESSONS_FILE,
    TAUGHT_FILE,
    WEIGHTS_FILE,
    Label,
    Spec,
    write_spec,
)
from streamsed.model.negatives import Sample
from streamsed.model.networks.export import exported_graph
from streamsed.model.networks.network import Network
from streamsed.model.networks.step import Step


class Trained(NamedTuple):
    members: list[Network]
    labels: list[Label]
    summary: str  # Markdown, for the card
    samples: Iterable[Sample]  # varied training sound, from which `teach` gets its negatives
    graph: onnx.ModelProto | None = None  # the one that was calibrated


def save_model(
    folder: Path,
    members: Sequence[Network],
    labels: Sequence[Label],
    features: FeatureSettings,
    graph: onnx.ModelProto | None = None,
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = {
        name: value.cpu().contiguous()
        for name, value in nn.ModuleList(members).state_dict().items()
    }
    weights[FILTERS_KEY] = torch.from_numpy(design_filters(features))
    # As bytes, since save_file makes a file that only its owner can read.
    (folder / WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights))
    (folder / GRAPH_FILE).write_bytes((graph or exported_graph(Step(members))).SerializeToString())
    for name in (TAUGHT_FILE, LESSONS_FILE):  # they belong to the trunk that was here before
        (folder / name).unlink(missing_ok=True)
    spec = Spec(
        features=features,
        architecture=members[0].architecture,
        members=len(members),
        outputs=len(labels),
        labels=tuple(labels),
    )
    write_spec(spec, folder)
