"""When one alert tells of a problem, and of its end."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from streamsed.alerts.clock import Now
from streamsed.alerts.notices import HealthNews, Notice, new_id
from streamsed.alerts.planning import Alert
from streamsed.messages import Status, iso_time
from streamsed.units import DAY_S

_GONE_S = 5.0  # a problem that is away for less than this is not over
_SETTLING_S = 90  # after a start, a receiver that still fails takes this long to count as failing


class Problem(NamedTuple):
    key: str  # the same for as long as it lasts
    sentence: str
    lasted_s: float
    source: str | None = None  # that it concerns
    is_deafness: bool = False


class Reported(msgspec.Struct):
    sentence: str
    deaf_source: str | None
    sent_s: float
    gone_since_s: float | None = None


class HealthPlanner:
    def __init__(self, alert: Alert, reported: dict[str, Reported], started_s: float) -> None:
        self._alert, self._reported, self._started_s = alert, reported, started_s

    def plan(
        self, problems: Sequence[Problem], statuses: Mapping[str, Status], now: Now
    ) -> Iterator[Notice]:
        present = {problem.key for problem in problems}
        for key, reported in list(self._reported.items()):
            if key in present:
                reported.gone_since_s = None
            elif reported.gone_since_s is None:
                reported.gone_since_s = now.steady_s
            elif self._is_over(reported, reported.gone_since_s, now):
                del self._reported[key]
                if reported.deaf_source is None:
                    yield _notice(_news(reported.sentence, True, now), now, 0)
                elif status := statuses.get(reported.deaf_source):
                    yield _notice(status, now, now.steady_s - reported.gone_since_s)
        for problem in problems:
            if not self._is_due(problem, now):
                continue
            message: Status | HealthNews = _news(problem.sentence, False, now)
            status = statuses.get(problem.source or "") if problem.is_deafness else None
            # A source that keeps dropping out may be listening just now.
            if status and status.state != "listening":
                message = status
            deaf_source = problem.source if problem.is_deafness else None
            self._reported[problem.key] = Reported(problem.sentence, deaf_source, now.steady_s)
            notice = _notice(message, now, problem.lasted_s)
            notice.is_for_second = self._alert.is_second
            yield notice

    def _is_due(self, problem: Problem, now: Now) -> bool:
        alert, earlier = self._alert, self._reported.get(problem.key)
        if not alert.settings.problems:
            return False
        if problem.key == f"alert {alert.name}" or not alert.is_on_at(now.unix_s):
            return False
        if problem.source is not None and not alert.hears(problem.source):
            return False
        if problem.is_deafness and not 0 < alert.settings.deaf_after_s <= problem.lasted_s:
            return False
        return earlier is None or now.steady_s - earlier.sent_s >= DAY_S

    def _is_over(self, reported: Reported, gone_since_s: float, now: Now) -> bool:
        gone_s = _GONE_S
        if reported.deaf_source is not None:
            gone_s = min(_GONE_S, self._alert.settings.deaf_after_s)
        elif reported.sent_s < self._started_s and now.steady_s < self._started_s + _SETTLING_S:
            return False
        return now.steady_s - gone_since_s >= gone_s and self._alert.is_on_at(now.unix_s)


def _news(sentence: str, resolved: bool, now: Now) -> HealthNews:
    return HealthNews(time=iso_time(now.unix_s), problem=sentence, resolved=resolved)


def _notice(message: Status | HealthNews, now: Now, lasted_s: float) -> Notice:
    return Notice("health", message, new_id(), now.steady_s, now.unix_s - lasted_s)
