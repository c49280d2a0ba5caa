"""Decoding audio files in blocks, by their content and not by their name."""

import contextlib
import logging
import os
import struct
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from streamsed.audio.conditioning import Conditioner, Floats
from streamsed.errors import StreamsedError, UsageError

log = logging.getLogger(__name__)

_SUFFIXES = (
    ".wav .wave .flac .mp3 .m4a .aac .ogg .oga .opus .webm .mp4 .mkv .mka .mov .avi .3gp .amr "
    ".aif .aiff .aifc .au .caf .w64 .wma"
)
AUDIO_SUFFIXES = frozenset(_SUFFIXES.split())
# Playlists and concat scripts are left out: they would have FFmpeg open other files and URLs.
CONTAINERS = "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,au,caf,amr,avi,asf,mpegts"
_BLOCK_VALUES = 81_920  # 5 s at 16 kHz mono: about what the engines take at once

RawBlock = tuple[np.ndarray, int]  # samples [sample, channel], and their rate


def find_audio_files(folder: Path) -> list[Path]:
    """The recordings under `folder`, without hidden files such as macOS's `._` companions."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in AUDIO_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


def expand_folders(paths: Iterable[Path]) -> list[Path]:
    """With each folder replaced by its recordings."""
    files = []
    for path in paths:
        found = find_audio_files(path) if path.is_dir() else [path]
        if not found:
            raise UsageError(
                f"{path} holds no audio files; name any with unusual extensions yourself"
            )
        files += found
    return files


def read_file(path: Path, channel: int | None = None) -> Floats:
    """A whole recording as 16 kHz mono."""
    return np.concatenate([np.empty(0, np.float32), *read_blocks(path, channel)])


def read_blocks(path: Path, channel: int | None = None) -> Iterator[Floats]:
    """A recording as blocks of 16 kHz mono. A cut-off file gives what it holds, with a warning."""
    try:
        yield from condition(_decode(path), channel)
    except OSError as error:
        raise StreamsedError(f"{path}: {error.strerror}; check the path") from error
    except StreamsedError as error:
        raise StreamsedError(f"{path}: {error}") from error


def condition(blocks: Iterable[RawBlock], channel: int | None) -> Iterator[Floats]:
    """Convert blocks whose rate and channels may change midway, as a broadcast's do."""
    conditioner = None
    for samples, rate in blocks:
        if not conditioner or (conditioner.sample_rate, conditioner.channels) != (
            rate,
            samples.shape[1],
        ):
            if conditioner:
                yield conditioner.flush()
            conditioner = Conditioner(rate, samples.shape[1], channel)
        yield conditioner.push(samples)
    if conditioner:
        yield conditioner.flush()


def _decode(path: Path) -> Iterator[RawBlock]:
    with path.open("rb") as file:
        if not file.seekable():
            raise StreamsedError("this is a pipe; send raw PCM to `streamsed listen -` instead")
        head = file.read(16)
        size = os.fstat(file.fileno()).st_size
    if not head:
        raise StreamsedError("the file is empty; record or copy it again")
    sound = None
    # libsndfile reads these faster than FFmpeg, and loads in a fraction of the time.
    if head.startswith((b"RIFF", b"RIFX", b"RF64", b"FORM", b".snd", b"OggS")):
        with contextlib.suppress(soundfile.LibsndfileError):
            sound = soundfile.SoundFile(os.fsencode(path))
    if sound is not None and not sound.frames:  # a recorder that died before it wrote the length
        sound.close()
        sound = None
    damaged = yield from (
        _decode_with_ffmpeg(path) if sound is None else _decode_with_libsndfile(sound)
    )
    if damaged or _is_cut_off(head, size):
        log.warning("%s is cut off or damaged; used what it holds", path)


def _is_cut_off(head: bytes, size: int) -> bool:
    order = {b"RIFF": "<", b"RIFX": ">", b"FORM": ">"}.get(head[:4])
    if order is None or len(head) < 8:
        return False
    declared: int = struct.unpack(f"{order}I", head[4:8])[0]
    unknown_length = 0x7FFF0000  # streamed files claim the largest size
    return size < declared < unknown_length


def _decode_with_libsndfile(sound: soundfile.SoundFile) -> Generator[RawBlock, None, bool]:
    """Returns whether something was missing."""
    with sound:
        read_count, kind = 0, "int16" if sound.subtype == "PCM_16" else "float32"
        with contextlib.suppress(soundfile.LibsndfileError):
            while len(block := sound.read(_BLOCK_VALUES // sound.channels, kind, always_2d=True)):
                read_count += len(block)
                yield block, sound.samplerate
        if not read_count:
            raise StreamsedError("its audio is damaged; record or copy it again")
        return read_count < sound.frames or "lacks an end-of-stream" in sound.extra_info


def _decode_with_ffmpeg(path: Path) -> Generator[RawBlock, None, bool]:
    """Returns whether something was missing."""
    import av

    options = {"protocol_whitelist": "file", "format_whitelist": CONTAINERS}
    decoded_s, declared_s, damaged = 0.0, 0.0, False
    try:
        # As a file object, so that FFmpeg sees neither a protocol nor an extension in the name.
        with (
            open(os.open(path, os.O_RDONLY), "rb") as file,
            av.open(file, "r", options=options, metadata_errors="ignore") as container,
        ):
            if not container.streams.audio:
                raise StreamsedError("it has no sound track; choose a file with audio")
            stream = container.streams.audio[0]
            if stream.duration and stream.time_base:
                declared_s = float(stream.duration * stream.time_base)
            elif container.duration and not container.streams.video:
                declared_s = container.duration / av.time_base
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    damaged = True
                    continue
                for samples, rate in map(frame_samples, frames):
                    decoded_s += len(samples) / rate
                    yield samples, rate
    except (av.FFmpegError, OSError):
        damaged = True
    if not decoded_s:
        raise StreamsedError("it holds no audio that can be decoded; convert it to WAV or FLAC")
    return damaged or decoded_s < 0.98 * declared_s - 0.5


def frame_samples(frame: Any) -> RawBlock:
    """A PyAV audio frame as [sample, channel]. FFmpeg's own mix-down is 3 dB too loud."""
    if frame.format.name.startswith("s64"):
        raise StreamsedError("its samples are 64-bit integers; convert it to 32 bits or fewer")
    array = frame.to_ndarray()
    shaped = array.T if frame.format.is_planar else array.reshape(frame.samples, -1)
    return shaped, frame.sample_rate
