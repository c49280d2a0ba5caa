"""Who may ask: no foreign host name, no other site, and nobody without the password."""

import hmac
import math
import time
from collections.abc import Container
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamsed.errors import UsageError
from streamsed.plumbing.urls import split_url

_MAX_BODY_BYTES = 8192
_FREE_GUESSES = 3
_LONGEST_WAIT_S = 60
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Password:
    """Wrong guesses slow down all logins alike, since an address is easy to change."""

    def __init__(self, password: str) -> None:
        self._password = password.encode(errors="surrogateescape")
        self._wrong, self._open_at = 0, -math.inf

    @property
    def wait_s(self) -> int:
        return math.ceil(max(0.0, self._open_at - time.monotonic()))

    def accepts(self, guess: str) -> bool:
        """Not even the right one while there is a wait."""
        if self.wait_s:
            return False
        if hmac.compare_digest(guess.encode(errors="replace"), self._password):
            self._wrong = 0
            return True
        self._wrong += 1
        if (excess := self._wrong - _FREE_GUESSES) >= 0:
            self._open_at = time.monotonic() + min(2 ** min(excess, 10), _LONGEST_WAIT_S)
        return False


class Access:
    def __init__(
        self, app: ASGIApp, names: Container[str], public: str | None, locked: bool
    ) -> None:
        self._app, self._names, self._public, self._locked = app, names, public, locked

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_guarded)

    def _refusal(self, request: Request) -> Response | None:
        headers, reads = request.headers, request.method in ("GET", "HEAD")
        if not self._is_ours(headers.get("host", ""), request.scope["server"][0]):
            return PlainTextResponse("This is not that host. To use that name, set web.url.", 400)
        own_origins = (self._public, *(f"{s}://{headers['host']}" for s in ("http", "https")))
        foreign = headers.get("sec-fetch-site", "none") not in ("same-origin", "none") or (
            "origin" in headers and headers["origin"] not in own_origins
        )
        path = request.scope["path"]
        has_key = path.startswith("/acknowledge/")  # which is all the proof that it needs
        # A link in a notification comes from another site, and only shows a page.
        if foreign and not has_key and not (reads and headers.get("sec-fetch-dest") == "document"):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or int(length) > _MAX_BODY_BYTES:
            return PlainTextResponse("That is more than any form here sends.", 413)
        is_open = has_key or path == "/login" or path.startswith("/static/")
        if self._locked and not is_open and not request.session.get("known"):
            if reads and "text/html" in headers.get("accept", ""):
                return RedirectResponse(f"/login?next={quote(path)}", 303)
            return PlainTextResponse("Log in first, at /login.", 401)
        return None

    def _is_ours(self, host: str, own_address: str) -> bool:
        """A site can point its own name at this machine, and then counts as the same origin."""
        try:
            name = split_url(f"http://{host}").hostname or ""
        except UsageError:
            return False
        return name == own_address or name in self._names
