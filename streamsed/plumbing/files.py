"""Reading text as people save it, and keeping our own small files."""

import logging
import os
import re
import secrets
from pathlib import Path
from typing import TypeVar

import msgspec

from streamsed.errors import StreamsedError

log = logging.getLogger(__name__)


class Stored(msgspec.Struct):
    """The base of a JSON file of ours. The default is the newest version that can be read."""

    version: int = 1


Kind = TypeVar("Kind", bound=Stored)


class UnreadableError(StreamsedError):
    """A file of ours is damaged, or is another program's."""


def read_text(path: Path, max_bytes: int) -> str:
    """A file in UTF-8, UTF-16 or Windows-1252, with its line ends as `\\n`."""
    from bs4 import UnicodeDammit

    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise StreamsedError(f"cannot read {path}: {error.strerror}; check the path") from error
    if len(raw) > max_bytes:
        raise StreamsedError(f"{path} is over {max_bytes >> 20} MB; is it the right file?")
    text = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise StreamsedError(f"{path} is not a text file; save it as UTF-8 text")
    # Ctrl-Z is how old Windows tools end a file.
    return re.sub(r"\r+\n?", "\n", text).lstrip("\ufeff").rstrip("\x1a")


def replace_file(path: Path, content: bytes, private: bool = False) -> None:
    """A crash leaves the old content or the new, and never a part."""
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        draft.touch(0o600 if private else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_json(path: Path, kind: type[Kind]) -> Kind | None:
    """None if there is no such file."""
    try:
        content = path.read_bytes()
        version = msgspec.json.decode(content, type=Stored).version
        newest = next(f.default for f in msgspec.structs.fields(kind) if f.name == "version")
        if version > newest:
            raise StreamsedError(f"{path} was written by a newer streamsed; upgrade to use it")
        return msgspec.json.decode(content, type=kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise UnreadableError(f"{path} cannot be read ({error})") from error


def read_json_or_new(path: Path, kind: type[Kind]) -> Kind:
    """For a file that can be done without: a damaged one is named, and counts as new."""
    try:
        return read_json(path, kind) or kind()
    except UnreadableError as error:
        log.warning("%s, so it is passed over", error)
        return kind()


def write_json(path: Path, value: Stored) -> None:
    """Only its owner can read it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(path, msgspec.json.encode(value), private=True)
