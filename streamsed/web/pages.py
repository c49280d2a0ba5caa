"""The routes. Every button is a plain form, so the page works without its script too."""

import math
import re
import time
from collections.abc import Awaitable, Callable
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
import soundfile
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from streamsed.audio.files import read_file
from streamsed.config.hours import local_time, spoken_duration
from streamsed.errors import StreamsedError
from streamsed.messages import iso_time, unix_time
from streamsed.plumbing.names import sound_in_rooms, spoken
from streamsed.store.clips import MISSED_S
from streamsed.web.access import Password
from streamsed.web.actions import ORDINARY_S, Actions, Form
from streamsed.web.answering import Answering
from streamsed.web.spectrogram import spectrogram_png
from streamsed.web.timeline import Entry

_PAGE_EVENTS = 20
_OWN_PATH = re.compile(r"/(\w[\w/]*)?(\?[\w%&=.+~-]*)?", re.ASCII)


class Pages:
    def __init__(self, actions: Actions, password: Password | None, is_temporary: bool) -> None:
        self._actions, self._password, self._is_temporary = actions, password, is_temporary
        self._timeline, self._control = actions.timeline, actions.control
        assert self._control.alerts
        self._answering = Answering(self._control.alerts, actions.source)
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("streamsed.web"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {
            "spoken": spoken,
            "clock": self._clock,
            "iso": iso_time,
            "unix": unix_time,
            "what": lambda incident: sound_in_rooms(incident.label, incident.sources),
            "duration": spoken_duration,
        }

    def routes(self) -> list[BaseRoute]:
        actions, answering = self._actions, self._answering
        on_events = actions.review, actions.undo, actions.delete, answering.snooze
        others = answering.wake, actions.switch_clips, actions.record_ordinary, actions.learn
        posts: dict[str, Callable[[Request, Form], str | None]] = {
            **{f"/events/{{id}}/{act.__name__}": partial(self._on_event, act) for act in on_events},
            **{f"/{act.__name__}": partial(_plainly, act) for act in (*others, actions.go_back)},
            "/events/{id}/acknowledge": answering.acknowledge,
            "/missed": lambda _, form: f"/events/{actions.keep_missed(form)}",
        }
        return [
            Route("/", self._events),
            Route("/reviews", self._reviews),
            Route("/login", self._login, methods=["GET", "POST"]),
            Route("/events/{id}", self._event),
            Route("/events/{id}/snooze", self._ask_of_snooze),
            Route("/acknowledge/{key}", self._acknowledge, methods=["GET", "POST"]),
            Route("/events/{id}/audio.wav", self._audio),
            Route("/events/{id}/spectrogram.png", self._spectrogram),
            *(Route(path, self._posted(act), methods=["POST"]) for path, act in posts.items()),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ]

    def problem(self, request: Request, error: Exception) -> Response:
        code, text = 400, str(error)
        if isinstance(error, HTTPException):
            code, text = error.status_code, error.detail
        elif isinstance(error, OSError | soundfile.SoundFileError):
            code, text = 500, "The clips cannot be read or written; check the disk's free space."
        return HTMLResponse(self._templates.get_template("problem.html").render(text=text), code)

    def _events(self, request: Request) -> Response:
        chosen = {name: request.query_params.get(name, "") for name in ("label", "source", "day")}
        labels, sources = ([chosen[name]] if chosen[name] else [] for name in ("label", "source"))
        before = self._before(request, chosen["day"])
        entries = self._timeline.newest(before, labels, sources, _PAGE_EVENTS + 1)
        older = None
        if len(entries) > _PAGE_EVENTS:
            last = entries[_PAGE_EVENTS - 1].event
            older = "/?" + urlencode(chosen | {"before": f"{last.started!r}_{last.id}"})
        return self._render(
            request, "events", entries=entries[:_PAGE_EVENTS], older=older, chosen=chosen
        )

    def _before(self, request: Request, day: str) -> tuple[float, str]:
        try:
            if position := request.query_params.get("before"):
                started, _, event = position.partition("_")
                return float(started), event
            if not day:
                return math.inf, ""
            after = date.fromisoformat(day) + timedelta(days=1)
            zone = self._control.settings.config.zone
            return datetime.combine(after, datetime.min.time(), zone).timestamp(), ""
        except (ValueError, OverflowError):
            raise HTTPException(400, "That is no date; write one like 2026-03-01.") from None

    def _event(self, request: Request) -> Response:
        entry = self._entry(request)
        snooze = self._answering.snooze_of(entry)
        incident = self._answering.alerts.find(entry.event.id)
        return self._render(request, "event", entry=entry, snooze=snooze, incident=incident)

    def _ask_of_snooze(self, request: Request) -> Response:
        entry = self._entry(request)
        return self._render(request, "snooze", entry=entry, snooze=self._answering.snooze_of(entry))

    def _acknowledge(self, request: Request) -> Response:
        """It needs no login, so it shows nothing else."""
        template = self._templates.get_template("acknowledge.html")
        return HTMLResponse(template.render(incident=self._answering.by_key(request)))

    def _reviews(self, request: Request) -> Response:
        reviews, skipped = self._timeline.reviews.all()[::-1], request.query_params.get("skip", "")
        first = int(skipped) if re.fullmatch("[0-9]{1,9}", skipped) else 0
        end = first + _PAGE_EVENTS
        return self._render(
            request,
            "reviews",
            count=len(reviews),
            entries=[self._timeline.of_review(review) for review in reviews[first:end]],
            older=f"/reviews?skip={end}" if end < len(reviews) else None,
            learning=self._actions.learning,
            enabled={label for book in self._control.rulebooks.values() for label in book.rules},
            state=self._actions.learning.models.in_force(),
        )

    def _audio(self, request: Request) -> Response:
        return FileResponse(self._clip(request), media_type="audio/wav")

    def _spectrogram(self, request: Request) -> Response:
        picture = spectrogram_png(
            read_file(self._clip(request)), self._control.settings.model.log_mel()
        )
        return Response(picture, media_type="image/png")

    async def _login(self, request: Request) -> Response:
        target, code = _own_path(request.query_params.get("next", "")), 200
        if self._password is None:
            return RedirectResponse(target, 303)
        if request.method == "POST":
            guess = (await _form(request)).get("password", "")
            code = 429 if self._password.wait_s else 401
            if self._password.accepts(guess):
                request.session["known"] = True
                return RedirectResponse(target, 303)
        wait_s = self._password.wait_s
        page = self._templates.get_template("login.html").render(code=code, wait_s=wait_s)
        return HTMLResponse(page, code, {"Retry-After": str(wait_s)} if code == 429 else None)

    def _posted(
        self, act: Callable[[Request, Form], str | None]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            form = await _form(request)
            target = await run_in_threadpool(act, request, form)
            return RedirectResponse(target or _own_path(form.get("next", "")), 303)

        return respond

    def _on_event(
        self, act: Callable[[Entry, Form], str | None], request: Request, form: Form
    ) -> str | None:
        return act(self._entry(request), form)

    def _entry(self, request: Request) -> Entry:
        event = request.path_params["id"]
        if re.fullmatch("[0-9a-f]{16}", event) and (entry := self._timeline.get(event)):
            return entry
        raise HTTPException(404, "There is no such event. It may have been deleted.")

    def _clip(self, request: Request) -> Path:
        if path := self._entry(request).audio:
            return path
        raise HTTPException(404, "This event has no clip.")

    def _render(self, request: Request, name: str, **own: Any) -> Response:
        settings, query = self._control.settings, request.url.query
        statuses, latest = self._timeline.statuses.copy(), self._timeline.latest
        page = self._templates.get_template(f"{name}.html").render(
            own,
            page=name,
            here=_own_path(f"{request.url.path}?{query}" if query else request.url.path),
            control=self._control,
            statuses=statuses,
            problems=latest.problems if latest else [],
            view=self._answering.alerts.view,
            sites=self._answering.alerts.sites,
            labels=self._actions.known_labels(),
            urgent=settings.model.spec.urgent,
            clips=self._actions.clips,
            clip_settings=settings.config.clips,
            is_temporary=self._is_temporary,
            missed_s=MISSED_S,
            ordinary_s=ORDINARY_S,
        )
        return HTMLResponse(page)

    def _clock(self, unix_s: float) -> str:
        then, now = (
            local_time(t, self._control.settings.config.zone) for t in (unix_s, time.time())
        )
        day = f"{then:%a} {then.day} {then:%b}" + ("" if then.year == now.year else f" {then.year}")
        return f"{'Today' if then.date() == now.date() else day}, {then:%H:%M:%S}"


def _plainly(act: Callable[[Form], None], _: Request, form: Form) -> None:
    act(form)


async def _form(request: Request) -> Form:
    async with request.form(max_files=0) as form:
        return {name: str(value) for name, value in form.items()}


def _own_path(target: str) -> str:
    """A link must not be able to send someone on to another site."""
    return target if _OWN_PATH.fullmatch(target) else "/"


PROBLEMS = (HTTPException, StreamsedError, OSError, soundfile.SoundFileError)
