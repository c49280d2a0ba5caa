"""The routes that acknowledge and snooze."""

from collections.abc import Callable, Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from streamsed.alerts.answers import URGENT_SNOOZE_S
from streamsed.alerts.service import Alerts
from streamsed.errors import UsageError
from streamsed.messages import Incident
from streamsed.web.timeline import Entry

BY_THE_PAGE = "the page"
_GONE = "That is over, and no alert repeats it."

Form = Mapping[str, str]


class Answering:
    def __init__(self, alerts: Alerts, source_of: Callable[[str], str]) -> None:
        """`source_of` refuses a name that is no source's."""
        self.alerts, self._source_of = alerts, source_of

    def acknowledge(self, request: Request, _: Form) -> None:
        if not self.alerts.acknowledge(request.path_params["id"], BY_THE_PAGE):
            raise HTTPException(404, _GONE)

    def by_key(self, request: Request) -> tuple[Incident, str]:
        """A GET only shows the button, since a messenger fetches links to preview them.

        The button is for what the page shows, which may be more than the link's message did.
        """
        key = request.path_params["key"]
        if request.method == "POST":
            self.alerts.use_key(key)
        if found := self.alerts.find_by_key(key):
            return found
        raise HTTPException(404, _GONE)

    def snooze_of(self, entry: Entry) -> dict[str, Any]:
        """What the page says of an event's snooze."""
        event = entry.event
        question = self.alerts.question(event.id, event.source, event.label)
        length_s = self.alerts.snooze_s(question.kind)
        covering = [
            snooze.left_s
            for snooze in self.alerts.overview.snoozes
            if question.kind in snooze.labels and {*question.rooms} <= {*snooze.sources}
        ]
        return {
            "length_s": length_s,
            "is_urgent": length_s == URGENT_SNOOZE_S,
            "left_s": max(covering, default=0),
            "question": question,
        }

    def snooze(self, entry: Entry, form: Form) -> str | None:
        """For an urgent sound, it first leads to a page that asks."""
        event, source = entry.event, self._source_of(entry.event.source)
        if not event.label:
            raise UsageError("That sound raised no alert.")
        if self.snooze_of(entry)["is_urgent"] and form.get("confirmed") != "yes":
            return f"/events/{event.id}/snooze"
        shown = form.get("question") or event.id
        self.alerts.snooze(self.alerts.question(shown, source, event.label), BY_THE_PAGE)
        return None

    def wake(self, form: Form) -> None:
        self.alerts.wake(self._source_of(form.get("source", "")), form.get("label", ""))
