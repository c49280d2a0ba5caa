"""The devices that are signed in, and the phones that are microphones. Both outlast a restart."""

import contextlib
import hashlib
import secrets
import threading
import time
from pathlib import Path

import msgspec

from streamsed.plumbing.files import Stored, read_json_or_new, write_json

LOGIN_S = 365 * 86_400  # nobody wants to type a password while an alarm sounds

_MAX_LOGINS = 100
# The first that a browser's description holds.
_SYSTEMS = ("iPhone", "iPad", "Android", "Windows", "Mac", "Linux")
_BROWSERS = ("Firefox", "Edg", "Chrome", "Safari")


class Login(msgspec.Struct):
    description: str
    made: float
    password_mark: str  # so that changing the password ends it


class _File(Stored):
    logins: dict[str, Login] = {}  # by id
    microphones: dict[str, str] = {}  # the hash of each one's key, by its source


class Devices:
    """Any thread may call this. A change that cannot be written raises OSError."""

    def __init__(self, path: Path, password_mark: str) -> None:
        self._path, self._mark, self._lock = path, password_mark, threading.Lock()
        stored = read_json_or_new(path, _File)
        self.microphones = stored.microphones
        self.logins = {
            key: login
            for key, login in stored.logins.items()
            if login.password_mark == password_mark
        }

    def is_signed_in(self, login: str) -> bool:
        return login in self.logins

    def sign_in(self, user_agent: str) -> str:
        """A full disk must not keep anyone from an alarm, so this lasts in memory in any case."""
        system = next((name for name in _SYSTEMS if name in user_agent), "Another device")
        browser = next((name for name in _BROWSERS if name in user_agent), "")
        description = ", ".join(filter(None, [system, browser.replace("Edg", "Edge")]))
        login = secrets.token_hex(16)
        with self._lock:
            kept = dict(list(self.logins.items())[1 - _MAX_LOGINS :])
            self.logins = kept | {login: Login(description, time.time(), self._mark)}
            with contextlib.suppress(OSError):
                self._write()
        return login

    def sign_out(self, login: str) -> None:
        with self._lock:
            self.logins = {key: each for key, each in self.logins.items() if key != login}
            self._write()

    def add_microphone(self, source: str) -> str:
        """Returns its key. Any earlier one stops working."""
        key = secrets.token_urlsafe(24)
        with self._lock:
            microphones = self.microphones | {source: _hash(key)}
            write_json(self._path, _File(logins=self.logins, microphones=microphones))
            self.microphones = microphones
        return key

    def remove_microphone(self, source: str) -> None:
        with self._lock:
            self.microphones = {name: h for name, h in self.microphones.items() if name != source}
            self._write()

    def source_of(self, key: str) -> str | None:
        given = _hash(key)
        return next((name for name, own in self.microphones.items() if own == given), None)

    def _write(self) -> None:
        write_json(self._path, _File(logins=self.logins, microphones=self.microphones))


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
