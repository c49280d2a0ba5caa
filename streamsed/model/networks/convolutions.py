"""Convolutions over a whole signal or step by step, on maps [batch, channel, time, band]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsed.model.networks.architecture import Architecture, Layer


class Stream:
    """The state of one streaming step, handed from layer to layer.

    A centred convolution streams as a causal one that answers late. Its zero padding is then
    imitated by blanking the rows that stand for times before or after the signal.
    """

    def __init__(self, state: Sequence[Tensor] | None) -> None:
        self._old = None if state is None else iter(state)
        self.state: list[Tensor] = []
        self.valid: Tensor | None = None  # [batch, 1, time, 1], 1 where a row is inside the signal

    def recall(self) -> Tensor | None:
        """What the calling layer added to `state` in the last step, unless this is the first."""
        return None if self._old is None else next(self._old)

    def extend(self, rows: Tensor, history_rows: int) -> Tensor:
        """Put the last step's rows in front of `rows`, and keep the newest for the next step."""
        if history_rows == 0:
            return rows
        if (earlier := self.recall()) is None:
            joined = functional.pad(rows, (0, 0, history_rows, 0))
        else:
            joined = torch.cat([earlier, rows], dim=2)
        self.state.append(joined[:, :, -history_rows:])
        return joined

    def fall_behind(self, late_rows: int) -> None:
        if self.valid is not None and late_rows:
            self.valid = self.extend(self.valid, late_rows)[:, :, :-late_rows]


class TimeConvolution(nn.Conv2d):
    """A convolution whose padding in time is either zeros or a stream's history."""

    def __init__(self, inputs: int, outputs: int, layer: Layer, lookahead_rows: int, bias: bool):
        super().__init__(
            inputs,
            outputs,
            layer.kernel,
            layer.stride,
            padding=(0, layer.kernel[1] // 2),
            dilation=(layer.dilation, 1),
            bias=bias,
        )
        self.lookahead_rows = lookahead_rows
        self.history_rows = (layer.kernel[0] - 1) * layer.dilation - (layer.stride[0] - 1)

    def run(self, rows: Tensor, stream: Stream | None, wait_rows: int = 0) -> Tensor:
        """`wait_rows` makes a streamed answer later still, to line it up with a pooling grid."""
        joined = self._with_history(rows, stream, wait_rows)
        is_product = rows.shape[3] == self.kernel_size[1] == self.stride[0] == 1
        if not is_product or torch.compiler.is_exporting():  # a graph wants few nodes
            return self.forward(joined)
        # With one band left this is a matrix product, which a CPU does twice as fast.
        joined = joined.transpose(1, 3)
        reach = (self.kernel_size[0] - 1) * self.dilation[0]
        if reach:
            starts = range(0, reach + 1, self.dilation[0])
            joined = torch.cat([joined[:, :, start : start - reach or None] for start in starts], 3)
        weight = self.weight.permute(0, 2, 3, 1).flatten(1)
        product = functional.linear(joined, weight, self.bias)
        if self.training:  # the same numbers, with strides on which batch norm is quicker
            return product.squeeze(1).unsqueeze(2).permute(0, 3, 1, 2)
        return product.transpose(1, 3)

    def _with_history(self, rows: Tensor, stream: Stream | None, wait_rows: int) -> Tensor:
        if stream is None:
            before = self.history_rows - self.lookahead_rows
            return functional.pad(rows, (0, 0, before, self.lookahead_rows))
        if stream.valid is not None:
            rows = rows * stream.valid
        joined = stream.extend(rows, self.history_rows + wait_rows)
        stream.fall_behind(self.lookahead_rows + wait_rows)
        return joined[:, :, :-wait_rows] if wait_rows else joined


def fold_bands(rows: Tensor) -> Tensor:
    """[batch, channel, time, band] to [batch, 1, time, band * channel]."""
    if rows.shape[3] == 1:
        return rows.transpose(1, 3)
    by_time = rows.permute(0, 2, 3, 1)
    return by_time.reshape(by_time.shape[0], by_time.shape[1], -1).unsqueeze(1)


class GatedConvolution(nn.Module):
    """Half of the filters are linear, and the other half gate them through a sigmoid."""

    def __init__(self, inputs: int, layer: Layer, architecture: Architecture, late_rows: int):
        """`late_rows` is how far this layer's input lags the signal when streaming."""
        super().__init__()
        self.layer = layer
        self.norm_before_gate = before = architecture.norm_before_gate
        lookahead_rows = architecture.lookahead_rows(layer.kernel[0], layer.dilation)
        if layer.residual and (
            lookahead_rows or inputs != layer.channels or layer.stride != (1, 1)
        ):
            raise ValueError("a residual layer must be causal and keep its input's shape")
        self.convolution = TimeConvolution(
            inputs, 2 * layer.channels, layer, lookahead_rows, bias=not before
        )
        self.norm = nn.BatchNorm2d(layer.channels * (2 if before else 1))
        self.dropout = nn.Dropout(architecture.dropout)
        self.wait_rows = -(late_rows + lookahead_rows) % layer.pool[0]
        self.late_rows = (late_rows + lookahead_rows + self.wait_rows) // layer.pool[0]

    def forward(self, rows: Tensor, stream: Stream | None = None) -> Tensor:
        if self.layer.flatten:
            rows = fold_bands(rows).transpose(1, 3)
        both = self.convolution.run(rows, stream, self.wait_rows)
        gated: Tensor = _gate(self.norm(both)) if self.norm_before_gate else self.norm(_gate(both))
        gated = self.dropout.forward(gated)
        if self.layer.residual:
            gated = gated + rows
        if self.layer.pool == (1, 1):
            return gated
        if stream is not None and stream.valid is not None:
            stream.valid = stream.valid[:, :, :: self.layer.pool[0]]
        return functional.max_pool2d(gated, self.layer.pool)


def _gate(both: Tensor) -> Tensor:
    # With channels last in memory, gating along the last axis keeps that faster layout.
    if both.requires_grad and both.stride(1) == 1:
        return functional.glu(both.permute(0, 2, 3, 1), dim=-1).permute(0, 3, 1, 2)
    return functional.glu(both, dim=1)
