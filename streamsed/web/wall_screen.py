"""What the wall shows. It is calm only while an alarm would be heard and shown."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from streamsed.errors import some_of
from streamsed.messages import Incident, Overview
from streamsed.model.folder import ALARM, CO_ALARM, SMOKE_ALARM

_ALARMS = {SMOKE_ALARM: "smoke alarms", CO_ALARM: "carbon monoxide", ALARM: "other alarms"}

Kind = Literal["urgent", "answered", "trouble", "lesser", "calm"]
# By room: each label that is on, and why it is paused if it is. None while the room is deaf.
Hearing = Mapping[str, Mapping[str, str] | None]


class Screen(NamedTuple):
    kind: Kind
    incident: Incident | None
    is_alarm: bool  # an unanswered one, which stays even if the contact is lost
    others: list[Incident]
    unheard: list[str]  # each follows "Cannot hear"
    reasons: list[str]


def screen_of(
    overview: Overview, hearing: Hearing, alarms: Collection[str], lesser: Collection[str]
) -> Screen:
    """In this order: an unanswered alarm, one that sounds, another danger, a problem, the rest.

    `alarms` are the labels that are alarms, and `lesser` those that are worth showing besides.
    """
    incidents = [*overview.incidents, *overview.recent]
    asking = [each for each in incidents if each.acknowledged_by is None]
    unanswered = [each for each in asking if each.label in alarms]
    answered = [each for each in incidents if each.urgent and each.acknowledged_by]
    ranked: list[tuple[Kind, list[Incident]]] = [
        ("urgent", unanswered),
        ("answered", [each for each in answered if each.label in alarms]),
        ("urgent", [each for each in asking if each.urgent and each not in unanswered]),
        ("answered", [each for each in answered if each.label not in alarms]),
        ("lesser", [each for each in asking if not each.urgent and each.label in lesser]),
    ]
    shown = [(kind, incident) for kind, alike in ranked for incident in alike]
    unheard, reasons = _unheard(overview, hearing)
    reasons, listed = [*overview.problems, *reasons], [incident for _, incident in shown]
    if shown and (listed[0].urgent or not (unheard or reasons)):
        is_alarm = bool(unanswered) and not listed[0].drill
        return Screen(shown[0][0], listed[0], is_alarm, listed[1:], unheard, reasons)
    return Screen(
        "trouble" if unheard or reasons else "calm", None, False, listed, unheard, reasons
    )


def _unheard(overview: Overview, hearing: Hearing) -> tuple[list[str], list[str]]:
    """What cannot be heard, and the reasons that are neither problems nor snoozes."""
    if not hearing:
        return ["anything"], []
    rooms: dict[tuple[str, ...] | None, list[str]] = defaultdict(list)  # by what they miss
    pauses = set()
    for room, labels in hearing.items():
        if labels is None:
            rooms[None].append(room)
            continue
        snoozed = {each for s in overview.snoozes if room in s.sources for each in s.labels}
        own = {label: labels.get(label, "left_out") for label in _ALARMS}
        pauses |= {*own.values()}
        if missed := tuple(label for label in _ALARMS if own[label] or label in snoozed):
            rooms[missed].append(room)
    unheard = []
    for labels_missed, names in rooms.items():
        what = " or ".join(_ALARMS[label] for label in labels_missed or ())
        what = "alarms" if labels_missed == tuple(_ALARMS) else what
        unheard.append(f"{what} in {some_of(names, 3)}" if what else some_of(names, 3))
    reasons = {
        "left_out": "The settings leave that out.",
        "outside_hours": "That is outside its hours.",
    }
    return unheard, [reason for pause, reason in reasons.items() if pause in pauses]
