"""Audio that a phone's browser sends to the page, a few times a second."""

import threading
import time

import numpy as np

from streamsed.audio.conditioning import Conditioner
from streamsed.audio.screening import Verdict
from streamsed.audio.sources.base import Blocks, SourceLostError
from streamsed.errors import StreamsedError, UsageError
from streamsed.units import SAMPLE_RATE

INPUT = "browser"  # as the configuration has it
MAX_BROWSERS = 16
MAX_PIECE_BYTES = 1 << 20

_RATES_HZ = range(8000, 96_001)
_QUIET_S, _POLL_S = 3.0, 0.25
_MOST_AHEAD_S, _FASTEST_PACE = 10.0, 1.1
_STOPPED = "its phone sends no sound; wake the phone, and open the microphone page on it"


class SupersededError(StreamsedError):
    """A page that was opened later sends this source's audio."""


class TooFastError(StreamsedError):
    """More audio comes than time goes by."""


class Browser:
    """Any thread may call `put`."""

    live = True
    waits = False
    lost_share = 0.0
    verdict: Verdict | None = None
    jitter_s = _QUIET_S

    def __init__(self) -> None:
        self.sample_rate = SAMPLE_RATE
        self._arrived = threading.Condition()
        self._pieces: list[bytes] = []
        self._run, self._next_sample = 0, 0
        self._has_break = False
        self._put_at = -np.inf
        self._ahead_s = 0.0
        self._is_known_away = False

    @property
    def is_sending(self) -> bool:
        return time.monotonic() - self._put_at < _QUIET_S

    def put(self, run: int, sample_rate: int, first_sample: int, pcm: bytes) -> None:
        """16-bit mono. `run` rises each time that the page starts its microphone.

        A page sends a piece again until it is answered, so part of it may have come before.
        """
        if sample_rate not in _RATES_HZ or len(pcm) % 2 or first_sample < 0:
            raise UsageError("Send whole 16-bit samples, at 8 to 96 kHz.")
        with self._arrived:
            if run < self._run and self.is_sending:
                raise SupersededError("Another page has taken over this microphone.")
            if (run, sample_rate) != (
                self._run,
                self.sample_rate,
            ) or first_sample > self._next_sample:
                self._begin(run, sample_rate, first_sample)
            new = pcm[2 * (self._next_sample - first_sample) :]
            self._keep_pace(len(new) / 2 / sample_rate)
            self._next_sample += len(new) // 2
            self._pieces += [new] if new else []
            self._arrived.notify()

    def _begin(self, run: int, sample_rate: int, first_sample: int) -> None:
        self._run, self.sample_rate, self._next_sample = run, sample_rate, first_sample
        self._pieces, self._has_break = [], True

    def _keep_pace(self, piece_s: float) -> None:
        now = time.monotonic()
        ahead_s = max(0.0, self._ahead_s - _FASTEST_PACE * (now - self._put_at)) + piece_s
        if ahead_s > _MOST_AHEAD_S:
            raise TooFastError("That is more sound than time has gone by.")
        self._ahead_s, self._put_at = ahead_s, now

    def blocks(self, stop: threading.Event) -> Blocks:
        conditioner, heard_at = None, time.monotonic()
        while not stop.is_set():
            with self._arrived:
                self._arrived.wait_for(lambda: self._pieces, _POLL_S)
                if self._has_break and conditioner:
                    self._is_known_away = True
                    raise SourceLostError("its phone has lost some sound")
                pcm, self._pieces, self._has_break = b"".join(self._pieces), [], False
                sample_rate = self.sample_rate
            if pcm:
                conditioner = conditioner or Conditioner(sample_rate, 1, None)
                self._is_known_away, heard_at = False, time.monotonic()
                yield conditioner.push(np.frombuffer(pcm, "<i2")[:, None])
            elif time.monotonic() - heard_at > _QUIET_S and not self._is_known_away:
                # Said once. It then waits here, so that a phone that comes back is heard at once.
                self._is_known_away = True
                raise SourceLostError(_STOPPED)
