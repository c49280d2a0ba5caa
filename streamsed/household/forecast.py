"""What would happen if an alarm sounded now. The real planner is asked, on a clock of its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamsed.alerts.clock import Now
from streamsed.alerts.drills import imagined_onset
from streamsed.alerts.engine import Engine, Recipient, State
from streamsed.alerts.matching import resolve_alert
from streamsed.alerts.planning import Alert
from streamsed.alerts.senders.base import Sender
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import some_of
from streamsed.model.folder import ALARM, CO_ALARM, SMOKE_ALARM, Spec
from streamsed.plumbing.names import spoken

_SUBJECTS = {
    SMOKE_ALARM: "A smoke alarm",
    CO_ALARM: "A carbon monoxide alarm",
    ALARM: "Any other alarm",
}

Turns = tuple[tuple[float, str], ...]  # after how long each person is alerted


class Forecast(NamedTuple):
    sentence: str
    reaches_someone: bool


def forecasts(
    settings: LayeredSettings, rulebooks: Mapping[str, Rulebook], unix_s: float
) -> list[Forecast]:
    """For each kind of alarm, and each sound that the user has made urgent."""
    spec, config = settings.model.spec, settings.config
    alerts = [
        resolve_alert(name, own, settings) for name, own in config.alerts.items() if own.enabled
    ]
    subjects = {label: subject for label, subject in _SUBJECTS.items() if label in spec.names}
    for label in spec.urgent:
        if label in config.rules and config.rules[label].urgent:
            subjects.setdefault(label, spec.titles.get(label) or spoken(label))
    found = []
    for label, subject in subjects.items():
        rooms: dict[Turns | None, list[str]] = defaultdict(list)
        planned: dict[tuple[bool, ...], Turns] = {}  # rooms that the same alerts take are alike
        for room, rulebook in rulebooks.items():
            if (takers := tuple(alert.hears(room) for alert in alerts)) not in planned:
                planned[takers] = _turns(alerts, spec, label, room, unix_s)
            rooms[planned[takers] if label in rulebook.active else None].append(room)
        for turns, names in (rooms or {None: []}).items():
            where = f" in {some_of(names, 5)}" if len(rooms) > 1 else ""
            found.append(Forecast(f"{subject}{where} {_predicate(turns)}.", bool(turns)))
    return found


def _turns(alerts: Sequence[Alert], spec: Spec, label: str, room: str, unix_s: float) -> Turns:
    """Of a sound that goes on, and that nobody answers."""
    recipients, start = [Recipient(alert, Sender()) for alert in alerts], Now(0.0, unix_s)
    engine = Engine("", {room: ""}, spec, recipients, State(), start)
    engine.push(imagined_onset(label, room, start), start)
    delays_s = sorted({0.0, *(alert.delay_s for alert in alerts)})
    turns = dict[str, tuple[float, str]]()
    for delay_s in delays_s:
        now = Now(delay_s + 0.1, unix_s + delay_s)
        engine.incidents.kept[0].parts[0].lasted_s = now.steady_s
        for attempt in engine.step((), now)[1]:
            alert = attempt.recipient.alert
            turns.setdefault(alert.name, (delay_s, alert.person))
            engine.finish(attempt, None, now)
    return tuple(sorted(turns.values(), key=lambda turn: turn[0]))


def _predicate(turns: Turns | None) -> str:
    if turns is None:
        return "is not listened for"
    if not turns:
        return "alerts nobody"
    people: dict[float, list[str]] = defaultdict(list)
    for delay_s, person in turns:
        people[delay_s].append("your phone" if person == "phone" else person)
    return "alerts " + ", and ".join(
        f"{' and '.join(names)} {_when(delay_s)}" for delay_s, names in people.items()
    )


def _when(delay_s: float) -> str:
    if not delay_s:
        return "at once"
    count, unit = (delay_s / 60, "minute") if delay_s % 60 == 0 else (delay_s, "second")
    return f"after {count:g} {unit}{'' if count == 1 else 's'}"
