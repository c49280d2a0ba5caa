"""The sizes of a network, as recipes and model.json give them. Needs no PyTorch."""

import math
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from streamsed.config.settings_files import Settings

Size = Annotated[int, Meta(ge=1, le=4096)]
Share = Annotated[float, Meta(ge=0, lt=1)]


class Layer(Settings, frozen=True):
    """One gated convolution. Pairs are (time, frequency)."""

    channels: Size
    kernel: tuple[Size, Size] = (3, 3)
    stride: tuple[Size, Size] = (1, 1)
    dilation: Size = 1  # in time
    pool: tuple[Size, Size] = (1, 1)  # max-pooling afterwards
    flatten: bool = False  # first fold what is left of frequency into the channels
    residual: bool = False


class Architecture(Settings, frozen=True):
    layers: Annotated[tuple[Layer, ...], Meta(min_length=1, max_length=64)]
    head: Literal["capsules", "linear", "gru"] = "capsules"
    causal: bool = False
    norm_before_gate: bool = False  # there it folds into the convolution on export
    floor_channel: bool = False  # a second input: each band's height over its recent minimum
    # Of a GRU after the layers. Left out without one, since learnt models know their base's text.
    recurrent_units: Annotated[int, Meta(ge=0, le=4096)] | UnsetType = UNSET
    dropout: Share = 0.0
    primary_channels: Size = 64
    primary_kernel: tuple[Size, Size] = (3, 3)
    primary_frequency_stride: Size = 2
    primary_size: Size = 4
    primary_dropout: Share = 0.0
    capsule_size: Size = 8
    routing_iterations: Size = 3
    learned_temperature: bool = False  # otherwise a capsule's length is the probability
    gru_units: Size = 64
    # EMSI: one network for the whole window, and one more for segments of each of these lengths.
    segment_slices: Annotated[tuple[Size, ...], Meta(max_length=16)] = ()

    def __post_init__(self) -> None:
        if self.primary_channels % self.primary_size:
            raise ValueError("primary_channels must be a multiple of primary_size")
        if self.floor_channel and (not self.causal or self.frames_per_slice % 4):
            raise ValueError("floor_channel needs causal = true, and slices of 4, 8 or 12 frames")
        if self.recurrent_units and not (self.causal and self.streams):
            raise ValueError('recurrent_units needs causal = true, and a head other than "gru"')
        if any(self.head != "linear" or length % 2 == 0 for length in self.segment_slices):
            raise ValueError('segment_slices needs head = "linear", and odd lengths')
        for layer in self.layers:
            if layer.stride[0] > 1 and not self.causal:
                raise ValueError("a stride in time needs causal = true; use pool instead")
            if layer.stride[0] > layer.kernel[0]:
                raise ValueError("a stride in time must not exceed its kernel")

    @property
    def frames_per_slice(self) -> int:
        return math.prod(layer.stride[0] * layer.pool[0] for layer in self.layers)

    @property
    def streams(self) -> bool:
        """A bidirectional GRU needs the whole window, and so does EMSI."""
        return self.head != "gru" and not self.segment_slices

    def lookahead_rows(self, kernel_rows: int, dilation: int = 1) -> int:
        """How many later input rows one convolution reads."""
        return 0 if self.causal else (kernel_rows - 1) * dilation // 2

    @property
    def lookahead_slices(self) -> int:
        """How many slices late a streamed score is."""
        late_rows = 0
        for layer in self.layers:
            late_rows += self.lookahead_rows(layer.kernel[0], layer.dilation)
            late_rows = math.ceil(late_rows / layer.pool[0])
        if self.head == "capsules":
            late_rows += self.lookahead_rows(self.primary_kernel[0])
        return late_rows
