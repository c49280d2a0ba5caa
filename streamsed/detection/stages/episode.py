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
_SAMPLED_S, _LEAST_LIKENESS = 0.9, 0.05  # of a burst, and to those before it
_FAINT_SCORE = 0.2
_KEPT_S, _RECHECK_S = 15.0, 0.6
_ROWS_PER_SLICE = 4
_LAGS_S = (2.5, 11.0)  # some multiple of any alarm's cycle is among them
_LEAST_OVERLAP_S = 1.0
# The surer the network, the less exactly the sound need repeat: at a score of 0, and of 1.
_SIMILARITIES = (0.6, 0.3)
_HELD_SCORE, _HELD_DB, _TONE_DB, _TONE_BANDS = 0.5, 6.0, 8.0, 3
_STROKES_HZ, _STROKES_S, _LINE_HZ = (24, 110), 3.2, 7
_LOWEST_TONE_HZ, _INSECTS_HZ = 400, (1700, 7000)
_MOST_STROKES = 1.5
_RINGS_REST_S = 1.0
_WAVERING_BANDS = (0.2, 2.0)  # how far a kettle's pitch strays


class Moment(NamedTuple):
    """A slice in which the network heard the sound."""

    number: int  # of the slice, on the source's clock
    scores: Sequence[float]  # for each alarm label
    is_ring: bool  # whether it was more like a telephone
    log_mel: Floats  # [frame, band]
    is_new: np.ndarray  # [band]


class Episode:
    def __init__(self, first: int, slice_s: float) -> None:
        self._last, self._slice_s = first, slice_s
        self._moments: deque[Moment] = deque()
        self._samples: deque[Floats] = deque(maxlen=math.ceil(_STROKES_S / slice_s))
        self._sampled = round(_SAMPLED_S / slice_s)
        self._burst: list[Moment] = []  # the newest, until it is an alarm
        self._speech_s = 0.0
        self.is_alarm = self._is_whistle = self._was_sure = False
        self.scores: Sequence[float] = ()  # for each label, once it is an alarm
        self._begin(first)

    def _begin(self, first: int) -> None:
        self._first = self._checked = first
        self._bursts, self._spoken_rests, self._has_paused = 1, 0, False
        self._insect_votes = 0  # less the checks that found none

    @property
    def lasted_s(self) -> float:
        return (self._last + 1 - self._first) * self._slice_s

    @property
    def may_be_smoke(self) -> bool:
        """Short bursts may be carbon monoxide that was too blurred for its pulses to be counted."""
        is_short = self._bursts > 1 + self._spoken_rests and self._heard_share() < _LEAST_SHARE
        return not (is_short or self._is_whistle)

    def is_over(self, number: int) -> bool:
        may_speak = self.is_alarm or self._speech_s >= _SENTENCE_S
        return (number - self._last) * self._slice_s > (
            _SPOKEN_REST_S if may_speak else _LONGEST_REST_S
        )

    def may_be_held(self, number: int) -> bool:
        return self._last == number - 1 and max(self._moments[-1].scores) >= _HELD_SCORE

    def held(self, moment: Moment) -> Moment | None:
        """The network gets used to a steady tone. So one that it was sure of keeps its scores."""
        last = self._moments[-1]
        if max(moment.scores) >= _HELD_SCORE:
            return None
        before_db, now_db = last.log_mel.mean(0), moment.log_mel.min(0)
        band = int(np.where(last.is_new, before_db, -np.inf).argmax())
        beside_db = moment.log_mel.take([band - _TONE_BANDS, band + _TONE_BANDS], 1, mode="clip")
        least_db = max(before_db[band] - _HELD_DB, beside_db.mean(0).max() + _TONE_DB)
        is_held = moment.is_new[band] and now_db[band] >= least_db
        return moment._replace(scores=last.scores) if is_held else None

    def rest(self, may_be_speech: bool) -> None:
        if may_be_speech:
            self._speech_s += self._slice_s

    def hear(self, moment: Moment, samples: Floats) -> None:
        rested_s = (moment.number - self._last) * self._slice_s
        self._has_paused |= rested_s > _RINGS_REST_S
        if rested_s > _REST_S:
            self._bursts += 1
            self._spoken_rests += self._speech_s >= _SENTENCE_S
            self._burst = []
        self._last, self._speech_s = moment.number, 0.0
        self._moments.append(moment)
        self._samples.append(samples)
        if not self._was_sure and max(moment.scores) >= _HELD_SCORE:
            self._was_sure = True
            self._drop_faint_start()
        if self._bursts > 1 and not self.is_alarm:
            self._drop_other_sounds(moment)
        while (moment.number - self._moments[0].number) * self._slice_s > _KEPT_S:
            self._moments.popleft()
        if (moment.number - self._checked) * self._slice_s > _RECHECK_S and self._has_gone_on():
            self._checked = moment.number
            if not self.is_alarm and self._is_like_an_alarm():
                self.is_alarm, self._is_whistle = True, wavers(_new_power(self._moments).sum(1))
            if self.is_alarm:
                self.scores = self._throughout()

    def _drop_faint_start(self) -> None:
        """What was hardly like an alarm, and paused before this sound began, is no part of it."""
        moments = list(self._moments)
        run = [m for at, m in enumerate(moments) if self._last - m.number == len(moments) - 1 - at]
        earlier = [max(moment.scores) for moment in moments[: -len(run)]]
        if not self.is_alarm and max(earlier, default=1) < _FAINT_SCORE:
            self._moments = deque(run)
            self._begin(run[0].number)

    def _drop_other_sounds(self, moment: Moment) -> None:
        """A doorbell before an alarm is no part of it, and a timer has not gone on since one."""
        self._burst.append(moment)
        if len(self._burst) != self._sampled:
            return
        by_slice = _new_power(self._moments).sum(1)
        earlier, own = (part.sum(0) for part in np.split(by_slice, [-len(self._burst)]))
        is_alike = earlier @ own >= _LEAST_LIKENESS * np.linalg.norm(earlier) * np.linalg.norm(own)
        scores = [max(each.scores) for each in self._moments]
        earlier_score, own_score = max(scores[: -len(self._burst)] or [0]), max(scores)
        if not is_alike or earlier_score < own_score / 2:
            self._moments = deque(self._burst)
            self._begin(self._burst[0].number)

    def _heard_share(self) -> float:
        return len(self._moments) / (self._last + 1 - self._moments[0].number)

    def _has_gone_on(self) -> bool:
        if self.is_alarm or self.lasted_s < WAIT_S:
            return self.is_alarm
        if self._bursts == 1:
            return self._heard_share() >= _LEAST_SHARE
        heard_s = len(self._moments) * self._slice_s
        if heard_s >= (_LEAST_SPOKEN_S if self._spoken_rests else WAIT_S):
            return len(self._burst) >= self._sampled  # or it may yet prove to be another sound
        return self._bursts >= _LEAST_BURSTS

    def _throughout(self) -> list[float]:
        """Each label's usual score, in the half of the sound where that is lower."""
        middle = len(self._moments) // 2
        labels = zip(*(moment.scores for moment in self._moments), strict=True)
        return [min(_upper(own[:middle] or own), _upper(own[middle:])) for own in labels]

    def _is_like_an_alarm(self) -> bool:
        """Music, voices and birds never repeat so exactly. Telephones and insects do."""
        rings = sum(moment.is_ring for moment in self._moments)
        if self._has_paused and rings > len(self._moments) / 2:
            return False
        if self._similarity() < np.interp(max(self._throughout()), (0, 1), _SIMILARITIES):
            return False
        is_insect = wing_strokes(np.concatenate(self._samples)) > _MOST_STROKES
        self._insect_votes += 1 if is_insect else -1
        return self._insect_votes < 0

    def _similarity(self) -> float:
        numbers = np.array([moment.number for moment in self._moments])
        power = _new_power(self._moments)
        rows = np.zeros((numbers[-1] + 1 - numbers[0], *power.shape[1:]), np.float32)
        rows[numbers - numbers[0]] = power
        rows, row_s = rows.reshape(-1, rows.shape[2]), self._slice_s / _ROWS_PER_SLICE
        longest_s = min(_LAGS_S[1], len(rows) * row_s - _LEAST_OVERLAP_S)
        lags = np.arange(round(_LAGS_S[0] / row_s), round(longest_s / row_s))
        return repetition(rows, lags) if len(lags) else 0.0


def _new_power(moments: Sequence[Moment]) -> Floats:
    """[moment, row, band], in which the sound's own bands outweigh a television's."""
    log_mel = np.array([moment.log_mel for moment in moments])
    rows = np.arange(_ROWS_PER_SLICE) * log_mel.shape[1] // _ROWS_PER_SLICE
    power: Floats = np.exp(log_mel.take(rows, 1) * (math.log(10) / 10))
    power *= np.array([moment.is_new for moment in moments])[:, None]
    # A bang in the midst of it counts for no more than the sound does.
    sizes = np.sqrt(np.einsum("mrb,mrb->m", power, power)) + 1e-30
    power /= np.maximum(sizes, np.sort(sizes)[len(sizes) // 2])[:, None, None]
    return power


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


def wavers(power: Floats) -> bool:
    """Whether a tone in [slice, band] creeps about like a kettle's, and unlike a sounder's."""
    bands = (power.sum(0).argmax() + np.arange(-3, 4)).clip(0, power.shape[1] - 1)
    pitches = power[:, bands] @ bands / (power[:, bands].sum(1) + 1e-30)
    low, high = np.percentile(pitches, (10, 90))
    is_slow = high - low > 3 * np.percentile(np.abs(np.diff(pitches)), 75)
    return bool(is_slow and _WAVERING_BANDS[0] < high - low < _WAVERING_BANDS[1])


def wing_strokes(samples: Floats) -> float:
    """How deeply, and how evenly, the strongest tone flutters at the pace of a cricket's wings.

    A sweep's echoes make it flutter too, but at every pace.
    """
    spectrum, bin_hz = np.fft.rfft(samples), SAMPLE_RATE / len(samples)
    lowest, reach = round(_LOWEST_TONE_HZ / bin_hz), round(1.5 * _STROKES_HZ[1] / bin_hz)
    peak = lowest + int(np.abs(spectrum[lowest:]).argmax())
    if not _INSECTS_HZ[0] < peak * bin_hz < _INSECTS_HZ[1]:
        return 0.0
    envelope = np.abs(np.fft.ifft(spectrum[peak - reach : peak + reach], 4 * reach)) ** 2
    flutter = np.abs(np.fft.rfft(envelope * np.hanning(len(envelope)))) ** 2 + 1e-30
    paces = np.arange(*(round(hz / bin_hz) for hz in _STROKES_HZ))
    lines = np.convolve(flutter, np.ones(round(_LINE_HZ / bin_hz)), "same")
    beside = np.maximum(lines[paces * 2 // 3], lines[paces * 4 // 3])
    return float((lines[paces] / flutter[: paces[0]].sum() * lines[paces] / beside).max())
