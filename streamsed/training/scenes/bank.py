"""Varied copies of every training sound as mel power, so that mixing a scene costs little."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamsed.annotations.reading import readable_recordings
from streamsed.annotations.recordings import Recording
from streamsed.audio.conditioning import SAMPLE_RATE, Floats
from streamsed.detection.features import LogMel
from streamsed.progress import progress
from streamsed.synthesis.catalogue import fingerprint, synthesise
from streamsed.synthesis.recording import room
from streamsed.synthesis.signals import Random, choose, log_uniform
from streamsed.training.acoustics import (
    change_speed,
    compressed,
    frame_power,
    reverberate,
    runs,
    sounding,
    telephone,
)
from streamsed.training.cache import cached_folder, file_stamps
from streamsed.training.recipes import SceneTraining, Synthesised

log = logging.getLogger(__name__)

SILENT, UNSURE, SOUNDING = 0, 1, 2

_VERSION = 2
_MAX_COPY_S = 10
_MAX_COPIES = 60
_PAUSE_S = 0.35
_TELEPHONE_CHANCE = 0.05
# Recordings have been through a codec already, and its traces must not give them away.
_RECORDED_CODEC_CHANCE, _SYNTHESISED_CODEC_CHANCE = 0.03, 0.12


class Copy(NamedTuple):
    power: Floats  # [frame, band], with a mean sum of 1 over the sounding frames
    activity: np.ndarray  # [frame] of SILENT, UNSURE or SOUNDING
    start_s: float = 0.0  # these two say where in its recording each frame is from
    frame_s: float = 0.0


class Sound(NamedTuple):
    recording: Recording
    copies: list[Copy]
    synthetic_share: float = 0.0  # above 0 for a synthesised sound
    held_out: bool = False
    description: Floats | None = None  # Whisper's, as [row, axis]


def recorded_sounds(
    recordings: Sequence[Recording],
    rooms: Sequence[Floats],
    training: SceneTraining,
    log_mel: LogMel,
    seed: int,
) -> list[Sound]:
    """Rare classes get more copies of each recording."""
    sizes = Counter(recording.category for recording in recordings)

    def copies() -> Iterator[tuple[int, Copy]]:
        for index, samples in readable_recordings(recordings, "preparing recordings", []):
            recording, rng = recordings[index], np.random.default_rng([seed, index])
            if len(samples) < SAMPLE_RATE // 20 or not samples.std() > 0:
                continue
            budget_s = training.label_seconds if recording.labels else training.sound_seconds
            duration_s = len(samples) / SAMPLE_RATE
            count = max(
                budget_s / sizes[recording.category] / np.clip(duration_s, 3, _MAX_COPY_S),
                duration_s / 8,
                2,
            )
            for number in range(min(round(count), _MAX_COPIES)):
                start = rng.integers(max(1, len(samples) - _MAX_COPY_S * SAMPLE_RATE))
                part = samples[start : start + _MAX_COPY_S * SAMPLE_RATE]
                speed = float(np.exp(rng.uniform(-0.2, 0.2))) if number else 1.0
                copy = _prepare(
                    change_speed(part, speed), rooms, log_mel, _RECORDED_CODEC_CHANCE, rng
                )
                frame_s = speed * log_mel.settings.hop_samples / SAMPLE_RATE
                yield index, copy._replace(start_s=float(start / SAMPLE_RATE), frame_s=frame_s)

    key = [
        recordings,
        file_stamps(recordings),
        len(rooms),
        training.label_seconds,
        training.sound_seconds,
        seed,
    ]
    stored = _stored("recordings", key, copies, log_mel)
    return [Sound(recordings[index], found) for index, found in stored.items()]


def synthesised_sounds(
    entry: Synthesised, rooms: Sequence[Floats], log_mel: LogMel, seed: int
) -> Sound:
    def copies() -> Iterator[tuple[int, Copy]]:
        rng = np.random.default_rng([seed, *entry.sound.encode()])
        for _ in progress(range(entry.count), f"synthesising {entry.sound}"):
            dry = synthesise(entry.sound, rng, recorded=True)
            yield 0, _prepare(dry, rooms, log_mel, _SYNTHESISED_CODEC_CHANCE, rng)

    key = [entry.count, len(rooms), seed, fingerprint(entry.sound)]
    stored = _stored(entry.sound, key, copies, log_mel)
    return Sound(synthetic_recording(entry), stored[0], entry.share)


def synthetic_recording(entry: Synthesised) -> Recording:
    return Recording(
        Path(entry.sound),
        labels=(entry.label,) if entry.label else (),
        sound=entry.sound,
        kind="background" if entry.background else "event",
        may_contain=entry.may_contain,
    )


def _prepare(
    dry: Floats, rooms: Sequence[Floats], log_mel: LogMel, codec_chance: float, rng: Random
) -> Copy:
    hop = log_mel.settings.hop_samples
    # A sound may begin anywhere in a frame, and the first frame must not hide its edge.
    dry = np.pad(dry, (int(rng.integers(1, hop + 1)), 0))
    wet = np.pad(dry, (0, 2 * hop))
    if rng.random() < 0.55:
        response = (
            rooms[int(rng.integers(len(rooms)))] if rooms and rng.random() < 0.7 else room(rng)
        )
        wet = reverberate(wet, response.astype(np.float32))[: len(dry) + SAMPLE_RATE // 2]
    if rng.random() < 0.12:
        limit = np.abs(wet).max() * log_uniform(rng, 0.1, 0.7)
        wet = np.clip(wet, -limit, limit)
    if rng.random() < codec_chance:
        wet = compressed(wet, choose(rng, {"libopus": 0.7, "aac": 0.3}), int(rng.uniform(1e4, 3e4)))
    elif rng.random() < _TELEPHONE_CHANCE:
        wet = wet * float(log_uniform(rng, 0.05, 1) / np.abs(wet).max())
        narrow = telephone(wet)
        if narrow.std() > 0.3 * wet.std():  # a sound above 4 kHz would leave only its label
            wet = np.pad(narrow, (0, hop))
    power = log_mel.whole_power(wet)
    # The dry sound tells when it happens: the room's ringing is no part of the event.
    energy = frame_power(dry, hop)[: len(power)]
    loud = sounding(energy)
    activity = np.full(len(power), SILENT, np.int8)
    activity[: len(energy)][energy > energy.max() / 3000] = UNSURE
    for start, end in runs(loud, round(_PAUSE_S * SAMPLE_RATE / hop)):
        activity[start:end] = SOUNDING
    return Copy(power / (power[: len(loud)][loud].sum(1).mean() + 1e-20), activity)


def _stored(
    name: str, key: object, copies: Callable[[], Iterable[tuple[int, Copy]]], log_mel: LogMel
) -> dict[int, list[Copy]]:
    def build(folder: Path) -> None:
        index = []
        with (
            (folder / "power").open("wb") as powers,
            (folder / "activity").open("wb") as activities,
        ):
            for owner, copy in copies():
                powers.write(copy.power.astype(np.float32).tobytes())
                activities.write(copy.activity.tobytes())
                index.append((owner, len(copy.power), copy.start_s, copy.frame_s))
        (folder / "index.json").write_bytes(msgspec.json.encode(index))

    folder = cached_folder(f"bank-{name}", [_VERSION, log_mel.settings, key], build)
    index = msgspec.json.decode((folder / "index.json").read_bytes())
    found: dict[int, list[Copy]] = {}
    if index:
        power = np.asarray(np.memmap(folder / "power", np.float32, "r")).reshape(
            -1, log_mel.settings.bands
        )
        activity, start = np.fromfile(folder / "activity", np.int8), 0
        for owner, length, *origin in index:
            rows = slice(start, start + length)
            found.setdefault(owner, []).append(Copy(power[rows], activity[rows], *origin))
            start += length
    return found
