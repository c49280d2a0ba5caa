"""Phones as sources: joining, sending audio, and being removed."""

import threading

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from streamsed.audio.sources.browser import (
    INPUT,
    MAX_BROWSERS,
    Browser,
    SupersededError,
    TooFastError,
)
from streamsed.audio.sources.choice import browser_source
from streamsed.daemon.daemon import Daemon
from streamsed.errors import UsageError
from streamsed.plumbing.names import check_name
from streamsed.web.actions import Form
from streamsed.web.devices import Devices
from streamsed.web.rendering import Renderer, form_of, posted


class Microphones:
    def __init__(self, daemon: Daemon, devices: Devices) -> None:
        self._daemon, self._devices, self._lock = daemon, devices, threading.Lock()

    def routes(self, renderer: Renderer) -> list[BaseRoute]:
        return [
            Route("/microphone", lambda _: renderer.open_page("microphone")),
            Route("/microphone/join", self._join, methods=["POST"]),
            Route("/microphone/audio", self._audio, methods=["POST"]),
            Route("/microphone/remove", posted(self._remove), methods=["POST"]),
        ]

    @property
    def browsers(self) -> dict[str, Browser]:
        sources = self._daemon.sources
        return {name: source for name, source in sources.items() if isinstance(source, Browser)}

    def is_configured(self, name: str) -> bool:
        return name in self._daemon.settings.config.sources

    async def _join(self, request: Request) -> Response:
        # It writes to the disk, which must not hold up the other phones' audio.
        return await run_in_threadpool(self._add, (await form_of(request)).get("room", ""))

    def _add(self, room: str) -> Response:
        typed = " ".join(room.replace("\u2019", "'").split())
        if not typed:
            raise UsageError("Say which room this phone is in.")
        known = {name.casefold(): name for name in self._daemon.sources}
        name = known.get(typed.casefold()) or check_name("room", typed)
        with self._lock:
            self._check_is_free(name)
            key = self._devices.add_microphone(name)
            if name not in self._daemon.sources:
                self._daemon.add_source(browser_source(name))
        return JSONResponse({"room": name, "key": key})

    def _check_is_free(self, name: str) -> None:
        """A room whose phone has stopped can be given to another."""
        browsers, configured = self.browsers, self._daemon.settings.config.sources.get(name)
        if not self._daemon.live:
            raise UsageError("This is a replay. Only `streamsed listen` takes microphones.")
        if name in browsers:
            if browsers[name].is_sending:
                raise UsageError(f"Another phone is listening in {name}. Choose another name.")
        elif name in self._daemon.sources or (configured and configured.input != INPUT):
            raise UsageError(f"{name} is another source's name. Choose another.")
        elif len(browsers) >= MAX_BROWSERS:
            raise UsageError(f"There are {MAX_BROWSERS} phones already. Remove one under Devices.")

    async def _audio(self, request: Request) -> Response:
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        if (browser := self.browsers.get(self._devices.source_of(key) or "")) is None:
            return PlainTextResponse("This microphone has been removed or replaced.", 403)
        try:
            run, rate, first = (
                int(request.query_params[name]) for name in ("run", "rate", "first")
            )
            browser.put(run, rate, first, await request.body())
        except (KeyError, ValueError, ClientDisconnect):
            return PlainTextResponse("Give run, rate and first as whole numbers.", 400)
        except SupersededError as error:
            return PlainTextResponse(str(error), 409)
        except TooFastError as error:
            return PlainTextResponse(str(error), 429)
        return Response(status_code=204)

    def _remove(self, _: Request, form: Form) -> None:
        """One that the configuration names stays a source, and waits for another phone."""
        with self._lock:
            if (name := form.get("source", "")) not in self.browsers:
                raise HTTPException(404, "There is no such microphone. It may have been removed.")
            self._devices.remove_microphone(name)
            if not self.is_configured(name):
                self._daemon.remove_source(name)
