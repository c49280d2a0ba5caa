"""One source's capture thread: it fills the ring, watches for deafness, and reconnects."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable

from streamsed.audio.conditioning import Loss
from streamsed.audio.pace import LossDetector, RateMeter, wrong_rate
from streamsed.audio.ring import Ring
from streamsed.audio.screening import Screener, Verdict
from streamsed.audio.sources.base import Source, SourceLostError, unexpected
from streamsed.errors import StreamsedError
from streamsed.messages import State
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.units import SAMPLE_RATE, Floats

FIRST_RETRY_S, LAST_RETRY_S = 0.25, 10.0

log = logging.getLogger(__name__)

_DEAFENING_LOSS = 0.1
_HEALTHY_S = 5  # a connection that lasted this long resets the back-off


class Capture:
    def __init__(
        self, name: str, source: Source, ring: Ring, silence_s: float, on_state: Callable[[], None]
    ) -> None:
        self._name, self._source, self._ring, self._on_state = name, source, ring, on_state
        self._screener = Screener(silence_s)
        self._heard_at: float | None = None
        self._log = RateLimitedLog(log)
        self._warned_of_haste = False
        self.state: tuple[State, str] = ("starting", "")
        self.failed = self.may_be_dead = False
        self.is_watched = False  # then someone wants each slice's scores at once

    @property
    def waited_s(self) -> float:
        """Since audio last came."""
        return 0.0 if self._heard_at is None else time.monotonic() - self._heard_at

    def run(self, stop: threading.Event) -> None:
        retry_s = FIRST_RETRY_S
        while not stop.is_set():
            clock = self._ring.clock
            try:
                self._listen(stop)
                break
            except SourceLostError as error:
                self._lose(str(error), stop)
            except StreamsedError as error:
                log.error("%s", error)
                self.failed, self.state = True, ("offline", str(error))
                self._ring.close("source_lost")
                self._on_state()
                return
            except Exception as error:  # it must not take the other sources with it
                self._lose(unexpected(error), stop)
            if self._source.waits or self._ring.clock - clock > _HEALTHY_S * SAMPLE_RATE:
                retry_s = FIRST_RETRY_S
            stop.wait(retry_s)
            retry_s = min(2 * retry_s, LAST_RETRY_S)
        if not stop.is_set():
            self._ring.close("end_of_input")

    def _lose(self, cause: str, stop: threading.Event) -> None:
        if not stop.is_set():
            self._ring.interrupt("source_lost")
            self._set_state("offline", cause)

    def _listen(self, stop: threading.Event) -> None:
        losses: LossDetector | None = None
        reported: Loss | None = None
        with contextlib.closing(self._source.blocks(stop)) as blocks:
            for block in blocks:
                if stop.is_set():
                    return
                if isinstance(block, Loss):
                    reported = block
                elif len(block):
                    now_s, block_s = time.monotonic(), len(block) / SAMPLE_RATE
                    if losses is None:
                        losses, rate = LossDetector(self._source.jitter_s, now_s), RateMeter(now_s)
                        self._skip_outage(now_s - block_s)
                    known_s = reported.seconds if reported else 0.0
                    lost_s = known_s + losses.push(known_s + block_s, now_s)
                    ratio = rate.push(known_s + block_s, now_s) if self._source.live else None
                    if reported:
                        lost_s += losses.settle()
                    if reported or (lost_s and not ratio):  # a wrong rate loses nothing
                        self._ring.interrupt("gap", round(lost_s * SAMPLE_RATE))
                    reported = None
                    fault, is_steady, self.may_be_dead = self._screen(block)
                    self._judge(fault, ratio)
                    self._ring.write(block, may_wait=is_steady and not self.is_watched)
                    self._heard_at = time.monotonic()

    def _skip_outage(self, resumed_at: float) -> None:
        """The source's clock ran on while it was away."""
        if self._heard_at is not None:
            away_s = max(0, resumed_at - self._heard_at)
            self._ring.interrupt("source_lost", round(away_s * SAMPLE_RATE))

    def _screen(self, block: Floats) -> Verdict:
        if not self._source.live:
            return Verdict()
        return self._source.verdict or self._screener.push(block)

    def _judge(self, fault: str, ratio: float | None) -> None:
        if self._source.lost_share >= _DEAFENING_LOSS:
            fault = fault or (
                f"{self._source.lost_share:.0%} of its packets are lost; "
                "improve its connection, or give it a cable"
            )
        elif ratio:
            setting = "sample_rate" if self._source.waits else "actual_sample_rate"
            advice = wrong_rate(ratio, self._source.sample_rate, setting)
            if ratio < 1 or not self._source.waits:
                fault = fault or advice
            elif not self._warned_of_haste:  # a decoder may well feed a pipe faster than real time
                self._warned_of_haste = True
                log.warning("if %s is live sound, %s", self._name, advice)
        self._set_state("silent" if fault else "listening", fault)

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
