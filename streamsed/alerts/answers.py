"""What people were asked and what they answered. An answer covers only what its giver knew."""

import secrets
from typing import TYPE_CHECKING

import msgspec

from streamsed.model.folder import ALARM, ALARMS
from streamsed.units import DAY_S

if TYPE_CHECKING:
    from streamsed.alerts.incidents import IncidentState, Part

SNOOZE_S, URGENT_SNOOZE_S = 3600, 900
ALARM_ACKNOWLEDGED_S, OTHERS_ACKNOWLEDGED_S = 300, 365 * DAY_S


class Key(msgspec.Struct):
    """One alert's way to answer one question. It works once, since a server may replay a press."""

    alert: str
    is_second: bool  # it is for a person who is told only if nobody answers
    token: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    is_used: bool = False


class Question(msgspec.Struct):
    """What an incident's messages showed, for as long as that stayed the same."""

    id: str
    kind: str
    rooms: list[str]
    opened_s: float = 0.0  # the incident's, at the time
    keys: list[Key] = []
    is_answered: bool = False

    def key_for(self, alert: str, is_second: bool = False) -> Key:
        if not any(key.alert == alert for key in self.keys):
            self.keys.append(Key(alert, is_second))
        return next(key for key in self.keys if key.alert == alert)


class Answer(msgspec.Struct):
    by: str
    kind: str
    rooms: list[str]
    given_s: float
    lapses_s: float
    opened_by_s: float | None = None  # it covers the incidents up to this; a snooze later ones too
    is_second: bool = False

    @property
    def is_snooze(self) -> bool:
        return self.opened_by_s is None

    def shows(self, room: str, kind: str) -> bool:
        return room in self.rooms and (kind == self.kind or (kind == ALARM and self.kind in ALARMS))

    def concerns(self, incident: "IncidentState", part: "Part") -> bool:
        last_s = self.lapses_s if self.opened_by_s is None else self.opened_by_s
        return incident.opened_s <= last_s and self.shows(part.room, part.kind)


class Standing:
    """Where an incident stands just now, for first persons or for second ones."""

    def __init__(
        self, incident: "IncidentState", answers: list[Answer], now_s: float, is_second: bool
    ) -> None:
        self.unanswered: list[Part] = []
        self.snoozed: list[Part] = []
        self.answer: Answer | None = None  # the latest that covers any of it
        self.second_answer: Answer | None = None  # likewise, of those that do not count yet
        self.lapsed_s: dict[str, float] = {}  # by room
        if not answers:
            self.unanswered = [*incident.parts]
            return
        # A second person's answer leaves the first one's phone ringing: they may be asleep.
        counts_second = is_second or not incident.is_alarm or incident.has_stopped
        for part in incident.parts:
            covering = []
            for answer in (each for each in answers if each.concerns(incident, part)):
                if (now_s if part.closed_s is None else part.closed_s) >= answer.lapses_s:
                    self.lapsed_s[part.room] = max(answer.lapses_s, self.lapsed_s.get(part.room, 0))
                elif answer.is_second and not counts_second:
                    self.second_answer = answer
                else:
                    covering.append(answer)
            if not covering:
                self.unanswered.append(part)
            elif not self.answer or covering[-1].given_s > self.answer.given_s:
                self.answer = covering[-1]
            if any(answer.is_snooze for answer in covering):
                self.snoozed.append(part)

    def unanswered_since_s(self, parts: list["Part"]) -> float:
        return min(max(part.joined_s, self.lapsed_s.get(part.room, 0)) for part in parts)
