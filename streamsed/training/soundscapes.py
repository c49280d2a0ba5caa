"""Recordings with known events, mixed from recordings as waveforms, to validate and test on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamsed.training.acoustics import (
    ENERGY_HOP,
    ENERGY_HOP_S,
    at_level,
    frame_power,
    reverberate,
    runs,
    sounding,
)
from streamsed.training.datasets.recordings import Recording, Span
from streamsed.training.synthesis.decoys import coloured_noise
from streamsed.training.synthesis.signals import Random
from streamsed.units import SAMPLE_RATE, Floats

Take = tuple[Recording, Floats]

_PAUSE_S = 1.5  # a longer one splits a recording into two events
_MASKER_DB = 20  # over the background


class Soundscape(NamedTuple):
    samples: Floats
    events: list[Span]
    maybes: list[Span]  # neither required nor false


class Palette:
    """Decoded recordings, sorted by the part that they can play."""

    def __init__(self, takes: Sequence[Take]) -> None:
        self.labelled: dict[str, list[Take]] = defaultdict(list)
        self.unlabelled: list[Take] = []
        self.backgrounds: list[Take] = []
        self.rooms: list[Floats] = []
        for recording, samples in takes:
            if recording.kind == "room":
                self.rooms.append(samples)
            elif len(samples) < SAMPLE_RATE // 20 or not samples.std() > 0:
                continue
            elif recording.kind == "background":
                self.backgrounds.append((recording, samples))
            elif recording.labels:
                self.labelled[recording.labels[0]].append((recording, samples))
            else:
                self.unlabelled.append((recording, samples))


def pick(takes: Sequence[Take], rng: Random) -> Take:
    return takes[int(rng.integers(len(takes)))]


def compose(
    palette: Palette,
    draw: Callable[[], Take],
    rng: Random,
    duration_s: float = 60,
    pause_s: tuple[float, float] = (1, 4),
    snr_db: tuple[float, float] = (6, 24),
    background_dbfs: tuple[float, float] = (-62, -36),
    most: int = 1000,
    masker: Soundscape | None = None,
) -> Soundscape:
    """Up to `most` sounds from `draw`, in turn over a background; half of the time in a room.

    A `masker` lies over the background, and `snr_db` then counts from its level.
    """
    length = round(duration_s * SAMPLE_RATE)
    floor_dbfs = rng.uniform(*background_dbfs)
    room = (
        palette.rooms[rng.integers(len(palette.rooms))]
        if palette.rooms and (masker or rng.random() < 0.5)
        else None
    )
    events: list[Span] = []
    maybes: list[Span] = []
    if palette.backgrounds:
        recording, loop = pick(palette.backgrounds, rng)
        loop = np.roll(np.concatenate([loop, loop[::-1]]), -rng.integers(len(loop)))
        maybes += [Span(label, 0, duration_s) for label in recording.labels + recording.may_contain]
    else:
        loop = coloured_noise(rng, duration_s, 1).astype(np.float32)
    mix = np.resize(loop, length) * float(10 ** (floor_dbfs / 20) / loop.std())
    if masker:
        floor_dbfs += _MASKER_DB
        mix += at_level(masker.samples[:length], floor_dbfs)
        maybes += masker.maybes
    start_s = rng.uniform(*pause_s)
    for _ in range(most):
        if start_s >= duration_s - 1:
            break
        recording, samples = draw()
        dry = excerpt(samples, min(6, duration_s - start_s), rng)
        wet = at_level(
            dry if room is None else reverberate(dry, room), floor_dbfs + rng.uniform(*snr_db)
        )
        start = round(start_s * SAMPLE_RATE)
        mix[start : start + len(wet)] += wet[: length - start]
        end_s = start_s + len(dry) / SAMPLE_RATE
        for first, end in runs(sounding(frame_power(dry)), round(_PAUSE_S / ENERGY_HOP_S)):
            events += [
                Span(label, start_s + first * ENERGY_HOP_S, start_s + end * ENERGY_HOP_S)
                for label in recording.labels
            ]
        maybes += [
            Span(label, start_s, end_s) for label in recording.labels + recording.may_contain
        ]
        start_s = end_s + rng.uniform(*pause_s)
    return Soundscape(mix / max(1, float(np.abs(mix).max())), events, maybes)


def excerpt(samples: Floats, longest_s: float, rng: Random) -> Floats:
    """A stretch that starts with the sound, faded at both ends."""
    loud = np.flatnonzero(sounding(frame_power(samples))) * ENERGY_HOP
    longest = round(longest_s * SAMPLE_RATE)
    starts = loud[loud <= max(loud[0], loud[-1] - longest)]
    start = max(0, rng.choice(starts) - 2 * ENERGY_HOP)
    part = samples[start : min(start + longest, loud[-1] + SAMPLE_RATE // 2)]
    edge = np.minimum(np.arange(len(part)), np.arange(len(part))[::-1] / 4)
    faded: Floats = part * np.minimum(1, edge / 80).astype(np.float32)
    return faded
