"""Half a minute in a room, with one sound that goes on: an alarm, or something that is none."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamsed.training.acoustics import ENERGY_HOP, at_level, frame_power, reverberate, sounding
from streamsed.training.soundscapes import Palette, Take, pick
from streamsed.training.synthesis.decoys import tree_cricket
from streamsed.training.synthesis.signals import Random, arranged, faded, harmonics, times
from streamsed.training.synthesis.sounders import STANDARD_SIGNALS, hammered_bell, sounder
from streamsed.units import SAMPLE_RATE, Floats

ONSET_S, LENGTH_S, SCENE_S = 4, 24, 32

_ALARMS = ("smoke_alarm", "fire_alarm", "clock_alarm", "buzzer", "rear_beeper")
_TELEPHONES = ("phone", "phone_ring", "telephone_ring")
_WILDLIFE = ("chirping_birds", "bird_chirping", "crickets", "insects", "frog")


class Scene(NamedTuple):
    kind: str
    name: str
    samples: Floats


def lasting_scenes(palette: Palette, takes: list[Take], rng: Random) -> Iterator[Scene]:
    """`palette` gives the rooms, backgrounds and speech, and `takes` the real sounds."""
    for kind, name, sound in _sounds(palette, takes, rng):
        yield Scene(kind, name, in_room(sound, palette, rng, SCENE_S))


def in_room(sound: np.ndarray, palette: Palette, rng: Random, length_s: float) -> Floats:
    """From `ONSET_S` on, 10 to 24 dB above a background."""
    _, loop = pick(palette.backgrounds, rng)
    floor_dbfs = rng.uniform(-62, -40)
    mix = np.resize(np.concatenate([loop, loop[::-1]]), round(length_s * SAMPLE_RATE))
    mix = mix * float(10 ** (floor_dbfs / 20) / mix.std())
    wet = reverberate(sound.astype(np.float32), palette.rooms[rng.integers(len(palette.rooms))])
    wet = at_level(wet, floor_dbfs + rng.uniform(10, 24))
    return arranged([(0, mix), (ONSET_S, wet)])[: len(mix)].astype(np.float32)


def _sounds(
    palette: Palette, takes: list[Take], rng: Random
) -> Iterator[tuple[str, str, np.ndarray]]:
    for _ in range(3):
        for name, cycle in STANDARD_SIGNALS.items():
            yield "standard signal", name, sounder(rng, cycle, LENGTH_S)
        yield "standard signal", "bell", hammered_bell(rng, LENGTH_S, rng.uniform(800, 2500))
        pulses = sounder(rng, STANDARD_SIGNALS["ISO 8201"], 3)
        voice = _looped(pick(palette.labelled["speech"], rng)[1], 3.5)
        both = np.concatenate([at_level(pulses, 0), at_level(voice, -8)])
        yield "standard signal", "speaking", np.resize(both, LENGTH_S * SAMPLE_RATE)
    kinds = {
        "real alarm": lambda r: r.sound in _ALARMS,
        "telephone": lambda r: r.sound in _TELEPHONES,
        "cry": lambda r: r.category == "baby_cry",
        "running water": lambda r: r.category == "running_water",
        "wildlife": lambda r: r.sound in _WILDLIFE,
        "music": lambda r: r.category == "music",
        "other": lambda r: not r.labels and not r.may_contain and r.kind == "event",
    }
    for kind, fits in kinds.items():
        chosen = [take for take in takes if fits(take[0]) and len(take[1]) > SAMPLE_RATE]
        for index in rng.permutation(len(chosen))[:40]:
            recording, samples = chosen[index]
            yield kind, recording.path.name, _looped(samples, LENGTH_S)
    for count in (3, 4, 5) * 6:
        yield "microwave", f"{count} beeps", _beeps(rng, np.arange(count), 0.45)
    for _ in range(15):
        yield "keypad", "keys", _beeps(rng, np.cumsum(0.3 + rng.exponential(1.2, 8)), 0.08)
    for _ in range(30):
        yield "synthesised cricket", "tree cricket", tree_cricket(rng, LENGTH_S)


def _looped(samples: Floats, length_s: float) -> Floats:
    loud = np.flatnonzero(sounding(frame_power(samples))) * ENERGY_HOP
    once = faded(samples[loud[0] : loud[-1] + ENERGY_HOP], 0.01, 0.01)
    return np.resize(once, round(length_s * SAMPLE_RATE)).astype(np.float32)


def _beeps(rng: Random, starts_s: np.ndarray, length_s: float) -> np.ndarray:
    pitch_hz = np.full(len(times(length_s)), rng.uniform(1800, 2500))
    beep = faded(harmonics(pitch_hz, [1, 0.1, 0.05]), 0.003, 0.005)
    return arranged((start_s, beep) for start_s in starts_s)
