"""The routes for events. Every button is a plain form, so they work without the script too."""

import math
import re
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Route

from streamsed.audio.files import read_file
from streamsed.config.hours import local_time
from streamsed.store.queries import Filter
from streamsed.web.actions import Actions, Form
from streamsed.web.answering import Answering
from streamsed.web.rendering import Act, Renderer, posted
from streamsed.web.spectrogram import spectrogram_png
from streamsed.web.timeline import Entry

_PAGE_EVENTS, _PAGE_REVIEWS = 50, 20
_MOST_SKIPPED = 20_000
_NIGHT_HOURS = 22, 8


class Pages:
    def __init__(self, actions: Actions, renderer: Renderer) -> None:
        self._actions, self._renderer, self._render = actions, renderer, renderer.page
        self._timeline, self._daemon = actions.timeline, actions.daemon
        self._answering = Answering(self._daemon.alerts, actions.source)

    def routes(self) -> list[BaseRoute]:
        actions, answering = self._actions, self._answering
        on_events = actions.review, actions.undo, actions.delete, answering.snooze
        on_clips = (
            actions.switch_clips,
            actions.delete_all,
            actions.record_ordinary,
            actions.stop_ordinary,
        )
        others = *on_clips, answering.wake, actions.learn, actions.go_back, actions.reset
        posts: dict[str, Act] = {
            **{f"/events/{{id}}/{act.__name__}": partial(self._on_event, act) for act in on_events},
            **{f"/{act.__name__}": partial(_plainly, act) for act in others},
            "/events/{id}/acknowledge": answering.acknowledge,
            "/missed": lambda _, form: f"/events/{actions.keep_missed(form)}",
        }
        return [
            Route("/", self._events),
            Route("/reviews", self._reviews),
            Route("/events/{id}", self._event),
            Route("/events/{id}/snooze", self._ask_of_snooze),
            Route("/acknowledge/{key}", self._acknowledge, methods=["GET", "POST"]),
            Route("/events/{id}/audio.wav", self._audio),
            Route("/events/{id}/spectrogram.png", self._spectrogram),
            *(Route(path, posted(act), methods=["POST"]) for path, act in posts.items()),
        ]

    def _events(self, request: Request) -> Response:
        query = request.query_params
        chosen = {name: query.get(name, "") for name in ("label", "source", "from", "to")}
        labels, sources = ([chosen[name]] if chosen[name] else [] for name in ("label", "source"))
        since, until = self._time(chosen["from"], -math.inf), self._time(chosen["to"], math.inf)
        skip = min(_number(query.get("skip", "")), _MOST_SKIPPED)
        # Later pages are counted from the first one's newest event, so that none shifts.
        newest_s = _number(query.get("newest", "")) or math.inf
        wanted = Filter(since, min(until, newest_s), labels, sources)
        count, events = self._timeline.newest(wanted, skip + _PAGE_EVENTS)
        kept = {name: value for name, value in chosen.items() if value}

        def link(skip: int) -> str:
            place = {"newest": math.floor(events[0].started) + 1, "skip": skip} if skip > 0 else {}
            return f"/?{urlencode(kept | place)}"

        return self._render(
            request,
            "events",
            entries=[self._timeline.entry(event) for event in events[skip:]],
            count=count,
            skip=skip,
            older=link(skip + _PAGE_EVENTS) if events and skip + _PAGE_EVENTS < count else None,
            newer=link(skip - _PAGE_EVENTS if events else 0) if skip else None,
            chosen=chosen,
            ranges={name: f"/?{urlencode(kept | span)}" for name, span in self._ranges().items()},
        )

    def _time(self, text: str, default: float) -> float:
        try:
            then = datetime.fromisoformat(text) if text else None
            zone = self._daemon.settings.config.zone
            return then.replace(tzinfo=then.tzinfo or zone).timestamp() if then else default
        except (ValueError, OverflowError):
            raise HTTPException(400, "That is no time; write one like 2026-03-01T22:00.") from None

    def _ranges(self) -> dict[str, dict[str, str]]:
        now = local_time(time.time(), self._daemon.settings.config.zone)
        today = datetime.combine(now.date(), datetime.min.time())
        dusk, dawn = (today + timedelta(hours=hour) for hour in _NIGHT_HOURS)
        spans = {
            "Last night": (dusk - timedelta(days=1), dawn),
            "Today": (today, None),
            "7 days": (today - timedelta(days=6), None),
            "All": (None, None),
        }
        return {
            name: {
                end: f"{moment:%Y-%m-%dT%H:%M}" if moment else ""
                for end, moment in zip(("from", "to"), span, strict=True)
            }
            for name, span in spans.items()
        }

    def _event(self, request: Request) -> Response:
        entry = self._entry(request)
        snooze = self._answering.snooze_of(entry)
        incident = self._answering.alerts.find(entry.event.id)
        return self._render(request, "event", entry=entry, snooze=snooze, incident=incident)

    def _ask_of_snooze(self, request: Request) -> Response:
        entry = self._entry(request)
        return self._render(request, "snooze", entry=entry, snooze=self._answering.snooze_of(entry))

    def _acknowledge(self, request: Request) -> Response:
        incident, key = self._answering.by_key(request)
        return self._renderer.open_page("acknowledge", incident=incident, key=key)

    def _reviews(self, request: Request) -> Response:
        reviews = self._timeline.reviews.all()[::-1]
        first = _number(request.query_params.get("skip", ""))
        end = first + _PAGE_REVIEWS
        return self._render(
            request,
            "reviews",
            count=len(reviews),
            entries=[self._timeline.of_review(review) for review in reviews[first:end]],
            older=f"/reviews?skip={end}" if end < len(reviews) else None,
            learning=self._actions.learning,
            enabled={label for book in self._daemon.rulebooks.values() for label in book.rules},
            state=self._actions.learning.models.in_force(),
        )

    def _audio(self, request: Request) -> Response:
        return FileResponse(self._clip(request), media_type="audio/wav")

    def _spectrogram(self, request: Request) -> Response:
        picture = spectrogram_png(
            read_file(self._clip(request)), self._daemon.settings.model.log_mel()
        )
        return Response(picture, media_type="image/png")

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


def _plainly(act: Callable[[Form], None], _: Request, form: Form) -> None:
    act(form)


def _number(text: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,12}", text) else 0
