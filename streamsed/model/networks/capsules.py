"""Primary capsules, and dynamic routing from them to one capsule per label."""

import torch
from torch import Tensor, nn

from streamsed.model.networks.architecture import Architecture, Layer
from streamsed.model.networks.convolutions import Stream, TimeConvolution, fold_bands

_EPSILON = 1e-8


def squash(vectors: Tensor, axis: int = -1) -> Tensor:
    """Shrink vectors to the length |s|² / (1 + |s|²).

    The paper's equation 5 prints |s| as the numerator, with which no length could pass 0.5.
    """
    squared = (vectors * vectors).sum(axis, keepdim=True)
    return vectors * (torch.sqrt(squared + _EPSILON) / (1 + squared))


def route(capsules: Tensor, transforms: Tensor, iterations: int) -> Tensor:
    """The paper's figure 2, to sums s [output, output size, slice] that are not yet squashed.

    `capsules` are [size, input, slice] and `transforms` [output, size, input, output size]. With
    the slices last, each sum runs along long rows. The votes of equation 4 are linear in both, so
    they need never be stored. The couplings are found by agreement, not learned, so the gradient
    passes through the last iteration alone.
    """
    outputs, size, inputs, _ = transforms.shape
    transforms, by_size = transforms.flatten(1, 2), capsules.flatten(1)
    evenly = transforms.mT.flatten(0, 1) / int(outputs)
    sums = (evenly @ capsules.flatten(0, 1)).reshape(outputs, transforms.shape[2], -1)
    routed = None
    for _ in range(iterations - 1):
        with torch.no_grad():
            # Agreement is linear in the outputs, so they can be added up in its place.
            latest = squash(sums, 1)
            routed = latest if routed is None else routed + latest
            expected = (transforms @ routed).reshape(outputs, size, -1)
            couplings = _couplings((expected * by_size).sum(1, keepdim=True))
        sums = transforms.mT @ (couplings * by_size).reshape(outputs, size * inputs, -1)
    return sums


def _couplings(agreement: Tensor) -> Tensor:
    """A softmax over the outputs, spelled out: ONNX Runtime's is slow on an outer axis."""
    weights = (agreement - agreement.amax(0, keepdim=True)).exp()
    return weights / weights.sum(0, keepdim=True)


class CapsuleHead(nn.Module):
    """Scores each slice by the lengths of its label capsules."""

    def __init__(self, channels: int, bands: int, labels: int, architecture: Architecture):
        super().__init__()
        self.architecture = architecture
        self.labels = labels
        stride = architecture.primary_frequency_stride
        layer = Layer(architecture.primary_channels, architecture.primary_kernel, (1, stride))
        self.primary = TimeConvolution(
            channels, layer.channels, layer, architecture.lookahead_rows(layer.kernel[0]), True
        )
        self.width = layer.channels * ((bands - 1) // stride + 1)
        size = architecture.primary_size
        self.norm = nn.BatchNorm1d(size)
        self.dropout = nn.Dropout(architecture.primary_dropout)
        # Capsules that start long teach the attention to hide from them, in the padding at the
        # edges.
        scale = 0.2 if architecture.learned_temperature else 0.02
        self.transforms = nn.Parameter(
            torch.randn(self.width // size, size, labels * architecture.capsule_size) * scale
        )
        if architecture.learned_temperature:
            self.slope = nn.Parameter(torch.full((labels,), 2.0))
            self.bias = nn.Parameter(torch.full((labels,), -1.0))

    def forward(self, rows: Tensor, stream: Stream | None) -> tuple[Tensor, Tensor]:
        """Logits [batch, slice, label], and the slices [batch, slice, width] for attention."""
        size = self.architecture.primary_size
        maps = fold_bands(self.primary.run(rows, stream).relu()).squeeze(1)
        capsules = self.dropout(self.norm(squash(maps.reshape(-1, size).float())))
        # Half precision overflows in the squared lengths.
        with torch.autocast(rows.device.type, enabled=False):
            inputs = self.width // size
            transforms = self.transforms.float().reshape(inputs, size, self.labels, -1)
            sums = route(
                capsules.reshape(-1, inputs, size).permute(2, 1, 0).contiguous(),
                transforms.permute(2, 1, 0, 3),
                self.architecture.routing_iterations,
            )
            squared = (sums * sums).sum(1).T
            if self.architecture.learned_temperature:
                logits = self.slope * torch.log(squared + 0.05) + self.bias
            else:
                logits = torch.log(squared + _EPSILON)  # whose sigmoid is the squashed length
        return logits.reshape(maps.shape[0], -1, self.labels), capsules.reshape_as(maps)

    @torch.no_grad()
    def rescale(self, labels: list[int], slopes: Tensor, biases: Tensor) -> None:
        """From now on, multiply each of these labels' logits by its slope and add its bias."""
        slopes, biases = slopes.to(self.slope), biases.to(self.bias)
        self.slope[labels] *= slopes
        self.bias[labels] = self.bias[labels] * slopes + biases
