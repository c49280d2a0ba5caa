"""Smoke, fire and carbon monoxide alarms, and other alarm-like signals, each call another make."""

import numpy as np

from streamsed.training.synthesis.signals import (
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
from streamsed.training.synthesis.sounders import STANDARD_SIGNALS, hammered_bell, sounder

_DURATION_S = 7  # longer than a training scene, so that some scenes have neither start nor end


def smoke_alarm(rng: Random) -> Signal:
    """Mostly the piezo horns of homes; also the low three pulses that wake sleepers."""
    make = choose(rng, {_piezo: 0.62, _warbling_piezo: 0.2, _horn: 0.1, _low_three_pulses: 0.08})
    return _with_faults(make(rng), rng)


def evacuation_signal(rng: Random) -> Signal:
    """The whoops and two-tones of larger buildings, which do not say what the danger is."""
    cycles = [
        steps
        for name, steps in STANDARD_SIGNALS.items()
        if steps[0].from_hz < 2000 and not name.startswith("ISO 8201")
    ]
    return _with_faults(sounder(rng, cycles[rng.integers(len(cycles))], _DURATION_S), rng)


def other_alarm(rng: Random) -> Signal:
    """Bells, buzzers and sounders of any pitch and pattern, which need not mean a fire."""
    return _with_faults(choose(rng, {_any_sounder: 0.68, _bell: 0.2, _buzzer: 0.12})(rng), rng)


def low_battery(rng: Random) -> Signal:
    """One chirp."""
    elapsed = times(log_uniform(rng, 0.025, 0.25))
    bend = rng.normal(0, 0.03) * np.exp(-elapsed / log_uniform(rng, 0.01, 0.1))
    return _pulsed(rng, _disc(rng, _resonance_hz(rng) * (1 + bend), elapsed), [0])


def _with_faults(alarm: Signal, rng: Random) -> Signal:
    if rng.random() < 0.08:  # a linked alarm in another room joins in
        other = log_uniform(rng, 0.1, 0.8) * _piezo(rng)
        alarm = arranged([(0, normalised(alarm)), (rng.uniform(0.1, 0.7), other)])
    if rng.random() < 0.08:  # a failing battery, which bends the pitch and the pace alike
        pace = 1 + log_uniform(rng, 0.002, 0.02) * wander(rng, len(alarm), rng.uniform(0.3, 3))
        alarm = np.interp(np.cumsum(pace), np.arange(len(alarm)), alarm, right=0)
    return alarm[: len(times(_DURATION_S))]


def _rhythm(rng: Random, chances: dict[str, float]) -> tuple[float, list[float]]:
    """The length of a pulse, and when each starts, in s."""
    pattern, pace = choose(rng, chances), rng.uniform(0.75, 1.3)
    if pattern == "three":  # ISO 8201
        return pace * rng.uniform(0.4, 0.68), [pace * beat for beat in (0, 1, 2, 4, 5, 6)]
    if pattern == "four":  # carbon monoxide, with a shorter rest
        return pace * 0.1, [pace * (3 * cycle + 0.2 * n) for cycle in (0, 1) for n in range(4)]
    if pattern == "steady":
        return _DURATION_S, [0]
    period_s = rng.uniform(0.45, 1.6) if pattern == "slow" else log_uniform(rng, 0.08, 0.45)
    starts = [period_s * n for n in range(int(_DURATION_S / period_s) + 1)]
    if pattern == "groups":
        size, pause_s = rng.integers(3, 9), rng.uniform(0.3, 1.2)
        starts = [start + n // size * pause_s for n, start in enumerate(starts)]
    return period_s * rng.uniform(0.42, 0.92), starts


def _pulsed(rng: Random, tone: Signal, starts: list[float]) -> Signal:
    pulse = normalised(tone)
    if rng.random() < 0.7:
        hiss = np.resize(band_noise(rng, 1, 1500, 6000), len(tone))
        pulse = pulse + log_uniform(rng, 0.001, 0.1) * hiss
    if rng.random() < 0.75:  # the rest are switched hard, and click
        pulse = faded(pulse, log_uniform(rng, 0.0005, 0.05), log_uniform(rng, 0.001, 0.06))
    return arranged((start, pulse * rng.uniform(0.8, 1)) for start in starts)


def _resonance_hz(rng: Random) -> float:
    usual = rng.random() < 0.65
    return float(np.clip(rng.normal(3200, 220), 2700, 3700) if usual else rng.uniform(2500, 4450))


def _piezo(rng: Random) -> Signal:
    chances = {"three": 0.36, "four": 0.08, "rapid": 0.24, "slow": 0.14, "groups": 0.08}
    length_s, starts = _rhythm(rng, chances | {"steady": 0.1})
    elapsed = times(length_s)
    # A horn that drives itself settles on its pitch.
    settling = rng.normal(0, 0.03) * np.exp(-elapsed / log_uniform(rng, 0.01, 0.25))
    if rng.random() < 0.25:
        return _pulsed(rng, harmonics(np.full(len(elapsed), _resonance_hz(rng)), [1]), starts)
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
    if rng.random() < 0.2:  # a rattling case smears the tone into a band
        tone = tone * (1 + log_uniform(rng, 0.2, 2) * wander(rng, len(tone), rng.uniform(150, 900)))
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
    length_s, starts = _rhythm(rng, {"three": 0.65, "slow": 0.2, "steady": 0.15})
    elapsed = times(length_s)
    if rng.random() < 0.5:
        pitch_hz = np.full(len(elapsed), log_uniform(rng, 100, 330))
        tone = harmonics(pitch_hz, timbre(rng, 0.1, count=50))
    else:  # the electronic kind sweeps too fast for the ear to follow
        ramp = elapsed * log_uniform(rng, 25, 130) % 1
        tone = harmonics(rng.uniform(1500, 2800) + rng.uniform(700, 2000) * ramp, [1, 0.3, 0.1])
    peak = rng.uniform(2000, 3700), rng.uniform(200, 700), 1
    return _pulsed(rng, resonances(tone, [peak], log_uniform(rng, 0.02, 0.15)), starts)


def _low_three_pulses(rng: Random) -> Signal:
    name = choose(rng, {"ISO 8201 for sleepers": 0.7, "ISO 8201 at 970 Hz": 0.3})
    return sounder(rng, STANDARD_SIGNALS[name], _DURATION_S)


def _any_sounder(rng: Random) -> Signal:
    chances = {"steady": 0.45, "slow": 0.2, "rapid": 0.15, "groups": 0.1, "three": 0.1}
    length_s, starts = _rhythm(rng, chances)
    elapsed = times(length_s)
    pitch_hz = np.full(len(elapsed), log_uniform(rng, 380, 4500))
    if rng.random() < (0.7 if len(starts) == 1 else 0.35):
        rate_hz = log_uniform(rng, 0.3, 14) if len(starts) == 1 else 1 / length_s
        pitch_hz = pitch_hz * log_uniform(rng, 1.1, 2.4) ** (_swing(rng, elapsed * rate_hz) - 0.6)
    overtones = timbre(rng, log_uniform(rng, 0.4, 5), rng.random() < 0.6, 14)
    return _pulsed(rng, harmonics(pitch_hz, overtones), starts)


def _bell(rng: Random) -> Signal:
    length_s, starts = _rhythm(rng, {"steady": 0.8, "three": 0.1, "slow": 0.1})
    ring = hammered_bell(rng, length_s, log_uniform(rng, 500, 3200))
    return arranged((start, ring) for start in starts)


def _buzzer(rng: Random) -> Signal:
    length_s, starts = _rhythm(rng, {"steady": 0.15, "three": 0.2, "slow": 0.55, "rapid": 0.1})
    pitch_hz = np.full(len(times(length_s)), log_uniform(rng, 150, 600))
    peak = log_uniform(rng, 900, 3500), rng.uniform(200, 800), 1
    tone = resonances(harmonics(pitch_hz, timbre(rng, rng.uniform(0, 0.6), count=30)), [peak], 0.1)
    return _pulsed(rng, tone, starts)
