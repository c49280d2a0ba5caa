"""Doorbells, each call another make."""

import numpy as np

from streamsed.training.synthesis.signals import (
    Random,
    Signal,
    arranged,
    band_noise,
    burst,
    choose,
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
from streamsed.training.synthesis.sounders import hammered_bell

# In semitones, and in beats. Westminster's quarters come first.
_TUNES: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = (
    ((4, 0, 2, -5, -5, 2, 4, 0), (1, 1, 1, 2, 1, 1, 1, 2)),
    ((0, 4, 2, -5, 0, 2, 4, 0), (1, 1, 1, 2, 1, 1, 1, 2)),
    ((7, 6, 7, 6, 7, 2, 5, 3, 0), (1, 1, 1, 1, 1, 1, 1, 1, 3)),
    ((0, 4, 7, 12), (1, 1, 1, 3)),
    ((12, 7, 4, 0), (1, 1, 1, 3)),
)


def doorbell(rng: Random) -> Signal:
    """Struck bars and tubes, their electronic imitations, melodies, bells and buzzers."""
    makes = {_chime: 0.55, _melody: 0.11, _electric_bell: 0.13, _buzzer: 0.16, _pulled_bell: 0.05}
    return choose(rng, makes)(rng)


def _chime(rng: Random) -> Signal:
    drop = -choose(rng, {3: 0.25, 4: 0.4, 5: 0.12, rng.uniform(1.5, 8): 0.23})
    tunes: dict[tuple[float, ...], float] = {
        (0, drop): 0.54,
        (0, drop, 0, drop): 0.14,
        (0, -3, -7): 0.07,
        (0, -4, -2, -9): 0.06,
        (0, -4, -2, -9, -9, -2, 0, -4): 0.05,
        (0,): 0.06,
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


def _melody(rng: Random) -> Signal:
    """A sound chip that plays one note at a time through a tiny loudspeaker."""
    semitones, beats = _TUNES[rng.integers(len(_TUNES))]
    if rng.random() < 0.5:
        count = rng.integers(5, 13)
        semitones = tuple(rng.choice([-5, -3, -1, 0, 2, 4, 5, 7, 9], count))
        beats = (*rng.choice([1, 1, 1, 2], count - 1), 3)
    root_hz, beat_s = log_uniform(rng, 480, 1400), log_uniform(rng, 0.18, 0.6)
    overtones = timbre(rng, rng.uniform(0.5, 2), rng.random() < 0.75, 12)
    decay_s, notes = log_uniform(rng, 0.15, 1), []
    for semitone, beat in zip(semitones, beats, strict=True):
        elapsed = times(beat * beat_s)
        tone = harmonics(np.full(len(elapsed), root_hz * 2 ** (semitone / 12)), overtones)
        notes.append(faded(tone * np.exp(-elapsed / decay_s), 0.002, 0.004))
    loudspeaker = rng.uniform(900, 3000), rng.uniform(400, 1200), 1
    return resonances(np.concatenate(notes)[: len(times(6))], [loudspeaker], 0.1)


def _presses(rng: Random, ring: Signal, held_s: float) -> Signal:
    period_s = held_s + log_uniform(rng, 0.12, 0.9)
    return arranged((period_s * n, ring) for n in range(choose(rng, {1: 0.6, 2: 0.3, 3: 0.1})))


def _electric_bell(rng: Random) -> Signal:
    held_s = log_uniform(rng, 0.25, 1.8)
    return _presses(rng, hammered_bell(rng, held_s, log_uniform(rng, 700, 3000)), held_s)


def _buzzer(rng: Random) -> Signal:
    """An armature that rattles at the mains' pace or its own, or an intercom's warble."""
    held_s = rng.uniform(0.3, 2.2)
    elapsed = times(held_s)
    if rng.random() < 0.15:
        steps = np.floor(elapsed * log_uniform(rng, 12, 40)) % choose(rng, {2: 0.7, 3: 0.3})
        pitch_hz = log_uniform(rng, 500, 1300) * rng.uniform(1.12, 1.3) ** steps
        tone = harmonics(pitch_hz, timbre(rng, rng.uniform(0.5, 1.5), odd=True, count=12))
    else:
        rate_hz = choose(rng, {50: 1, 60: 1, 100: 2, 120: 2, log_uniform(rng, 70, 450): 4})
        pitch_hz = rate_hz * (1 + log_uniform(rng, 1e-4, 0.01) * wander(rng, len(elapsed), 60))
        tone = normalised(harmonics(pitch_hz, timbre(rng, rng.uniform(0, 0.5), count=80)))
        tone = tone + log_uniform(rng, 0.02, 0.4) * abs(tone) * band_noise(rng, held_s, 500, 6000)
        case = [(log_uniform(rng, 400, 4500), log_uniform(rng, 40, 400), 1) for _ in range(4)]
        tone = resonances(tone, case, log_uniform(rng, 0.03, 0.3))
    return _presses(rng, faded(tone, 0.005, 0.015), held_s)


def _pulled_bell(rng: Random) -> Signal:
    """A small bell that swings on a spring."""
    root_hz, decay_s = log_uniform(rng, 900, 2800), log_uniform(rng, 0.2, 0.9)
    ratios = [1, 1.003, *rng.uniform(1.4, 6, 5)]
    swing_s, parts = log_uniform(rng, 0.09, 0.3), []
    for swing in range(rng.integers(3, 12)):
        modes = [(root_hz * r, log_uniform(rng, 0.2, 1), decay_s / r**0.7) for r in ratios]
        force = rng.uniform(0.4, 1) * 0.87**swing
        parts.append(((swing + rng.normal(0, 0.2)) * swing_s, force * struck(rng, modes, 1.5)))
    return arranged(parts)
