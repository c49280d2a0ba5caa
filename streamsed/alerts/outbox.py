"""One recipient's notices: which to try now, and which to try again.

Urgent and lesser notices each have a lane, so that a lesser one never holds up an urgent one.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from streamsed.alerts.clock import Now
from streamsed.alerts.notices import Notice, Summary, add_to_summary, new_id
from streamsed.alerts.quota import Quota
from streamsed.errors import StreamsedError
from streamsed.messages import Incident

FIRST_RETRY_S, LAST_RETRY_S = 1.0, 15.0

_LONGEST_WAIT_S, _LONGEST_URGENT_WAIT_S = 3600, 60  # whatever Retry-After asks
_MAX_LESSER, _MAX_URGENT = 200, 2000
_MAX_URGENT_UNDER_WAY = 16


class DeliveryError(StreamsedError):
    """`refused` means that the receiver is there, and may well take another message."""

    def __init__(self, cause: str, refused: bool = False, wait_s: float = 0.0) -> None:
        super().__init__(cause)
        self.refused, self.wait_s = refused, wait_s


@dataclass
class _Lane:
    under_way: list[tuple[Notice, float]] = field(default_factory=list)  # each since when
    retry_s: float = FIRST_RETRY_S
    retry_at_s: float = -math.inf


class Outbox:
    def __init__(
        self, notices: list[Notice], max_age_s: float, deadline_s: float, quota: Quota
    ) -> None:
        """It keeps what waits in `notices`. An attempt is given up after `deadline_s`."""
        self.notices, self._quota = notices, quota
        self.max_age_s, self._deadline_s = max_age_s, deadline_s
        self._urgent, self._lesser = _Lane(), _Lane()
        self.cause = ""  # of the last failure

    def add(self, notice: Notice) -> None:
        if notice.kind == "acknowledged":
            self.drop(
                lambda other: other.id == notice.id and other.kind in ("repeat", "escalation")
            )
        if notice.kind == "repeat" and any(
            other.id == notice.id and other.kind in ("first", "escalation", "repeat", "lost")
            for other in self.notices
        ):
            return
        self.notices.append(notice)
        urgent = [other for other in self.notices if other.is_urgent]
        if len(urgent) > _MAX_URGENT:
            self._remove(urgent[0])

    def drop(self, is_unwanted: Callable[[Notice], bool]) -> None:
        self.notices[:] = [notice for notice in self.notices if not is_unwanted(notice)]

    def outdate(self, goes_on: Callable[[Incident], bool]) -> None:
        """What waits must not say that something has stopped, if it has begun again."""
        for notice in list(self.notices):
            message = notice.message
            if isinstance(message, Incident) and message.urgent and message.has_stopped:
                notice.sounds_again = goes_on(message)
                if notice.sounds_again and notice.kind == "ended":
                    self._remove(notice)

    def failing_s(self, now: Now) -> float | None:
        """For how long a notice has failed to get through, if one has."""
        times_s = [n.failing_since_s for n in self.notices if n.failing_since_s is not None]
        times_s += [
            since_s for lane in (self._urgent, self._lesser) for _, since_s in lane.under_way
        ]
        return now.steady_s - min(times_s) if times_s else None

    def due(self, now: Now) -> Iterator[Notice]:
        """Those to try now. Each must come back through `finish`."""
        for lane in (self._urgent, self._lesser):
            for notice, since_s in list(lane.under_way):
                if now.steady_s - since_s > self._deadline_s:
                    self.finish(notice, DeliveryError("it does not answer in time"), now)
        self._summarise(now)
        for notice in [*self._due_urgent(now), *self._due_lesser(now)]:
            notice.attempts += 1
            self._lane(notice).under_way.append((notice, now.steady_s))
            yield notice

    def finish(self, notice: Notice, error: DeliveryError | None, now: Now) -> None:
        lane = self._lane(notice)
        started_s = next((s for other, s in lane.under_way if other is notice), None)
        lane.under_way = [entry for entry in lane.under_way if entry[0] is not notice]
        if error is None:
            self._remove(notice)
            self._quota.spend(notice, now)
            lane.retry_s, lane.retry_at_s = FIRST_RETRY_S, -math.inf
        elif started_s is not None:
            self.cause, notice.was_refused = str(error), error.refused
            if notice.failing_since_s is None:
                notice.failing_since_s = started_s
            longest_s = _LONGEST_URGENT_WAIT_S if notice.is_urgent else _LONGEST_WAIT_S
            lane.retry_at_s = now.steady_s + max(lane.retry_s, min(error.wait_s, longest_s))
            lane.retry_s = min(2 * lane.retry_s, LAST_RETRY_S)

    def _due_urgent(self, now: Now) -> list[Notice]:
        """Each is tried at once. After that, they take turns, one for each pause."""
        lane = self._urgent
        waiting = [n for n in self._waiting(lane) if n.is_urgent and self._quota.allows(n, now)]
        room = _MAX_URGENT_UNDER_WAY - len(lane.under_way)
        due = [notice for notice in waiting if not notice.attempts][:room]
        is_retrying = any(notice.attempts > 1 for notice, _ in lane.under_way)
        if waiting and room and not due and not is_retrying and now.steady_s >= lane.retry_at_s:
            due = [min(waiting, key=_turn)]
        return due

    def _due_lesser(self, now: Now) -> list[Notice]:
        lane = self._lesser
        if lane.under_way or now.steady_s < lane.retry_at_s:
            return []
        if any(n.is_urgent and n.kind != "repeat" and not n.was_refused for n in self.notices):
            return []
        # News of an incident must not come before the incident.
        unsent = {n.id for n in self.notices if n.kind in ("first", "escalation", "repeat", "lost")}
        unsent |= {notice.id for notice, _ in self._urgent.under_way}
        waiting = [
            notice
            for notice in self.notices
            if not notice.is_urgent
            and not (notice.kind in ("ended", "acknowledged", "withdrawn") and notice.id in unsent)
            and self._quota.allows(notice, now)
        ]
        return [min(waiting, key=_turn)] if waiting else []

    def _summarise(self, now: Now) -> None:
        """Lesser notices that are too old, or too many, become one."""
        lesser = [notice for notice in self._waiting(self._lesser) if not notice.is_urgent]
        single = [notice for notice in lesser if notice.kind != "summary"]
        stale = [
            notice
            for index, notice in enumerate(single)
            if now.steady_s - notice.due_s > self.max_age_s or index < len(single) - _MAX_LESSER
        ]
        if not stale:
            return
        earlier = [notice for notice in lesser if isinstance(notice.message, Summary)][:1]
        summary = next((n.message for n in earlier if isinstance(n.message, Summary)), Summary())
        for notice in stale:
            add_to_summary(summary, notice)
        failing = [n.failing_since_s for n in earlier + stale if n.failing_since_s is not None]
        for notice in earlier + stale:
            self._remove(notice)
        if summary.events:  # with a new id, since it now says something else
            notice = Notice("summary", summary, new_id(), now.steady_s, now.unix_s)
            notice.failing_since_s = min(failing, default=None)
            self.notices.insert(0, notice)

    def _waiting(self, lane: _Lane) -> list[Notice]:
        under_way = {id(notice) for notice, _ in lane.under_way}
        return [notice for notice in self.notices if id(notice) not in under_way]

    def _lane(self, notice: Notice) -> _Lane:
        return self._urgent if notice.is_urgent else self._lesser

    def _remove(self, notice: Notice) -> None:
        self.drop(lambda other: other is notice)


def _turn(notice: Notice) -> int:
    """The oldest goes first, but one that the receiver refuses must not block the others."""
    return max(0, notice.attempts - 2) if notice.was_refused else 0
