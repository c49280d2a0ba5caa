"""Knocks, breaking glass and screams."""

import numpy as np

from streamsed.training.synthesis.signals import (
    Random,
    Signal,
    arranged,
    band_noise,
    burst,
    faded,
    harmonics,
    log_uniform,
    normalised,
    resonances,
    struck,
    timbre,
    times,
    wander,
)


def knock(rng: Random) -> Signal:
    """Knuckles on a door: a quick, even run of dull hits."""
    lowest_hz, top_hz = log_uniform(rng, 70, 260), log_uniform(rng, 600, 2600)
    decay_s, click = log_uniform(rng, 0.012, 0.05), log_uniform(rng, 0.1, 1.2)
    frequencies = [lowest_hz, *(log_uniform(rng, lowest_hz, top_hz) for _ in range(18))]
    slope = rng.uniform(0, 0.9)
    modes = [
        (
            hz,
            (lowest_hz / hz) ** slope * log_uniform(rng, 0.2, 1),
            decay_s * (lowest_hz / hz) ** 0.5,
        )
        for hz in frequencies
    ]
    period_s, start_s, parts = log_uniform(rng, 0.13, 0.33), 0.0, []
    for _ in range(rng.choice([1, 1, 2])):
        for _ in range(rng.choice([2, 3, 3, 3, 4, 4, 5, 6])):
            force = rng.uniform(0.55, 1)
            varied = [(hz, height * rng.uniform(0.7, 1.3), decay) for hz, height, decay in modes]
            parts.append((start_s, force * struck(rng, varied, 0.3)))
            parts.append((start_s, force * click * burst(rng, decay_s / 5, 200, top_hz * 1.3)))
            start_s += period_s * rng.normal(1, 0.05)
        start_s += rng.uniform(0.4, 1)
    return arranged(parts)


def glass_break(rng: Random) -> Signal:
    """A crash, then shards that ring as they land."""
    spread_s = log_uniform(rng, 0.15, 0.5)
    parts = [
        (
            0.0,
            rng.uniform(0.7, 2)
            * burst(rng, log_uniform(rng, 0.03, 0.15), log_uniform(rng, 600, 3000), 9000),
        ),
        (0.0, log_uniform(rng, 0.1, 1.5) * burst(rng, 0.02, 80, 900)),
    ]
    for start_s in np.minimum(rng.exponential(spread_s, rng.integers(25, 90)), 1.8):
        modes = [
            (rng.uniform(1800, 7900), rng.random(), log_uniform(rng, 0.004, 0.06)) for _ in range(4)
        ]
        force = log_uniform(rng, 0.1, 1.2) * np.exp(-start_s / spread_s / 2)
        parts += [
            (start_s, force * struck(rng, modes, 0.25)),
            (start_s, force * burst(rng, 0.003, 2500, 9000)),
        ]
    return arranged(parts)


def scream(rng: Random) -> Signal:
    """A high, rough, open vowel that rises, holds and falls."""
    duration_s = log_uniform(rng, 0.6, 2.6)
    elapsed = times(duration_s)
    count, remaining = len(elapsed), elapsed[::-1]
    high = rng.random() < 0.72
    pitch = (log_uniform(rng, 650, 1900) if high else log_uniform(rng, 330, 650)) * (
        1
        - rng.uniform(0.1, 0.5) * np.exp(-elapsed / log_uniform(rng, 0.03, 0.2))
        - rng.uniform(0.05, 0.4) * np.exp(-remaining / log_uniform(rng, 0.05, 0.5))
        + rng.normal(-0.03, 0.07) * elapsed / duration_s
    )
    for rate_hz, depth in ((3, 0.04), (14, 0.025), (120, 0.04), (700, 0.04)):
        pitch = pitch * (1 + depth * log_uniform(rng, 0.15, 1) * wander(rng, count, rate_hz))
    voice = normalised(harmonics(pitch, timbre(rng, rng.uniform(0.4, 1.5), count=16)))
    roughness = rng.uniform(0.05, 0.6) * (1 + 0.5 * wander(rng, count, 3))
    voice = voice * (1 + roughness * wander(rng, count, log_uniform(rng, 80, 400)))
    if rng.random() < 0.35:  # the folds slip into period doubling
        voice = voice + 0.4 * np.clip(wander(rng, count, 2.5), 0, 1) * harmonics(
            pitch / 2, [1, 0] * 5
        )
    voice = voice + log_uniform(rng, 0.03, 0.6) * band_noise(rng, duration_s, 600, 4500)
    tract = rng.uniform(1, 1.2) if high else rng.uniform(0.82, 1.02)
    formants = [(950, 200, 1), (1500, 220, 1), (2900, 300, 0.5), (3900, 350, 0.25)]
    peaks = [
        (hz * tract * rng.normal(1, 0.07), width, gain * log_uniform(rng, 0.4, 1.5))
        for hz, width, gain in formants
    ]
    voice = resonances(voice, peaks, 0.02) * np.exp(0.2 * wander(rng, count, 5))
    return faded(voice, log_uniform(rng, 0.02, 0.2), log_uniform(rng, 0.06, 0.4))
