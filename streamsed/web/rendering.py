"""What all routes share: templates, forms, and the page for a mistake."""

import hashlib
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any
from urllib.parse import urlencode

import jinja2
import soundfile
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from streamsed.config.hours import local_time, spoken_duration
from streamsed.errors import StreamsedError
from streamsed.messages import Incident, iso_time, unix_time
from streamsed.plumbing.names import DRILL_HEADLINE, sound_in_rooms, spoken
from streamsed.store.clips import MISSED_S
from streamsed.web.actions import ORDINARY_S, Actions, Form

PROBLEMS = (HTTPException, StreamsedError, OSError, soundfile.SoundFileError)

_OWN_PATH = re.compile(r"/(\w[\w/]*)?(\?[\w%&=.+~:-]*)?", re.ASCII)

Act = Callable[[Request, Form], Response | str | None]  # it may say where to go next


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
            "what": self._what,
            "duration": spoken_duration,
            "answerer": lambda by: actions.daemon.alerts.context.answerer(by),
            "revision": revision_of,
        }
        self._templates.globals["link_to"] = link_to

    def open_page(self, template: str, code: int = 200, **own: Any) -> HTMLResponse:
        """One that needs no login, and so shows nothing of the home."""
        return HTMLResponse(self._templates.get_template(f"{template}.html").render(own), code)

    def page(self, request: Request, template: str, **own: Any) -> Response:
        daemon, timeline = self._actions.daemon, self._actions.timeline
        overview, alarms = daemon.alerts.overview, daemon.settings.model.spec.alarm_kinds
        banners = [each for each in overview.incidents if each.urgent or not each.sounding]
        banners.sort(key=lambda each: not (each.sounding and each.label in alarms))
        return self.open_page(
            template,
            **own,
            page=template,
            banners=banners,
            here=own_path(path_and_query(request)),
            daemon=daemon,
            statuses=timeline.statuses.copy(),
            overview=overview,
            labels=cache(self._actions.known_labels),  # it reads every review; the wall needs none
            urgent=daemon.settings.model.spec.urgent,
            clips=self._actions.clips,
            clip_settings=daemon.settings.config.clips,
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
        text = f"{text[:1].upper()}{text[1:]}" + ("" if text.endswith((".", "?")) else ".")
        return self.open_page("problem", code, text=text)

    def _what(self, incident: Incident) -> str:
        if incident.drill:
            return DRILL_HEADLINE
        return sound_in_rooms(self._spoken(incident.label), incident.sources)

    def _title(self, label: str) -> str | None:
        spec = self._actions.daemon.settings.model.spec
        return (spec.titles if label in spec.names else self._actions.titles()).get(label)

    def _spoken(self, label: str) -> str:
        return self._title(label) or spoken(label)

    def _clock(self, unix_s: float) -> str:
        zone = self._actions.daemon.settings.config.zone
        then, now = local_time(unix_s, zone), local_time(time.time(), zone)
        day = f"{then:%a} {then.day} {then:%b}" + ("" if then.year == now.year else f" {then.year}")
        return f"{'Today' if then.date() == now.date() else day}, {then:%H:%M:%S}"


def posted(
    act: Act, check: Callable[[Request], None] = lambda _: None
) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        check(request)
        form = await form_of(request)
        target = await run_in_threadpool(act, request, form)
        if isinstance(target, Response):
            return target
        return RedirectResponse(target or own_path(form.get("next", "")), 303)

    return respond


async def form_of(request: Request) -> Mapping[str, str]:
    async with request.form(max_files=0) as form:
        return {name: str(value) for name, value in form.items()}


def link_to(path: str, **query: str) -> str:
    return f"{path}?{urlencode(query)}"


def revision_of(shown: object) -> str:
    """Of what a form shows, which has no secret."""
    return hashlib.sha256(repr(shown).encode()).hexdigest()[:12]


def qr_code(url: str) -> Response:
    import segno

    picture = segno.make_qr(url).svg_inline(scale=6, light="#fff")
    picture = picture.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"')
    return Response(picture, media_type="image/svg+xml")


def path_and_query(request: Request) -> str:
    return request.url.path + (f"?{request.url.query}" if request.url.query else "")


def own_path(target: str) -> str:
    """A link must not be able to send someone on to another site."""
    return target if _OWN_PATH.fullmatch(target) else "/"
