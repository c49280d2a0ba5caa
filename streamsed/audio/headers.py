"""What libsndfile passes over in a file's headers: damage, and some metadata."""

import itertools
import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_BYTE_ORDERS = {b"RIFF": "<", b"RIFX": ">", b"FORM": ">"}
_UNKNOWN_LENGTH = 0x7FFF0000  # streamed files claim this or more
_PADDING_BYTES = 1024  # that recorders and taggers leave after the last chunk
_MAX_CHUNKS, _MAX_METADATA_BYTES = 1000, 1 << 20
_OGG_PAGE = struct.Struct("<4s10xII4xB")  # signature, stream, page number, segments


class _Chunk(NamedTuple):
    name: bytes
    start: int
    length: int
    end: int


def is_cut_off(file: BinaryIO) -> bool:
    """Whether a WAV or AIFF file is shorter than it says."""
    head, size = _read(file, 0, 8), os.fstat(file.fileno()).st_size
    if head[:4] not in _BYTE_ORDERS or len(head) < 8:
        return False
    declared: int = struct.unpack(f"{_BYTE_ORDERS[head[:4]]}I", head[4:])[0]
    return size < declared < _UNKNOWN_LENGTH


def holds_more(file: BinaryIO) -> bool:
    """Whether what follows a WAV or AIFF file's samples is more samples, and no chunk or tag."""
    size, chunks = os.fstat(file.fileno()).st_size, _chunks(file)
    if not any(chunk.name in (b"data", b"SSND") for chunk in chunks):
        return False
    following = next(chunks, None)
    if following is None or size - following.start + 8 <= _PADDING_BYTES:
        return False
    is_chunk = re.fullmatch(rb"[A-Za-z0-9_ ]{4}", following.name) and following.end <= size + 1
    return not is_chunk and not following.name.startswith(b"ID3")


def wav_chunk(file: BinaryIO, wanted: bytes) -> bytes:
    """Empty if it has none."""
    for name, start, length, _ in _chunks(file):
        if name == wanted:
            return _read(file, start, min(length, _MAX_METADATA_BYTES))
    return b""


def _chunks(file: BinaryIO) -> Iterator[_Chunk]:
    order, position = _BYTE_ORDERS.get(_read(file, 0, 4)), 12
    for _ in range(_MAX_CHUNKS):
        if order is None or len(header := _read(file, position, 8)) < 8:
            return
        name, length = struct.unpack(f"{order}4sI", header)
        start, position = position + 8, position + 8 + length + length % 2
        yield _Chunk(name, start, length, position)


def is_one_unbroken_ogg_stream(file: BinaryIO) -> bool:
    """False for a chain of streams, and where pages are missing."""
    position, first_stream = 0, None
    for expected in itertools.count():
        header = _read(file, position, _OGG_PAGE.size + 255)
        if len(header) < _OGG_PAGE.size:
            break
        signature, stream, number, segments = _OGG_PAGE.unpack_from(header)
        first_stream = stream if first_stream is None else first_stream
        if (signature, stream, number) != (b"OggS", first_stream, expected):
            return False
        position += _OGG_PAGE.size + segments + sum(header[_OGG_PAGE.size :][:segments])
    return True


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    return os.pread(file.fileno(), count, position)
