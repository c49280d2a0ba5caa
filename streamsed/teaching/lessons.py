"""Many takes of a user's few recordings, as the trunk hears them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsed.model.negatives import Negatives
from streamsed.model.trunk import Trunk
from streamsed.plumbing.progress import progress
from streamsed.training.acoustics import at_level, change_speed, frame_power, reverberate, sounding
from streamsed.training.synthesis import decoys
from streamsed.training.synthesis.recording import room
from streamsed.training.synthesis.signals import Random, arranged, faded, filtered, normalised
from streamsed.units import SAMPLE_RATE, Floats

NO_EXAMPLE = -1

_TAKE_SLICES = 12
_LONGEST_TAKE_S = 4.0
_OTHER_SOUNDS = (decoys.notes, decoys.chirps, decoys.clinks, decoys.thuds, decoys.motor)


class Lesson(NamedTuple):
    """One row for each slice. It is kept with the model, so that a label can be refined later."""

    points: Floats
    logits: Floats  # [slice, label]
    targets: Floats  # 1 for the sound, 0 for anything else
    groups: np.ndarray  # the example that a row came from, or NO_EXAMPLE
    takes: np.ndarray
    refused: np.ndarray  # True for what the user said is not the sound


def joined(lessons: Sequence[Lesson]) -> Lesson:
    """With examples and takes numbered on."""
    renumbered, groups, takes = [], 0, 0
    for lesson in lessons:
        renumbered.append(
            lesson._replace(
                groups=np.where(lesson.groups < 0, NO_EXAMPLE, lesson.groups + groups),
                takes=lesson.takes + takes,
            )
        )
        groups, takes = (
            groups + lesson.groups.max(initial=-1) + 1,
            takes + lesson.takes.max(initial=-1) + 1,
        )
    return Lesson(*map(np.concatenate, zip(*renumbered, strict=True)))


class TakeMaker:
    """Plays sounds in other rooms, through other microphones, over other noise."""

    def __init__(
        self, trunk: Trunk, negatives: Negatives, room_tone: Floats | None, rng: Random
    ) -> None:
        self._trunk, self._negatives, self._rng = trunk, negatives, rng
        self._noises = [normalised(self._coloured(decoys.steady_noise(rng), 6)) for _ in range(24)]
        if room_tone is not None and room_tone.std() > 0:
            self._noises += [normalised(room_tone - room_tone.mean())] * 8
        self._others = [normalised(make(rng)) for make in _OTHER_SOUNDS for _ in range(4)]

    def lesson(
        self, sounds: Sequence[tuple[int, Floats]], takes: int, pitch_spread: float = 0.06
    ) -> Lesson:
        """`sounds` are (example, samples), with NO_EXAMPLE for what is not the sound."""
        rows = [
            self._take(*sounds[take % len(sounds)], take, pitch_spread)
            for take in progress(range(takes), "making takes")
        ]
        return Lesson(*map(np.concatenate, zip(*rows, strict=True)))

    def as_recorded(self, samples: Floats) -> Lesson:
        """All of a recording that is not the sound, unchanged."""
        activations = self._trunk.run(np.pad(samples, (0, self._trunk.spec.slice_samples), "edge"))
        count = len(activations.inputs)
        return Lesson(
            self._negatives.project(activations.inputs),
            activations.logits,
            np.zeros(count, np.float32),
            np.full(count, NO_EXAMPLE),
            np.zeros(count, int),
            np.ones(count, bool),
        )

    def _take(self, group: int, samples: Floats, take: int, pitch_spread: float) -> Lesson:
        rng, slice_samples = self._rng, self._trunk.spec.slice_samples
        longest = round(_LONGEST_TAKE_S * SAMPLE_RATE)
        first = (
            rng.integers(len(samples) - longest)
            if len(samples) > longest and rng.random() < 0.6
            else 0
        )
        dry = faded(samples[first : first + longest], 0.005, 0.05).astype(np.float32)
        if rng.random() < 0.6:
            dry = change_speed(dry, float(np.exp(rng.normal(0, pitch_spread))))
        wet = (
            reverberate(dry, room(rng).astype(np.float32))[: len(dry) + SAMPLE_RATE // 4]
            if rng.random() < 0.6
            else dry
        )
        start_s = rng.uniform(1, 2.2)
        parts = [(start_s, at_level(self._coloured(wet, 4), rng.uniform(4, 28)))]
        if rng.random() < 0.4:  # something else comes first, or goes on underneath
            other = self._others[rng.integers(len(self._others))]
            parts.append(
                (0, other[: round(start_s * SAMPLE_RATE)] * 10 ** rng.uniform(0, 1))
                if rng.random() < 0.6
                else (0, other)
            )
        mix = arranged([*parts, (start_s + len(wet) / SAMPLE_RATE, np.zeros(2 * slice_samples))])
        noise = self._noises[rng.integers(len(self._noises))]
        mix = (mix + np.resize(np.roll(noise, rng.integers(len(noise))), len(mix))) * 10 ** (
            rng.uniform(-66, -34) / 20
        )
        activations = self._trunk.run(mix.astype(np.float32))

        start = round(start_s * SAMPLE_RATE)
        loud = (
            np.flatnonzero(
                sounding(frame_power(np.pad(dry, (start % slice_samples, 0)), slice_samples))
            )
            + start // slice_samples
        )
        # A head needs a moment of the sound, and its mean over slices lingers after it.
        during = rng.permutation(np.unique(loud + 1).clip(max=len(activations.inputs) - 1))[
            :_TAKE_SLICES
        ]
        before = rng.permutation(start // slice_samples)[:2]
        rows = np.concatenate([during, before])
        is_sound = np.arange(len(rows)) < len(during)
        return Lesson(
            self._negatives.project(activations.inputs[rows]),
            activations.logits[rows],
            (is_sound & (group != NO_EXAMPLE)).astype(np.float32),
            np.full(len(rows), group),
            np.full(len(rows), take),
            is_sound & (group == NO_EXAMPLE),
        )

    def _coloured(self, signal: np.ndarray, depth_db: float) -> Floats:
        corners = np.log([60, 200, 600, 1500, 3500, 8000])
        gains = 10 ** (self._rng.normal(0, depth_db, len(corners)) / 20)
        return filtered(signal, lambda hz: np.interp(np.log(hz), corners, gains)).astype(np.float32)
