"""What every engine offers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from streamsed.units import Floats


class Inference(NamedTuple):
    outputs: Floats  # [source, slice, 2, member, label]: the paper's o(t), then z(t)'s logits
    embedding: Floats  # [source, slice, width], for taught labels


class Engine(Protocol):
    """Keeps the network's state for a fixed number of slots, one for each source."""

    max_slices: int  # how many slices, over all sources, one step should take

    def step(self, slots: Sequence[int], log_mel: Floats, valid: Floats) -> Inference:
        """Advance by whole slices of [source, frame, band]. `valid` is 0 for frames past the end.

        The answer is late by the architecture's `lookahead_slices`.
        """

    def reset(self, slot: int) -> None:
        """Forget all that a slot has heard."""
