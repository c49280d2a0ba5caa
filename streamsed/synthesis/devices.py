"""Alarms, doorbells, beepers, sirens and horns, each call another make."""

import numpy as np

from streamsed.synthesis.signals import (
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


def smoke_alarm(rng: Random) -> Signal:
    """Piezo horns in the usual patterns, sweeping sounders, and low-pitched bedside horns."""
    sounder = rng.choice(["piezo", "sweep", "low", "buzz"], p=[0.72, 0.16, 0.05, 0.07])
    pattern = rng.choice(
        ["three", "four", "rapid", "slow", "steady"], p=[0.36, 0.1, 0.3, 0.14, 0.1]
    )
    if sounder in ("low", "buzz"):  # only the rhythm tells these from a car's horn
        pattern = "three"
    elif sounder == "sweep" and rng.random() < 0.6:
        pattern = "steady"
    pace = rng.uniform(0.8, 1.25)
    if pattern == "three":
        length_s = pace * rng.uniform(0.42, 0.62)
        starts = [pace * (4 * cycle + pulse) for cycle in range(2) for pulse in range(3)][:4]
    elif pattern == "four":
        length_s = pace * 0.1
        starts = [pace * (cycle * 2.2 + 0.2 * pulse) for cycle in range(2) for pulse in range(4)]
    elif pattern == "steady":
        length_s, starts = rng.uniform(2, 4), [0]
    else:
        period_s = log_uniform(rng, 0.11, 0.45) if pattern == "rapid" else rng.uniform(0.45, 1.1)
        length_s = period_s * rng.uniform(0.45, 0.85)
        starts = list(np.arange(0, rng.uniform(2, 4), period_s))
    pulse = _alarm_pulse(rng, sounder, length_s)
    return arranged((start, pulse * rng.uniform(0.85, 1)) for start in starts)


def _alarm_pulse(rng: Random, sounder: str, length_s: float) -> Signal:
    elapsed = times(length_s)
    pitch = np.full(len(elapsed), np.clip(rng.normal(3230, 260), 2700, 4100))
    amplitudes = np.array([1, log_uniform(rng, 0.003, 0.6)])
    if sounder == "sweep":
        ramp = elapsed * log_uniform(rng, 1.5, 10) % 1
        ramp = ramp if rng.random() < 0.6 else 2 * abs(ramp - 0.5)
        pitch *= 1 + rng.uniform(0.06, 0.35) * (ramp - 0.55) * rng.choice([1, 1, -1])
    elif sounder == "low":
        pitch[:], amplitudes = rng.uniform(480, 560), timbre(rng, 0.8, odd=True)
    elif sounder == "buzz":
        pitch[:], amplitudes = rng.uniform(100, 330), timbre(rng, 0.1, count=50)
    else:  # a horn that drives itself settles on its pitch
        pitch *= 1 + rng.normal(0, 0.025) * np.exp(-elapsed / log_uniform(rng, 0.01, 0.2))
    tone = harmonics(
        pitch * (1 + log_uniform(rng, 2e-4, 6e-3) * wander(rng, len(pitch), 60)), amplitudes
    )
    if sounder == "buzz":
        tone = resonances(tone, [(rng.uniform(2200, 3600), 500, 1)], 0.05)
    if rng.random() < 0.35:
        tone = tone * (
            1 + rng.uniform(0.1, 0.9) * np.sin(2 * np.pi * log_uniform(rng, 15, 400) * elapsed)
        )
    if rng.random() < 0.4:  # the case rattles, or the recorder's harmonics fold back
        stray = harmonics(np.full(len(pitch), rng.uniform(900, 7500)), [1, 0.3, 0.2])
        tone = tone + log_uniform(rng, 0.005, 0.15) * stray
    tone = normalised(tone) + log_uniform(rng, 0.001, 0.06) * band_noise(rng, length_s, 1500, 6000)
    return faded(tone, log_uniform(rng, 0.002, 0.03), log_uniform(rng, 0.003, 0.04))


def beep(rng: Random) -> Signal:
    """Microwave ovens, washers, timers and alarm clocks."""
    pitch_hz = rng.choice(
        [log_uniform(rng, 750, 2650), rng.normal(2060, 100), rng.normal(4080, 130)],
        p=[0.5, 0.32, 0.18],
    )
    pattern = rng.choice(["single", "series", "clock"], p=[0.2, 0.47, 0.33])
    if pattern == "single":
        length_s, starts = log_uniform(rng, 0.08, 1.3), [0.0]
    elif pattern == "series":
        length_s = log_uniform(rng, 0.07, 0.7)
        period_s = length_s + log_uniform(rng, 0.06, 0.8)
        starts = [period_s * index for index in range(rng.integers(2, 7)) if period_s * index < 4]
    else:
        length_s, count = rng.uniform(0.045, 0.1), rng.choice([2, 3, 4, 4, 4])
        cycle_s = 2 * length_s * count + rng.uniform(0.25, 0.7)
        starts = [
            cycle_s * cycle + 2 * length_s * index for cycle in range(3) for index in range(count)
        ]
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


def doorbell(rng: Random) -> Signal:
    """Struck bars, their electronic imitations, and bells with a hammer."""
    if rng.random() < 0.12:
        return _hammer_bell(rng)
    drop = -rng.choice([3, 4, 5, rng.uniform(2, 7)], p=[0.25, 0.45, 0.1, 0.2])
    tunes = [
        [0, drop],
        [0, drop, 0, drop],
        [0, -3, -7],
        [0, -4, -2, -9],
        [0, -4, -2, -9, -9, -2, 0, -4],
        [0],
    ]
    tune = tunes[rng.choice(len(tunes), p=[0.6, 0.12, 0.09, 0.08, 0.05, 0.06])]
    root_hz = float(np.clip(np.exp(rng.normal(np.log(740), 0.3)), 400, 1700))
    step_s = log_uniform(rng, 0.22, 1.0 if len(tune) < 4 else 0.6)
    decay_s = log_uniform(rng, 0.2, 1.1)
    electronic = rng.random() < 0.4
    if electronic:
        ratios, amplitudes = (
            np.arange(1.0, 11),
            timbre(rng, rng.uniform(0.4, 2.5), rng.random() < 0.7, 10),
        )
        decays = decay_s / ratios ** rng.uniform(0, 0.5)
    else:
        ratios = np.array([1, 2.76, 5.4, 8.93, rng.uniform(1.5, 7), 1.004]) * rng.normal(
            1, [0, 0.02, 0.03, 0.03, 0, 0.002]
        )
        amplitudes = np.array(
            [1, *(log_uniform(rng, 0.02, top) for top in (1.5, 1.2, 0.6, 0.2, 0.6))]
        )
        decays = decay_s / ratios ** rng.uniform(0.4, 1.3)
    one_voice = electronic and rng.random() < 0.6
    knock = 0 if electronic else log_uniform(rng, 0.03, 1)
    parts = []
    for index, semitones in enumerate(tune):
        length_s = step_s if one_voice and index < len(tune) - 1 else min(3, 4 * decay_s)
        heights = amplitudes * 10 ** rng.normal(0, 0.15, len(ratios))
        modes = zip(root_hz * 2 ** (semitones / 12) * ratios, heights, decays, strict=True)
        parts.append((index * step_s, struck(rng, modes, length_s)))
        parts.append((index * step_s, knock * burst(rng, 0.008, 200, 4000)))
    if not electronic and rng.random() < 0.25:  # the solenoid hums while the button is held
        hum = harmonics(np.full(len(times(step_s)), rng.choice([100.0, 120.0])), timbre(rng, 0.7))
        parts.append((0, log_uniform(rng, 0.01, 0.1) * hum))
    return arranged(parts)


def _hammer_bell(rng: Random) -> Signal:
    root_hz, decay_s = log_uniform(rng, 800, 2200), log_uniform(rng, 0.15, 0.6)
    ratios = [1, *rng.uniform(1.5, 6, 6)]
    modes = [(root_hz * ratio, log_uniform(rng, 0.2, 1), decay_s / ratio**0.5) for ratio in ratios]
    strikes = [
        arranged([(0, struck(rng, modes, 1.2)), (0, burst(rng, 0.004, 800, 6000))])
        for _ in range(4)
    ]
    starts = np.arange(0, rng.uniform(0.5, 2), 1 / rng.uniform(14, 50))
    return arranged((start + rng.normal(0, 0.001), strikes[rng.integers(4)]) for start in starts)


def siren(rng: Random) -> Signal:
    """Wail, yelp and two-tone sirens."""
    elapsed = times(rng.uniform(3, 5))
    style = rng.choice(["wail", "yelp", "two-tone"])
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
