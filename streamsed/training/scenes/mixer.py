"""Mixing training scenes in the mel power domain, with a target for every slice."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamsed.model.features import LogMel
from streamsed.model.folder import MUSIC, SPEECH
from streamsed.training.datasets.recordings import Recording
from streamsed.training.recipes import LabelSettings, SceneTraining
from streamsed.training.scenes.bank import SOUNDING, UNSURE, Copy, Sound
from streamsed.training.scenes.sampling import Sampler
from streamsed.training.scenes.variation import Variation
from streamsed.training.scenes.yamnet import WINDOW_S
from streamsed.training.synthesis.signals import Random, choose
from streamsed.units import SAMPLE_RATE, Floats

NO_SOUND = -100  # what PyTorch's cross-entropy ignores

# A causal network needs a moment to be sure of a short sound, so targets outlast their events.
_HELD_SLICES = 2
_RINGING_SLICES = 3
_LASTING_CHANCE = 0.16
_LOUD_CHANCE = 0.3
_MAX_BOOST_DB = 42  # which takes the loudest sounds to 70 dB over the noise
_MASKERS = {"television": 0.4, "clatter": 0.37, "noise": 0.23}
_MASKER_DB, _OVER_MASKER_DB = (6, 28), (0, 15)
# A television or a fan also covers most of the sounds that raise false alerts. So beside one, the
# network can afford to report what it is less sure of.
_COVERED_WEIGHT = 1.5


class Scene(NamedTuple):
    log_mel: Floats  # [frame, band]
    targets: Floats  # [slice, label]
    weights: Floats  # [slice, label], 0 where the truth is not known
    sounds: np.ndarray  # [slice], the fine class in front
    descriptions: Floats  # [slice, axis]: the teacher's of that sound, or zeros
    unmasked: Floats  # `log_mel` without the masker, for a teacher to hear
    is_in_front: np.ndarray  # [slice]: whether that is what the scene sounds like too
    placed: list[tuple[int, int, int]]  # (sound, first slice, end slice)


class _Track(NamedTuple):
    sound: int
    start: int  # in frames
    copy: Copy


class Mixer:
    def __init__(
        self,
        sounds: Sequence[Sound],
        labels: Mapping[str, LabelSettings],
        training: SceneTraining,
        log_mel: LogMel,
        frames_per_slice: int,
    ) -> None:
        self.sampler = Sampler(sounds, training, labels)
        description = sounds[0].copies[0].description
        self.description_axes = 0 if description is None else description.shape[1]
        self.sound_names = sorted({sound.recording.sound for sound in sounds})
        self.log_mel = log_mel
        self._sounds, self._training = sounds, training
        self._tables = list(labels.values())
        self._is_everyday = np.array([table.everyday for table in self._tables])
        self._present, self._doubtful = zip(
            *(_columns(sound.recording, labels) for sound in sounds), strict=True
        )
        self._frames_per_slice = frames_per_slice
        self._frames = training.scene_slices * frames_per_slice
        self._frames_per_s = SAMPLE_RATE / log_mel.settings.hop_samples
        self._bands = log_mel.settings.bands
        self._vary = Variation(log_mel, training.band_masks)

    def scene(self, rng: Random) -> Scene:
        background, floor = self._background(rng)
        masker_db = rng.uniform(*_MASKER_DB)
        kind = choose(rng, _MASKERS) if rng.random() < self._training.masked_share else None
        masker = self._masker(kind, masker_db, rng) if kind else []
        events = self._events(masker_db if masker else None, rng)
        unmasked = _mixed(floor, events)
        power = _mixed(unmasked, masker)
        channel = self._vary.colour(rng, 2.0) * self._vary.band_limit(rng, 0.12, 0.25)
        shape = self._training.scene_slices, len(self._tables)
        targets, unknown = np.zeros(shape, np.float32), np.zeros(shape, bool)
        sounds = np.full(shape[0], NO_SOUND)
        descriptions = np.zeros((shape[0], self.description_axes), np.float32)
        if background is not None:
            unknown[:, self._doubtful[background]] = True
        is_in_front = np.full(shape[0], not masker)
        placed = []
        for index, track in enumerate(masker + events):
            recording = self._sounds[track.sound].recording
            heard, possible = self._slices(track, power, channel)
            held = _lingering(heard, _HELD_SLICES)
            ringing = _lingering(possible, _HELD_SLICES + _RINGING_SLICES)
            unknown[:, self._doubtful[track.sound]] |= ringing[:, None]
            for column in self._present[track.sound]:
                due = held.argmax() + self._unsure_slices(track, self._tables[column].patience_s)
                targets[due:, column] = np.maximum(targets[due:, column], held[due:])
            held[: held.argmax() + self._unsure_slices(track, 0)] = False
            pooled = recording.sound in self._training.pooled_sounds
            sounds[held] = NO_SOUND if pooled else self.sound_names.index(recording.sound)
            descriptions[held] = self._description(track, np.flatnonzero(held))
            if index >= len(masker):
                is_in_front |= held
            first = track.start // self._frames_per_slice
            placed.append(
                (track.sound, first, first + len(track.copy.power) // self._frames_per_slice + 2)
            )
        weights = (~unknown | (targets > 0)).astype(np.float32)
        if masker and kind != "clatter":
            weights[(targets > 0) & ~self._is_everyday] = _COVERED_WEIGHT
        log_mel, unmasked = self._vary.recorded(np.stack([power, unmasked]) * channel, rng)
        return Scene(log_mel, targets, weights, sounds, descriptions, unmasked, is_in_front, placed)

    def _unsure_slices(self, track: _Track, patience_s: float) -> int:
        """How long a sound may go unrecognised. Its first slice may hold next to none of it."""
        slices = round(patience_s * self._frames_per_s / self._frames_per_slice)
        return max(slices, 1 if track.start else 0)

    def _description(self, track: _Track, slices: np.ndarray) -> Floats | float:
        """Of the window around each slice, and of the one half a window earlier."""
        windows, origins = track.copy.description, track.copy.origins
        if windows is None or origins is None:
            return 0.0
        frames = (slices * self._frames_per_slice - track.start).clip(0, len(origins) - 1)
        now = origins[frames] / self._frames_per_s / WINDOW_S
        recent = (now[:, None] - [0, 0.5]).astype(int).clip(0, len(windows) - 1)
        summed: Floats = windows[recent].sum(1)
        return summed

    def _background(self, rng: Random) -> tuple[int | None, Floats]:
        """A background whose mean power is at most 1, or else next to none."""
        sound = self.sampler.draw("background", rng)
        if sound is None or rng.random() < 0.06:
            faint = 10 ** rng.uniform(-9, -3)
            return None, np.full((self._frames, self._bands), faint, np.float32)
        copies = self._sounds[sound].copies
        power, activity, *_ = copies[rng.integers(len(copies))]
        power = power[: max(4, np.flatnonzero(activity == SOUNDING)[-1])][2:]
        # Back and forth, so that a short loop has no seam.
        steps = (rng.integers(len(power)) + np.arange(self._frames)) % (2 * len(power))
        looped = power[np.minimum(steps, 2 * len(power) - 1 - steps)] * self._vary.colour(rng, 3.0)
        looped *= self._vary.band_limit(rng, 0.1, 0.0)
        gain = float(10 ** -max(0, rng.normal(-0.5, 1)))
        return sound, looped / (looped.sum(1).mean() + 1e-20) * gain

    def _masker(self, kind: str, level_db: float, rng: Random) -> list[_Track]:
        """What fills a scene from its start to its end. The data may have nothing for it."""
        if kind == "clatter":
            return self._chain("clatter", level_db, 0.6, rng)
        if kind == "noise":
            return self._chain("noise", level_db, None, rng)
        # One time in four the music leads, as from a radio or a cot's mobile.
        music_db = rng.uniform(-15, -2) if rng.random() < 0.75 else rng.uniform(0, 25)
        music = self._chain(MUSIC, level_db + min(0, music_db), None, rng)
        speech = self._chain(SPEECH, level_db - max(0, music_db), 0.2, rng) if music_db < 12 else []
        loudspeaker = self._vary.band_limit(rng, 0.3, 0.8)
        for track in music + speech:
            track.copy.power[:] *= loudspeaker
        return music + speech

    def _chain(
        self, role: str, level_db: float, longest_pause_s: float | None, rng: Random
    ) -> list[_Track]:
        """Sounds one after another. Without pauses, each goes on for as long as it can."""
        tracks: list[_Track] = []
        start = 0
        while start < self._frames - 2 * self._frames_per_slice:
            sound = self.sampler.draw(role, rng)
            if sound is None:
                break
            longest = None
            if longest_pause_s is not None:
                longest = min(self._frames - start, int(rng.uniform(1.5, 6) * self._frames_per_s))
            tracks.append(self._track(sound, start, longest, level_db + rng.normal(0, 1.5), rng))
            sounding = np.flatnonzero(tracks[-1].copy.activity == SOUNDING)
            pause = int(rng.uniform(0, longest_pause_s or 0) * self._frames_per_s)
            start += max(10, sounding.max(initial=0) + pause)
        return tracks

    def _events(self, masker_db: float | None, rng: Random) -> list[_Track]:
        """Sounds one after another, at times over speech or music. Later tracks are in front."""
        tracks = []
        boost_db = rng.uniform(0, _MAX_BOOST_DB) if rng.random() < _LOUD_CHANCE else 0

        def level_db() -> float:
            if masker_db is not None:
                return masker_db + rng.uniform(*_OVER_MASKER_DB)
            return rng.uniform(2, 28) + boost_db * min(1, rng.uniform(0.4, 2))

        has_chatter = masker_db is None and rng.random() < 0.1
        if has_chatter and (sound := self.sampler.draw("chatter", rng)) is not None:
            tracks.append(self._track(sound, 0, self._frames, rng.uniform(3, 14), rng))
        empty = rng.random() >= 0.97
        if rng.random() < _LASTING_CHANCE:
            # Unlabelled sounds last too, or lasting would itself be a sign of a label.
            sound = self.sampler.draw("lasting" if rng.random() < 0.7 else "unlabelled", rng)
            if sound is not None:
                start = max(0, int(rng.uniform(-2, 1.5) * self._frames_per_s))
                tracks.append(self._track(sound, start, None, level_db(), rng))
                empty = rng.random() < 0.5
        start = self._frames if empty else int(rng.uniform(-0.3, 1.2) * self._frames_per_s)
        # A masker is itself mostly unlabelled sound.
        unlabelled_share = (1 - self._training.labelled_share) * (1 if masker_db is None else 0.6)
        while start < self._frames - 2 * self._frames_per_slice:
            role = "unlabelled" if rng.random() < unlabelled_share else "labelled"
            sound = self.sampler.draw(role, rng)
            if sound is None:
                start += int(self._frames_per_s)
                continue
            start = max(0, start)
            length_s = rng.uniform(1.3, 4.5) if rng.random() < 0.85 else rng.uniform(0.6, 1.3)
            longest = min(self._frames - start, int(length_s * self._frames_per_s))
            tracks.append(self._track(sound, start, longest, level_db(), rng))
            pause = int(rng.uniform(-0.4, 0.9) * self._frames_per_s)
            start += max(10, len(tracks[-1].copy.power) + pause)
        return tracks

    def _track(
        self, sound: int, start: int, longest: int | None, level_db: float, rng: Random
    ) -> _Track:
        """Without `longest`, the sound goes on to the end of the scene."""
        copies = self._sounds[sound].copies
        copy, midway = self._vary.excerpt(
            copies[rng.integers(len(copies))], longest or self._frames - start, not longest, rng
        )
        part = copy.power
        # Another recording's hiss may come and go with it.
        background, hiss = self._background(rng) if rng.random() < 0.15 else (None, part)
        if background is not None and not self._doubtful[background]:
            part += hiss[: len(part)] * float(10 ** rng.uniform(-3, -1.2))
        fade = min(len(part), int(rng.integers(1, 8)))
        part[-fade:] *= np.geomspace(1, 0.01, fade, dtype=np.float32)[:, None]
        if midway and rng.random() < 0.3:
            fade = min(len(part), int(rng.integers(5, 50)))
            part[:fade] *= np.geomspace(0.02, 1, fade, dtype=np.float32)[:, None]
        return _Track(sound, start, copy._replace(power=part * float(10 ** (level_db / 10))))

    def _slices(self, track: _Track, mix: Floats, channel: Floats) -> tuple[np.ndarray, np.ndarray]:
        """The slices in which a track is plainly heard, and those in which it may be."""
        power, activity, *_ = track.copy
        rows = slice(track.start, track.start + len(power))
        stands_out = ((power > 0.7 * mix[rows]) & (channel > 0.01)).sum(1) >= 2
        heard, possible = np.zeros((2, self._frames), bool)
        heard[rows] = (activity == SOUNDING) & stands_out
        possible[rows] = activity >= UNSURE
        by_slice = -1, self._frames_per_slice
        return heard.reshape(by_slice).max(1), possible.reshape(by_slice).max(1)


def _mixed(power: Floats, tracks: Sequence[_Track]) -> Floats:
    mix = power.copy()
    for track in tracks:
        mix[track.start : track.start + len(track.copy.power)] += track.copy.power
    return mix


def _columns(
    recording: Recording, labels: Mapping[str, LabelSettings]
) -> tuple[list[int], list[int]]:
    """The labels that a recording is, and those that it is or may be."""
    known = {*recording.labels, recording.sound}
    possible = {*recording.labels, *recording.may_contain, recording.sound}
    present, doubtful = [], []
    for column, (name, table) in enumerate(labels.items()):
        if name in recording.labels or known & {*table.includes}:
            present.append(column)
        if column in present or possible & {name, *table.overlaps}:
            doubtful.append(column)
    return present, doubtful


def _lingering(flags: np.ndarray, slices: int) -> np.ndarray:
    return np.convolve(flags, np.ones(slices + 1))[: len(flags)] > 0
