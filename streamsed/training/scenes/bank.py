"""Varied copies of every training sound as mel power, so that mixing a scene costs little."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from streamsed.audio.files import read_file
from streamsed.errors import StreamsedError
from streamsed.model.features import LogMel
from streamsed.plumbing.progress import meter
from streamsed.training.acoustics import (
    change_speed,
    compressed,
    frame_power,
    reverberate,
    runs,
    sounding,
    telephone,
)
from streamsed.training.cache import cache_folder, cached_folder, file_stamps
from streamsed.training.datasets.recordings import Recording
from streamsed.training.recipes import SceneTraining, Synthesised
from streamsed.training.scenes.yamnet import WINDOW_SAMPLES, Projection, Yamnet, windows_of
from streamsed.training.synthesis.catalogue import fingerprint, synthesise
from streamsed.training.synthesis.recording import room
from streamsed.training.synthesis.signals import Random, choose, log_uniform
from streamsed.units import SAMPLE_RATE, Floats

SILENT, UNSURE, SOUNDING = 0, 1, 2

_VERSION = 3
_MAX_COPY_S = 10
_MAX_COPIES = 60
_SHARD_RECORDINGS = 250
_TEACHER_COPIES = 8  # it is twice as fast on a batch
_PAUSE_S = 0.35
_ECHO_S = 1.5
_HALL_DECAY_S = 0.35
_CLIPPING_CHANCE = 0.22
_TELEPHONE_CHANCE = 0.07
# Recordings have been through a codec already, and its traces must not give them away.
_RECORDED_CODEC_CHANCE, _SYNTHESISED_CODEC_CHANCE = 0.03, 0.12


class Copy(NamedTuple):
    power: Floats  # [frame, band], with a mean sum of 1 over the sounding frames
    activity: np.ndarray  # [frame] of SILENT, UNSURE or SOUNDING
    description: Floats | None = None  # the teacher's, as [window, axis]
    origins: np.ndarray | None = None  # of an excerpt: the frame that each of its own came from


class Sound(NamedTuple):
    recording: Recording
    copies: list[Copy]
    synthetic_share: float = 0.0  # above 0 for a synthesised sound


class Studio(NamedTuple):
    """What every copy is made with."""

    rooms: Sequence[Floats]
    log_mel: LogMel
    teacher: Yamnet | None
    seed: int

    def copy(self, dry: Floats, codec_chance: float, rng: Random) -> tuple[Copy, Floats]:
        """A copy, and the windows of it that the teacher is to hear."""
        hop = self.log_mel.settings.hop_samples
        # A sound may begin anywhere in a frame, and the first frame must not hide its edge.
        dry = np.pad(dry, (int(rng.integers(1, hop + 1)), 0))
        wet = np.pad(dry, (0, 2 * hop))
        if rng.random() < 0.55:
            wet = reverberate(wet, self._room(rng))[: len(dry) + round(_ECHO_S * SAMPLE_RATE)]
        power = self.log_mel.whole_power(_degraded(wet, hop, codec_chance, rng))
        # The dry sound tells when it happens: the room's ringing is no part of the event.
        energy = frame_power(dry, hop)[: len(power)]
        loud = sounding(energy)
        activity = np.full(len(power), SILENT, np.int8)
        activity[: len(energy)][energy > energy.max() / 3000] = UNSURE
        for start, end in runs(loud, round(_PAUSE_S * SAMPLE_RATE / hop)):
            activity[start:end] = SOUNDING
        power /= power[: len(loud)][loud].sum(1).mean() + 1e-20
        windows = windows_of(wet)
        counts = np.bincount(np.flatnonzero(loud) * hop // WINDOW_SAMPLES, minlength=len(windows))
        windows[counts[: len(windows)] < counts.max() / 4] = 0  # they hold next to none of it
        return Copy(power, activity), windows

    def _room(self, rng: Random) -> Floats:
        if self.rooms and rng.random() < 0.65:
            return self.rooms[int(rng.integers(len(self.rooms)))]
        return room(rng, _HALL_DECAY_S).astype(np.float32)


def _degraded(wet: Floats, hop: int, codec_chance: float, rng: Random) -> Floats:
    """At times clipped, compressed, or sent by a camera that may clip it too."""
    peak = np.abs(wet).max()
    if rng.random() < _CLIPPING_CHANCE:
        peak *= log_uniform(rng, 0.015, 0.7)
        wet = np.clip(wet, -peak, peak)
    if rng.random() < codec_chance:
        codec = choose(rng, {"libopus": 0.7, "aac": 0.3})
        return compressed(wet, codec, int(rng.uniform(1e4, 3e4)))
    if rng.random() < _TELEPHONE_CHANCE:
        gain = log_uniform(rng, 0.05, 8)
        narrow = telephone(wet * float(gain / peak))
        # A sound above 4 kHz would leave only its label.
        if narrow.std() > 0.3 * min(gain, 1) * wet.std() / peak:
            return np.pad(narrow, (0, hop))
    return wet


class _Recorded(NamedTuple):
    """A shard of the bank: some recordings, each with the seconds of copies that it may have."""

    recordings: Sequence[Recording]
    budgets_s: Sequence[float]

    def key(self) -> object:
        paths = [recording.path for recording in self.recordings]
        return [paths, self.budgets_s, file_stamps(self.recordings)]

    def copies(self, studio: Studio) -> Iterator[tuple[int, Copy, Floats]]:
        longest = _MAX_COPY_S * SAMPLE_RATE
        for index, (recording, budget_s) in enumerate(zip(*self, strict=True)):
            try:
                samples = read_file(recording.path)
            except StreamsedError:
                continue
            if len(samples) < SAMPLE_RATE // 20 or not samples.std() > 0:
                continue
            rng = np.random.default_rng([studio.seed, index, len(samples)])
            duration_s = len(samples) / SAMPLE_RATE
            count = max(budget_s / np.clip(duration_s, 3, _MAX_COPY_S), duration_s / 12, 2)
            for number in range(min(round(count), _MAX_COPIES)):
                start = rng.integers(max(1, len(samples) - longest))
                speed = float(np.exp(rng.uniform(-0.2, 0.2))) if number else 1.0
                dry = change_speed(samples[start : start + longest], speed)
                if dry.std() > 0:
                    yield index, *studio.copy(dry, _RECORDED_CODEC_CHANCE, rng)

    def sound(self, index: int, copies: list[Copy]) -> Sound:
        return Sound(self.recordings[index], copies)


class _Made(NamedTuple):
    """A shard of the bank: the examples of one synthesiser."""

    entry: Synthesised

    def key(self) -> object:
        return [self.entry.sound, self.entry.count, fingerprint(self.entry.sound)]

    def copies(self, studio: Studio) -> Iterator[tuple[int, Copy, Floats]]:
        rng = np.random.default_rng([studio.seed, *self.entry.sound.encode()])
        for _ in range(self.entry.count):
            dry = synthesise(self.entry.sound, rng, recorded=True)
            yield 0, *studio.copy(dry, _SYNTHESISED_CODEC_CHANCE, rng)

    def sound(self, index: int, copies: list[Copy]) -> Sound:
        return Sound(synthetic_recording(self.entry), copies, self.entry.share)


def synthetic_recording(entry: Synthesised) -> Recording:
    return Recording(
        Path(entry.sound),
        labels=(entry.label,) if entry.label else (),
        sound=entry.sound,
        kind="background" if entry.background else "event",
        may_contain=entry.may_contain,
    )


def prepared_sounds(
    recordings: Sequence[Recording], training: SceneTraining, studio: Studio
) -> list[Sound]:
    """Rare classes get more copies of each recording. Unreadable recordings are left out."""
    sizes = Counter(recording.category for recording in recordings)
    budgets_s = [
        (training.label_seconds if recording.labels else training.sound_seconds)
        / sizes[recording.category]
        for recording in recordings
    ]
    starts = range(0, len(recordings), _SHARD_RECORDINGS)
    parts = [slice(start, start + _SHARD_RECORDINGS) for start in starts]
    shards: list[_Recorded | _Made] = [_Made(entry) for entry in training.synthesised]
    shards += [_Recorded(recordings[part], budgets_s[part]) for part in parts]
    common = [_VERSION, studio.log_mel.settings, len(studio.rooms), bool(studio.teacher)]
    keys = [[common, studio.seed, shard.key()] for shard in shards]
    missing = [
        joblib.delayed(_store)(shard, key, studio)
        for shard, key in zip(shards, keys, strict=True)
        if not cache_folder("bank", key).is_dir()
    ]
    workers = -1 if len(recordings) > _SHARD_RECORDINGS else 1  # each takes seconds to start
    with meter(len(missing), "preparing sounds") as advance:
        for _ in joblib.Parallel(workers, return_as="generator_unordered")(missing):
            advance(1)
    sounds = [
        shard.sound(index, copies)
        for shard, key in zip(shards, keys, strict=True)
        for index, copies in _load(cache_folder("bank", key)).items()
    ]
    return _described(sounds) if studio.teacher else sounds


def _store(shard: _Recorded | _Made, key: object, studio: Studio) -> None:
    def build(folder: Path) -> None:
        index, powers, activities, embeddings = [], [], [], []
        made = shard.copies(studio)
        while batch := list(islice(made, _TEACHER_COPIES)):
            for owner, copy, windows in batch:
                index.append((owner, len(copy.power), len(windows)))
                powers.append(copy.power)
                activities.append(copy.activity)
            if studio.teacher:
                heard = np.concatenate([windows for _, _, windows in batch])
                embeddings.append(studio.teacher.embed(heard).astype(np.float16))
        np.save(folder / "index", np.array(index, int))
        for name, parts in (
            ("power", powers),
            ("activity", activities),
            ("embeddings", embeddings),
        ):
            np.save(folder / name, np.concatenate(parts) if parts else np.empty(0))

    cached_folder("bank", key, build)


def _load(folder: Path) -> dict[int, list[Copy]]:
    index, power, activity, embeddings = (
        np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
        for name in ("index", "power", "activity", "embeddings")
    )
    copies, frame, window = defaultdict(list), 0, 0
    for owner, frames, windows in index.tolist():
        rows = slice(frame, frame + frames)
        heard = embeddings[window : window + windows] if len(embeddings) else None
        copies[owner].append(Copy(power[rows], activity[rows], heard))
        frame, window = frame + frames, window + windows
    return copies


def _described(sounds: list[Sound]) -> list[Sound]:
    """With short descriptions in place of the teacher's whole embeddings."""
    copies = [copy for sound in sounds for copy in sound.copies]
    projection = Projection([copy.description for copy in copies if copy.description is not None])
    for sound in sounds:
        sound.copies[:] = [
            copy._replace(description=projection.describe(copy.description))
            for copy in sound.copies
            if copy.description is not None
        ]
    return sounds
