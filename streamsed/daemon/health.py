"""The one definition of health: an alarm would be heard, and would get out.

It has no thread and no clock.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from streamsed.alerts.health_news import Problem
from streamsed.detection.settings import LayeredSettings
from streamsed.plumbing.names import spoken
from streamsed.plumbing.output import Failure

MOST_LAG_S = 9.0  # beyond this, audio arrives and is not heard

_WINDOW_S = 600.0
_SHORTEST_OUTAGE_S, _USUAL_START_S = 2.0, 10.0
# A source keeps dropping out if it has been deaf twice, for this long and this share of the time.
_UNSTEADY_S, _UNSTEADY_SHARE = 20.0, 0.25
_STEADY_S = 120.0  # of listening, after which that is over in any case


@dataclass
class _Source:
    deaf_since_s: float | None
    cause: str = "it is starting"
    has_listened: bool = False
    switched_off: Sequence[str] = ()
    outages: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=500))


class Health:
    """Times are those of a steady clock."""

    def __init__(self, sources: Iterable[str], now_s: float, is_live: bool = True) -> None:
        self._sources, self._is_live = dict[str, _Source](), is_live
        self.set_sources(sources, now_s)
        self.of_the_settings: Sequence[Problem] = ()
        self._empty_since_s = now_s if is_live else None

    def set_sources(self, names: Iterable[str], now_s: float) -> None:
        known = self._sources
        self._sources = {name: known.get(name) or _Source(now_s) for name in names if self._is_live}

    def note(self, name: str, cause: str, switched_off: Sequence[str], now_s: float) -> None:
        """`cause` says why a source cannot be heard, and is empty while it can.

        `switched_off` has the labels without which it cannot raise the alarms it is meant to.
        """
        if (source := self._sources.get(name)) is None:
            return
        source.switched_off = switched_off
        if cause:
            source.cause = cause
            source.deaf_since_s = now_s if source.deaf_since_s is None else source.deaf_since_s
        elif source.deaf_since_s is not None:
            shortest_s = _SHORTEST_OUTAGE_S if source.has_listened else _USUAL_START_S
            if now_s - source.deaf_since_s >= shortest_s:
                source.outages.append((source.deaf_since_s, now_s))
            source.deaf_since_s, source.has_listened = None, True

    def problems(self, failures: Sequence[Failure], now_s: float) -> list[Problem]:
        """Empty while the daemon is healthy."""
        problems = [
            Problem(name, f"{name[0].upper()}{name[1:]} is failing: {cause}.", failing_s)
            for name, failing_s, cause, patience_s in failures
            if failing_s >= patience_s
        ]
        if self._empty_since_s is not None and self._sources:
            self._empty_since_s = now_s
        elif self._empty_since_s is not None:
            lasted_s = now_s - self._empty_since_s
            problems.append(Problem("no source", "There is no microphone.", lasted_s, None, True))
        for name, source in self._sources.items():
            if deafness := _deafness(name, source, now_s):
                problems.append(deafness)
            if source.switched_off:
                labels = ", ".join(spoken(label).lower() for label in source.switched_off)
                sentence = f"Switched off in {name}: {labels}."
                problems.append(Problem(f"switched off {name}", sentence, 0.0, name))
        return [*problems, *self.of_the_settings]


def problems_of(settings: LayeredSettings, unmatched_alerts: Sequence[str]) -> list[Problem]:
    sentences = {
        f"alert {name}": f"Alert {name} can never be sent, since no source listens for its labels."
        for name in unmatched_alerts
    }
    alerts = settings.config.alerts.values()
    if alerts and not any(alert.enabled for alert in alerts):
        sentences["paused"] = "Everyone is paused, so nobody would be told of an alarm."
    if unapplied := settings.unapplied():
        sentences["restart"] = f"Restart streamsed to apply the changes to {', '.join(unapplied)}."
    return [Problem(key, sentence, 0.0) for key, sentence in sentences.items()]


def _deafness(name: str, source: _Source, now_s: float) -> Problem | None:
    while source.outages and now_s - source.outages[0][1] > _WINDOW_S:
        source.outages.popleft()
    outages, present_s = list(source.outages), 0.0
    if source.deaf_since_s is not None:
        present_s = now_s - source.deaf_since_s
        if present_s >= _SHORTEST_OUTAGE_S:
            outages.append((source.deaf_since_s, now_s))
    deaf_s = sum(end_s - start_s for start_s, end_s in outages)
    is_unsteady = (
        len(outages) >= 2
        and deaf_s >= max(_UNSTEADY_S, _UNSTEADY_SHARE * (now_s - outages[0][0]))
        and now_s - outages[-1][1] < _STEADY_S
    )
    if source.deaf_since_s is not None:
        sentence = f"Cannot hear {name}: {source.cause}."
    elif is_unsteady:
        sentence = f"Cannot hear {name} steadily: it keeps dropping out ({source.cause})."
    else:
        return None
    return Problem(f"deaf {name}", sentence, deaf_s if is_unsteady else present_s, name, True)
