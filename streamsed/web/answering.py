"""The routes that acknowledge and snooze."""

from collections.abc import Callable, Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from streamsed.alerts.incidents import URGENT_SNOOZE_S, family_of
from streamsed.alerts.output import Alerts
from streamsed.errors import UsageError
from streamsed.messages import Incident
from streamsed.web.timeline import Entry

_BY = "the page"
_GONE = "That is over, and no alert repeats it."

Form = Mapping[str, str]


class Answering:
    def __init__(self, alerts: Alerts, source_of: Callable[[str], str]) -> None:
        """`source_of` refuses a name that is no source's."""
        self.alerts, self._source_of = alerts, source_of

    def acknowledge(self, request: Request, _: Form) -> None:
        if not self.alerts.acknowledge(request.path_params["id"], _BY):
            raise HTTPException(404, _GONE)

    def by_key(self, request: Request) -> Incident:
        """A GET only shows the button, since a messenger fetches links to preview them."""
        key = request.path_params["key"]
        if request.method == "POST":
            self.alerts.use_key(key)
        if incident := self.alerts.find_by_key(key):
            return incident
        raise HTTPException(404, _GONE)

    def snooze_of(self, entry: Entry) -> dict[str, Any]:
        """What the page says of an event's snooze."""
        source, family = entry.event.source, family_of(entry.event.label)
        length_s = self.alerts.snooze_s(family)
        site = self.alerts.sites.get(source, "")
        return {
            "length_s": length_s,
            "is_urgent": length_s == URGENT_SNOOZE_S,
            "left_s": self.alerts.view.snoozes_s.get(site, {}).get(family, 0),
            "family": family,
            "sources": [name for name, its in self.alerts.sites.items() if its == site],
        }

    def snooze(self, entry: Entry, form: Form) -> str | None:
        """For an urgent sound, it first leads to a page that asks."""
        source = self._source_of(entry.event.source)
        if not entry.event.label:
            raise UsageError("That sound raised no alert.")
        if self.snooze_of(entry)["is_urgent"] and form.get("confirmed") != "yes":
            return f"/events/{entry.event.id}/snooze"
        self.alerts.snooze(source, entry.event.label, _BY)
        return None

    def wake(self, form: Form) -> None:
        self.alerts.wake(self._source_of(form.get("source", "")), form.get("label", ""))
