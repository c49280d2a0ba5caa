"""What all routes share: templates, forms, and the page for a mistake."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any

import jinja2
import soundfile
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from streamsed.config.hours import local_time, spoken_duration
from streamsed.errors import StreamsedError
from streamsed.messages import iso_time, unix_time
from streamsed.plumbing.names import sound_in_rooms, spoken
from streamsed.store.clips import MISSED_S
from streamsed.web.actions import ORDINARY_S, Actions, Form

PROBLEMS = (HTTPException, StreamsedError, OSError, soundfile.SoundFileError)

_OWN_PATH = re.compile(r"/(\w[\w/]*)?(\?[\w%&=.+~:-]*)?", re.ASCII)

Act = Callable[[Request, Form], str | None]  # it may say where to go next


class Renderer:
    def __init__(self, actions: Actions, is_temporary: bool) -> None:
        self._actions, self._is_temporary = actions, is_temporary
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("streamsed.web"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {
            "spoken": self._spoken,
            "inline": lambda label: self._title(label) or spoken(label).lower(),
            "clock": self._clock,
            "iso": iso_time,
            "unix": unix_time,
            "what": lambda incident: sound_in_rooms(self._spoken(incident.label), incident.sources),
            "duration": spoken_duration,
        }

    def open_page(self, name: str, code: int = 200, **own: Any) -> HTMLResponse:
        """One that needs no login, and so shows nothing of the home."""
        return HTMLResponse(self._templates.get_template(f"{name}.html").render(own), code)

    def page(self, request: Request, name: str, **own: Any) -> Response:
        control, timeline = self._actions.control, self._actions.timeline
        return self.open_page(
            name,
            **own,
            page=name,
            here=own_path(path_and_query(request)),
            control=control,
            statuses=timeline.statuses.copy(),
            overview=control.alerts.overview,
            labels=cache(self._actions.known_labels),  # it reads every review; the wall needs none
            urgent=control.settings.model.spec.urgent,
            clips=self._actions.clips,
            clip_settings=control.settings.config.clips,
            stored=self._actions.stored,
            is_temporary=self._is_temporary,
            missed_s=MISSED_S,
            ordinary_s=ORDINARY_S,
        )

    def problem(self, request: Request, error: Exception) -> Response:
        code, text = 400, str(error)
        if isinstance(error, HTTPException):
            code, text = error.status_code, error.detail
        elif isinstance(error, OSError | soundfile.SoundFileError):
            code, text = 500, "A file cannot be read or written; check the disk's free space."
            text = f"Nothing was saved. {text}" if request.method == "POST" else text
        return self.open_page("problem", code, text=text)

    def _title(self, label: str) -> str | None:
        spec = self._actions.control.settings.model.spec
        return (spec.titles if label in spec.names else self._actions.titles()).get(label)

    def _spoken(self, label: str) -> str:
        return self._title(label) or spoken(label)

    def _clock(self, unix_s: float) -> str:
        zone = self._actions.control.settings.config.zone
        then, now = local_time(unix_s, zone), local_time(time.time(), zone)
        day = f"{then:%a} {then.day} {then:%b}" + ("" if then.year == now.year else f" {then.year}")
        return f"{'Today' if then.date() == now.date() else day}, {then:%H:%M:%S}"


def posted(act: Act) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        form = await form_of(request)
        target = await run_in_threadpool(act, request, form)
        return RedirectResponse(target or own_path(form.get("next", "")), 303)

    return respond


async def form_of(request: Request) -> Mapping[str, str]:
    async with request.form(max_files=0) as form:
        return {name: str(value) for name, value in form.items()}


def path_and_query(request: Request) -> str:
    return request.url.path + (f"?{request.url.query}" if request.url.query else "")


def own_path(target: str) -> str:
    """A link must not be able to send someone on to another site."""
    return target if _OWN_PATH.fullmatch(target) else "/"
