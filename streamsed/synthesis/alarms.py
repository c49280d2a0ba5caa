"""Smoke, fire and carbon monoxide alarms, each call another make."""

import numpy as np

from streamsed.synthesis.signals import (
    Random,
    Signal,
    arranged,
    band_noise,
    choose,
    faded,
    harmonics,
    log_uniform,
    normalised,
    resonances,
    timbre,
    times,
    wander,
)


def smoke_alarm(rng: Random) -> Signal:
    """Mostly the piezo horns of homes; also the sounders of larger buildings."""
    sounder = choose(rng, {_piezo: 0.65, _warbling_piezo: 0.2, _horn: 0.08, _low_sounder: 0.07})
    alarm = sounder(rng)
    if rng.random() < 0.08:  # a linked alarm in another room joins in
        other = log_uniform(rng, 0.1, 0.8) * _piezo(rng)
        alarm = arranged([(0, alarm), (rng.uniform(0.1, 0.7), other)])
    return alarm


def _rhythm(rng: Random, chances: dict[str, float]) -> tuple[float, list[float]]:
    """The length of a pulse, and when each starts, in s."""
    pattern, pace = choose(rng, chances), rng.uniform(0.75, 1.3)
    if pattern == "three":  # ISO 8201
        return pace * rng.uniform(0.4, 0.68), [pace * beat for beat in (0, 1, 2, 4)]
    if pattern == "four":  # carbon monoxide
        return pace * 0.1, [pace * (2.2 * cycle + 0.2 * n) for cycle in (0, 1) for n in range(4)]
    if pattern == "steady":
        return rng.uniform(2, 4), [0]
    period_s = rng.uniform(0.45, 1.2) if pattern == "slow" else log_uniform(rng, 0.08, 0.45)
    starts = [period_s * n for n in range(max(3, int(rng.uniform(2, 4) / period_s)))]
    if pattern == "groups":
        size, pause_s = rng.integers(3, 9), rng.uniform(0.3, 1.2)
        starts = [start + n // size * pause_s for n, start in enumerate(starts)]
    return period_s * rng.uniform(0.42, 0.92), starts


def _pulsed(rng: Random, tone: Signal, starts: list[float]) -> Signal:
    hiss = band_noise(rng, 4.1, 1500, 6000)[: len(tone)]
    pulse = normalised(tone) + log_uniform(rng, 0.001, 0.1) * hiss
    pulse = faded(pulse, log_uniform(rng, 0.002, 0.05), log_uniform(rng, 0.003, 0.06))
    return arranged((start, pulse * rng.uniform(0.8, 1)) for start in starts)


def _resonance_hz(rng: Random) -> float:
    """Below 4 kHz, which belongs to alarm clocks and crickets."""
    usual = rng.random() < 0.75
    return float(np.clip(rng.normal(3200, 220), 2700, 3700) if usual else rng.uniform(2500, 3850))


def _piezo(rng: Random) -> Signal:
    chances = {"three": 0.36, "four": 0.08, "rapid": 0.26, "slow": 0.14, "groups": 0.1}
    length_s, starts = _rhythm(rng, chances | {"steady": 0.04})
    elapsed = times(length_s)
    # A horn that drives itself settles on its pitch.
    settling = rng.normal(0, 0.03) * np.exp(-elapsed / log_uniform(rng, 0.01, 0.25))
    return _pulsed(rng, _disc(rng, _resonance_hz(rng) * (1 + settling), elapsed), starts)


def _warbling_piezo(rng: Random) -> Signal:
    length_s, starts = _rhythm(rng, {"steady": 0.4, "three": 0.28, "rapid": 0.16, "slow": 0.16})
    elapsed = times(length_s)
    rate_hz = 1 / length_s if len(starts) > 1 and rng.random() < 0.6 else log_uniform(rng, 1, 11)
    bend = log_uniform(rng, 0.08, 0.45) * (_swing(rng, elapsed * rate_hz) - 0.55)
    return _pulsed(rng, _disc(rng, _resonance_hz(rng) * (1 + bend), elapsed), starts)


def _swing(rng: Random, cycles: Signal) -> Signal:
    """From 0 to 1 in each cycle: rising, falling, there and back, or in two steps."""
    ramp = cycles % 1
    shapes: list[Signal] = [ramp, 1 - ramp, 2 * abs(ramp - 0.5), np.round(ramp)]
    return shapes[choose(rng, {0: 0.45, 1: 0.15, 2: 0.2, 3: 0.2})]


def _disc(rng: Random, pitch_hz: Signal, elapsed: Signal) -> Signal:
    pitch_hz = pitch_hz * (1 + log_uniform(rng, 2e-4, 8e-3) * wander(rng, len(pitch_hz), 60))
    tone = harmonics(pitch_hz, [1, log_uniform(rng, 0.003, 1)])
    if rng.random() < 0.25:  # driven at a fraction of its resonance, or rattling at one
        tone = tone + log_uniform(rng, 0.01, 0.4) * harmonics(
            pitch_hz / rng.integers(2, 6), timbre(rng, rng.uniform(-0.5, 0.5), count=12)
        )
    if rng.random() < 0.35:
        flutter = np.sin(2 * np.pi * log_uniform(rng, 12, 500) * elapsed)
        tone = tone * (1 + rng.uniform(0.1, 1) * np.tanh(log_uniform(rng, 1, 8) * flutter))
    for _ in range(rng.choice([0, 0, 1, 3])):  # overtones that a recorder folds back
        stray = harmonics(np.full(len(tone), rng.uniform(400, 7800)), [1, 0.3])
        tone = tone + log_uniform(rng, 0.005, 0.3) * stray
    return tone


def _horn(rng: Random) -> Signal:
    """A harsh buzz. Only its rhythm and its shrillness tell it from a car's horn."""
    length_s, starts = _rhythm(rng, {"three": 0.8, "slow": 0.2})
    elapsed = times(length_s)
    if rng.random() < 0.5:
        pitch_hz = np.full(len(elapsed), log_uniform(rng, 100, 330))
        tone = harmonics(pitch_hz, timbre(rng, 0.1, count=50))
    else:  # the electronic kind sweeps too fast for the ear to follow
        ramp = elapsed * log_uniform(rng, 25, 130) % 1
        tone = harmonics(rng.uniform(1500, 2800) + rng.uniform(700, 2000) * ramp, [1, 0.3, 0.1])
    peak = rng.uniform(2300, 3700), rng.uniform(200, 700), 1
    return _pulsed(rng, resonances(tone, [peak], log_uniform(rng, 0.02, 0.15)), starts)


def _low_sounder(rng: Random) -> Signal:
    """520 Hz for sleepers, and Europe's whoops and two-tones."""
    length_s, starts = _rhythm(rng, {"three": 0.45, "steady": 0.55})
    elapsed = times(length_s)
    if len(starts) > 1:
        pitch_hz = np.full(len(elapsed), choose(rng, {520: 0.7, 970: 0.3}) * rng.normal(1, 0.03))
    elif rng.random() < 0.6:
        pitch_hz = 800 + 180 * _swing(rng, elapsed * choose(rng, {1: 0.2, 2: 0.4, 7: 0.4}))
    else:
        pitch_hz = 500 + 700 * (1 - elapsed % 1 if rng.random() < 0.5 else elapsed / 3.5 % 1)
    return _pulsed(rng, harmonics(pitch_hz, timbre(rng, rng.uniform(0.3, 1), odd=True)), starts)
