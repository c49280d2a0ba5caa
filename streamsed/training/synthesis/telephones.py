"""Ringing telephones, each call another make."""

import numpy as np

from streamsed.training.synthesis.signals import (
    Random,
    Signal,
    arranged,
    choose,
    faded,
    harmonics,
    log_uniform,
    resonances,
    struck,
    timbre,
    times,
)

# Seconds on and off, in turn.
CADENCES: dict[str, tuple[float, ...]] = {
    "North America": (2, 4),
    "Britain": (0.4, 0.2, 0.4, 2),
    "Europe": (1, 4),
    "France": (1.5, 3.5),
    "Spain": (1.5, 3),
    "Japan": (1, 2),
}


def phone_ring(rng: Random, duration_s: float = 6) -> Signal:
    """Two gongs or an electronic warble, in some country's cadence."""
    cadence = np.array(list(CADENCES.values())[rng.integers(len(CADENCES))])
    cadence = cadence * rng.normal(1, 0.04)
    ring = choose(rng, {_gongs: 0.4, _warble: 0.6})(rng, cadence[0])
    spans_s = np.tile(cadence, int(duration_s / cadence.sum()) + 1)
    starts_s = (np.cumsum(spans_s) - spans_s)[::2]
    rings = arranged((start_s, ring) for start_s in starts_s[starts_s < duration_s])
    return rings[: len(times(duration_s))]


def _gongs(rng: Random, length_s: float) -> Signal:
    """A clapper swings between them with the ringing current."""
    root_hz, decay_s = log_uniform(rng, 750, 2000), log_uniform(rng, 0.1, 0.6)
    ratios = [1, rng.uniform(2.2, 2.9), *rng.uniform(3, 7, 3)]
    gongs = [
        struck(rng, [(hz * r, log_uniform(rng, 0.15, 1), decay_s / r**0.5) for r in ratios], 1.2)
        for hz in (root_hz, root_hz * rng.uniform(1.04, 1.3))
    ]
    strikes_s = np.arange(0, length_s, 0.5 / rng.uniform(16, 26))
    return arranged(
        (start_s + rng.normal(0, 0.001), gongs[index % 2] * rng.uniform(0.6, 1))
        for index, start_s in enumerate(strikes_s)
    )


def _warble(rng: Random, length_s: float) -> Signal:
    elapsed = times(length_s)
    steps = np.floor(elapsed * log_uniform(rng, 16, 60)) % choose(rng, {2: 0.7, 3: 0.3})
    pitch_hz = log_uniform(rng, 480, 2300) * rng.uniform(1.12, 1.35) ** steps
    tone = harmonics(pitch_hz, timbre(rng, rng.uniform(0.5, 2.5), rng.random() < 0.8, 12))
    ringer = rng.uniform(1000, 3500), rng.uniform(300, 1200), 1
    return faded(resonances(tone, [ringer], 0.15), 0.003, 0.01)
