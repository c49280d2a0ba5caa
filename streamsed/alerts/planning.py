"""Which incidents and events one alert tells of, and when."""

from collections.abc import Container, Iterator, Sequence
from datetime import tzinfo
from typing import NamedTuple

import msgspec

from streamsed.alerts.answers import Standing
from streamsed.alerts.board import Board
from streamsed.alerts.clock import Now
from streamsed.alerts.incidents import DRILL_ROOM, IncidentState, Part, worst_kind
from streamsed.alerts.notices import Kind, Notice
from streamsed.config.hours import within
from streamsed.config.schema import AlertSettings
from streamsed.messages import IncidentStage, unix_time

# Android plays whatever follows within 60 s at 30% of the volume.
PHONE_REPEAT_S = 70.0

_PERSONS_COOLDOWN_S = 60.0
_PROGRAM_REPEAT_S, _LONGEST_REPEAT_S = 30.0, 1800.0


def person_of(name: str, settings: AlertSettings) -> str:
    """What people call an alert."""
    return settings.name or name.replace("_", " ").replace("--notify", "phone")


class Alert(NamedTuple):
    """One `[alerts.NAME]`, with its defaults filled in."""

    name: str
    settings: AlertSettings
    labels: Container[str]
    zone: tzinfo | None

    @property
    def person(self) -> str:
        return person_of(self.name, self.settings)

    @property
    def is_second(self) -> bool:
        return self.settings.unacknowledged_after_s > 0

    @property
    def delay_s(self) -> float:
        return max(self.settings.after_s, self.settings.unacknowledged_after_s)

    def hears(self, source: str) -> bool:
        return self.settings.sources is None or source in (*self.settings.sources, DRILL_ROOM)

    def takes(self, part: Part) -> bool:
        return part.onset.label in self.labels and self.hears(part.room)

    def is_on_at(self, unix_s: float) -> bool:
        return within(self.settings.hours, unix_s, self.zone)


class Progress(msgspec.Struct):
    """What has been sent of one incident, or of one event."""

    sent_s: float | None = None  # None for one that was passed over
    asked: str = ""  # changes when there is something new to ask; empty once it is answered
    moves: int = 0  # the incident's, when that was asked
    repeats: int = 0
    repeats_since_end: int = 0
    ending: str = ""  # as it was told: "lost" or "stopped"


class PlanningState(msgspec.Struct):
    progress: dict[str, Progress] = {}
    cooling_since_s: dict[str, float] = {}


class Planner:
    def __init__(
        self, alert: Alert, alerts: Sequence[Alert], board: Board, state: PlanningState
    ) -> None:
        self._alert, self._settings, self._board, self.state = alert, alert.settings, board, state
        # Those that reach someone as soon, and so can take an alarm outside this one's hours.
        self._deputies = [
            other
            for other in alerts
            if other.delay_s <= alert.delay_s
            and (other.settings.notify or not alert.settings.notify)
        ]

    def plan(self, incident: IncidentState, now: Now) -> Iterator[Notice]:
        """The notices that have become due."""
        if not (parts := list(filter(self._alert.takes, incident.parts))):
            return
        standing = self._board.standing(incident, now, self._alert.is_second)
        if incident.is_drill:
            yield from self._plan_drill(incident, parts, standing, now)
            return
        if self._settings.sends_incidents:
            yield from self._plan_incident(incident, parts, standing, now)
            return
        for part in parts:
            if part not in standing.snoozed:
                yield from self._plan_event(incident, part, part in standing.unanswered, now)
            elif part.is_open:  # it is sent afresh if it outlasts the snooze
                self.state.progress.pop(part.onset.id, None)

    def pass_over(self, incident: IncidentState) -> None:
        self.state.progress |= {subject: Progress() for subject in (incident.id, *incident.events)}

    def awaits_answer(self, incident: IncidentState) -> bool:
        progress = self.state.progress.get(incident.id)
        return incident.wants_answer and progress is not None and bool(progress.asked)

    def persists(self, incident: IncidentState) -> bool:
        until_acknowledged = self._settings.until_acknowledged
        is_named = until_acknowledged is True and bool(self._settings.labels)
        return is_named or (bool(until_acknowledged) and incident.is_urgent)

    def _plan_drill(
        self, incident: IncidentState, parts: list[Part], standing: Standing, now: Now
    ) -> Iterator[Notice]:
        """As an alarm, until it ends. Then each who got it is told once that it is over."""
        progress = self.state.progress.get(incident.id)
        if incident.ended_s is None:
            is_ticked = not self._alert.is_second or self._alert.name in incident.ticked
            if self._settings.sends_incidents and is_ticked:
                yield from self._plan_incident(incident, parts, standing, now)
        elif progress and progress.asked:
            progress.asked = ""
            kind: Kind = "ended" if standing.unanswered else "acknowledged"
            yield self._notice(
                "withdrawn" if incident.is_withdrawn else kind, incident, progress, now
            )

    def _plan_incident(
        self, incident: IncidentState, parts: list[Part], standing: Standing, now: Now
    ) -> Iterator[Notice]:
        if self.persists(incident) or self._alert.is_second:
            incident.wants_answer = True
        progress = self.state.progress.get(incident.id)
        if now.steady_s < incident.ready_s or (progress and progress.sent_s is None):
            return
        unanswered, ending = list(filter(self._alert.takes, standing.unanswered)), ""
        if incident.ended_s is not None or self._board.is_leaving:
            ending = "stopped" if incident.has_stopped else "lost"
        if progress and progress.ending and not ending:  # it is heard again
            progress.ending, progress.asked = "", "" if unanswered else progress.asked
        # A worse label or a move is new, and so is what an answer left out or no longer covers.
        answered_s = standing.answer and standing.answer.given_s
        asked = f"{worst_kind(unanswered)} after {answered_s}" if unanswered else ""
        if asked and not (progress and (progress.asked, progress.moves) == (asked, incident.moves)):
            if not self._is_due(incident, unanswered, standing, progress is not None, now):
                return
            progress = self.state.progress.setdefault(incident.id, Progress())
            kind: Kind = "escalation" if self._alert.is_second else "first"
            progress.asked, progress.moves = asked, incident.moves
            progress.ending = ending if kind == "escalation" or ending == "lost" else ""
            yield self._notice(kind, incident, progress, now)
        if progress is None:
            return
        if progress.asked and not asked:
            progress.asked = ""
            yield self._notice("acknowledged", incident, progress, now)
        if incident.is_urgent and ending != progress.ending:
            progress.ending = ending
            yield self._notice("lost" if ending == "lost" else "ended", incident, progress, now)
        if asked and self._is_repeat_due(incident, parts, progress, now):
            progress.repeats += 1
            progress.repeats_since_end += 1 if incident.has_stopped else 0
            yield self._notice("repeat", incident, progress, now)

    def _is_due(
        self,
        incident: IncidentState,
        parts: list[Part],
        standing: Standing,
        was_told: bool,
        now: Now,
    ) -> bool:
        is_last_chance = self._board.is_leaving and incident.is_alarm
        due_s = standing.unanswered_since_s(parts) + self._settings.unacknowledged_after_s
        if now.steady_s < due_s and not (is_last_chance or self.awaits_answer(incident)):
            return False
        cooldown_s = self._cooldown_s(incident)
        lasted_s = max(p.since_s + p.lasted_s for p in parts) - min(p.since_s for p in parts)
        # What was lost may well have gone on.
        if was_told or (incident.is_alarm and (incident.is_lost or self._board.is_leaving)):
            lasted_s, cooldown_s = self._settings.after_s, 0
        subject, heard_s = f"{incident.kind}/{incident.site}", incident.heard_s(now)
        if self._may_send(incident, parts, subject, cooldown_s, lasted_s, heard_s, now):
            return True
        if incident.has_stopped and not was_told:  # nothing about it can change any more
            self.pass_over(incident)
        return False

    def _cooldown_s(self, incident: IncidentState) -> float:
        if self._settings.cooldown_s is not None and not incident.is_drill:
            return self._settings.cooldown_s
        return _PERSONS_COOLDOWN_S if self._settings.notify and not incident.is_urgent else 0.0

    def _may_send(
        self,
        incident: IncidentState,
        parts: list[Part],
        subject: str,
        cooldown_s: float,
        lasted_s: float,
        heard_s: float,
        now: Now,
    ) -> bool:
        """What a cooldown or the hours held back is sent after all, if it sounds beyond them."""
        since_s = self.state.cooling_since_s.get(subject)
        is_cooling = bool(cooldown_s) and since_s is not None and heard_s - since_s < cooldown_s
        if is_cooling or lasted_s < self._settings.after_s:
            return False
        if not self._is_on(incident, parts, now.unix_of(heard_s)):
            return False
        if cooldown_s:
            self.state.cooling_since_s[subject] = now.steady_s
        return True

    def _is_on(self, incident: IncidentState, parts: list[Part], unix_s: float) -> bool:
        """Hours hold back an alarm only while other alerts take all of it."""
        if self._alert.is_on_at(unix_s) or not incident.is_alarm:
            return self._alert.is_on_at(unix_s)
        on_duty = [other for other in self._deputies if other.is_on_at(unix_s)]
        return not all(any(other.takes(part) for other in on_duty) for part in parts)

    def _is_repeat_due(
        self, incident: IncidentState, parts: list[Part], progress: Progress, now: Now
    ) -> bool:
        settings, persists = self._settings, self.persists(incident)
        interval_s = settings.repeat_s
        usual_s = PHONE_REPEAT_S if settings.notify else _PROGRAM_REPEAT_S
        if (
            interval_s is None
            and incident.is_alarm
            and settings.notify
            and settings.sends_incidents
        ):
            interval_s = usual_s
        interval_s = interval_s or (usual_s if persists else 0)
        if incident.has_stopped or (incident.is_lost and not incident.is_alarm):
            growth = 2 ** min(progress.repeats_since_end + 1, 20)
            interval_s = max(interval_s, min(interval_s * growth, _LONGEST_REPEAT_S)) * persists
        if not interval_s or progress.sent_s is None:
            return False
        is_heard_again = settings.sends_incidents and incident.opened_s > progress.sent_s
        if now.steady_s - progress.sent_s < interval_s and not is_heard_again:
            return False
        is_on = self._is_on(incident, parts, now.unix_s)
        return is_on and incident.id not in self._board.incidents.superseded

    def _notice(self, kind: Kind, incident: IncidentState, progress: Progress, now: Now) -> Notice:
        asks = kind in ("first", "escalation", "repeat", "lost") and bool(progress.asked)
        stage: IncidentStage | None = "sounding" if kind == "first" else None
        if kind == "acknowledged":
            stage = kind
        if asks:
            progress.sent_s = now.steady_s
        return Notice(
            kind,
            self._board.describe(incident, stage, now, self._alert.is_second),
            incident.id,
            now.steady_s,
            unix_time(incident.onset_time),
            is_urgent=(asks or kind == "lost") and incident.is_urgent,
            repeat=progress.repeats if kind == "repeat" else 0,
            incident=incident.id,
            key=incident.questions[-1].key_for(self._alert.name, self._alert.is_second).token,
            # On a phone, the news that it has stopped takes the place of the one with the button.
            asks_answer=bool(progress.asked)
            and (incident.wants_answer or bool(self._settings.repeat_s)),
            is_for_second=self._alert.is_second,
        )

    def _plan_event(
        self, incident: IncidentState, part: Part, is_unanswered: bool, now: Now
    ) -> Iterator[Notice]:
        onset = part.onset
        progress = self.state.progress.get(onset.id)
        if progress is None:
            cooldown_s = self._cooldown_s(incident)
            heard_s = incident.began_s + part.since_s + part.lasted_s
            heard_s = min(now.steady_s, max(heard_s, part.known_s))
            subject, lasted_s = f"{onset.label}/{onset.source}", part.lasted_s * is_unanswered
            if not self._may_send(incident, [part], subject, cooldown_s, lasted_s, heard_s, now):
                if not part.is_open:
                    self.state.progress[onset.id] = Progress()
                return
            progress = self.state.progress[onset.id] = Progress()
        elif (
            part.is_open and is_unanswered and self._is_repeat_due(incident, [part], progress, now)
        ):
            progress.repeats += 1
        else:
            return
        progress.sent_s = now.steady_s
        yield Notice(
            "repeat" if progress.repeats else "first",
            onset,
            onset.id,
            now.steady_s,
            unix_time(onset.onset_time),
            is_urgent=incident.is_urgent,
            repeat=progress.repeats,
            incident=incident.id,
        )
