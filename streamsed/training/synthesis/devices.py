"""Beepers, sirens and horns, each call another make."""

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
    timbre,
    times,
    wander,
)


def beep(rng: Random) -> Signal:
    """Microwave ovens, washers and timers."""
    if rng.random() < 0.35:
        length_s, starts = log_uniform(rng, 0.06, 1.3), [0.0]
    else:
        length_s = log_uniform(rng, 0.07, 0.7)
        period_s = length_s + log_uniform(rng, 0.06, 0.8)
        starts = [period_s * index for index in range(rng.integers(2, 7)) if period_s * index < 4]
    sparse = len(starts) == 1 or starts[1] > 3.5 * length_s
    if sparse and length_s < 0.3 and rng.random() < 0.5:
        # A smoke alarm's pitch, without its insistence.
        return _beeper(rng, rng.uniform(2600, 4400), length_s, starts)
    return _beeper(rng, _beeper_hz(rng, high_chance=0.12), length_s, starts)


def alarm_clock(rng: Random) -> Signal:
    length_s, count = rng.uniform(0.04, 0.085), choose(rng, {2: 0.2, 3: 0.15, 4: 0.65})
    cycle_s = 2 * length_s * count + rng.uniform(0.25, 0.7)
    starts = [
        cycle_s * cycle + 2 * length_s * index
        for cycle in range(int(6 / cycle_s))
        for index in range(count)
    ]
    return _beeper(rng, _beeper_hz(rng, high_chance=0.55), length_s, starts)


def reversing_beeper(rng: Random) -> Signal:
    """A lorry's: lower than an appliance's, and evenly on and off."""
    period_s = rng.uniform(0.6, 1.3)
    starts = [period_s * index for index in range(rng.integers(3, 7))]
    return _beeper(rng, log_uniform(rng, 850, 1500), period_s * rng.uniform(0.4, 0.6), starts)


def _beeper_hz(rng: Random, high_chance: float) -> float:
    """Many divide a watch crystal's 32,768 Hz."""
    usual = {log_uniform(rng, 750, 2500): 0.6, rng.normal(2060, 100): 0.4}
    return choose(rng, usual | {rng.normal(4080, 100): high_chance})


def _beeper(rng: Random, pitch_hz: float, length_s: float, starts: list[float]) -> Signal:
    elapsed = times(length_s)
    tone = harmonics(
        np.full(len(elapsed), pitch_hz), timbre(rng, rng.uniform(0.3, 4), rng.random() < 0.6, 10)
    )
    if rng.random() < 0.2:
        tone = tone * np.exp(-elapsed / length_s * rng.uniform(0.3, 2))
    if rng.random() < 0.15:
        tone = tone * (
            1 + rng.uniform(0.2, 1) * np.sin(2 * np.pi * rng.choice([50, 60, 100, 120]) * elapsed)
        )
    tone = faded(tone, log_uniform(rng, 0.0005, 0.008), log_uniform(rng, 0.001, 0.02))
    return arranged((start, tone) for start in starts)


def siren(rng: Random) -> Signal:
    """Wail, yelp and two-tone sirens."""
    elapsed = times(rng.uniform(3, 5))
    style = choose(rng, {"wail": 1, "yelp": 1, "two-tone": 1})
    period_s = {"wail": rng.uniform(2.5, 8), "yelp": rng.uniform(0.15, 0.5)}.get(
        style, rng.uniform(0.8, 1.8)
    )
    phase = (elapsed / period_s + rng.random()) % 1
    if style == "two-tone":
        pitch = rng.uniform(400, 800) * np.where(phase < 0.5, 1, rng.uniform(1.18, 1.36))
    else:
        rise = np.interp(phase, [0, rng.uniform(0.3, 0.6), 1], [0, 1, 0]) ** rng.uniform(0.5, 1)
        pitch = rng.uniform(500, 780) * (1 + rng.uniform(0.7, 1.4) * rise)
    pitch = pitch * (1 + 0.01 * wander(rng, len(pitch), 0.5))
    tone = harmonics(pitch, timbre(rng, rng.uniform(0.6, 2.5), rng.random() < 0.6, 12))
    tone = resonances(tone, [(rng.uniform(900, 1800), 600, 1)], 0.15)
    return faded(tone * np.exp(0.3 * wander(rng, len(tone), 4)), log_uniform(rng, 0.02, 0.8), 0.2)


def two_tone_siren(rng: Random) -> Signal:
    """Europe's: two horns about a fourth apart, on a vehicle that comes near and goes by."""
    elapsed = times(7)
    is_high = (elapsed / log_uniform(rng, 0.9, 2.2) + rng.random()) % 1 < 0.5
    interval = choose(rng, {4 / 3: 0.6, rng.uniform(1.12, 1.65): 0.4})
    passing = np.tanh((elapsed - rng.uniform(-6, 13)) / rng.uniform(0.5, 3))
    pitch_hz = log_uniform(rng, 360, 700) * np.where(is_high, interval, 1)
    pitch_hz = pitch_hz * (1 - rng.uniform(0, 0.05) * passing)
    overtones = timbre(rng, rng.uniform(0, 1.5), rng.random() < 0.3, int(rng.integers(4, 16)))
    tone = harmonics(pitch_hz, overtones)
    if rng.random() < 0.3:  # air horns come in pairs, which beat
        tone = tone + harmonics(pitch_hz * rng.uniform(1.01, 1.04), overtones)
    tone = resonances(tone, [(rng.uniform(900, 2500), 800, 1)], log_uniform(rng, 0.1, 1))
    swell = rng.uniform(0, 0.3) * wander(rng, len(tone), 3) - rng.uniform(0, 1.5) * passing**2
    return faded(tone * np.exp(swell), log_uniform(rng, 0.01, 0.8), 0.2)


def car_horn(rng: Random) -> Signal:
    """One or two horns, a third apart, pressed up to three times."""
    pitches = (
        rng.uniform(310, 480) * np.array([1, rng.uniform(1.17, 1.28)])[: rng.choice([1, 2, 2])]
    )
    voices = [(pitch, timbre(rng, rng.uniform(0.1, 0.9))) for pitch in pitches]
    peaks = [(rng.uniform(400, 1200), 400, rng.uniform(0.2, 1)), (rng.uniform(1800, 3600), 500, 1)]
    parts, start_s = [], 0.0
    for _ in range(rng.integers(1, 4)):
        elapsed = times(log_uniform(rng, 0.14, 1.4))
        glide = 1 - 0.04 * np.exp(-elapsed / 0.015) + 0.002 * wander(rng, len(elapsed), 80)
        tone = np.sum(
            [harmonics(pitch * glide, amplitudes) for pitch, amplitudes in voices], axis=0
        )
        parts.append((start_s, faded(resonances(tone, peaks, 0.1), 0.012, 0.03)))
        start_s += float(elapsed[-1]) + rng.uniform(0.07, 0.35)
    return arranged(parts)
