"""When one label's scores make an event."""

from typing import Annotated

from msgspec import Meta

from streamsed.config.settings_files import Settings
from streamsed.units import Score, Seconds

Shift = Annotated[float, Meta(ge=-10, le=2)]


class Rule(Settings, frozen=True):
    on: Score  # the smoothed score that starts an event
    off: Score  # and the score that keeps it going
    sure: Score = 1.0  # one slice above this counts without smoothing
    tag: Score = 0.0  # what the 10 s window's tag must reach as well
    smoothing_s: Annotated[float, Meta(ge=0, le=5)] = 0.0
    min_duration_s: Seconds = 0.0
    gap_s: Seconds = 1.0  # a pause up to this long does not end an event
    onset_shift_s: Shift = 0.0  # these two undo the network's bias in timing
    offset_shift_s: Shift = 0.0

    def __post_init__(self) -> None:
        if self.off > self.on:
            raise ValueError(f"off ({self.off}) must not be above on ({self.on})")
