"""What the page keeps between starts."""

import contextlib
import secrets
from pathlib import Path

import msgspec

from streamsed.plumbing.files import Stored, read_json_or_new, write_json


class _File(Stored):
    cookie_key: str = msgspec.field(default_factory=secrets.token_hex)
    clips_in: list[str] = []  # the folders for which clips were switched on at the page


class Preferences:
    def __init__(self, path: Path) -> None:
        self._path = path

    def cookie_key(self) -> str:
        """Kept, so that a phone stays logged in through a restart."""
        stored = read_json_or_new(self._path, _File)
        with contextlib.suppress(OSError):
            write_json(self._path, stored)
        return stored.cookie_key

    def wants_clips(self, folder: Path) -> bool:
        return str(folder) in read_json_or_new(self._path, _File).clips_in

    def set_clips(self, folder: Path, wanted: bool) -> None:
        stored = read_json_or_new(self._path, _File)
        stored.clips_in = [other for other in stored.clips_in if other != str(folder)]
        if wanted:
            stored.clips_in.append(str(folder))
        write_json(self._path, stored)
