"""What a capture thread needs of any source."""

import contextlib
import threading
from collections.abc import Generator, Iterator
from typing import Protocol

from streamsed.audio.conditioning import Loss
from streamsed.audio.screening import Verdict
from streamsed.errors import StreamsedError
from streamsed.units import SAMPLE_RATE, Floats

BLOCK_S = 0.16  # a slice of the home model: blocks of this length wake the daemon once for each


class SourceLostError(StreamsedError):
    """The source is away, and may come back."""


def unexpected(error: Exception) -> str:
    """Without its text, which may quote a password."""
    return f"reading it failed ({type(error).__name__}); please report this"


Blocks = Generator[Floats | Loss, None, None]


class Source(Protocol):
    live: bool  # False for a recording
    waits: bool  # whether it can be held up without loss
    sample_rate: int  # what it is taken to send, before any resampling
    jitter_s: float  # how late its audio can be without any of it being lost
    lost_share: float  # of its last seconds of audio, as far as it can tell
    verdict: Verdict | None  # on its latest block, if it screens its own

    def blocks(self, stop: threading.Event) -> Blocks:
        """Connect, and yield 16 kHz mono until the end or `stop`.

        It is called again after a `SourceLostError`.
        """


def record(source: Source, duration_s: float) -> Iterator[Floats]:
    """About this much of what a source hears next. What it loses is passed over."""
    left = duration_s * SAMPLE_RATE
    with contextlib.closing(source.blocks(threading.Event())) as blocks:
        for block in blocks:
            if not isinstance(block, Loss) and len(block):
                yield block
                if (left := left - len(block)) <= 0:
                    return
