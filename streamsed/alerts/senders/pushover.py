"""Pushover, whose emergency priority repeats by itself until it is answered or cancelled."""

import contextlib
import re
from typing import Any
from urllib.parse import urlencode

from streamsed.alerts.senders.services import Service
from streamsed.alerts.wording import Letter
from streamsed.plumbing import http

_EMERGENCY = 2
_USUAL_INTERVAL_S, _SHORTEST_INTERVAL_S = 60, 30
_MAX_RECEIPTS = 100


class Pushover(Service):
    def __init__(self, setting: str, url: str, recipient: tuple[str, Any] | None) -> None:
        super().__init__(setting, url, recipient)
        self._emergency = None
        self._receipts: list[tuple[str, str]] = []  # each with its incident
        if self._usual.priority == _EMERGENCY:
            # Pushover calls it `retry`. Apprise takes only `interval`, and 900 s without it.
            given = re.search(r"[?&](?:interval|retry)=(\d+)", url)
            interval_s = max(int(given[1]), _SHORTEST_INTERVAL_S) if given else _USUAL_INTERVAL_S
            self._emergency = self._load({"interval": str(interval_s), "retry": "0"})
            self._usual = self._load({"priority": "normal", "retry": "0"})
            self._urgent = self._load({"priority": "high", "retry": "0"})

    def send(self, letter: Letter) -> None:
        notice = letter.notice
        if notice.kind == "acknowledged":
            self._cancel(notice.incident)
        if not (self._emergency and notice.is_urgent and notice.kind in ("first", "escalation")):
            super().send(letter)
            return
        response = self._notify(self._emergency, letter, self._lines(letter))
        with contextlib.suppress(ValueError, KeyError):
            self._receipts.append((notice.incident, response.json()["receipt"]))
        del self._receipts[:-_MAX_RECEIPTS]

    def _cancel(self, incident: str) -> None:
        api, form = self._usual.notify_url.rpartition("/")[0], {"token": self._usual.token}
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        for receipt in [receipt for its, receipt in self._receipts if its == incident]:
            with contextlib.suppress(
                http.NoAnswerError
            ):  # then the notice fails too, and is retried
                http.request(
                    f"{api}/receipts/{receipt}/cancel.json", urlencode(form).encode(), headers
                )
