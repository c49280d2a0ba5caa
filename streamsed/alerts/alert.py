"""One `[alerts.NAME]`: it reads the journal, and tries each notice until that is taken."""

import contextlib
import logging
import time
from collections.abc import Container
from datetime import tzinfo

import msgspec

from streamsed.alerts.notices import Notice
from streamsed.alerts.planner import Planner, State
from streamsed.alerts.senders import Sender
from streamsed.config.schema import AlertSettings
from streamsed.messages import Edge, Onset, Status
from streamsed.plumbing.http import DeliveryError
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Item, Output
from streamsed.store.journal import Journal, Reader

log = logging.getLogger(__name__)

FIRST_RETRY_S, LAST_RETRY_S = 1.0, 15.0


class Alert(Output):
    takes = (Edge, Status)  # an event only wakes it
    patient = True

    def __init__(
        self,
        name: str,
        settings: AlertSettings,
        sender: Sender,
        journal: Journal,
        labels: Container[str],
        urgent: Container[str],
        zone: tzinfo | None,
        acknowledged: Container[str],
    ) -> None:
        self.name = f"alert {name}"
        self._sender, self._run, self._urgent = sender, journal.run, urgent
        self._reader = Reader(journal, self.name)
        state = State()
        with contextlib.suppress(msgspec.DecodeError):  # a new reader has none
            state = msgspec.json.decode(self._reader.state, type=State)
        self._planner = Planner(settings, labels, zone, state, acknowledged)
        self._statuses: list[Status] = []
        self._retry_s, self._retry_at = FIRST_RETRY_S, 0.0
        self._failing = False
        self._log = RateLimitedLog(log)

    def send(self, item: Item) -> None:
        if isinstance(item, Status):
            self._statuses.append(item)

    def tick(self) -> None:
        """Send what is due. A new notice is always tried at once."""
        self._plan()
        tried: list[Notice] = []
        reachable = time.monotonic() >= self._retry_at or not all(
            notice.tried for notice in self._planner.state.unsent
        )
        failure = None
        while notice := self._next(tried, reachable):
            tried.append(notice)
            notice.tried = True
            try:
                self._sender(notice, self._is_urgent(notice))
            except DeliveryError as error:
                failure, reachable = error, reachable and error.refused
            else:
                state = self._planner.state
                state.unsent = [other for other in state.unsent if other is not notice]
            self._save()
            self._plan()  # an alarm goes before the rest of a backlog
        if tried:
            self._note_outcome(failure)
        self._save()

    def close(self) -> None:
        self._reader.close()

    def _plan(self) -> None:
        while entries := self._reader.read(self._reader.position):
            for entry in entries:
                self._planner.push(entry.message)
            self._reader.position = entries[-1].position
            self._planner.summarise(time.time())
        self._planner.forget_other_runs(self._run)
        for status in self._statuses:
            self._planner.push(status)
        self._statuses.clear()
        self._planner.summarise(time.time())

    def _next(self, tried: list[Notice], reachable: bool) -> Notice | None:
        """Alarms first, then the oldest. After a failure, only alarms that were never tried."""
        waiting = [n for n in self._planner.state.unsent if not any(n is old for old in tried)]
        if not reachable:
            for notice in waiting:
                notice.tried |= not self._is_urgent(notice)  # it waits for the next retry
            waiting = [notice for notice in waiting if not notice.tried]
        return min(waiting, key=lambda notice: not self._is_urgent(notice), default=None)

    def _is_urgent(self, notice: Notice) -> bool:
        return isinstance(notice.message, Onset) and notice.message.label in self._urgent

    def _save(self) -> None:
        self._reader.state = msgspec.json.encode(self._planner.state)
        self._reader.save()

    def _note_outcome(self, failure: DeliveryError | None) -> None:
        if failure:
            self._retry_at = time.monotonic() + max(self._retry_s, failure.wait_s)
            self._retry_s = min(2 * self._retry_s, LAST_RETRY_S)
        else:
            self._retry_s, self._retry_at = FIRST_RETRY_S, 0.0
        if failure and not self._failing:
            self._log.write(logging.WARNING, f"{self.name} is held up: {failure} (retrying)")
        elif self._failing and not failure:
            self._log.write(logging.INFO, f"{self.name} gets through again")
        self._failing = failure is not None
