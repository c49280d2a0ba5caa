"""Phones as sources: joining, sending audio, and being removed."""

from dataclasses import replace
from urllib.parse import quote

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
from streamsed.daemon.daemon import Daemon
from streamsed.errors import UsageError
from streamsed.plumbing.names import room_name
from streamsed.web.access import lock_settings
from streamsed.web.actions import Form
from streamsed.web.devices import Devices, new_key
from streamsed.web.rendering import Renderer, form_of, posted

_REMOVED = "This microphone has been removed or replaced."


class Microphones:
    def __init__(self, daemon: Daemon, devices: Devices) -> None:
        self._daemon, self._devices = daemon, devices

    def routes(self, renderer: Renderer) -> list[BaseRoute]:
        return [
            Route("/microphone", lambda _: renderer.open_page("microphone")),
            Route("/microphone/join", self._join, methods=["POST"]),
            Route("/microphone/room", self._room),
            Route("/microphone/audio", self._audio, methods=["POST"]),
            Route("/microphone/remove", posted(self._remove), methods=["POST"]),
        ]

    @property
    def browsers(self) -> dict[str, Browser]:
        sources = {name: each.source for name, each in self._daemon.sources.items()}
        return {name: source for name, source in sources.items() if isinstance(source, Browser)}

    async def _join(self, request: Request) -> Response:
        # It writes to the disk, which must not hold up the other phones' audio.
        typed, key = (await form_of(request)).get("room", ""), new_key()
        response = JSONResponse(
            {"room": await run_in_threadpool(self._add, typed, key), "key": key}
        )
        self._devices.put_key(request, response, "microphones", key)
        lock_settings(request)  # it will lie about, unlocked
        return response

    def _add(self, typed: str, key: str) -> str:
        with self._daemon.changing() as settings:
            name, known = room_name(typed), {each.casefold(): each for each in self._daemon.sources}
            self._check_is_free(name := known.get(name.casefold(), name))
            joined = replace(settings, phones=list(dict.fromkeys([*settings.phones, name])))
            self._daemon.apply(joined, lambda: self._devices.give_key("microphones", name, key))
        return name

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

    def _room(self, request: Request) -> Response:
        """Which microphone this device is, if any. That renews its cookie."""
        response = JSONResponse(room := self._devices.name_of(request, "microphones"))
        if room:
            self._devices.renew_key(request, response, "microphones")
        return response

    async def _audio(self, request: Request) -> Response:
        room = self._devices.name_of(request, "microphones") or ""
        source = self._daemon.sources.get(room)
        if source is None or not isinstance(source.source, Browser):
            # A room that is being renamed has its key a moment before it is a source.
            return PlainTextResponse(_REMOVED, 503 if room else 403)
        try:
            run, rate, first = (
                int(request.query_params[name]) for name in ("run", "rate", "first")
            )
            source.source.put(run, rate, first, await request.body())
        except (KeyError, ValueError, ClientDisconnect):
            return PlainTextResponse("Give run, rate and first as whole numbers.", 400)
        except SupersededError as error:
            return PlainTextResponse(str(error), 409)
        except TooFastError as error:
            return PlainTextResponse(str(error), 429)
        headers = {"Streamsed-Room": quote(room), "Streamsed-State": source.state[0]}
        return Response(status_code=204, headers=headers)

    def _remove(self, _: Request, form: Form) -> None:
        """One that the configuration names stays a source, and waits for another phone."""
        with self._daemon.changing() as settings:
            if (name := form.get("source", "")) not in self.browsers:
                raise HTTPException(404, "There is no such microphone. It may have been removed.")
            without = replace(settings, phones=[each for each in settings.phones if each != name])
            self._daemon.apply(without, lambda: self._devices.rename("microphones", name, None))
