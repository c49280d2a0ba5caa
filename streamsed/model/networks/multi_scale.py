"""EMSI, as we read it: an ensemble of convolutional networks at several time scales."""

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsed.model.networks.architecture import Architecture
from streamsed.model.networks.convolutions import Stream
from streamsed.model.networks.network import Network, Slices


class MultiScale(Network):
    """This network judges the whole window, and each of `by_segment` the segments of one length."""

    def __init__(self, architecture: Architecture, bands: int, labels: int) -> None:
        super().__init__(architecture, bands, labels)
        single = msgspec.structs.replace(architecture, segment_slices=())
        self.by_segment = nn.ModuleList(
            Network(single, bands, labels) for _ in architecture.segment_slices
        )
        for network in self.modules():
            if isinstance(network, Network):
                network.attention = nn.Identity()

    def forward(self, log_mel: Tensor, stream: Stream | None = None) -> Slices:
        """A slice gets the mean of the segments centred on it, times the whole window's score."""
        own = super().forward(log_mel)
        rows = (log_mel - self.mean_db) / self.deviation_db
        # The output layer is linear, so a mean of logits is the logit of the mean features.
        segments = [
            functional.avg_pool1d(
                network(rows).logits.float().mT, length, 1, length // 2, count_include_pad=False
            ).mT
            for network, length in zip(
                self.by_segment, self.architecture.segment_slices, strict=True
            )
        ]
        whole = own.logits.float().mean(1, keepdim=True).expand_as(segments[0])
        scores = torch.stack(segments).sigmoid().mean(0) * whole.sigmoid()
        logits = torch.logit(scores.clamp(1e-6, 1 - 1e-6))
        # With no attention to learn, a slice counts towards a tag as much as it scores.
        return Slices(logits, logits, own.maps, torch.stack([whole, *segments]))


def build_network(architecture: Architecture, bands: int, labels: int) -> Network:
    kind = MultiScale if architecture.segment_slices else Network
    return kind(architecture, bands, labels)
