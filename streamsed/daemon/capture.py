"""One source's capture thread: it fills the ring, watches for deafness, and reconnects."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable

from streamsed.audio.conditioning import SAMPLE_RATE, Floats
from streamsed.audio.ring import Ring
from streamsed.audio.source import Overflow, Source, SourceLostError
from streamsed.errors import StreamsedError
from streamsed.logs import RateLimitedLog
from streamsed.messages import State

FIRST_RETRY_S, LAST_RETRY_S = 0.25, 10.0

log = logging.getLogger(__name__)

_HEALTHY_S = 5  # a connection that lasted this long resets the back-off


class LossDetector:
    """Compares audio received with time passed, since sound servers lose audio without a word."""

    _DRIFT = 0.01  # a sound card's clock may be this far off, and lose nothing

    def __init__(self, jitter_s: float, now_s: float) -> None:
        self._jitter_s, self._last_s = jitter_s, now_s
        self._owed_s = 0.0
        self._late_since_s: float | None = None

    def push(self, received_s: float, now_s: float) -> float:
        """The seconds now known to be lost. Late audio first gets a moment to arrive."""
        self._owed_s = max(
            0.0, self._owed_s + now_s - self._last_s - received_s * (1 + self._DRIFT)
        )
        self._last_s = now_s
        if self._owed_s < self._jitter_s:
            self._late_since_s = None
        elif self._late_since_s is None:
            self._late_since_s = now_s
        elif now_s - self._late_since_s > self._jitter_s / 2:
            return self.settle()
        return 0.0

    def settle(self) -> float:
        lost_s, self._owed_s, self._late_since_s = self._owed_s, 0.0, None
        return lost_s


class Capture:
    def __init__(
        self, name: str, source: Source, ring: Ring, silence_s: float, on_state: Callable[[], None]
    ) -> None:
        self._name, self._source, self._ring, self._on_state = name, source, ring, on_state
        self._silence_samples = silence_s * SAMPLE_RATE if silence_s and source.live else math.inf
        self._flat_samples = 0
        self._heard_at: float | None = None
        self._log = RateLimitedLog(log)
        self.state: tuple[State, str] = ("starting", "")
        self.failed = False

    def run(self, stop: threading.Event) -> None:
        retry_s = FIRST_RETRY_S
        while not stop.is_set():
            clock = self._ring.clock
            try:
                self._listen(stop)
                break
            except SourceLostError as error:
                if stop.is_set():
                    return
                self._ring.interrupt("source_lost")
                self._set_state("offline", str(error))
            except StreamsedError as error:
                log.error("%s", error)
                self.failed, self.state = True, ("offline", str(error))
                self._ring.close("source_lost")
                return
            if self._source.waits or self._ring.clock - clock > _HEALTHY_S * SAMPLE_RATE:
                retry_s = FIRST_RETRY_S
            stop.wait(retry_s)
            retry_s = min(2 * retry_s, LAST_RETRY_S)
        if not stop.is_set():
            self._ring.close("end_of_input")

    def _listen(self, stop: threading.Event) -> None:
        losses: LossDetector | None = None
        overflowed = False
        with contextlib.closing(self._source.blocks(stop)) as blocks:
            for block in blocks:
                if stop.is_set():
                    return
                if isinstance(block, Overflow):
                    overflowed = True
                elif len(block):
                    now_s, block_s = time.monotonic(), len(block) / SAMPLE_RATE
                    if losses is None:
                        losses = LossDetector(self._source.jitter_s, now_s)
                        if self._heard_at is not None:  # the clock ran on during the outage
                            self._ring.interrupt(
                                "source_lost",
                                round(max(0, now_s - block_s - self._heard_at) * SAMPLE_RATE),
                            )
                    lost_s = losses.push(block_s, now_s) + (losses.settle() if overflowed else 0)
                    if lost_s or overflowed:
                        self._ring.interrupt("gap", round(lost_s * SAMPLE_RATE))
                    overflowed = False
                    self._watch_silence(block)
                    self._ring.write(block)
                    self._heard_at = time.monotonic()

    def _watch_silence(self, block: Floats) -> None:
        flat = block[0] == block[-1] and (block == block[0]).all()
        self._flat_samples = self._flat_samples + len(block) if flat else 0
        if self._flat_samples >= self._silence_samples:
            self._set_state(
                "silent", "it sends pure digital silence; is it muted, or the wrong input?"
            )
        else:
            self._set_state("listening", "")

    def _set_state(self, state: State, detail: str) -> None:
        previous, self.state = self.state[0], (state, detail)
        if state == previous:
            return
        if detail:
            self._log.write(
                logging.WARNING,
                f"{self._name} is {state}: {detail}"
                + (" (retrying)" if state == "offline" else ""),
            )
        elif previous != "starting":
            self._log.write(logging.INFO, f"{self._name} is listening again")
        self._on_state()
