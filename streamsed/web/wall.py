"""The display that is read from across a room, and the screens that are set up as one."""

import time

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from streamsed.config.hours import local_time
from streamsed.daemon.daemon import Daemon
from streamsed.errors import UsageError
from streamsed.messages import unix_time
from streamsed.plumbing.names import room_name
from streamsed.plumbing.output import Failure
from streamsed.web.access import may_look
from streamsed.web.actions import Form
from streamsed.web.answering import BY_THE_PAGE
from streamsed.web.devices import Devices, new_key
from streamsed.web.rendering import Renderer, posted
from streamsed.web.wall_screen import Hearing, Screen, screen_of

AWAY_S = 30.0  # then a wall that has not asked is a problem

_PRESENT_S = 5  # a wall asks twice a second, and the daemon reports once
_MAX_WALLS = 32


class Wall:
    def __init__(self, daemon: Daemon, devices: Devices, renderer: Renderer) -> None:
        self._daemon, self._devices, self._renderer = daemon, devices, renderer
        self._started_s, self._seen_s = time.monotonic(), dict[str, float]()

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/wall", self._wall),
            Route("/wall/acknowledge", posted(self._acknowledge), methods=["POST"]),
            Route("/wall/set_up", posted(self._set_up), methods=["POST"]),
            Route("/wall/remove", posted(self._remove), methods=["POST"]),
        ]

    def is_present(self, name: str) -> bool:
        return name in self._seen_s and time.monotonic() - self._seen_s[name] < _PRESENT_S

    def failures(self) -> list[Failure]:
        cause = "it is not showing the wall; wake it and open the wall, or remove it under Devices"
        now_s = time.monotonic()
        return [
            Failure(
                f"the wall display {name}",
                now_s - self._seen_s.get(name, self._started_s),
                cause,
                AWAY_S,
            )
            for name in self._devices.names("walls")
        ]

    def _wall(self, request: Request) -> Response:
        name = self._devices.name_of(request, "walls")
        if not (name or may_look(request)):
            return self._renderer.open_page("wall", 401, screen=None, name=None)
        overview, now_s = self._daemon.alerts.overview, time.time()
        if name:
            self._seen_s[name] = time.monotonic()
        # The page has a thread of its own, which may outlive the one that judges health.
        code = 200 if now_s - unix_time(overview.time) < _PRESENT_S else 503
        now = local_time(now_s, self._daemon.settings.config.zone)
        response = self._renderer.open_page(
            "wall",
            code,
            screen=self._screen(),
            name=name,
            now=now,
            is_stale=code == 503,
            overview=overview,
            rooms=[*self._daemon.sources],
        )
        if name:
            self._devices.renew_key(request, response, "walls")
        return response

    def _screen(self) -> Screen:
        settings = self._daemon.settings
        lesser = {label for label, traits in settings.traits.items() if traits.prominent}
        lesser |= settings.named_labels()
        lesser |= {
            label for alert in settings.config.alerts.values() for label in alert.labels or ()
        }
        alarms = settings.model.spec.alarm_kinds
        return screen_of(self._daemon.alerts.overview, self._hearing(), alarms, lesser)

    def _hearing(self) -> Hearing:
        hearing: dict[str, dict[str, str] | None] = {}
        for room, source in self._daemon.sources.items():
            rulebook = source.pipeline.rulebook
            labels: dict[str, str] = {
                label: rulebook.paused.get(label, "") for label in rulebook.rules
            }
            hearing[room] = labels if source.state[0] == "listening" else None
        return hearing

    def _acknowledge(self, request: Request, form: Form) -> str:
        name = self._devices.name_of(request, "walls")
        if not (name or may_look(request)):
            raise HTTPException(401, "This screen is signed out.")
        by = f"the wall display {name}" if name else BY_THE_PAGE
        self._daemon.alerts.acknowledge(form.get("question", ""), by)
        return "/wall"

    def _set_up(self, request: Request, form: Form) -> Response:
        """The screen gives up its login for a key that can only show and answer."""
        name, before = room_name(form.get("name", "")), self._devices.name_of(request, "walls")
        if not self._daemon.live:
            raise UsageError("This is a replay. Only `streamsed listen` keeps wall displays.")
        if name != before and self.is_present(name):
            raise UsageError(f"Another screen is the wall display {name}. Choose another name.")
        if len(self._devices.names("walls")) >= _MAX_WALLS:
            raise UsageError(f"There are {_MAX_WALLS} wall displays already. Remove one.")
        self._seen_s[name] = time.monotonic()
        self._devices.give_key("walls", name, key := new_key())
        if before and before != name:
            self._devices.rename("walls", before, None)
        self._devices.sign_out(request.session.pop("login", ""))
        self._devices.put_key(request, response := RedirectResponse("/wall", 303), "walls", key)
        return response

    def _remove(self, _: Request, form: Form) -> None:
        self._devices.rename("walls", form.get("name", ""), None)
        self._seen_s.pop(form.get("name", ""), None)
