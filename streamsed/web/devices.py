"""The devices that are signed in, are microphones or are wall displays. All outlast a restart."""

import contextlib
import hashlib
import hmac
import secrets
import threading
import time
from pathlib import Path
from typing import Any, Literal

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from streamsed.config.paths import data_folder
from streamsed.plumbing.files import Stored, read_json_or_new, write_json
from streamsed.store.identity import Identity

LOGIN_S = 365 * 86_400  # nobody wants to type a password while an alarm sounds

_MAX_LOGINS = 100
# The first that a browser's description holds.
_SYSTEMS = ("iPhone", "iPad", "Android", "Windows", "Mac", "Linux")
_BROWSERS = ("Firefox", "Edg", "Chrome", "Safari")

Role = Literal["microphones", "walls"]


class Login(msgspec.Struct):
    description: str
    made: float
    password_mark: str  # so that changing the password ends it


class _File(Stored):
    version: int = 2
    cookie_name: str = ""  # cookies ignore ports, so each daemon has its own
    cookie_key: str = ""
    logins: dict[str, Login] = {}  # by id
    microphones: dict[str, str] = {}  # the hash of each one's key, by its source
    walls: dict[str, str] = {}  # likewise, by its name


class _EarlierPreferences(Stored):
    cookie_key: str = ""
    clips_in: list[str] = []  # the folders for which clips were switched on at the page


def open_devices(identity: Identity | None, port: int, clips: Path) -> "Devices":
    """A replay's are not stored. Earlier releases had `page.json`, and a file for each port."""
    if identity is None:
        return Devices(
            None, _File(cookie_name=f"streamsed-replay{port}", cookie_key=secrets.token_hex())
        )
    earlier_file = data_folder() / "page.json"
    earlier = read_json_or_new(earlier_file, _EarlierPreferences)
    with contextlib.suppress(OSError):
        if str(clips) in earlier.clips_in:
            identity.keep(keeps_clips=True)
            earlier.clips_in.remove(str(clips))
            write_json(earlier_file, earlier)
    path = identity.take_over(data_folder() / f"devices-{port}.json", "devices.json")
    stored = read_json_or_new(path, _File)
    if stored.version == 1:
        stored.version = 2
        stored.cookie_name = f"streamsed{port}"
        stored.cookie_key = earlier.cookie_key
    stored.cookie_name = stored.cookie_name or f"streamsed-{identity.record.id[:8]}"
    stored.cookie_key = stored.cookie_key or secrets.token_hex()
    with contextlib.suppress(OSError):
        write_json(path, stored)
    return Devices(path, stored)


class Devices:
    """Any thread may call this. A change that cannot be written raises OSError."""

    def __init__(self, path: Path | None, stored: _File) -> None:
        self._path, self._stored, self._lock = path, stored, threading.RLock()
        self.cookie_name, self._mark = stored.cookie_name, ""

    @property
    def logins(self) -> dict[str, Login]:
        return self._stored.logins

    def names(self, role: Role) -> list[str]:
        return [*getattr(self._stored, role)]

    def use_password(self, password: str) -> str:
        """Returns the key that signs the logins' cookies. A new password signs everyone out."""
        key = hashlib.sha256(f"{self._stored.cookie_key}{password!a}".encode()).hexdigest()
        self._mark = hmac.new(key.encode(), b"login", "sha256").hexdigest()[:4]
        with self._lock, contextlib.suppress(OSError):
            logins = {
                k: each for k, each in self.logins.items() if each.password_mark == self._mark
            }
            if logins != self.logins:
                self._set_logins(logins)
        return key

    def sign_in(self, user_agent: str) -> str:
        """A full disk must not keep anyone from an alarm, so this lasts in memory in any case."""
        system = next((name for name in _SYSTEMS if name in user_agent), "Another device")
        browser = next((name for name in _BROWSERS if name in user_agent), "")
        description = ", ".join(filter(None, [system, browser.replace("Edg", "Edge")]))
        login = secrets.token_hex(16)
        with self._lock, contextlib.suppress(OSError):
            kept = dict(list(self.logins.items())[1 - _MAX_LOGINS :])
            self._set_logins(kept | {login: Login(description, time.time(), self._mark)})
        return login

    def sign_out(self, login: str) -> None:
        with self._lock:
            self._set_logins({key: each for key, each in self.logins.items() if key != login})

    def give_key(self, role: Role, name: str, key: str) -> None:
        """Any earlier one of that name stops working."""
        with self._lock:
            self._store(**{role: getattr(self._stored, role) | {name: _hash(key)}})

    def rename(self, role: Role, old: str, new: str | None) -> None:
        """Without a `new` name, it is removed."""
        with self._lock:
            hashes = dict(getattr(self._stored, role))
            if (own := hashes.pop(old, None)) is not None:
                self._store(**{role: hashes | ({new: own} if new else {})})

    def _key_in(self, request: Request, role: Role) -> str:
        bearer = request.headers.get("authorization", "").partition("Bearer ")[2]
        return bearer or request.cookies.get(f"{self.cookie_name}-{role}", "")

    def name_of(self, request: Request, role: Role) -> str | None:
        """Of the microphone or the wall whose key the request has."""
        given = _hash(self._key_in(request, role))
        return next(
            (name for name, own in getattr(self._stored, role).items() if own == given), None
        )

    def put_key(self, request: Request, response: Response, role: Role, key: str) -> None:
        """Safari deletes what a script stores after some days, but keeps a server's cookie."""
        is_secure = request.url.scheme == "https"
        response.set_cookie(
            f"{self.cookie_name}-{role}", key, LOGIN_S, secure=is_secure, httponly=True
        )

    def renew_key(self, request: Request, response: Response, role: Role) -> None:
        self.put_key(request, response, role, self._key_in(request, role))

    def _set_logins(self, logins: dict[str, Login]) -> None:
        self._stored.logins = logins
        self._store()

    def _store(self, **fields: Any) -> None:
        stored = msgspec.structs.replace(self._stored, **fields)
        if self._path:
            write_json(self._path, stored)
        self._stored = stored


def new_key() -> str:
    return secrets.token_urlsafe(24)


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
