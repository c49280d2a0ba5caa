"""Random changes to mel power [frame, band], which stand for other sources and microphones."""

import numpy as np

from streamsed.model.features import LogMel
from streamsed.training.scenes.bank import SOUNDING, Copy
from streamsed.training.synthesis.signals import Random
from streamsed.units import SAMPLE_RATE, Floats

_RIPPLES = 6


class Variation:
    def __init__(self, log_mel: LogMel, band_masks: int) -> None:
        self._log_mel, self._band_masks = log_mel, band_masks
        self._tail_frames = int(0.6 * SAMPLE_RATE / log_mel.settings.hop_samples)
        self._echo_frames = int(1.5 * SAMPLE_RATE / log_mel.settings.hop_samples)
        self._heights = np.linspace(0, 1, log_mel.settings.bands, dtype=np.float32)
        orders = np.arange(1, _RIPPLES + 1, dtype=np.float32)
        self._ripples = np.cos(np.pi * orders[:, None] * self._heights)

    def excerpt(self, copy: Copy, longest: int, looped: bool, rng: Random) -> tuple[Copy, bool]:
        """Up to `longest` frames at another pace and pitch, and whether they start mid-sound.

        A `looped` sound begins again when it ends, unless it is too short to seem to last.
        """
        power, activity = copy.power, copy.activity
        loud = np.flatnonzero(activity == SOUNDING)
        span = loud[-1] + 1 - loud[0]
        looped = looped and span > 2 * self._tail_frames
        midway = (looped or span > longest + 1) and rng.random() < 0.5
        if midway:
            first = rng.integers(loud[0], loud[-1] - (0 if looped else longest))
        else:
            beginnings = loud[np.diff(loud, prepend=-9) > 1]
            first = max(0, rng.choice(beginnings) - rng.integers(2, 12))
        tail = self._tail_frames if rng.random() < 0.75 else self._echo_frames
        end = min(len(power), loud[-1] + tail)
        pace = np.exp(rng.uniform(-0.18, 0.18))
        if looped:
            rows = (first + pace * np.arange(longest)).astype(int)
            rows = np.where(rows > loud[-1], loud[0] + (rows - loud[0]) % span, rows)
        else:
            rows = np.arange(first, end, pace)[:longest].astype(int).clip(max=end - 1)
        part = power[rows]
        pauses = activity[::3] != SOUNDING
        if rng.random() < 0.25 and len(loud) < 0.8 * len(power) and pauses.any():
            # A recording's own hiss says nothing of its label.
            part = np.maximum(part - 2 * power[::3][pauses].mean(0), 0.03 * part)
        shifted = np.arange(part.shape[1]) + rng.uniform(-1, 1)
        bands = shifted.clip(0, part.shape[1] - 1).round().astype(int)
        gains = self.colour(rng, 2.5) * self.band_limit(rng, 0.2, 0.15)
        part = self._reshaped(part[:, bands], rng) * gains
        return Copy(part, activity[rows], copy.description, rows), bool(midway)

    def _reshaped(self, power: Floats, rng: Random) -> Floats:
        """With other contrast, resonances and dynamics, so that nothing is learnt by heart."""
        total = power.sum() + 1e-20
        if rng.random() < 0.3:  # overtones an octave up, which a narrow-band recording has lost
            top, octave = round(0.3 * power.shape[1]), round(0.23 * power.shape[1])
            power[:, -top:] += power[:, -top - octave : -octave] * 10 ** rng.uniform(-3, -0.8)
        if rng.random() < 0.4:
            power = power ** np.float32(rng.uniform(0.8, 1.25))
        if rng.random() < 0.4:
            power = power * np.exp(rng.normal(0, 0.45, power.shape[1])).astype(np.float32)
        if rng.random() < 0.4:
            knots = rng.normal(0, 0.6, len(power) // 15 + 2)
            swell = np.interp(np.arange(len(power)) / 15, np.arange(len(knots)), knots)
            power = power * np.exp(swell).astype(np.float32)[:, None]
        return power * np.float32(total / (power.sum() + 1e-20))

    def colour(self, rng: Random, depth_db: float) -> Floats:
        """The gains of a random, smooth equaliser."""
        depths = rng.normal(0, depth_db, _RIPPLES) / np.sqrt(np.arange(1, _RIPPLES + 1))
        return np.asarray(10 ** (depths.astype(np.float32) @ self._ripples / 10))

    def band_limit(self, rng: Random, low_pass_chance: float, high_pass_chance: float) -> Floats:
        """Many cries and meows lack the top octave, which must not become their signature."""
        loss_db = np.zeros_like(self._heights)
        if rng.random() < low_pass_chance:
            at_4_khz = rng.random() < 0.7
            edge = rng.uniform(0.72, 0.78) if at_4_khz else rng.uniform(0.7, 0.97)
            loss_db += np.clip((self._heights - edge) * rng.uniform(300, 1500), 0, 60)
        if rng.random() < high_pass_chance:
            edge = rng.uniform(0.02, 0.14)
            loss_db += np.clip((edge - self._heights) * rng.uniform(80, 300), 0, 40)
        return np.power(10, -loss_db / 10, dtype=np.float32)

    def recorded(self, powers: Floats, rng: Random) -> Floats:
        """In dB, at some gain, at times with automatic gain control or with bands hidden.

        `powers` is [version, frame, band]. What the first version does to a recorder holds for all.
        """
        if rng.random() < 0.12:
            levels = powers[0].sum(1)
            envelope = np.convolve(levels, np.exp(-np.arange(40) / 12) / 12)[: len(levels), None]
            powers = powers / (1 + envelope / 10).astype(np.float32) ** rng.uniform(0.3, 0.8)
        gain = min(10 ** rng.uniform(-7.2, -2.4), 0.5 / (powers[0].sum(1).max() + 1e-20))
        log_mel = self._log_mel.to_db(powers * np.float32(gain))
        for _ in range(self._band_masks):
            if rng.random() < 0.5:
                low = rng.integers(log_mel.shape[2])
                hidden = log_mel[..., low : low + rng.integers(1, 8)]
                hidden[:] = hidden.mean((1, 2), keepdims=True)
        return log_mel
