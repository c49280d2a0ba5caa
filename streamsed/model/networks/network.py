"""GCCaps and its baselines: gated convolutions, a head per slice, temporal attention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsed.model.networks.architecture import Architecture
from streamsed.model.networks.baselines import PlainHead
from streamsed.model.networks.capsules import CapsuleHead
from streamsed.model.networks.convolutions import GatedConvolution, Stream, fold_bands
from streamsed.model.networks.recurrence import Recurrence

_CEILING = 20  # in standard deviations: above any input


class Slices(NamedTuple):
    logits: Tensor  # [batch, slice, label]; the paper's o(t) is their sigmoid
    attention_logits: Tensor  # likewise for z(t)
    maps: list[Tensor]  # each trunk layer's output
    segment_logits: Tensor | None = None  # EMSI's, as [network, batch, slice, label]

    def tags(self) -> Tensor:
        """The paper's equation 6, y: [batch, label]."""
        weights = self.attention_logits.float().sigmoid()
        return (self.logits.float().sigmoid() * weights).sum(1) / (weights.sum(1) + 1e-7)

    def layer(self, index: int) -> Tensor:
        """One trunk layer's output as [batch, row, band * channel]."""
        return fold_bands(self.maps[index]).squeeze(1)


class Network(nn.Module):
    mean_db: Tensor
    deviation_db: Tensor
    attention: nn.Module

    def __init__(self, architecture: Architecture, bands: int, labels: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("mean_db", torch.zeros(bands))
        self.register_buffer("deviation_db", torch.ones(bands))
        self.trunk = nn.ModuleList()
        channels, late_rows = 1 + architecture.floor_channel, 0
        for layer in architecture.layers:
            if layer.flatten:
                channels, bands = channels * bands, 1
            convolution = GatedConvolution(channels, layer, architecture, late_rows)
            self.trunk.append(convolution)
            channels, late_rows = layer.channels, convolution.late_rows
            bands = ((bands - 1) // layer.stride[1] + 1) // layer.pool[1]
        self.trunk_width = channels * bands
        if architecture.recurrent_units:
            self.trunk.append(Recurrence(self.trunk_width, architecture.recurrent_units))
        self.head: CapsuleHead | PlainHead
        if architecture.head == "capsules":
            self.head = CapsuleHead(channels, bands, labels, architecture)
        else:
            gru_units = architecture.gru_units if architecture.head == "gru" else None
            self.head = PlainHead(self.trunk_width, labels, gru_units)
        self.attention = nn.Linear(self.head.width, labels)

    def forward(self, log_mel: Tensor, stream: Stream | None = None) -> Slices:
        """Score [batch, frame, band] in dB: a whole signal, or the next frames of `stream`.

        Streamed slices are `architecture.lookahead_slices` late.
        """
        rows = ((log_mel - self.mean_db) / self.deviation_db).unsqueeze(1)
        if self.architecture.floor_channel:
            rows = torch.cat([rows, _height_over_floor(rows, stream or Stream(None))], 1)
        maps = []
        for layer in self.trunk:
            rows = layer(rows, stream)
            maps.append(rows)
        logits, slices = self.head(rows, stream)
        return Slices(logits, self.attention(slices), maps)


def _height_over_floor(rows: Tensor, stream: Stream) -> Tensor:
    """Each band's height over its minimum of the last 64 frames, whatever the microphone."""
    # As a depth below a ceiling, so that a new stream's zeros never win.
    depths = _CEILING - functional.avg_pool2d(rows, (4, 1))
    deepest = functional.max_pool2d(stream.extend(depths, 15), (16, 1), stride=1)
    heights = rows + torch.cat([deepest] * 4, 3).reshape_as(rows)
    return 2 * heights - (2 * _CEILING + 1)
