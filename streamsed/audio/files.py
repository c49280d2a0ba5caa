"""Decoding audio files in blocks, by their content and not by their name."""

import contextlib
import logging
import os
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile

from streamsed.audio import audiomoth, ffmpeg, headers
from streamsed.audio.conditioning import Gatherer, Loss, RawBlock
from streamsed.errors import StreamsedError, UsageError, some_of
from streamsed.units import SAMPLE_RATE, Floats

log = logging.getLogger(__name__)

_SUFFIXES = (
    ".wav .wave .flac .mp3 .m4a .aac .ogg .oga .opus .webm .mp4 .mkv .mka .mov .avi .3gp .amr "
    ".aif .aiff .aifc .au .caf .w64 .wma .ts .qta"
)
AUDIO_SUFFIXES = frozenset(_SUFFIXES.split())
_PREVIEW_SUFFIXES = (".lrv", ".lrf")  # a camera's small copy of a video, with the same sound
_BLOCK_VALUES = 327_680  # 20 s at 16 kHz mono: about what the engines take at once


def find_audio_files(folder: Path) -> list[Path]:
    return [path for path in _visible_files(folder) if path.suffix.lower() in AUDIO_SUFFIXES]


def _visible_files(folder: Path) -> list[Path]:
    """All under `folder`, without hidden ones such as macOS's `._` companions."""
    return sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


def expand_folders(paths: Iterable[Path]) -> list[Path]:
    """With each folder replaced by its recordings."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        is_audio = {file: _is_audio(file) for file in _visible_files(path)}
        if not any(is_audio.values()):
            raise UsageError(f"{path} holds no audio files; give a folder with recordings")
        if others := [str(file.relative_to(path)) for file in is_audio if not is_audio[file]]:
            log.info("passed over %s in %s, as no recordings", some_of(others), path)
        files += filter(is_audio.get, is_audio)
    return files


def _is_audio(path: Path) -> bool:
    """A file that is named like audio counts in any case, so that its damage is reported."""
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return True
    if path.suffix.lower() in _PREVIEW_SUFFIXES or not path.is_file():
        return False
    import av

    with contextlib.suppress(av.FFmpegError, OSError), ffmpeg.open_file(path) as container:
        return any(each.codec_context and each.sample_rate for each in container.streams.audio)
    return False


def read_file(path: Path, channel: int | None = None) -> Floats:
    """A whole recording as 16 kHz mono."""
    return np.concatenate([np.empty(0, np.float32), *read_blocks(path, channel)])


def read_blocks(path: Path, channel: int | None = None) -> Iterator[Floats]:
    """A recording as blocks of 16 kHz mono. A damaged file gives what it holds, with a warning.

    Holes are filled with silence, so that later times are right.
    """
    try:
        for block in Gatherer(_BLOCK_VALUES, channel).condition(_decode(path)):
            if isinstance(block, Loss):
                for left in range(round(block.seconds * SAMPLE_RATE), 0, -_BLOCK_VALUES):
                    yield np.zeros(min(left, _BLOCK_VALUES), np.float32)
            else:
                yield block
    except OSError as error:
        raise StreamsedError(f"{path}: {error.strerror}; check the path") from error
    except StreamsedError as error:
        raise StreamsedError(f"{path}: {error}") from error


def _decode(path: Path) -> Iterator[RawBlock | Loss]:
    with path.open("rb") as file:
        if not file.seekable():
            raise StreamsedError("this is a pipe; send raw PCM to `streamsed listen -` instead")
        if not (signature := file.read(4)):
            raise StreamsedError("the file is empty; record or copy it again")
        cut_off, holds_more = headers.is_cut_off(file), headers.holds_more(file)
        # libsndfile reads these faster than FFmpeg, and loads in a fraction of the time.
        simple = signature in (b"RIFF", b"RIFX", b"RF64", b"FORM", b".snd") or (
            signature == b"OggS" and headers.is_one_unbroken_ogg_stream(file)
        )
    read_on = holds_more and signature != b"FORM"
    sound = None
    if simple and not read_on:
        with contextlib.suppress(soundfile.LibsndfileError):
            sound = soundfile.SoundFile(os.fsencode(path))
    if sound is not None and not sound.frames:  # a recorder that died before it wrote the length
        sound.close()
        sound = None
    damaged = False
    if sound is None:
        damaged = yield from _decode_with_ffmpeg(path, read_on)
    elif (sound.subtype, sound.channels) == ("PCM_16", 1) and audiomoth.is_triggered(
        path.name, sound.comment
    ):
        yield from audiomoth.expanded(_decode_with_libsndfile(sound))
    else:
        damaged = yield from _decode_with_libsndfile(sound)
    if holds_more:
        outcome = "used all of it" if read_on else "the rest was left out, so repair its header"
        log.warning("%s holds more than its header says; %s", path, outcome)
    elif damaged or cut_off:
        log.warning("%s is cut off or damaged; used what it holds", path)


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


def _decode_with_ffmpeg(path: Path, past_length: bool) -> Generator[RawBlock | Loss, None, bool]:
    """Returns whether something was missing."""
    import av

    options = {"ignore_length": "1"} if past_length else {}
    decoded_s, declared_s, damaged, holes = 0.0, 0.0, False, ffmpeg.HoleFinder(adds_up=True)
    try:
        with ffmpeg.open_file(path, **options) as container:
            stream = ffmpeg.sound_track(
                container, "choose a file with audio", "convert it to WAV or FLAC"
            )
            if stream.duration and stream.time_base:
                declared_s = float(stream.duration * stream.time_base)
            elif container.duration and not container.streams.video:
                declared_s = container.duration / av.time_base
            for packet in ffmpeg.packets(container, stream):
                damaged |= (frames := ffmpeg.decoded(packet)) is None
                for frame in frames or ():
                    if missing_s := holes.missing_s(frame):
                        damaged = True
                        yield Loss(missing_s)
                    decoded_s += frame.samples / frame.sample_rate
                    yield ffmpeg.frame_samples(frame)
    except (av.FFmpegError, OSError):
        damaged = True
    if not decoded_s:
        raise StreamsedError("it holds no audio that can be decoded; convert it to WAV or FLAC")
    return damaged or decoded_s < 0.98 * declared_s - 0.5
