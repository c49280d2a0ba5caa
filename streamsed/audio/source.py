"""What a capture thread needs of any source."""

import threading
from collections.abc import Generator
from typing import NamedTuple, Protocol

from streamsed.audio.conditioning import Floats
from streamsed.errors import StreamsedError


class SourceLostError(StreamsedError):
    """The source is away, and may come back."""


class Overflow(NamedTuple):
    """Samples were lost here, and the source cannot say how many."""


Blocks = Generator[Floats | Overflow, None, None]


class Source(Protocol):
    live: bool  # False for a recording
    waits: bool  # whether it can be held up without loss
    jitter_s: float  # how late its audio can be without any of it being lost

    def blocks(self, stop: threading.Event) -> Blocks:
        """Connect, and yield 16 kHz mono until the end or `stop`.

        It is called again after a `SourceLostError`.
        """
