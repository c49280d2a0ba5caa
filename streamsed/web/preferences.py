"""What the page keeps between starts."""

import contextlib
import secrets
from pathlib import Path

import msgspec

from streamsed.textfiles import replace_file


class _File(msgspec.Struct):
    version: int = 1
    cookie_key: str = msgspec.field(default_factory=secrets.token_hex)
    clips_in: list[str] = []  # the folders for which clips were switched on at the page


class Preferences:
    def __init__(self, path: Path) -> None:
        self._path = path

    def cookie_key(self) -> str:
        """Kept, so that a phone stays logged in through a restart."""
        stored = self._read()
        with contextlib.suppress(OSError):
            self._write(stored)
        return stored.cookie_key

    def wants_clips(self, folder: Path) -> bool:
        return str(folder) in self._read().clips_in

    def set_clips(self, folder: Path, wanted: bool) -> None:
        stored = self._read()
        stored.clips_in = sorted({*stored.clips_in} - {str(folder)}) + [str(folder)] * wanted
        self._write(stored)

    def _read(self) -> _File:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_File)
        except (OSError, msgspec.DecodeError):
            return _File()

    def _write(self, stored: _File) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(self._path, msgspec.json.encode(stored), private=True)
