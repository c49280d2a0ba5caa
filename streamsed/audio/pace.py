"""Comparing the audio that a live source delivers with the time that passes."""

import math
from collections import deque

_USUAL_RATES = (8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 96_000)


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


class RateMeter:
    """Finds a source that steadily delivers far more or less than a second of audio a second.

    An outage, or the burst with which a server begins, spoils one stretch and not three alike.
    """

    _STRETCH_S = 3.0
    _STRETCHES = 3
    _FAR = 1.15
    _STEADY = 1.12
    _FASTEST = 13  # beyond 96 kHz that is declared as 8, it is a download

    def __init__(self, now_s: float) -> None:
        self._began_s, self._received_s = now_s, 0.0
        self._ratios: deque[float] = deque(maxlen=self._STRETCHES)
        self._ratio: float | None = None

    def push(self, received_s: float, now_s: float) -> float | None:
        """Seconds of audio for each second, while that is far from 1."""
        # A stretch ends with the first block after a pause, so bursts are counted whole.
        if now_s - self._began_s >= self._STRETCH_S:
            self._ratios.append(self._received_s / (now_s - self._began_s))
            self._began_s, self._received_s = now_s, 0.0
            lowest, highest = min(self._ratios), max(self._ratios)
            if len(self._ratios) == self._STRETCHES and highest < self._STEADY * lowest:
                ratio = sum(self._ratios) / self._STRETCHES
                far = not 1 / self._FAR < ratio < self._FAR and ratio < self._FASTEST
                self._ratio = ratio if far else None
        self._received_s += received_s
        return self._ratio


def wrong_rate(ratio: float, declared_rate: int, setting: str) -> str:
    """What to tell the user of a source that delivers `ratio` of what it should."""
    measured = ratio * declared_rate
    nearest = min(_USUAL_RATES, key=lambda rate: abs(rate / measured - 1))
    # Lost packets look like a lower rate. Only a half or less is likelier to be a wrong one.
    if ratio < 1 and (abs(nearest / measured - 1) > 0.04 or ratio > 0.55):
        return f"only {ratio:.0%} of its audio arrives; check its connection for lost packets"
    if abs(nearest / measured - 1) > 0.07:
        return (
            f"it sends about {round(measured, -2):.0f} samples a second, not {declared_rate}; "
            f"give its true rate as {setting}"
        )
    return f"it sends {nearest} samples a second, not {declared_rate}; set {setting} = {nearest}"


class Napper:
    """Sleeps while a block's packets arrive, since waking for each costs more than decoding it.

    It wakes before the earliest that the last of them can come, so it adds no delay. But among
    other streams it sleeps on to the clock's next tick, so that all are handled together.
    """

    _EARLY_S = 0.012
    _DRIFT = 0.003
    _TICKS_S = {32: 0.32, 3: 0.08, 0: 0.001}  # from this many streams on
    _PUNCTUAL_EVERY = 16  # naps, or it would never learn that a camera's clock is fast

    def __init__(self) -> None:
        self._due_s = math.inf  # when the audio so far would have come, at the best pace yet seen
        self._naps = 0

    def nap_s(self, received_s: float, needed_s: float, now_s: float, streams: int) -> float:
        """After `received_s` more of audio: how long to sleep before `needed_s` more can be in."""
        due_s = self._due_s + received_s * (1 + self._DRIFT)
        self._due_s = min(due_s, now_s)
        if now_s < due_s - self._EARLY_S / 2:  # it was waiting already, and so more may be
            return 0.0
        wake_s = self._due_s + needed_s - self._EARLY_S
        if wake_s <= now_s:
            return 0.0
        self._naps += 1
        if self._naps % self._PUNCTUAL_EVERY:
            tick_s = next(tick_s for least, tick_s in self._TICKS_S.items() if streams >= least)
            wake_s = math.ceil(wake_s / tick_s) * tick_s
        return wake_s - now_s
