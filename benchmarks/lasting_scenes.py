"""A room with one sound that goes on: an alarm, or something that is none."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamsed.training.acoustics import ENERGY_HOP, at_level, frame_power, reverberate, sounding
from streamsed.training.maskers import television
from streamsed.training.soundscapes import Palette, Take, pick
from streamsed.training.synthesis.decoys import tree_cricket
from streamsed.training.synthesis.signals import Random, arranged, faded
from streamsed.training.synthesis.sounders import STANDARD_SIGNALS, hammered_bell, sounder
from streamsed.training.synthesis.telephones import phone_ring
from streamsed.units import SAMPLE_RATE, Floats
from testbed import beepers

ONSET_S, LENGTH_S, LONG_S = 4, 24, 40

_ALARMS = ("smoke_alarm", "fire_alarm")
_TELEPHONES = ("phone", "phone_ring", "telephone_ring")
_WILDLIFE = ("chirping_birds", "bird_chirping", "crickets", "insects", "frog")
_MOST_TAKES = 30

Sound = tuple[str, str, np.ndarray]  # its kind, its name and its samples


class Scene(NamedTuple):
    kind: str
    name: str
    samples: Floats
    length_s: float  # of the sound
    is_masked: bool


def lasting_scenes(palette: Palette, takes: list[Take], rng: Random) -> Iterator[Scene]:
    """Each sound in a quiet room, and beside a television.

    `palette` gives the rooms, backgrounds and programmes, and `takes` the real sounds.
    """
    for kind, name, sound in chain(_synthesised(palette, rng), _recorded(takes, rng)):
        sound = sound[: np.flatnonzero(sound)[-1] + 1]
        length_s = len(sound) / SAMPLE_RATE
        for is_masked in (False, True):
            samples = in_room(sound, palette, rng, ONSET_S + length_s + 3, is_masked)
            yield Scene(kind, name, samples, length_s, is_masked)


def in_room(
    sound: np.ndarray, palette: Palette, rng: Random, length_s: float, is_masked: bool = False
) -> Floats:
    """From `ONSET_S` on: 10 to 24 dB above a background, or 3 to 12 dB above a television."""
    _, loop = pick(palette.backgrounds, rng)
    floor_dbfs = rng.uniform(-62, -40)
    level_dbfs = floor_dbfs + rng.uniform(10, 24)
    mix = np.resize(np.concatenate([loop, loop[::-1]]), round(length_s * SAMPLE_RATE))
    mix = mix * float(10 ** (floor_dbfs / 20) / mix.std())
    if is_masked:
        mix += at_level(television(palette, length_s, rng).samples, floor_dbfs + 15)
        level_dbfs = floor_dbfs + 15 + rng.uniform(3, 12)
    wet = reverberate(sound.astype(np.float32), palette.rooms[rng.integers(len(palette.rooms))])
    return arranged([(0, mix), (ONSET_S, at_level(wet, level_dbfs))])[: len(mix)].astype(np.float32)


def _synthesised(palette: Palette, rng: Random) -> Iterator[Sound]:
    for _ in range(3):
        for name, cycle in STANDARD_SIGNALS.items():
            yield "standard signal", name, sounder(rng, cycle, LENGTH_S)
        yield "standard signal", "bell", hammered_bell(rng, LENGTH_S, rng.uniform(800, 2500))
    for hz in (2050, 2700, 3200, 4000):
        for name, sound in beepers.appliances(hz).items():
            yield "appliance", f"{name} at {hz} Hz", sound
    for hz in (2900, 3200, 3500):
        sentence = at_level(_looped(pick(palette.labelled["speech"], rng)[1], 8), -35)
        for name, sound in beepers.carbon_monoxide(hz, sentence).items():
            yield "carbon monoxide", name, sound
        for name, sound in beepers.speaking_alarms(hz, sentence).items():
            yield "speaking alarm", name, sound
    for hz in rng.uniform(2800, 4200, 6):
        for count in (1, 2):
            chirps = beepers.beeps(count, hz, rng.uniform(0.03, 0.15), rng.uniform(0.1, 0.4))
            yield "low battery", f"{count} chirps", beepers.every(rng.uniform(30, 45), 3, chirps)
    for _ in range(15):
        yield "cricket", "as in training", tree_cricket(rng, LENGTH_S)
        yield "cricket", "of another make", beepers.any_cricket(LENGTH_S, rng)
        yield "telephone", "synthesised", phone_ring(rng, LONG_S)


def _recorded(takes: list[Take], rng: Random) -> Iterator[Sound]:
    kinds = {
        # A clip of a single pulse has no rhythm to go on with.
        "real alarm": lambda r, s: r.sound in _ALARMS and s > 2,
        "telephone": lambda r, s: r.sound in _TELEPHONES,
        "baby_cry": lambda r, s: r.category == "baby_cry",
        "running_water": lambda r, s: r.category == "running_water",
        "siren": lambda r, s: r.category == "siren",
        "wildlife": lambda r, s: r.sound in _WILDLIFE,
        "music": lambda r, s: r.category == "music",
        "other": lambda r, s: not r.labels and not r.may_contain and r.kind == "event",
    }
    for kind, fits in kinds.items():
        lengths_s = (len(samples) / SAMPLE_RATE for _, samples in takes)
        chosen = [t for t, s in zip(takes, lengths_s, strict=True) if s > 1 and fits(t[0], s)]
        order = rng.permutation(len(chosen))
        for index in np.resize(order, _MOST_TAKES) if kind == "real alarm" else order[:_MOST_TAKES]:
            recording, samples = chosen[index]
            if kind == "baby_cry":  # it draws breath, and pauses
                cry = _looped(samples)
                pauses = (beepers.rest(rng.uniform(0.3, 4)) for _ in range(LONG_S))
                sound = np.concatenate([part for pause in pauses for part in (cry, pause)])
                yield kind, recording.path.name, sound[: LONG_S * SAMPLE_RATE]
            else:
                length_s = LONG_S if kind in ("running_water", "siren", "telephone") else LENGTH_S
                yield kind, recording.path.name, _looped(samples, length_s)


def _looped(samples: Floats, length_s: float | None = None) -> Floats:
    """Its sounding part, once or for this long."""
    loud = np.flatnonzero(sounding(frame_power(samples))) * ENERGY_HOP
    once = faded(samples[loud[0] : loud[-1] + ENERGY_HOP], 0.01, 0.01).astype(np.float32)
    return once if length_s is None else np.resize(once, round(length_s * SAMPLE_RATE))
