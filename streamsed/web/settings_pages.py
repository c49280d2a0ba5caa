"""The settings page, with its parts for the drill, the sounds and the rooms."""

import math
import time
from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from streamsed.alerts.matching import resolve_alert
from streamsed.alerts.wording import drill_report
from streamsed.audio.sources.browser import INPUT
from streamsed.audio.sources.listing import free_microphones
from streamsed.config.schema import SENSITIVITIES
from streamsed.errors import UsageError
from streamsed.household import rooms
from streamsed.household.forecast import forecasts
from streamsed.household.people import checked_name
from streamsed.household.sounds import Sound, change_sound, sounds_of
from streamsed.web.actions import Form
from streamsed.web.devices import Devices
from streamsed.web.editor import Edit, Editor, check_revision
from streamsed.web.rendering import Renderer, posted

_LISTING_S = 15  # the page asks every second, and each look starts a process


class SettingsPages:
    def __init__(self, editor: Editor, devices: Devices, renderer: Renderer) -> None:
        self._editor, self._daemon = editor, editor.daemon
        self._devices, self._renderer = devices, renderer
        self._microphones, self._listed_s = dict[str, str](), -math.inf

    def routes(self) -> list[BaseRoute]:
        acts = self.name, self.sound, self.add_room, self.rename_room, self.remove_room
        return [
            Route("/settings", self._settings),
            Route("/settings/room", self._new_room),
            *(
                Route(
                    f"/settings/{act.__name__}", posted(act, self._editor.check), methods=["POST"]
                )
                for act in (*acts, self.reload, self.drill, self.stop_drill)
            ),
        ]

    def _settings(self, request: Request) -> Response:
        settings, drill = self._daemon.settings, self._daemon.alerts.overview.drill
        return self._renderer.page(
            request,
            "settings",
            obstacle=self._editor.obstacle(request),
            file_has_changed=self._editor.file_has_changed,
            forecasts=forecasts(settings, self._daemon.rulebooks, time.time()),
            alerts=[
                resolve_alert(name, own, settings) for name, own in settings.config.alerts.items()
            ],
            sounds=sounds_of(settings),
            drill_report=drill_report(drill) if drill else [],
        )

    def _new_room(self, request: Request) -> Response:
        obstacle = self._editor.obstacle(request)
        if not obstacle and time.monotonic() - self._listed_s > _LISTING_S:
            self._listed_s = time.monotonic()
            self._microphones = free_microphones()
        return self._renderer.page(
            request, "room_new", obstacle=obstacle, microphones=self._microphones
        )

    def reload(self, *_: object) -> None:
        self._daemon.reload()

    def drill(self, _: Request, form: Form) -> None:
        alerts = self._daemon.settings.config.alerts
        self._daemon.alerts.begin_drill([name for name in alerts if f"also-{name}" in form])

    def stop_drill(self, *_: object) -> None:
        self._daemon.alerts.stop_drill()

    def name(self, _: Request, form: Form) -> None:
        with self._editor.editing() as edit:
            edit.draft.set(["name"], checked_name(form.get("name", "")))

    def sound(self, _: Request, form: Form) -> None:
        with self._editor.editing() as edit:
            label, sounds = form.get("label", ""), sounds_of(edit.settings)
            sensitivity = next((s for s in SENSITIVITIES if s == form.get("sensitivity")), None)
            if label not in sounds or sensitivity is None:
                raise HTTPException(404, "There is no such sound or sensitivity.")
            check_revision(form, sounds[label])
            is_urgent = "urgent" in form or label in edit.settings.model.spec.alarm_kinds
            change_sound(
                edit.draft, edit.settings, label, Sound("on" in form, sensitivity, is_urgent)
            )

    def add_room(self, _: Request, form: Form) -> str:
        with self._editor.editing() as edit:
            name = rooms.free_room_name(form.get("name", ""), self._rooms(edit))
            if not (address := form.get("microphone", "")).startswith("mic:"):
                address = rooms.checked_camera(form.get("camera", ""))
            rooms.add_room(edit.draft, name, address)
        return "/settings"

    def rename_room(self, _: Request, form: Form) -> None:
        with self._editor.editing() as edit:
            others = self._rooms(edit, old := form.get("room", ""))
            if (new := rooms.free_room_name(form.get("name", ""), others)) != old:
                rooms.rename_room(edit.draft, edit.settings.filed, old, new)
                self._move(edit, old, new)

    def remove_room(self, _: Request, form: Form) -> None:
        with self._editor.editing() as edit:
            if not (others := self._rooms(edit, name := form.get("room", ""))):
                raise UsageError("that is the only room; add another first")
            rooms.remove_room(edit.draft, edit.settings.filed, name)
            if not edit.draft.get("sources") and name in edit.settings.filed.sources:
                rooms.add_room(edit.draft, others[0], INPUT)  # or the default microphone would open
            self._move(edit, name, None)

    def _rooms(self, edit: Edit, but: str | None = None) -> list[str]:
        """The default microphone is written into the file, since it is one only while none is."""
        settings = edit.settings
        if settings.flags.sources:
            raise UsageError(
                "the rooms are given on streamsed's command line; move them to its file"
            )
        if but is not None and but not in settings.sources:
            raise HTTPException(404, "There is no such room. It may have been renamed or removed.")
        for name, own in settings.sources.items():
            if name not in (*settings.filed.sources, *settings.phones):
                rooms.add_room(edit.draft, name, own.input)
        return [name for name in settings.sources if name != but]

    def _move(self, edit: Edit, old: str, new: str | None) -> None:
        """A room's phone and switches follow its name, or go with it."""
        phones = [new if name == old else name for name in edit.settings.phones]
        switches = {
            new if name == old else name: own for name, own in edit.settings.switches.items()
        }
        switches.pop(None, None)
        edit.layers = {"phones": [*filter(None, phones)], "switches": switches}
        edit.store = partial(self._devices.rename, "microphones", old, new)
