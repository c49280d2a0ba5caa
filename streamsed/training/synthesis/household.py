"""Things about the house that resemble an alarm, a doorbell or a knock, or that drown them."""

import numpy as np

from streamsed.training.synthesis.signals import (
    Random,
    Signal,
    arranged,
    band_noise,
    burst,
    choose,
    faded,
    filtered,
    harmonics,
    log_uniform,
    normalised,
    resonances,
    struck,
    timbre,
    times,
    wander,
)

_PENTATONIC = (0, 2, 4, 7, 9, 12, 14, 16)
_MAJOR = (-5, -3, -1, 0, 2, 4, 5, 7, 9, 11, 12, 14, 16)


def kettle(rng: Random) -> Signal:
    """A whistle that climbs to its pitch, and then wavers there over a hiss of steam."""
    elapsed = times(7)
    count, boiling_s = len(elapsed), choose(rng, {0.0: 0.5, rng.uniform(0, 15): 0.5})
    climb = rng.uniform(0.04, 0.3) * np.exp(-(elapsed + boiling_s) / log_uniform(rng, 0.7, 5))
    waver = log_uniform(rng, 0.003, 0.02) * wander(rng, count, log_uniform(rng, 1.5, 12))
    jitter = log_uniform(rng, 0.001, 0.008) * wander(rng, count, 100)
    pitch_hz = log_uniform(rng, 1200, 3800) * (1 - climb + waver + jitter)
    whistle = harmonics(pitch_hz, timbre(rng, rng.uniform(1, 4), count=4))
    if rng.random() < 0.25:  # a spout with two holes
        whistle = whistle + rng.uniform(0.3, 1) * harmonics(pitch_hz * rng.uniform(1.1, 1.5), [1])
    whistle = normalised(whistle) * np.exp(rng.uniform(0.05, 0.4) * wander(rng, count, 6))
    steam = log_uniform(rng, 0.03, 0.6) * band_noise(rng, 7, log_uniform(rng, 100, 1500), 8000)
    return faded(whistle, log_uniform(rng, 0.05, 2), 0.1) + faded(steam, 0.05, 0.1)


def wind_chimes(rng: Random) -> Signal:
    """A few tuned tubes in gusts. The same pitches come back, which breaking glass never does."""
    root_hz, decay_s = log_uniform(rng, 500, 3200), log_uniform(rng, 0.04, 1.2)
    pitches_hz = root_hz * 2 ** (np.array(_PENTATONIC[: rng.integers(4, 9)]) / 12)
    if rng.random() < 0.4:  # shells and rods are tuned to nothing
        pitches_hz = root_hz * rng.uniform(1, 2.2, rng.integers(5, 12))
    ratios = np.array([1, 2.76, 5.4]) if rng.random() < 0.6 else np.r_[1, rng.uniform(1.3, 4, 3)]
    heights = np.r_[1, rng.uniform(0.1, 1, len(ratios) - 1)]
    tubes = [
        struck(rng, zip(hz * ratios, heights, decay_s / ratios**0.5, strict=True), 2)
        for hz in pitches_hz
    ]
    tap, parts, start_s = log_uniform(rng, 0.01, 0.5), [], 0.0
    while start_s < 5:
        pace_s = log_uniform(rng, 0.06, 0.5)
        for _ in range(rng.integers(3, 12)):
            force = log_uniform(rng, 0.2, 1)
            parts.append((start_s, force * tubes[rng.integers(len(tubes))]))
            parts.append((start_s, force * tap * burst(rng, 0.002, 1000, 8000)))
            start_s += rng.exponential(pace_s)
        start_s += rng.uniform(0.2, 2)
    return arranged(parts)[: len(times(7))]


def music_box(rng: Random) -> Signal:
    """A lullaby on plucked tines, from a cot's mobile or a toy: a chime that goes on playing."""
    root_hz, beat_s = log_uniform(rng, 450, 1500), log_uniform(rng, 0.22, 0.7)
    ratios = np.array([1, choose(rng, {2.0: 1, 2.76: 1, 3.0: 1, 6.27: 1}), rng.uniform(4, 8)])
    heights = [1, log_uniform(rng, 0.03, 0.5), log_uniform(rng, 0.01, 0.2)]
    decay_s, click = log_uniform(rng, 0.15, 0.9), log_uniform(rng, 0.003, 0.2)
    bar, has_bass = choose(rng, {2: 1, 3: 2, 4: 2}), rng.random() < 0.7
    degree, parts = int(rng.integers(3, 9)), []
    for beat in range(round(7 / beat_s)):
        degree = int(np.clip(degree + rng.choice([-3, -2, -1, -1, 0, 1, 1, 2, 3]), 0, 12))
        semitones = [_MAJOR[degree]] if beat == 0 or rng.random() < 0.85 else []
        if has_bass and beat % bar == 0:
            semitones.append(rng.choice([-17, -12, -12, -7, -5]))
        for semitone in semitones:
            pitches_hz = root_hz * 2 ** (semitone / 12) * ratios
            modes = zip(pitches_hz, heights, decay_s / ratios**0.7, strict=True)
            start_s = (beat + rng.normal(0, 0.02)) * beat_s
            parts.append((start_s, rng.uniform(0.6, 1) * struck(rng, modes, 2)))
            parts.append((start_s, click * burst(rng, 0.002, 1000, 7000)))
    return arranged(parts)[: len(times(8))]


def chopping(rng: Random) -> Signal:
    """A knife on a board, or a spoon on a pot: a knock's pace, but brighter, and far longer."""
    lowest_hz, decay_s = log_uniform(rng, 300, 1500), log_uniform(rng, 0.004, 0.025)
    pitches_hz = lowest_hz * np.r_[1, rng.uniform(1, 6, 8)]
    period_s, crunch = log_uniform(rng, 0.16, 0.6), log_uniform(rng, 0.05, 1)
    parts = []
    for hit in range(int(rng.uniform(2.5, 6) / period_s)):
        start_s = (hit + 1 + rng.normal(0, 0.12)) * period_s
        force = log_uniform(rng, 0.3, 1)
        modes = [(hz * rng.normal(1, 0.02), rng.random(), decay_s) for hz in pitches_hz]
        parts.append((start_s, force * struck(rng, modes, 0.2)))
        parts.append((start_s - 0.02, force * crunch * burst(rng, 0.012, 1500, 8000)))
    return arranged(parts)


def sleep_machine(rng: Random) -> Signal:
    """A fan, rain or surf, real or from a loudspeaker: from nearly white noise to nearly brown."""
    count, corner_hz, slope = len(times(7)), log_uniform(rng, 50, 500), rng.uniform(0, 1.1)
    noise = filtered(rng.standard_normal(count), lambda hz: np.maximum(hz, corner_hz) ** -slope)
    if rng.random() < 0.3:
        noise = resonances(noise, [(log_uniform(rng, 200, 3000), rng.uniform(200, 900), 1)], 0.3)
    if rng.random() < 0.25:
        noise = noise * np.exp(rng.uniform(0.1, 0.6) * wander(rng, count, 0.4))
    return noise
