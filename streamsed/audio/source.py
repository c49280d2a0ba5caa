"""What a capture thread needs of any source."""

import threading
from collections.abc import Generator
from typing import Protocol

from streamsed.audio.conditioning import Floats, Loss
from streamsed.errors import StreamsedError


class SourceLostError(StreamsedError):
    """The source is away, and may come back."""


Blocks = Generator[Floats | Loss, None, None]


class Source(Protocol):
    live: bool  # False for a recording
    waits: bool  # whether it can be held up without loss
    sample_rate: int  # what it is taken to send, before any resampling
    jitter_s: float  # how late its audio can be without any of it being lost

    def blocks(self, stop: threading.Event) -> Blocks:
        """Connect, and yield 16 kHz mono until the end or `stop`.

        It is called again after a `SourceLostError`.
        """
