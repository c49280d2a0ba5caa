"""Who may ask: no foreign host name, no other site, and nobody without the password."""

import hmac
import ipaddress
import math
import time
from collections.abc import Callable
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamsed.audio.sources.browser import MAX_PIECE_BYTES
from streamsed.errors import UsageError
from streamsed.plumbing.urls import split_url
from streamsed.web.address import Address
from streamsed.web.devices import LOGIN_S, Devices
from streamsed.web.rendering import path_and_query

_MAX_BODY_BYTES = 8192
# Microphones and walls have keys of their own, which their routes check.
_OPEN_PATHS: tuple[str, ...] = ("/login", "/microphone", "/microphone/room", "/microphone/audio")
_OPEN_PATHS += ("/wall", "/wall/acknowledge")
_UNLOCKED_S = 3600  # a login lasts a year, and may be on a tablet in the hall
_FREE_GUESSES = 3
_LONGEST_WAIT_S = 60
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; form-action 'self'; frame-ancestors 'self'; "
    "base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Password:
    """Wrong guesses slow down all logins alike, since an address is easy to change."""

    def __init__(self, present: Callable[[], str]) -> None:
        self.present = present  # empty if there is none
        self._wrong, self._open_at = 0, -math.inf

    @property
    def wait_s(self) -> int:
        return math.ceil(max(0.0, self._open_at - time.monotonic()))

    def accepts(self, guess: str) -> bool:
        """Not even the right one while there is a wait."""
        if self.wait_s:
            return False
        right = self.present().encode(errors="surrogateescape")
        if hmac.compare_digest(guess.encode(errors="replace"), right):
            self._wrong = 0
            return True
        self._wrong += 1
        if (excess := self._wrong - _FREE_GUESSES) >= 0:
            self._open_at = time.monotonic() + min(2 ** min(excess, 10), _LONGEST_WAIT_S)
        return False


def may_look(request: Request) -> bool:
    """Whether it is signed in, or need not be."""
    return bool(request.scope["may_look"])


def may_change_settings(request: Request) -> bool:
    return may_look(request) and 0 <= time.time() - request.session.get("unlocked", 0) < _UNLOCKED_S


def unlock_settings(request: Request) -> None:
    request.session["unlocked"] = int(time.time())


def lock_settings(request: Request) -> None:
    request.session.pop("unlocked", None)


class Access:
    """With a password, only those that are signed in may see anything of the home."""

    def __init__(
        self, app: ASGIApp, address: Address, devices: Devices, password: Password
    ) -> None:
        self._app, self._address, self._devices = app, address, devices
        self._present_password = password.present
        self._use_password()

    def _use_password(self) -> None:
        self._password, devices = self._present_password(), self._devices
        key, is_secure = devices.use_password(self._password), self._address.has_tls
        self._sessions = SessionMiddleware(
            self._guard, key, devices.cookie_name, LOGIN_S, https_only=is_secure
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._present_password() != self._password:
            self._use_password()
        await self._sessions(scope, receive, send)

    async def _guard(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["may_look"] = (
            not self._password or scope["session"].get("login") in self._devices.logins
        )

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_guarded)

    def _refusal(self, request: Request) -> Response | None:
        headers, reads = request.headers, request.method in ("GET", "HEAD")
        if not self._is_ours(headers.get("host", "")):
            return PlainTextResponse("This is not that host. To use that name, set web.url.", 400)
        path = request.scope["path"]
        has_key = path.startswith("/acknowledge/")  # which is all the proof that it needs
        is_public = has_key or path.startswith(("/static/", "/trust"))
        if self._address.has_tls and request.url.scheme == "http" and not is_public:
            return RedirectResponse(request.url.replace(scheme="https"), 307)
        # A link in a notification comes from another site, and only shows a page.
        is_link = reads and headers.get("sec-fetch-dest") == "document"
        if self._is_foreign(headers) and not has_key and not is_link:
            return PlainTextResponse("Requests from other sites are refused.", 403)
        most_bytes = MAX_PIECE_BYTES if path == "/microphone/audio" else _MAX_BODY_BYTES
        if "transfer-encoding" in headers or int(headers.get("content-length", "0")) > most_bytes:
            return PlainTextResponse("That is more than any page here sends.", 413)
        if may_look(request) or is_public or path in _OPEN_PATHS:
            return None
        if reads and "text/html" in headers.get("accept", ""):
            return RedirectResponse(f"/login?next={quote(path_and_query(request))}", 303)
        return PlainTextResponse("Sign in first, at /login.", 401)

    def _is_foreign(self, headers: Headers) -> bool:
        own = (self._address.public, *(f"{s}://{headers['host']}" for s in ("http", "https")))
        return headers.get("sec-fetch-site", "none") not in ("same-origin", "none") or (
            "origin" in headers and headers["origin"] not in own
        )

    def _is_ours(self, host: str) -> bool:
        """A site can point its own name at this machine, and then counts as the same origin.

        It cannot do that with a number, which may be that of a container's host.
        """
        try:
            name = split_url(f"http://{host}").hostname or ""
            return name in self._address.names or bool(ipaddress.ip_address(name))
        except (UsageError, ValueError):
            return False
