"""One stretch of alarm-like sound on one source, and whether it has gone on as an alarm does.

The constants are set on the scenes of `benchmarks.lasting`, made of validation recordings.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsed.units import SAMPLE_RATE, Floats

WAIT_S = 6.8  # an oven's beeps and a lorry's are over by then

_REST_S, _LONGEST_REST_S, _SPOKEN_REST_S = 2.6, 6.0, 9.0
_SENTENCE_S = 0.8
_LEAST_SHARE = 0.3  # of the wait, in which it must be heard
_LEAST_SPOKEN_S = 3.0  # likewise, of an alarm that speaks in its rests
_LEAST_BURSTS = 3  # of one that is silent in long rests
_KEPT_S, _RECHECK_S = 15.0, 0.6
_ROWS_PER_SLICE = 4
_LAGS_S = (2.5, 11.0)  # some multiple of any alarm's cycle is among them
_LEAST_OVERLAP_S = 1.0
_SIMILARITY = 0.7
_STROKES_HZ, _STROKES_S = (24, 110), 1.6
_INSECTS_HZ = (1700, 7000)
_MOST_STROKES = 0.2


class Moment(NamedTuple):
    """A slice in which the network heard the sound."""

    number: int  # of the slice, on the source's clock
    scores: Sequence[float]  # for each alarm label
    log_mel: Floats  # [frame, band]
    is_new: np.ndarray  # [band]


class Episode:
    def __init__(self, first: int, slice_s: float) -> None:
        self._first = self._last = self._checked = first
        self._slice_s = slice_s
        self._moments: deque[Moment] = deque()
        self._samples: deque[Floats] = deque(maxlen=math.ceil(_STROKES_S / slice_s))
        self._bursts, self._spoken_rests, self._speech_s = 1, 0, 0.0
        self.is_alarm = False
        self.scores: Sequence[float] = ()  # for each label, once it is an alarm

    @property
    def lasted_s(self) -> float:
        return (self._last + 1 - self._first) * self._slice_s

    @property
    def has_short_bursts(self) -> bool:
        """Then it may be carbon monoxide that was too blurred for its pulses to be counted."""
        return self._bursts > 1 + self._spoken_rests and self._heard_share() < _LEAST_SHARE

    def is_over(self, number: int) -> bool:
        may_speak = self.is_alarm or self._speech_s >= _SENTENCE_S
        return (number - self._last) * self._slice_s > (
            _SPOKEN_REST_S if may_speak else _LONGEST_REST_S
        )

    def rest(self, may_be_speech: bool) -> None:
        if may_be_speech:
            self._speech_s += self._slice_s

    def hear(self, moment: Moment, samples: Floats) -> None:
        if (moment.number - self._last) * self._slice_s > _REST_S:
            self._bursts += 1
            self._spoken_rests += self._speech_s >= _SENTENCE_S
        self._last, self._speech_s = moment.number, 0.0
        self._moments.append(moment)
        self._samples.append(samples)
        while (moment.number - self._moments[0].number) * self._slice_s > _KEPT_S:
            self._moments.popleft()
        if (moment.number - self._checked) * self._slice_s > _RECHECK_S and self._has_gone_on():
            self._checked = moment.number
            self.is_alarm = self.is_alarm or self._is_a_machine()
            if self.is_alarm:
                self.scores = self._throughout()

    def _heard_share(self) -> float:
        return len(self._moments) / (self._last + 1 - self._moments[0].number)

    def _has_gone_on(self) -> bool:
        if self.is_alarm or self.lasted_s < WAIT_S:
            return self.is_alarm
        if self._bursts == 1:
            return self._heard_share() >= _LEAST_SHARE
        heard_s = len(self._moments) * self._slice_s
        if heard_s >= (_LEAST_SPOKEN_S if self._spoken_rests else WAIT_S):
            return True
        return self._bursts >= _LEAST_BURSTS

    def _throughout(self) -> list[float]:
        """Each label's usual score, in the half of the sound where that is lower."""
        middle = len(self._moments) // 2
        labels = zip(*(moment.scores for moment in self._moments), strict=True)
        return [min(_upper(own[:middle] or own), _upper(own[middle:])) for own in labels]

    def _is_a_machine(self) -> bool:
        """Music, voices and birds never repeat so exactly. An insect does, but with its wings."""
        return self._similarity() >= _SIMILARITY and (
            wing_strokes(np.concatenate(self._samples)) <= _MOST_STROKES
        )

    def _similarity(self) -> float:
        numbers, _, log_mel, is_new = map(np.array, zip(*self._moments, strict=True))
        starts = np.arange(_ROWS_PER_SLICE) * log_mel.shape[1] // _ROWS_PER_SLICE
        # As power, in which the sound's own bands outweigh a television's.
        power = np.exp(np.maximum.reduceat(log_mel, starts, axis=1) * (math.log(10) / 10))
        power *= is_new[:, None]
        # A bang in the midst of it counts for no more than the sound does.
        sizes = np.linalg.norm(power, axis=(1, 2)) + 1e-30
        power /= np.maximum(sizes, np.sort(sizes)[len(sizes) // 2])[:, None, None]
        rows = np.zeros((numbers[-1] + 1 - numbers[0], *power.shape[1:]), np.float32)
        rows[numbers - numbers[0]] = power
        rows, row_s = rows.reshape(-1, rows.shape[2]), self._slice_s / _ROWS_PER_SLICE
        longest_s = min(_LAGS_S[1], len(rows) * row_s - _LEAST_OVERLAP_S)
        lags = np.arange(round(_LAGS_S[0] / row_s), round(longest_s / row_s))
        return repetition(rows, lags) if len(lags) else 0.0


def _upper(scores: Sequence[float]) -> float:
    return sorted(scores)[len(scores) * 2 // 3]


def repetition(rows: Floats, lags: np.ndarray) -> float:
    """From 0 to 1: how well [row, band] matches itself, at the best of these lags."""
    spectra = np.fft.rfft(rows[:, rows.max(0) > rows.max() / 100].T, 2 * len(rows))
    matches = np.fft.irfft(np.vecdot(spectra.T, spectra.T))[lags]
    energies = np.vecdot(rows, rows).cumsum(dtype=np.float64) + 1e-9
    earlier, later = energies[-lags - 1], energies[-1] - energies[lags - 1]
    # At a long lag only the two ends are compared, and whatever lies between them is unexplained.
    compared = np.minimum(1, (earlier + later) / (energies[-1] * 0.9))
    return float((matches / np.sqrt(earlier * later + 1e-9) * compared).max())


def wing_strokes(samples: Floats) -> float:
    """How much the strongest tone flutters at the pace of a cricket's wings, against all slower."""
    spectrum = np.fft.rfft(samples)
    bin_hz, reach = SAMPLE_RATE / len(samples), round(1.5 * _STROKES_HZ[1] * len(samples) / 16e3)
    lowest = round(400 / bin_hz)
    peak = lowest + int(np.abs(spectrum[lowest:]).argmax())
    if not _INSECTS_HZ[0] < peak * bin_hz < _INSECTS_HZ[1]:
        return 0.0
    envelope = np.abs(np.fft.ifft(spectrum[peak - reach : peak + reach], 4 * reach)) ** 2
    flutter = np.abs(np.fft.rfft(envelope)) ** 2
    slow, fast = (round(hz / bin_hz) for hz in _STROKES_HZ)
    return float(flutter[slow:fast].sum() / (flutter[:slow].sum() + 1e-30))
