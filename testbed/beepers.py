"""Alarms, appliances and insects, made without the synthesisers that the model is trained on."""

import numpy as np

from testbed.sounds import RATE


def tone(seconds, from_hz, to_hz=None):
    pitch_hz = np.linspace(from_hz, to_hz or from_hz, round(seconds * RATE))
    phase = 2 * np.pi * np.cumsum(pitch_hz) / RATE
    return (0.05 * (np.sin(phase) + 0.3 * np.sin(3 * phase) * (from_hz < 2000))).astype(np.float32)


def rest(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def looped(seconds, *parts):
    return np.resize(np.concatenate(parts), round(seconds * RATE))


def beeps(count, hz, on_s, off_s):
    return np.concatenate([tone(on_s, hz), rest(off_s)] * count)


def every(cycle_s, count, *parts):
    """The parts, at the start of each cycle."""
    once = np.concatenate(parts)
    return np.tile(np.pad(once, (0, round(cycle_s * RATE) - len(once))), count)


def voice(seconds):
    """A buzz in syllables, as from an alarm's little loudspeaker."""
    time_s = np.arange(round(seconds * RATE)) / RATE
    phase = 2 * np.pi * np.cumsum(190 + 25 * np.sin(5 * time_s) + 10 * np.sin(17 * time_s)) / RATE
    formants_hz = 650 + 250 * np.sin(11 * time_s), 1700 + 500 * np.sin(7 * time_s)
    buzz = sum(
        np.sin(number * phase) / (1 + ((number * 190 - formant_hz) / 200) ** 2)
        for number in range(1, 18)
        for formant_hz in formants_hz
    )
    return (0.02 * buzz * np.sin(13 * time_s) ** 2).astype(np.float32)


def appliances(hz):
    """What beeps about a home, at one pitch. None of it is an alarm."""
    return {
        "oven": beeps(3, hz, 0.3, 0.1),
        "oven, long beeps": beeps(3, hz, 0.5, 0.5),
        "oven that reminds": every(15, 3, beeps(3, hz, 0.3, 0.2)),
        "microwave": beeps(5, hz, 0.5, 0.5),
        "one long beep": tone(3, hz),
        "washer": beeps(10, hz, 0.25, 0.25),
        "timer": every(1, 5, beeps(4, hz, 0.06, 0.06)),
        "keypad": np.concatenate([beeps(1, hz, 0.08, s) for s in (0.4, 1.3, 0.3, 2.1, 0.9, 3, 1)]),
        "UPS on battery": every(30, 3, beeps(4, hz, 0.25, 0.2)),
        "end of life, three chirps": every(60, 2, beeps(3, hz, 0.08, 0.4)),
        "end of life, five chirps": every(60, 2, beeps(5, hz, 0.1, 0.1)),
        "reversing lorry": beeps(6, hz / 3, 0.5, 0.5),
    }


def carbon_monoxide(hz, sentence):
    burst = beeps(4, hz, 0.1, 0.1)
    return {
        "5 s of rest": every(5.7, 5, burst),
        "1 s of rest": every(1.7, 16, burst),
        "speaking": every(7.5, 4, burst, rest(0.7), sentence[: 4 * RATE]),
        "saving its battery": np.concatenate([every(5.7, 3, burst), every(60, 2, burst), burst]),
    }


def speaking_alarms(hz, sentence):
    """Each for three cycles. `sentence` lasts at least 7 s."""
    signals = {
        "three pulses": beeps(3, hz, 0.5, 0.5),
        "rising sweeps": np.concatenate([tone(0.6, 0.75 * hz, 1.1 * hz), rest(0.15)] * 3),
        "low sweeps": np.concatenate([tone(0.9, hz / 6, hz / 2.5), rest(0.1)] * 3),
        "fast pulses": beeps(8, hz, 0.15, 0.1),
    }
    return {
        f"{name}, every {cycle_s} s": every(
            cycle_s, 3, signal, rest(0.4), sentence[: round((cycle_s - 1) * RATE) - len(signal)]
        )
        for name, signal in signals.items()
        for cycle_s in (6, 8, 10)
    }


def cricket(seconds, hz=2800, strokes_hz=45, period_s=0.45, chirp_s=0.2):
    time_s = np.arange(seconds * RATE) / RATE
    trill = np.maximum(np.sin(2 * np.pi * strokes_hz * time_s), 0) * (time_s % period_s < chirp_s)
    return (0.3 * tone(seconds, hz) * trill).astype(np.float32)


def any_cricket(seconds, rng):
    period_s = rng.uniform(0.3, 0.9)
    chirp_s = period_s * rng.choice([0.3, 0.45, 0.6, 1])
    return cricket(seconds, rng.uniform(2200, 4500), rng.uniform(28, 70), period_s, chirp_s)
