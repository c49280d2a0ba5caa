"""Telling an input that is connected to nothing from a quiet room.

Any room, and any microphone, has noise at every frequency. A constant, a buffer that loops and
mains hum are spectral lines with nothing between them, and a converter that idles moves only its
last bit. So an input is dead if no band has more between its lines than that last bit gives.
"""

import functools
import itertools
import math

import numpy as np

from streamsed.units import SAMPLE_RATE, Floats

_LAST_BIT = 2**-15
_LAST_BIT_POWER = 0.8 * _LAST_BIT**2  # -91 dBFS; resampling from 8 kHz doubles its density
_BAND_EDGES_HZ = (20, 200, 700, 2000, 3400, 7000)
_QUANTILE = 0.25
_LONGEST_WINDOW_S, _SHORTEST_WINDOW_S = 4, 0.25  # 4 s part the lines of a loop of 4,096 samples
_RECHECK_S = 0.5


class DeadInputDetector:
    def __init__(self, after_s: float) -> None:
        """An input counts as dead once it has been so for `after_s`."""
        self._after_samples = round(after_s * SAMPLE_RATE)
        window_s = min(max(after_s / 2, _SHORTEST_WINDOW_S), _LONGEST_WINDOW_S)
        self._window_samples = round(window_s * SAMPLE_RATE)
        self.reset()

    def reset(self) -> None:
        self._recent: list[Floats] = []
        self._count = self._dead_samples = 0
        self._cause = ""

    @property
    def is_suspect(self) -> bool:
        """Whether its last window was dead, though that may not have lasted yet."""
        return bool(self._cause)

    def push(self, samples: Floats) -> str:
        """Why the input is dead, or nothing while it is not."""
        self._recent.append(samples)
        self._count += len(samples)
        if self._count >= self._window_samples:
            rest = np.concatenate(self._recent)
            while len(rest) >= self._window_samples:
                rest = rest[self._judge(rest[: self._window_samples]) :]
            self._recent, self._count = [rest.copy()], len(rest)
        return self._cause if self._dead_samples >= self._after_samples else ""

    def _judge(self, window: Floats) -> int:
        """Returns how far on the next window begins: soon, if it could end a fault."""
        self._cause = _cause_of_death(window)
        if not self._cause:
            self._dead_samples = 0
            return len(window)
        hop = min(len(window), round(_RECHECK_S * SAMPLE_RATE))
        self._dead_samples += hop if self._dead_samples else len(window)
        return hop


def _cause_of_death(window: Floats) -> str:
    if np.ptp(window) <= 2 * _LAST_BIT:
        return "it sends digital silence; it may be muted, or the wrong input"
    centred = window - window.mean()
    spectrum = np.fft.rfft(centred * _taper(len(window)), norm="ortho")  # in single precision
    edges = [hz * len(window) // SAMPLE_RATE for hz in _BAND_EDGES_HZ]
    for low, high in itertools.pairwise(edges):
        rank = int((high - low) * _QUANTILE)
        power = np.abs(spectrum[low:high]) ** 2
        if np.partition(power, rank)[rank] > -math.log(1 - _QUANTILE) * _LAST_BIT_POWER:
            return ""
    if centred.std() < _LAST_BIT:
        return "only its last bit changes; it may be muted, or the wrong input"
    return "it sends only a hum, or one buffer over and over; check its cable, and plug it in again"


@functools.lru_cache(8)
def _taper(length: int) -> Floats:
    """Its side lobes are 106 dB down, and noise keeps its power in each bin."""
    taper = np.kaiser(length, 14)
    scaled: Floats = (taper / np.sqrt(np.mean(taper**2))).astype(np.float32)
    return scaled
