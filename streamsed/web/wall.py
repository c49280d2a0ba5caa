"""The display that is read from across a room."""

import time

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from streamsed.config.hours import local_time
from streamsed.daemon.control import Control
from streamsed.messages import Incident
from streamsed.model.folder import Traits
from streamsed.web.rendering import Renderer


class Wall:
    def __init__(self, control: Control, renderer: Renderer) -> None:
        self._control, self._renderer = control, renderer

    def routes(self) -> list[BaseRoute]:
        return [Route("/wall", self._wall)]

    def _wall(self, request: Request) -> Response:
        now = local_time(time.time(), self._control.settings.config.zone)
        return self._renderer.page(request, "wall", shown=self._shown(), now=now)

    def _shown(self) -> list[Incident]:
        """An urgent one that is answered stays while it sounds."""
        overview, settings = self._control.alerts.overview, self._control.settings
        traits, named = settings.model.spec.traits, settings.named_labels()
        named |= {
            label for alert in settings.config.alerts.values() for label in alert.labels or ()
        }
        return [
            incident
            for incident in (*overview.incidents, *overview.recent)
            if not incident.snoozed
            and (incident.urgent or incident.acknowledged_by is None)
            and (
                incident.urgent
                or incident.label in named
                or traits.get(incident.label, Traits()).prominent
            )
        ]
