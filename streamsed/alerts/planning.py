"""Which incidents and events one alert tells of, and when."""

import hmac
from collections.abc import Callable, Container, Iterator
from datetime import tzinfo
from typing import NamedTuple

import msgspec

from streamsed.alerts.clock import Now
from streamsed.alerts.incidents import BY_SNOOZE, Incidents, IncidentState, Part, rank_of
from streamsed.alerts.notices import Kind, Notice
from streamsed.config.hours import within
from streamsed.config.schema import AlertSettings
from streamsed.messages import Incident, IncidentStage, unix_time

_PERSONS_COOLDOWN_S = 60.0
_USUAL_REPEAT_S, _LONGEST_REPEAT_S = 30.0, 1800.0

Describe = Callable[[IncidentState, IncidentStage, Now], Incident]


class Alert(NamedTuple):
    """One `[alerts.NAME]`, with its defaults filled in."""

    name: str
    settings: AlertSettings
    labels: Container[str]
    zone: tzinfo | None

    def hears(self, source: str) -> bool:
        return self.settings.sources is None or source in self.settings.sources

    def is_on_at(self, unix_s: float) -> bool:
        return within(self.settings.hours, unix_s, self.zone)

    def key_of(self, incident: IncidentState) -> str:
        """What acknowledges an incident, and tells who did."""
        return hmac.new(incident.secret.encode(), self.name.encode(), "sha256").hexdigest()[:32]


class Progress(msgspec.Struct):
    """What has been sent of one incident, or of one event."""

    incident: str
    announcement: int
    sent_s: float | None = None  # None for one that was passed over
    rank: int = 0
    repeats: int = 0
    repeats_since_end: int = 0
    has_sent_end: bool = False
    has_sent_answer: bool = False


class PlanningState(msgspec.Struct):
    progress: dict[str, Progress] = {}
    cooling_since_s: dict[str, float] = {}


class Planner:
    def __init__(
        self, alert: Alert, incidents: Incidents, describe: Describe, state: PlanningState
    ) -> None:
        self._alert, self._settings, self.state = alert, alert.settings, state
        self._incidents, self._describe = incidents, describe

    def plan(self, incident: IncidentState, now: Now) -> Iterator[Notice]:
        """The notices that have become due."""
        parts = [
            part
            for part in incident.parts
            if part.onset.label in self._alert.labels and self._alert.hears(part.onset.source)
        ]
        if parts and self._settings.sends_incidents:
            yield from self._plan_incident(incident, parts, now)
        elif parts and not self._incidents.is_snoozed(incident):
            for part in parts:
                yield from self._plan_event(incident, part, now)

    def pass_over(self, incident: IncidentState) -> None:
        for subject in (incident.id, *(part.onset.id for part in incident.parts)):
            self.state.progress[subject] = Progress(incident.id, incident.announcements)

    def awaits_answer(self, incident: IncidentState) -> bool:
        """Whether it has sent something that can still be acknowledged."""
        return incident.is_unanswered and any(
            progress.incident == incident.id and progress.sent_s is not None
            for progress in self.state.progress.values()
        )

    def forget_all_but(self, incidents: list[IncidentState]) -> None:
        kept = {each.id for each in incidents}
        kept |= {part.onset.id for each in incidents for part in each.parts}
        self.state.progress = {key: p for key, p in self.state.progress.items() if key in kept}

    def _plan_incident(
        self, incident: IncidentState, parts: list[Part], now: Now
    ) -> Iterator[Notice]:
        settings = self._settings
        persists = settings.until_acknowledged and (incident.is_urgent or bool(settings.labels))
        if persists or settings.unacknowledged_after_s:
            incident.wants_answer = True
        if now.steady_s < incident.ready_s:
            return
        progress = self.state.progress.get(incident.id)
        is_quiet, rank = self._incidents.is_snoozed(incident), rank_of(incident.labels[0])
        if progress is None or progress.announcement != incident.announcements:
            if is_quiet or not self._is_first_due(incident, parts, now):
                return
            progress = Progress(incident.id, incident.announcements, rank=rank)
            self.state.progress[incident.id] = progress
            kind: Kind = "escalation" if settings.unacknowledged_after_s else "first"
            yield self._notice(kind, incident, progress, now)
            progress.has_sent_end = kind == "escalation" and incident.ended_s is not None
        if progress.sent_s is None:
            return
        if rank > progress.rank and not is_quiet:
            progress.rank = rank
            yield self._notice("first", incident, progress, now)
        if incident.acknowledged_by is not None and not progress.has_sent_answer:
            progress.has_sent_answer = True
            yield self._notice("acknowledged", incident, progress, now)
        if incident.ended_s is not None and incident.is_urgent and not progress.has_sent_end:
            progress.has_sent_end = True
            yield self._notice("ended", incident, progress, now)
        if not is_quiet and self._is_repeat_due(incident, progress, persists, now):
            progress.repeats += 1
            progress.repeats_since_end += 0 if incident.ended_s is None else 1
            yield self._notice("repeat", incident, progress, now)

    def _is_first_due(self, incident: IncidentState, parts: list[Part], now: Now) -> bool:
        wait_s = self._settings.unacknowledged_after_s
        lasted_s = max(p.since_s + p.lasted_s for p in parts) - min(p.since_s for p in parts)
        if wait_s and (incident.acknowledged_by or now.steady_s < incident.opened_s + wait_s):
            return False
        cooldown_s = self._settings.cooldown_s
        if cooldown_s is None and not incident.is_urgent and self._settings.notify:
            cooldown_s = _PERSONS_COOLDOWN_S
        subject, heard_s = f"{incident.family}/{incident.site}", incident.heard_s(now)
        if self._may_send(incident, subject, cooldown_s or 0, lasted_s, heard_s, now):
            return True
        if incident.ended_s is not None:  # nothing about it can change any more
            self.pass_over(incident)
        return False

    def _may_send(
        self,
        incident: IncidentState,
        subject: str,
        cooldown_s: float,
        lasted_s: float,
        heard_s: float,
        now: Now,
    ) -> bool:
        """What a cooldown or the hours held back is sent after all, if it sounds beyond them."""
        after_s, since_s = self._settings.after_s, self.state.cooling_since_s.get(subject)
        is_cooling = bool(cooldown_s) and since_s is not None and heard_s - since_s < cooldown_s
        was_quieted = incident.acknowledged_by == BY_SNOOZE
        if is_cooling or was_quieted or not self._alert.is_on_at(now.unix_of(heard_s)):
            return False
        if after_s and (lasted_s < after_s or incident.acknowledged_by):
            return False
        if cooldown_s:
            self.state.cooling_since_s[subject] = now.steady_s
        return True

    def _is_repeat_due(
        self, incident: IncidentState, progress: Progress, persists: bool, now: Now
    ) -> bool:
        interval_s = self._settings.repeat_s or (_USUAL_REPEAT_S if persists else 0)
        if not interval_s or incident.acknowledged_by is not None or progress.sent_s is None:
            return False
        if incident.ended_s is not None:
            if not persists or self._has_successor(incident):
                return False
            growth = 2 ** min(progress.repeats_since_end + 1, 20)
            interval_s = max(interval_s, min(interval_s * growth, _LONGEST_REPEAT_S))
        return now.steady_s - progress.sent_s >= interval_s and self._alert.is_on_at(now.unix_s)

    def _has_successor(self, incident: IncidentState) -> bool:
        """A later sounding of the same thing takes over its repeats, and its answer ends both."""
        return any(
            (other.site, other.family) == (incident.site, incident.family)
            and other.opened_s > incident.opened_s
            and (progress := self.state.progress.get(other.id))
            and progress.sent_s is not None
            for other in reversed(self._incidents.state.incidents)
        )

    def _notice(self, kind: Kind, incident: IncidentState, progress: Progress, now: Now) -> Notice:
        asks = kind in ("first", "escalation", "repeat")
        stage: IncidentStage = "acknowledged" if kind == "acknowledged" else "ended"
        if kind == "first" or (asks and incident.ended_s is None):
            stage = "sounding"
        if asks:
            progress.sent_s = now.steady_s
        can_be_answered = incident.wants_answer or self._settings.repeat_s > 0
        return Notice(
            kind,
            self._describe(incident, stage, now),
            incident.id,
            now.steady_s,
            unix_time(incident.onset_time),
            is_urgent=asks and incident.is_urgent,
            repeat=progress.repeats if kind == "repeat" else 0,
            incident=incident.id,
            key=self._alert.key_of(incident),
            asks_answer=asks and can_be_answered and incident.acknowledged_by is None,
        )

    def _plan_event(self, incident: IncidentState, part: Part, now: Now) -> Iterator[Notice]:
        onset, settings = part.onset, self._settings
        progress = self.state.progress.get(onset.id)
        if progress and part.is_open and progress.announcement != incident.announcements:
            progress = None
        if progress is None:
            default_s = _PERSONS_COOLDOWN_S if settings.notify else 0.0
            cooldown_s = default_s if settings.cooldown_s is None else settings.cooldown_s
            heard_s = incident.began_s + part.since_s + part.lasted_s
            heard_s = min(now.steady_s, max(heard_s, part.known_s))
            subject = f"{onset.label}/{onset.source}"
            progress = Progress(incident.id, incident.announcements)
            if not self._may_send(incident, subject, cooldown_s, part.lasted_s, heard_s, now):
                if not part.is_open:
                    self.state.progress[onset.id] = progress
                return
            self.state.progress[onset.id] = progress
        elif part.is_open and self._is_repeat_due(incident, progress, False, now):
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
            is_urgent=self._incidents.is_urgent(onset.label),
            repeat=progress.repeats,
            incident=incident.id,
        )
