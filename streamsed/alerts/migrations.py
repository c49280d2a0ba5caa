"""Taking over what earlier releases left waiting, unanswered or snoozed."""

import contextlib
import hmac
from collections.abc import Mapping
from typing import Any

import msgspec

from streamsed.alerts import clock
from streamsed.alerts.answers import ALARM_ACKNOWLEDGED_S, Answer, Key, Question
from streamsed.alerts.engine import AlertState, State
from streamsed.alerts.incidents import IncidentState, rank_of
from streamsed.alerts.notices import Notice, Summary
from streamsed.alerts.planning import Alert
from streamsed.messages import Onset, unix_time
from streamsed.model.folder import ALARM, ALARMS
from streamsed.store.journal import Journal


def from_version_1(old: dict[str, Any], sites: Mapping[str, str]) -> State:
    """It had an answer as a flag on an incident, and a snooze for all the alarms of a site."""
    saved_s = old["saved"][0] + old["offset_s"]
    state = State(saved=clock.Now(*old["saved"]), offset_s=old["offset_s"])
    state.journal_position = old["journal_position"]
    asked = {}
    for table in old["incidents"]["incidents"]:
        state.incidents.append(incident := _incident(table, saved_s))
        rooms, by = sorted({part.room for part in incident.parts}), table["acknowledged_by"]
        shown = incident.kind, rooms, incident.opened_s
        incident.questions = [Question(f"{incident.id}-1", *shown, is_answered=bool(by))]
        asked[incident.id] = "" if by else f"{incident.kind} after None"
        for kind in sorted({part.kind for part in incident.parts} if by else (), key=rank_of):
            lapses_s = saved_s + ALARM_ACKNOWLEDGED_S
            state.answers.append(Answer(by, kind, rooms, saved_s, lapses_s, incident.opened_s))
        # The buttons that were sent go on working, unless a press of one may be replayed.
        for name in old["alerts"] if not by and table["announcements"] == 1 else ():
            token = hmac.new(table["secret"].encode(), name.encode(), "sha256").hexdigest()[:32]
            incident.questions[0].keys.append(Key(name, False, token))
    for site, snoozes in old["incidents"]["snoozes"].items():
        rooms = [source for source, its in sites.items() if its == site]
        for family, until_s in snoozes.items() if rooms else ():
            kinds = ALARMS[1:] if family == ALARM else [family]
            state.answers += [Answer("the page", kind, rooms, saved_s, until_s) for kind in kinds]
    for name, table in old["alerts"].items():
        for subject, progress in table["planning"]["progress"].items():
            progress["asked"] = asked.get(subject, "") if progress["sent_s"] is not None else ""
            progress["ending"] = "stopped" if progress["has_sent_end"] else ""
        state.alerts[name] = msgspec.convert(table, AlertState)
    for incident in state.incidents:
        for own in state.alerts.values() if incident.is_lost else ():
            if (progress := own.planning.progress.get(incident.id)) and progress.ending:
                progress.ending = "lost"
    return state


def _incident(table: dict[str, Any], saved_s: float) -> IncidentState:
    for part in table["parts"]:
        part["kind"], part["level_dbfs"] = part["onset"]["label"], part["peak_dbfs"]
        part["joined_s"], part["is_lost"] = table["opened_s"], table["cut_off_s"] is not None
        closed_s = table["cut_off_s"] or table["ended_s"] or saved_s
        part["closed_s"] = None if part["is_open"] else closed_s
    events = [part["onset"]["id"] for part in table["parts"]]
    return msgspec.convert(table | {"events": events}, IncidentState)


class _Unsent(msgspec.Struct):
    message: dict[str, object]
    id: str
    due: float
    began: float


class _Reader(msgspec.Struct):
    unsent: list[_Unsent] = []


def from_the_history(state: State, journal: Journal, alert: Alert, urgent: list[str]) -> None:
    """Take over what waits for an alert in a history of revision 2: its list, and unread events."""
    place = journal.places.pop(f"alert {alert.name}", None)
    if place is None:
        return
    waiting: list[tuple[Onset | Summary, str, float, float]] = []
    with contextlib.suppress(msgspec.DecodeError):
        for old in msgspec.json.decode(place.state, type=_Reader).unsent:
            if old.message["type"] != "status":  # a source that is still deaf is reported anew
                message = msgspec.convert(old.message, Onset | Summary)
                waiting.append((message, old.id, old.due, old.began))
    for _, message in journal.read_rest_of_start(place):
        if isinstance(message, Onset) and message.label in alert.labels:
            made = unix_time(message.time)
            if alert.hears(message.source) and alert.is_on_at(made):
                waiting.append((message, message.id, made, unix_time(message.onset_time)))
    now = clock.now()
    state.alerts.setdefault(alert.name, AlertState()).waiting["migrated"] = [
        Notice(
            "first" if isinstance(message, Onset) else "summary",
            message,
            notice_id,
            now.steady_s + state.offset_s - (now.unix_s - due),
            began,
            is_urgent=isinstance(message, Onset) and message.label in urgent,
        )
        for message, notice_id, due, began in waiting
    ]
