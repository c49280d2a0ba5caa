"""One streaming step of a whole ensemble, as a pure function: what the engines run."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from streamsed.model.networks.convolutions import GatedConvolution, Stream
from streamsed.model.networks.network import Network, Slices


class Step(nn.Module):
    """All of a source's state is one row of numbers, zeros at the start.

    A network that cannot stream keeps none, and takes its input as a whole signal.
    """

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        self.members = nn.ModuleList(_folded(member) for member in members)
        self.architecture = members[0].architecture
        self.bands = len(members[0].mean_db)
        self.eval()
        frames = self.architecture.frames_per_slice
        stream = Stream(None)
        with torch.no_grad():
            self._run(torch.zeros(1, frames, self.bands), torch.ones(1, frames), stream)
        self._shapes = [tuple(part.shape[1:]) for part in stream.state]
        self._sizes = [math.prod(shape) for shape in self._shapes]
        self.state_size = max(1, sum(self._sizes))

    def forward(
        self, log_mel: Tensor, valid: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Takes [source, frame, band], [source, frame] (0 past the end) and [source, state].

        Returns the scores and then the attention's logits as [source, slice, 2 * member * label],
        the trunk's activations as [source, slice, width], and the next state.
        """
        parts = torch.split(state, self._sizes, 1) if self._sizes else []
        stream = Stream(
            [part.reshape(-1, *shape) for part, shape in zip(parts, self._shapes, strict=True)]
        )
        results = self._run(log_mel, valid, stream)
        scores = [result.logits.float().sigmoid() for result in results]
        # ONNX Runtime's sigmoid is too coarse near 0 for weights whose ratios make the tags.
        attention = [result.attention_logits.float() for result in results]
        if self._sizes:
            state = torch.cat([part.flatten(1) for part in stream.state], 1)
        return torch.cat(scores + attention, 2), self._embedding(results[0]), state

    def _run(self, log_mel: Tensor, valid: Tensor, stream: Stream) -> list[Slices]:
        results = []
        for member in self.members:
            stream.valid = None if self.architecture.causal else valid[:, None, :, None]
            results.append(member(log_mel, stream if self.architecture.streams else None))
        return results

    def _embedding(self, slices: Slices) -> Tensor:
        """For `teach`: the first layer at the slice rate, which still knows pitch, and the last."""
        layers = self.architecture.layers
        first = max(
            (index for index, layer in enumerate(layers) if layer.stride[0] * layer.pool[0] > 1),
            default=0,
        )
        return torch.cat(
            [slices.layer(index) for index in sorted({first, len(slices.maps) - 1})], 2
        )


def _folded(network: Network) -> Network:
    """A copy for inference, with each batch norm before a gate folded into its convolution."""
    network = copy.deepcopy(network).cpu().eval()
    network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    for layer in list(network.modules()):
        if isinstance(layer, GatedConvolution) and layer.norm_before_gate:
            norm, convolution = layer.norm, layer.convolution
            assert norm.running_mean is not None and norm.running_var is not None
            convolution.weight, convolution.bias = fuse_conv_bn_weights(
                convolution.weight,
                None,
                norm.running_mean,
                norm.running_var,
                norm.eps,
                norm.weight,
                norm.bias,
            )
            layer.norm = nn.Identity()  # type: ignore[assignment]
    return network.requires_grad_(False)
