"""A recording as a source, at the pace of a live one."""

import math
import threading
import time
from collections.abc import Callable, Iterable

import numpy as np

from streamsed.audio.screening import Verdict
from streamsed.audio.sources.base import Blocks
from streamsed.units import SAMPLE_RATE, Floats


class Playback:
    live = False
    waits = True
    lost_share = 0.0
    verdict: Verdict | None = None
    jitter_s = math.inf
    sample_rate = SAMPLE_RATE

    def __init__(
        self, read: Callable[[], Iterable[Floats]], speed: float, block_samples: int
    ) -> None:
        """A `speed` of 0 is as fast as the daemon takes it."""
        self._read, self._speed, self._block_samples = read, speed, block_samples

    def blocks(self, stop: threading.Event) -> Blocks:
        if not self._speed:
            yield from self._read()
            return
        started, played = time.monotonic(), 0
        pending: Floats = np.empty(0, np.float32)
        for samples in self._read():
            pending = np.concatenate([pending, samples])
            while len(pending) >= self._block_samples:
                played += self._block_samples
                if stop.wait(started + played / SAMPLE_RATE / self._speed - time.monotonic()):
                    return
                yield pending[: self._block_samples]
                pending = pending[self._block_samples :]
        yield pending
