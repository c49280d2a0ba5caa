"""What files and streams share of FFmpeg, through any supported version of PyAV."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from streamsed.audio.conditioning import RawBlock
from streamsed.errors import StreamsedError

# Playlists and concat scripts are left out: they would have FFmpeg open other files and URLs.
CONTAINERS = "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,au,caf,amr,avi,asf,mpegts"

_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "flt": "f4", "dbl": "f8"}
_SHORTEST_HOLE_S = 0.25  # less is a muxer's rounding
_LONGEST_HOLE_S = 3600  # more is a clock that was set, or two recordings that were joined


def open_container(source: Any, **settings: Any) -> Any:
    import av

    if int(av.__version__.partition(".")[0]) < 19:  # later ones take any tag, and not this setting
        settings["metadata_errors"] = "ignore"
    return av.open(source, "r", **settings)


@contextlib.contextmanager
def open_file(path: Path, **options: str) -> Iterator[Any]:
    """As a file object, so that FFmpeg sees neither a protocol nor an extension in the name."""
    options |= {"protocol_whitelist": "file", "format_whitelist": CONTAINERS}
    with (
        open(os.open(path, os.O_RDONLY), "rb") as file,
        open_container(file, options=options) as container,
    ):
        yield container


def sound_track(container: Any, cure_for_none: str, cure_for_codec: str) -> Any:
    """The first that can be decoded."""
    if not container.streams.audio:
        raise StreamsedError(f"it has no sound track; {cure_for_none}")
    for stream in container.streams.audio:
        if stream.codec_context is not None:
            return stream
    raise StreamsedError(f"its audio codec cannot be decoded; {cure_for_codec}")


def decoded(packet: Any) -> list[Any] | None:
    """Its frames, or None if it is damaged. A decoder may give any error for that."""
    import av

    try:
        return list(packet.decode())
    except av.FFmpegError:
        return None


def packets(container: Any, *streams: Any) -> Iterator[Any]:
    # PyAV 18 raises this in place of ending, if an MPEG-TS stream has gained a track.
    with contextlib.suppress(IndexError):
        yield from container.demux(*streams)


def frame_samples(frame: Any) -> RawBlock:
    """A PyAV audio frame as [sample, channel]. FFmpeg's own mix-down is 3 dB too loud."""
    sample_type = _SAMPLE_TYPES.get(frame.format.name.removesuffix("p"))
    if sample_type is None:
        raise StreamsedError("its samples are 64-bit integers; convert it to 32 bits or fewer")
    # For a small frame, `to_ndarray` costs more than decoding it did.
    planes, count = frame.planes, frame.samples
    if len(planes) > 1:
        by_channel = np.array([np.frombuffer(plane, sample_type, count) for plane in planes])
        return by_channel.T, frame.sample_rate
    shape = count, frame.layout.nb_channels
    return np.ndarray(shape, sample_type, planes[0]), frame.sample_rate


class HoleFinder:
    """Compares frames' timestamps with the audio that came before them."""

    def __init__(self, adds_up: bool) -> None:
        """With `adds_up`, many small losses make a hole too."""
        self._adds_up = adds_up
        self._due_s: float | None = None

    def missing_s(self, frame: Any) -> float:
        """How much is missing before this frame."""
        stamp_s: float | None = frame.time
        late_s = 0.0 if stamp_s is None or self._due_s is None else stamp_s - self._due_s
        if self._due_s is None or not self._adds_up or abs(late_s) >= _SHORTEST_HOLE_S:
            self._due_s = stamp_s
        if self._due_s is not None:
            self._due_s += frame.samples / frame.sample_rate
        return late_s if _SHORTEST_HOLE_S <= late_s <= _LONGEST_HOLE_S else 0.0
