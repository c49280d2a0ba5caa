"""Labels whose evidence takes longer than the network can hear: seconds, or minutes.

For these, the network says only what the sound of the moment is like. A stage here turns that into
the label's score, one slice at a time, so that chunk sizes do not matter. Its constants are set on
the scenes of `benchmarks.lasting`.
"""

import math
from collections import deque
from typing import ClassVar, NamedTuple

import numpy as np

from streamsed.config.schema import Sensitivity
from streamsed.model.folder import WINDOW_S, Evidence
from streamsed.model.heads import to_logits
from streamsed.model.rules import Rule
from streamsed.units import Floats

_OFF_SCORE = 0.15

_EARLIER_S = 5.6  # a microwave's five beeps are over by then
_NOW_S, _HEARD_S, _NETWORK_DELAY_S = 0.5, 1.6, 0.5
_LAGS_S = (3.0, 6.5)  # some multiple of any standard signal's cycle is among them
_ROWS_PER_SLICE = 4
_LOWEST_SCORE = 0.1  # below this score, nothing is worth computing
_LOWEST_LOGIT, _SURE_LOGIT = -1.0, 1.1
_MACHINE_SIMILARITY = 0.95
_PEAK_DB = 2.0
_LOWEST_SIMILARITY = 0.6  # below this, the score is next to 0 anyway
_RECHECK_S = 0.6  # measuring the similarity is costly
_CADENCE_STEP_S, _SHORTEST_PAUSE_S, _SHORTEST_REST_S = 0.04, 0.15, 1.3
_RING_SHARE = 0.1  # of the loudest moments' power

_CHIRP_SCORE = 0.15
_LONGEST_CHIRP_S = 1.3  # as the network hears it
_INTERVALS_S = (24.0, 75.0)
_MOST_OTHER_CHIRPS = 2  # of the same pitch, among the three
_MAX_CHIRPS = 200


class Stage:
    """Keeps the network's scores and the features of the last few seconds."""

    _KEPT_S: ClassVar[float]
    _THRESHOLDS: ClassVar[dict[Sensitivity, float]]
    _SMOOTHING_S: ClassVar[float]
    _DELAY_S: ClassVar[float]  # from a sound's start to the first score that it can get

    def __init__(self, slice_s: float) -> None:
        self._slice_s = slice_s
        self._slices = self._count(self._KEPT_S)
        self.reset()

    @classmethod
    def rule(cls, sensitivity: Sensitivity, gap_s: float) -> Rule:
        return Rule(
            on=cls._THRESHOLDS[sensitivity],
            off=_OFF_SCORE,
            smoothing_s=cls._SMOOTHING_S,
            gap_s=gap_s,
            onset_shift_s=-cls._DELAY_S,
            offset_shift_s=-_NETWORK_DELAY_S,
        )

    def reset(self) -> None:
        self._scores: deque[float] = deque([0.0] * self._slices, self._slices)
        self._log_mel: deque[Floats] = deque(maxlen=self._slices)
        self._is_new: deque[np.ndarray] = deque(maxlen=self._slices)

    def skip(self, duration_s: float) -> None:
        """Audio was lost. What was heard before a short gap still counts."""
        if duration_s > self._KEPT_S:
            self.reset()

    def push(self, scores: Floats, log_mel: Floats, is_new: np.ndarray) -> Floats:
        """From the network's scores [slice] to the label's.

        `log_mel` is [frame, band], and `is_new` is a `RoomTone`'s [slice, band].
        """
        results = np.zeros_like(scores)
        by_slice = log_mel.reshape(len(scores), -1, log_mel.shape[1]).copy()
        for index, score in enumerate(scores.tolist()):
            self._scores.append(score)
            self._log_mel.append(by_slice[index])
            self._is_new.append(is_new[index])
            results[index] = self._score()
        return results

    def _score(self) -> float:
        raise NotImplementedError

    def _count(self, duration_s: float) -> int:
        return max(1, round(duration_s / self._slice_s))


class Lasting(Stage):
    """High while a new sound that the network knows is the same as it was some seconds ago."""

    _KEPT_S, _SMOOTHING_S, _DELAY_S = WINDOW_S, 0.48, 6.2
    _THRESHOLDS: ClassVar = {"low": 0.75, "normal": 0.5, "high": 0.3}

    def __init__(self, slice_s: float) -> None:
        super().__init__(slice_s)
        self._earlier, self._now, self._heard, self._delay = map(
            self._count, (_EARLIER_S, _NOW_S, _HEARD_S, _NETWORK_DELAY_S)
        )
        self._lags = np.arange(*(self._count(lag_s) * _ROWS_PER_SLICE for lag_s in _LAGS_S))
        ahead = np.arange(self._delay + 1)[:, None] + np.arange(self._slices)
        self._ahead = ahead.clip(max=self._slices - 1)

    def reset(self) -> None:
        super().reset()
        self._peaks: Floats | None = None  # [slice, row, band], up to `_unpeaked` slices ago
        self._unpeaked = 0
        self._similarity = 0.0

    def _score(self) -> float:
        self._unpeaked += 1
        if max(self._scores[-1], self._scores[-2]) < _LOWEST_SCORE:
            return 0.0
        scores = np.array(self._scores, np.float32)
        logits = to_logits(scores).tolist()
        confidence = min(
            _mean_of_highest(logits[: -self._earlier], 2),
            _mean_of_highest(logits[-self._now :], 2),
            _mean_of_highest(logits, self._heard),
        )
        ceiling = _sigmoid(3 * (confidence - _LOWEST_LOGIT))
        if ceiling < _LOWEST_SCORE:
            return 0.0
        if self._unpeaked * self._slice_s > _RECHECK_S:
            self._similarity = self._measure(scores)
        # The surer the network, the less exactly the sound need repeat.
        repeats = _sigmoid(min(confidence, 2) + 20 * (self._similarity - 0.88))
        # An insect repeats well too, but seldom as exactly as a machine.
        sureness = _sigmoid(3 * (confidence - _SURE_LOGIT))
        exactness = _sigmoid(60 * (self._similarity - _MACHINE_SIMILARITY))
        return min(ceiling, repeats, max(sureness, exactness))

    def _measure(self, scores: Floats) -> float:
        # Each slice counts as much as the network, which answers late, then made of it.
        peaks = self._recent_peaks() * np.sqrt(scores[self._ahead].max(0))[:, None, None]
        similarity = repetition(peaks.reshape(-1, peaks.shape[2]), self._lags)
        if similarity > _LOWEST_SIMILARITY and self._rings_like_a_telephone(peaks):
            return 0.0
        return similarity

    def _rings_like_a_telephone(self, peaks: Floats) -> bool:
        """Its rings are single or double, and shorter than the rests between them."""
        weights = peaks.sum((0, 1)) ** 2
        log_mel = np.concatenate(self._log_mel)[:, 2:-2]
        power = np.exp(log_mel * (math.log(10) / 10)) @ weights  # far faster than a power of 10
        frame_s = self._slice_s / len(self._log_mel[0])
        # In short steps, so that a warble is not taken for pulses.
        step = max(1, round(_CADENCE_STEP_S / frame_s))
        power = power[len(power) % step :].reshape(-1, step).mean(1)
        loud = np.flatnonzero(power > _RING_SHARE * np.sort(power)[round(0.93 * (len(power) - 1))])
        times_s = loud * step * frame_s
        pauses_s = np.diff(times_s)
        rings = np.split(times_s, np.flatnonzero(pauses_s > _SHORTEST_REST_S) + 1)
        pulses = max(1 + (np.diff(ring) > _SHORTEST_PAUSE_S).sum() for ring in rings)
        longest_ring_s = max(ring[-1] - ring[0] for ring in rings)
        return len(rings) > 1 and pulses < 3 and bool(pauses_s.max() > 0.8 * longest_ring_s)

    def _recent_peaks(self) -> Floats:
        new = _spectral_peaks(np.array(list(self._log_mel)[-self._unpeaked :]))
        new *= np.array(list(self._is_new)[-self._unpeaked :])[:, None, 2:-2]
        if self._peaks is None:
            self._peaks = np.zeros((self._slices, *new.shape[1:]), np.float32)
        self._peaks, self._unpeaked = np.concatenate([self._peaks[len(new) :], new]), 0
        return self._peaks


def _sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))


def _mean_of_highest(values: list[float], count: int) -> float:
    highest = sorted(values)[-count:]
    return sum(highest) / len(highest)


def _spectral_peaks(log_mel: Floats) -> Floats:
    """[slice, frame, band] to [slice, row, band]: how far a band stands over its neighbours."""
    starts = np.arange(_ROWS_PER_SLICE) * log_mel.shape[1] // _ROWS_PER_SLICE
    rows = np.maximum.reduceat(log_mel, starts, axis=1)
    heights = rows[..., 2:-2] - (rows[..., :-4] + rows[..., 4:]) / 2 - _PEAK_DB
    peaks: Floats = np.minimum(np.maximum(heights, 0), 20)
    return peaks


def repetition(peaks: Floats, lags: np.ndarray) -> float:
    """From 0 to 1: how well [row, band] matches itself, at the best of these consecutive lags."""
    count = len(peaks) - lags[0]
    # Row i holds the products of row i with each later one. With padding at its end, and read
    # with one more column, each lag lines up in a column.
    products = np.zeros((count + 1, count + len(lags)), np.float32)
    np.matmul(peaks[:count], peaks[-count:].T, out=products[:count, :count])
    by_lag = products.reshape(-1)[: count * (count + len(lags) + 1)].reshape(count, -1)
    matches = np.ones(count, np.float32) @ by_lag[:, : len(lags)]
    energies = np.vecdot(peaks, peaks).cumsum(dtype=np.float64) + 1e-9
    earlier, later = energies[-lags - 1], energies[-1] - energies[lags - 1]
    # At a long lag only the two ends are compared, and whatever lies between them is unexplained.
    compared = np.minimum(1, (earlier + later) / (energies[-1] * 0.9))
    return float((matches / np.sqrt(earlier * later + 1e-9) * compared).max())


class _Chirp(NamedTuple):
    time_s: float
    band: int
    score: float


class Recurring(Stage):
    """High for a moment after the third of three short sounds of one pitch, evenly far apart."""

    _KEPT_S, _SMOOTHING_S, _DELAY_S = 2 * (_LONGEST_CHIRP_S + _NETWORK_DELAY_S), 0.0, 0.6
    _THRESHOLDS: ClassVar = {"low": 0.45, "normal": 0.25, "high": 0.15}

    def reset(self) -> None:
        super().reset()
        self._chirps: deque[_Chirp] = deque(maxlen=_MAX_CHIRPS)
        self._now_s, self._heard_slices = 0.0, 0

    def skip(self, duration_s: float) -> None:
        self._now_s += duration_s

    def _score(self) -> float:
        self._now_s += self._slice_s
        if self._scores[-1] >= _CHIRP_SCORE:
            self._heard_slices += 1
            return 0.0
        length, self._heard_slices = self._heard_slices, 0
        if not 0 < length <= self._count(_LONGEST_CHIRP_S):
            return 0.0
        spectra = np.array(self._log_mel).max(1)
        during = spectra[-(length + self._count(_NETWORK_DELAY_S) + 1) :]
        # The loudest of the bands that rose most, since a chirp's overtones rise as much.
        rise = during.max(0) - np.median(spectra, axis=0)
        band = int(np.where(rise > rise.max() / 2, during.max(0), -np.inf).argmax())
        time_s = self._now_s - (len(during) - int(during[:, band].argmax())) * self._slice_s
        last = _Chirp(time_s, band, max(list(self._scores)[-length - 1 :]))
        alike = [chirp for chirp in self._chirps if abs(chirp.band - band) <= 1]
        self._chirps.append(last)
        return max(_even_triples(alike, last), default=0.0)


def _even_triples(earlier: list[_Chirp], last: _Chirp) -> list[float]:
    """The mean score of each triple that ends with `last`."""
    scores = []
    for index in range(len(earlier))[-_MOST_OTHER_CHIRPS - 2 :]:
        first = earlier[index]
        for second in earlier[index + 1 :]:
            interval_s = last.time_s - second.time_s
            uneven_s = abs(second.time_s - first.time_s - interval_s)
            if (
                _INTERVALS_S[0] < interval_s < _INTERVALS_S[1]
                and uneven_s < 0.4 + 0.03 * interval_s
            ):
                scores.append((first.score + second.score + last.score) / 3)
    return scores


STAGES: dict[Evidence, type[Stage]] = {"lasting": Lasting, "recurring": Recurring}
