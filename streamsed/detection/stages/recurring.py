"""`low_battery`: three chirps of one pitch, evenly far apart. The network hears only each one."""

from collections import deque
from typing import NamedTuple

import numpy as np

from streamsed.detection.frames import Frames
from streamsed.detection.stages.base import History, Scores, Slots
from streamsed.model.folder import BEEP, Label, Spec
from streamsed.units import SAMPLE_RATE, Floats

_LONGEST_CHIRP_S = 1.8  # of a double one, as the network hears it
_NETWORK_DELAY_S = 0.5
_DOUBLE_S = 2.5  # chirps within this are one
_INTERVALS_S = (24.0, 75.0)
_MOST_OTHER_CHIRPS = 2  # of the same pitch, among the three
_MAX_CHIRPS = 200
_BEEPING = 0.5


class _Chirp(NamedTuple):
    time_s: float
    band: int
    score: float


class Recurring:
    """Its label's score is high for a moment after the third chirp, and after each later one."""

    def __init__(self, spec: Spec, label: Label, slots: int) -> None:
        self._label, self._heard = label.name, label.rules["high"].off
        self._slice_samples = spec.slice_samples
        self._longest = round(_LONGEST_CHIRP_S / spec.slice_s)
        self._delay = round(_NETWORK_DELAY_S / spec.slice_s)
        self._kept = 2 * (self._longest + self._delay)
        self._spectra = History(slots, self._kept, np.full(spec.features.bands, np.nan, "f4"))
        self._lengths = np.zeros(slots, int)  # in slices, of the sound that is going on
        self._peaks = np.zeros(slots, np.float32)
        self._chirps: dict[int, deque[_Chirp]] = {}

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        own, spectra = scores[self._label], frames.by_slice.max(2)
        results = np.zeros_like(own)
        for row in np.flatnonzero(
            (own.max(1) >= self._heard) | (self._lengths[slots] > 0)
        ).tolist():
            slot = int(slots[row])
            length, peak = self._lengths.item(slot), self._peaks.item(slot)
            beeps = scores[BEEP][row] if BEEP in scores else np.zeros_like(own[row])
            for index, (score, beep) in enumerate(
                zip(own[row].tolist(), beeps.tolist(), strict=True)
            ):
                # The first of a run of beeps is like a chirp.
                if score >= self._heard or (length and beep >= _BEEPING):
                    length, peak = length + 1, max(peak, score)
                elif length:
                    if length <= self._longest:
                        past = self._spectra.before(slots[[row]], spectra[[row], : index + 1])
                        end = frames.starts[row] + (index + 1) * self._slice_samples
                        chirp = self._chirp(past[0, -self._kept :], length, peak, end)
                        results[row, index] = self._note(slot, chirp)
                    length, peak = 0, 0.0
            self._lengths[slot], self._peaks[slot] = length, peak
        self._spectra.push(slots, spectra)
        own[:] = results

    def _chirp(self, spectra: Floats, length: int, score: float, end: int) -> _Chirp:
        spectra = spectra[~np.isnan(spectra[:, 0])]
        during = spectra[-(length + self._delay + 1) :]
        # The loudest of the bands that rose most, since a chirp's overtones rise as much.
        rise = during.max(0) - np.sort(spectra, 0)[len(spectra) // 2]
        band = int(np.where(rise > rise.max() / 2, during.max(0), -np.inf).argmax())
        slices_ago = len(during) - int((during[:, band] > during[:, band].max() - 6).argmax())
        return _Chirp((end - slices_ago * self._slice_samples) / SAMPLE_RATE, band, score)

    def _note(self, slot: int, last: _Chirp) -> float:
        chirps = self._chirps.setdefault(slot, deque(maxlen=_MAX_CHIRPS))
        alike = [chirp for chirp in chirps if abs(chirp.band - last.band) <= 1]
        if alike and last.time_s - alike[-1].time_s < _DOUBLE_S:
            return 0.0
        chirps.append(last)
        return max(_even_triples(alike, last), default=0.0)

    def skip(self, slots: Slots, seconds: float) -> None:
        self._spectra.reset(slots)
        self._lengths[slots] = self._peaks[slots] = 0

    def reset(self, slots: Slots) -> None:
        self.skip(slots, 0)
        for slot in slots.tolist():
            self._chirps.pop(slot, None)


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
