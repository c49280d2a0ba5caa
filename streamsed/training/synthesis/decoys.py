"""Synthesised sounds that must raise nothing, so that being synthetic tells a network nothing."""

import numpy as np

from streamsed.training.synthesis.signals import (
    Random,
    Signal,
    arranged,
    band_noise,
    burst,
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


def notes(rng: Random) -> Signal:
    """A few plucked or blown notes and chords."""
    root_hz, step_s = log_uniform(rng, 110, 700), log_uniform(rng, 0.1, 0.5)
    amplitudes, plucked = timbre(rng, rng.uniform(0.7, 2.2), count=12), rng.random() < 0.6
    decay_s, parts = log_uniform(rng, 0.1, 0.7), []
    for beat in np.cumsum(rng.choice([0, 1, 1, 1, 2], rng.integers(4, 10))):
        pitch_hz = root_hz * 2 ** (rng.choice([0, 2, 4, 5, 7, 9, 11, 12, 14, 16]) / 12)
        if plucked:
            modes = [
                (pitch_hz * n, height, decay_s / n**0.6) for n, height in enumerate(amplitudes, 1)
            ]
            note = struck(rng, modes, min(1.5, 4 * decay_s))
        else:
            vibrato = 1 + 0.006 * np.sin(35 * times(step_s * 1.1))
            note = faded(harmonics(pitch_hz * vibrato, amplitudes), 0.04, 0.05)
        parts.append((beat * step_s, note * rng.uniform(0.5, 1)))
    return arranged(parts)


def ringtone(rng: Random) -> Signal:
    """A quick tune on a marimba or a music box: a doorbell's sound, with too many notes."""
    root_hz, step_s = log_uniform(rng, 200, 1200), log_uniform(rng, 0.08, 0.26)
    ratios = [1, rng.choice([2, 3, 3.9]), rng.uniform(4, 11)]
    heights = [1, log_uniform(rng, 0.03, 0.7), log_uniform(rng, 0.02, 0.4)]
    decay_s, tap, parts = log_uniform(rng, 0.06, 0.5), log_uniform(rng, 0.01, 0.5), []
    scale = rng.choice([0, 2, 4, 5, 7, 9, 11, 12, 14, 16, 19], rng.integers(3, 9))
    for beat in np.cumsum(rng.choice([0, 1, 1, 1, 1, 2], rng.integers(8, 20))):
        pitch_hz = root_hz * 2 ** (rng.choice(scale) / 12)
        modes = [
            (pitch_hz * ratio, height, decay_s / ratio)
            for ratio, height in zip(ratios, heights, strict=True)
        ]
        note = arranged([(0, struck(rng, modes, 1.2)), (0, tap * burst(rng, 0.004, 300, 5000))])
        parts.append((beat * step_s, note * rng.uniform(0.5, 1)))
    return arranged(parts)


def chirps(rng: Random) -> Signal:
    """Birdsong and squeaks: an alarm's pitch without its steadiness."""
    centre_hz, length_s = log_uniform(rng, 1900, 6000), log_uniform(rng, 0.04, 0.35)
    slope, parts, start_s = rng.normal(0, 0.25), [], 0.0
    for _ in range(rng.integers(1, 9)):
        elapsed = times(length_s * rng.uniform(0.6, 1.4))
        bend = slope * (elapsed / length_s - 0.5) + 0.06 * wander(rng, len(elapsed), 25)
        tone = harmonics(
            centre_hz * np.exp(bend + rng.normal(0, 0.08)), [1, log_uniform(rng, 0.01, 0.3)]
        )
        parts.append((start_s, tone * np.hanning(len(tone)) * rng.uniform(0.3, 1)))
        start_s += float(elapsed[-1]) + log_uniform(rng, 0.02, 0.4)
    return arranged(parts)


def whistles(rng: Random) -> Signal:
    """Kettles, brakes, hinges and people: high and long like an alarm, but breathy and adrift."""
    centre_hz, parts, start_s = log_uniform(rng, 900, 5500), [], 0.0
    for _ in range(rng.choice([1, 1, 2, 3])):
        duration_s = log_uniform(rng, 0.25, 2.5)
        count = len(times(duration_s))
        drift = log_uniform(rng, 0.012, 0.1) * wander(rng, count, log_uniform(rng, 1, 7))
        jitter = log_uniform(rng, 0.002, 0.02) * wander(rng, count, 150)
        pitch_hz = centre_hz * np.exp(drift + jitter + rng.normal(0, 0.06))
        tone = harmonics(pitch_hz, timbre(rng, rng.uniform(1, 4), count=5))
        breath = log_uniform(rng, 0.03, 0.8) * band_noise(rng, duration_s, 500, 7000)
        swelling = (tone + breath) * np.exp(0.6 * wander(rng, count, log_uniform(rng, 2, 12)))
        parts.append((start_s, faded(swelling, duration_s * rng.uniform(0.1, 0.5), 0.1)))
        start_s += duration_s + log_uniform(rng, 0.05, 0.8)
    return arranged(parts)


def peeps(rng: Random) -> Signal:
    """Crickets, tits and chicks, which repeat one call nearly as evenly as an alarm."""
    elapsed = times(log_uniform(rng, 0.05, 0.25))
    through = elapsed / elapsed[-1]
    cricket = rng.random() < 0.4
    centre_hz = rng.uniform(2800, 6500) if cricket else log_uniform(rng, 2200, 6000)
    arch = 0 if cricket else rng.choice([-1, 1, 1]) * rng.uniform(0.2, 0.9)
    bend = np.exp(-arch * (through - rng.uniform(0.2, 0.8)) ** 2)
    trill = np.sin(np.pi * rng.uniform(20, 60) * elapsed) ** 4 if cricket else 1
    period_s = float(elapsed[-1]) + log_uniform(rng, 0.06, 0.5)
    parts = []
    for index in range(int(rng.uniform(1, 6.5) / period_s) + 1):
        call = harmonics(centre_hz * rng.normal(1, 0.015) * bend, [1, 0.05]) * trill
        loudness = np.sin(np.pi * through) ** 2 * rng.uniform(0.4, 1)
        parts.append(((index + rng.normal(0, 0.07)) * period_s, call * loudness))
    return arranged(parts)


def clinks(rng: Random) -> Signal:
    """Cutlery, cups and pan lids, which ring but do not break."""
    lowest_hz, decay_s = log_uniform(rng, 700, 4000), log_uniform(rng, 0.015, 0.25)
    frequencies = [lowest_hz, *rng.uniform(lowest_hz, 8000, 6)]
    parts = []
    for start_s in np.cumsum(rng.exponential(0.3, rng.integers(1, 7))):
        modes = [(hz, log_uniform(rng, 0.1, 1), decay_s * lowest_hz / hz) for hz in frequencies]
        force = log_uniform(rng, 0.2, 1)
        parts += [
            (start_s, force * struck(rng, modes, 0.8)),
            (start_s, force * burst(rng, 0.004, 300, 6000)),
        ]
    return arranged(parts)


def thuds(rng: Random) -> Signal:
    """Steps and things put down: a knock's dullness without its pace."""
    lowest_hz, decay_s = log_uniform(rng, 45, 400), log_uniform(rng, 0.01, 0.07)
    parts = []
    for start_s in np.cumsum(rng.uniform(0.5, 0.9, rng.choice([1, 1, 2, 4]))):
        modes = [
            (lowest_hz * log_uniform(rng, 1, 8), rng.random(), decay_s * rng.uniform(0.3, 1))
            for _ in range(10)
        ]
        scrape = log_uniform(rng, 0.1, 1) * burst(
            rng, log_uniform(rng, 0.003, 0.04), 100, log_uniform(rng, 500, 6000)
        )
        parts += [(start_s, struck(rng, modes, 0.4)), (start_s + rng.uniform(0, 0.03), scrape)]
    return arranged(parts)


def motor(rng: Random) -> Signal:
    """Fans, pumps and drills that spin up, whine and stop."""
    duration_s = rng.uniform(1.5, 4)
    elapsed = times(duration_s)
    speed = (
        1
        - np.exp(-elapsed / log_uniform(rng, 0.03, 0.6)) * 0.7
        + 0.008 * wander(rng, len(elapsed), 5)
    )
    whine = harmonics(
        log_uniform(rng, 45, 500) * speed, timbre(rng, rng.uniform(0, 1), count=30) ** 2
    )
    rush = band_noise(rng, duration_s, log_uniform(rng, 50, 900), log_uniform(rng, 900, 8000))
    return faded(normalised(whine) + log_uniform(rng, 0.4, 3) * rush, 0.08, 0.2)


def shrill(rng: Random) -> Signal:
    """Insects on a summer night, and whining electronics: high and endless, and no alarm."""
    elapsed, sound = times(7), log_uniform(rng, 0.02, 1) * coloured_noise(rng, 7, rng.uniform(0, 2))
    for _ in range(rng.choice([1, 1, 2, 3])):
        centre_hz = log_uniform(rng, 2300, 7000)
        if rng.random() < 0.4 and centre_hz > 4900:
            voice = harmonics(np.full(len(elapsed), centre_hz), [1, 0.1])
        else:  # many, each at its own pitch
            peak = centre_hz, centre_hz * log_uniform(rng, 0.012, 0.1), 1
            voice = resonances(resonances(rng.standard_normal(len(elapsed)), [peak], 0), [peak], 0)
        if rng.random() < 0.6:
            beats = elapsed * log_uniform(rng, 8, 60) + 0.3 * wander(rng, len(elapsed), 3)
            voice = voice * (1 + rng.uniform(0.2, 1) * np.sin(2 * np.pi * beats))
        swell = np.exp(rng.uniform(0, 0.4) * wander(rng, len(elapsed), log_uniform(rng, 0.3, 4)))
        sound = sound + log_uniform(rng, 0.2, 1) * normalised(voice) * swell
    return sound


def tree_cricket(rng: Random, duration_s: float = 7) -> Signal:
    """A pure tone at a smoke alarm's pitch, in trills of one pulse for each stroke of the wings."""
    elapsed = times(duration_s)
    strokes = elapsed * rng.uniform(28, 75) + 0.2 * wander(rng, len(elapsed), 2)
    pitch_hz = rng.uniform(1900, 4600) * (1 - rng.uniform(0, 0.05) * (strokes % 1))
    trill = harmonics(pitch_hz, [1, log_uniform(rng, 0.003, 0.1)])
    trill = trill * np.abs(np.sin(np.pi * strokes)) ** rng.uniform(1, 7)
    if rng.random() < 0.25:
        endless: Signal = trill * np.exp(0.15 * wander(rng, len(elapsed), 2))
        return endless
    unevenness = log_uniform(rng, 0.001, 0.08) * wander(rng, len(elapsed), 2)
    chirps = elapsed * rng.uniform(1.2, 4) + unevenness
    through = np.minimum(1, chirps % 1 / rng.uniform(0.25, 0.6))
    song: Signal = trill * np.abs(np.sin(np.pi * through)) ** log_uniform(rng, 0.1, 1.5)
    return song


def whine(rng: Random) -> Signal:
    """A room's noise, with the steady tone of a charger or a pump in it."""
    pitch_hz = np.full(len(times(7)), log_uniform(rng, 400, 7500))
    tone = normalised(harmonics(pitch_hz, timbre(rng, rng.uniform(1, 5), count=6)))
    mix: Signal = coloured_noise(rng, 7, rng.uniform(0, 2)) + log_uniform(rng, 0.1, 1.5) * tone
    return mix


def coloured_noise(rng: Random, duration_s: float, exponent: float) -> Signal:
    """Power falling as 1 / f ** exponent: 0 is white, 1 pink and 2 brown."""
    white = rng.standard_normal(len(times(duration_s)))
    return normalised(filtered(white, lambda hz: np.maximum(hz, 20) ** (-exponent / 2)))


def steady_noise(rng: Random) -> Signal:
    """Hiss and rumble, at times with mains hum."""
    noise = coloured_noise(rng, 7, rng.choice([0, 1, 2, rng.uniform(-0.5, 2.5)]))
    if rng.random() < 0.6:
        return noise
    mains_hz = np.full(len(noise), rng.choice([50.0, 60.0, 100.0, 120.0]))
    hum = harmonics(
        mains_hz, timbre(rng, rng.uniform(0.5, 4), rng.random() < 0.5, int(rng.integers(1, 30)))
    )
    mix: Signal = normalised(hum) + log_uniform(rng, 1e-4, 1) * noise
    return mix
