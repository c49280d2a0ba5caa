"""Recognising a device's tune by the order and timing of its notes.

A note counts where a tone of its pitch begins. An echo only prolongs tones, so rooms matter little.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamsed.detection.frames import Cutter
from streamsed.units import SAMPLE_RATE, Floats

_WINDOW = np.hanning(1024).astype(np.float32)
_HOP = 320
FRAME_S = _HOP / SAMPLE_RATE
BIN_HZ = SAMPLE_RATE / len(_WINDOW)
LOWEST_BIN, HIGHEST_BIN = 12, 480

_RISE_FRAMES = 5
_PROMINENCE_DB, _RISE_DB = (6.0, 12.0), (2.0, 8.0)  # from no evidence to full evidence
_BELOW_LOUDEST_DB = (38.0, 30.0)
_SIDES = np.array([-8, -6, -4, 4, 6, 8])
_SLACK_S, _TEMPO_SLACK, _PITCH_SLACK = 0.04, 0.02, 0.008
_BEGUN = 0.55  # how well a tune's first notes must match for it to count as under way


def _ramp(values: Floats, ends: tuple[float, float]) -> Floats:
    ramp: Floats = ((values - ends[0]) / (ends[1] - ends[0])).clip(0, 1)
    return ramp


class NoteMeter:
    """Its result does not depend on how the samples are cut."""

    def __init__(self) -> None:
        self._cutter = Cutter(len(_WINDOW) - _HOP, _HOP)
        self._past_db: Floats | None = None

    def push(self, samples: Floats) -> tuple[Floats, Floats]:
        """As [frame, bin]: how surely a tone has just begun, from 0 to 1, and its level."""
        joined = self._cutter.push(samples)
        count = (len(joined) - len(_WINDOW)) // _HOP + 1
        if not count:
            return (nothing := np.empty((0, len(_WINDOW) // 2 + 1), np.float32)), nothing
        frames = sliding_window_view(joined, len(_WINDOW))[::_HOP]
        levels_db = (20 * np.log10(np.abs(np.fft.rfft(frames * _WINDOW)) + 1e-5)).astype(np.float32)
        past_db = levels_db[[0] * _RISE_FRAMES] if self._past_db is None else self._past_db
        all_db = np.concatenate([past_db, levels_db])
        self._past_db = all_db[count:]
        bins = np.arange(LOWEST_BIN, HIGHEST_BIN)
        own_db, before_db = levels_db[:, bins], all_db[:count, bins]
        is_peak = (own_db >= levels_db[:, bins - 1]) & (own_db >= levels_db[:, bins + 1])
        evidence = (
            _ramp(own_db - levels_db[:, bins[:, None] + _SIDES].mean(2), _PROMINENCE_DB)
            * _ramp(own_db - before_db, _RISE_DB)
            * _ramp(own_db.max(1, keepdims=True) - own_db, _BELOW_LOUDEST_DB)
        )
        onsets = np.zeros_like(levels_db)
        onsets[:, bins] = np.where(is_peak, evidence, 0)
        return onsets, levels_db


class Tune:
    def __init__(self, notes: Floats) -> None:
        """`notes` are [partial, (seconds from the first, Hz, weight)]. A note's have one time."""
        times_s, hz, weights = notes.T
        self._starts = np.round(times_s / FRAME_S).astype(int)
        self._slacks = np.round((_SLACK_S + _TEMPO_SLACK * times_s) / FRAME_S).astype(int)
        middles = np.round(hz / BIN_HZ).astype(int)
        reaches = np.maximum(1, np.round(_PITCH_SLACK * middles)).astype(int)
        self._bins = list(map(slice, middles - reaches, middles + reaches + 1))
        self._weights = weights / weights.sum()
        self._frames = int((self._starts + self._slacks).max()) + 1
        self.length_s = self._frames * FRAME_S
        self._past = np.zeros((self._frames + self._slacks.max() + 2, len(self._bins)), np.float32)

    def push(self, onsets: Floats) -> Floats:
        """[frame]: how well the tune has just been played, from 0 to 1."""
        match: Floats = self.partials(onsets) @ self._weights
        return match

    def partials(self, onsets: Floats) -> Floats:
        """[frame, partial]: each one's evidence, if the tune ended in that frame."""
        self._hold(onsets)
        return self._if_begun(self._frames - 1)

    def under_way(self) -> np.ndarray:
        """For each frame of the last push: whether the tune's first notes have just been heard."""
        is_under_way = np.zeros(self._count, bool)
        for age in range(self._frames):
            # A note counts against it only once its time is over.
            is_due = (self._starts + self._slacks <= age) | (self._starts == 0)
            weights = np.where(is_due, self._weights, 0)
            is_under_way |= self._if_begun(age) @ weights > _BEGUN * weights.sum()
        return is_under_way

    def _hold(self, onsets: Floats) -> None:
        """For each past and new frame: each partial's best evidence within its slack."""
        new = np.stack([onsets[:, bins].max(1, initial=0) for bins in self._bins], 1)
        joined, self._count = np.concatenate([self._past, new]), len(new)
        self._past = joined[len(new) :]
        # Noise has such peaks too, but seldom at one pitch in three frames on end.
        lasting = np.zeros_like(joined)
        lasting[2:] = np.minimum(np.minimum(joined[2:], joined[1:-1]), joined[:-2])
        self._held = held = lasting.copy()
        for back in range(1, 2 * self._slacks.max() + 1):
            columns = back <= 2 * self._slacks
            held[back:, columns] = np.maximum(held[back:, columns], lasting[:-back, columns])

    def _if_begun(self, frames_ago: int) -> Floats:
        rows = np.arange(len(self._held) - self._count, len(self._held))[:, None]
        behind = np.maximum(frames_ago - self._starts - self._slacks, 0)
        evidence: Floats = self._held[rows - behind, np.arange(len(self._bins))]
        return evidence
