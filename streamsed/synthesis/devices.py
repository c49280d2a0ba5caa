"""Doorbells, beepers, sirens and horns, each call another make."""

import numpy as np

from streamsed.synthesis.signals import (
    Random,
    Signal,
    arranged,
    burst,
    choose,
    faded,
    harmonics,
    log_uniform,
    resonances,
    struck,
    timbre,
    times,
    wander,
)


def beep(rng: Random) -> Signal:
    """Microwave ovens, washers, timers and alarm clocks."""
    pitch_hz = rng.choice(
        [log_uniform(rng, 750, 2500), rng.normal(2060, 100), rng.normal(4080, 130)],
        p=[0.45, 0.28, 0.27],
    )
    pattern = rng.choice(["single", "series", "clock"], p=[0.24, 0.46, 0.3])
    if pattern == "single":
        length_s, starts = log_uniform(rng, 0.06, 1.3), [0.0]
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
    sparse = len(starts) == 1 or (pattern == "series" and starts[1] > 3.5 * length_s)
    if sparse and length_s < 0.3 and rng.random() < 0.6:
        pitch_hz = rng.uniform(2600, 4400)  # a smoke alarm's pitch, without its insistence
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
    """Struck bars and tubes, their electronic imitations, and bells with a hammer."""
    return choose(rng, {_chime: 0.9, _hammer_bell: 0.1})(rng)


def _chime(rng: Random) -> Signal:
    drop = -choose(rng, {3: 0.25, 4: 0.4, 5: 0.12, rng.uniform(1.5, 8): 0.23})
    tunes: dict[tuple[float, ...], float] = {
        (0, drop): 0.54,
        (0, drop, 0, drop): 0.14,
        (0, -3, -7): 0.07,
        (0, -4, -2, -9): 0.06,
        (0, -4, -2, -9, -9, -2, 0, -4): 0.05,
        (0,): 0.04,
        (drop, 0): 0.03,
    }
    tune = choose(rng, tunes)
    root_hz = float(np.clip(np.exp(rng.normal(np.log(760), 0.36)), 380, 2000))
    step_s = log_uniform(rng, 0.18, 1.2) if len(tune) < 3 else rng.uniform(0.28, 0.7)
    decay_s = log_uniform(rng, 0.15, 1.4)
    electronic = rng.random() < 0.4
    if electronic:
        ratios, amplitudes = (
            np.arange(1.0, 11),
            timbre(rng, rng.uniform(0.4, 2.5), rng.random() < 0.7, 10),
        )
        decays = decay_s / ratios ** rng.uniform(0, 0.5)
    else:
        bar, tube, bell = (2.76, 5.4, 8.93), (1.5, 2.05, 2.75), tuple(rng.uniform(1.2, 6, 3))
        overtones = choose(rng, {bar: 0.65, tube: 0.1, bell: 0.25})
        ratios = np.array([1, *overtones, rng.uniform(1.5, 7), 1.004])
        ratios *= rng.normal(1, [0, 0.02, 0.03, 0.03, 0, 0.002])
        amplitudes = np.array([1, *(log_uniform(rng, 0.02, top) for top in (2.5, 2, 1, 0.3, 0.6))])
        decays = decay_s / ratios ** rng.uniform(0.4, 1.3)
    one_voice = electronic and rng.random() < 0.6
    knock = 0 if electronic else log_uniform(rng, 0.03, 1)
    parts = []
    for index, semitones in enumerate(tune):
        length_s = step_s if one_voice and index < len(tune) - 1 else min(3, 4 * decay_s)
        heights = amplitudes * 10 ** (rng.normal(0, 0.15, len(ratios)) + rng.normal(0, 0.15))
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
