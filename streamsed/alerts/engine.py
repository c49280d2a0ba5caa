"""From events and problems to the notices that are to be sent. It has no thread and no clock."""

import hmac
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import msgspec

from streamsed.alerts.clock import Now
from streamsed.alerts.health_news import HealthPlanner, Problem, Reported
from streamsed.alerts.incidents import Incidents, IncidentsState, IncidentState, family_of
from streamsed.alerts.notices import Notice
from streamsed.alerts.outbox import DeliveryError, Outbox
from streamsed.alerts.planning import Alert, Planner, PlanningState
from streamsed.alerts.quota import Quota
from streamsed.messages import Incident, IncidentStage, Offset, Onset, Status, iso_time
from streamsed.plumbing.files import Stored

_SAME_BOOT_S = 5  # if both clocks agree this well on how long the daemon was away
_REBOOT_S = 120
_RECENT_S = 300
_RESTART_S = 30  # of the time away, this much counts as no gap in an incident


class AlertState(msgspec.Struct):
    planning: PlanningState = msgspec.field(default_factory=PlanningState)
    reported: dict[str, Reported] = {}
    waiting: dict[str, list[Notice]] = {}  # by recipient


class State(Stored):
    """All that outlasts a restart."""

    saved: Now | None = None
    offset_s: float = 0.0  # from the machine's steady clock to that of the times in here
    journal_position: int = 0  # of the last onset or offset that it holds; 0 without a journal
    incidents: IncidentsState = msgspec.field(default_factory=IncidentsState)
    alerts: dict[str, AlertState] = {}


class Recipient(NamedTuple):
    alert: Alert
    name: str  # among its alert's
    deadline_s: float
    quota: Quota


class Attempt(NamedTuple):
    recipient: int
    notice: Notice
    waited_s: float


class Engine:
    def __init__(
        self,
        run: str,
        sites: Mapping[str, str],
        urgent: Container[str],
        recipients: Sequence[Recipient],
        state: State,
        now: Now,
    ) -> None:
        self._run, self._recipients, self._state = run, recipients, state
        self.incidents = Incidents(sites, urgent, state.incidents)
        self.changes = 0  # counts what should be saved at once
        self._resume(now)
        now = self._own(now)
        self._planners: dict[str, Planner] = {}
        self._health_planners: dict[str, HealthPlanner] = {}
        self._outboxes = [self._add(recipient, now) for recipient in recipients]
        self._statuses: dict[str, Status] = {}
        self._published = {each.id: self._outline(each) for each in state.incidents.incidents}
        self._unpublished: list[Incident] = []
        self._sequence: Counter[str] = Counter()

    def _resume(self, now: Now) -> None:
        """Carry the stored times over to this start's steady clock."""
        state = self._state
        if state.saved is None:
            return
        stopped_s = state.saved.steady_s + state.offset_s
        away_s, wall_s = now.steady_s - state.saved.steady_s, now.unix_s - state.saved.unix_s
        if away_s < 0 or abs(away_s - wall_s) > _SAME_BOOT_S:
            away_s = max(wall_s, _REBOOT_S)
        state.offset_s = stopped_s + away_s - now.steady_s
        self.incidents.interrupt(stopped_s + min(away_s, _RESTART_S))

    def _own(self, now: Now) -> Now:
        return Now(now.steady_s + self._state.offset_s, now.unix_s)

    def _add(self, recipient: Recipient, now: Now) -> Outbox:
        alert, is_new = recipient.alert, recipient.alert.name not in self._state.alerts
        state = self._state.alerts.setdefault(alert.name, AlertState())
        if alert.name not in self._planners:
            planner = Planner(alert, self.incidents, self.describe, state.planning)
            self._planners[alert.name] = planner
            self._health_planners[alert.name] = HealthPlanner(alert, state.reported, now.steady_s)
            for incident in self._state.incidents.incidents if is_new else ():
                if incident.ended_s is not None:
                    planner.pass_over(incident)
            # What waited for an address that has since been corrected goes to the new ones.
            names = [each.name for each in self._recipients if each.alert.name == alert.name]
            orphans = [state.waiting.pop(name) for name in {*state.waiting} - {*names}]
            for name in {*names} - {*state.waiting}:
                state.waiting[name] = [
                    msgspec.structs.replace(n) for n in max(orphans, key=len, default=[])
                ]
        notices = state.waiting[recipient.name]
        for notice in notices:
            notice.attempts = 0
        return Outbox(notices, alert.settings.max_age_s, recipient.deadline_s, recipient.quota)

    def saved(self, now: Now) -> bytes:
        self._state.saved = now
        return msgspec.json.encode(self._state)

    def push(self, message: Onset | Offset | Status, now: Now) -> None:
        now = self._own(now)
        if isinstance(message, Status):
            self._statuses[message.source] = message
        elif self._state.journal_position:
            self._state.journal_position += 1
        if incident := self.incidents.push(message, now):
            self.incidents.end_if_over(incident, now)
            self.changes += 1 if incident.is_urgent else 0
            self._plan(incident, now)

    def step(self, problems: Sequence[Problem], now: Now) -> tuple[list[Incident], list[Attempt]]:
        """The messages to publish, and the notices to try. Each must come back through `finish`."""
        now = self._own(now)
        self.incidents.step(now)
        for incident in self._state.incidents.incidents:
            self._plan(incident, now)
        self.incidents.forget_old(now)
        kept = self._state.incidents.incidents
        self._published = {i.id: self._published[i.id] for i in kept if i.id in self._published}
        for name, planner in self._planners.items():
            planner.forget_all_but(kept)
            for notice in self._health_planners[name].plan(problems, self._statuses, now):
                self._post(name, notice)
        attempts = [
            Attempt(index, notice, now.steady_s - notice.due_s)
            for index, outbox in enumerate(self._outboxes)
            for notice in outbox.due(now)
        ]
        messages, self._unpublished = self._unpublished, []
        return messages, attempts

    def finish(self, attempt: Attempt, error: DeliveryError | None, now: Now) -> None:
        self._outboxes[attempt.recipient].finish(attempt.notice, error, self._own(now))
        self.changes += 0 if error else 1

    def stop_waiting_for_rooms(self) -> None:
        for incident in self._state.incidents.incidents:
            incident.ready_s = min(incident.ready_s, incident.opened_s)

    def is_waiting_for_rooms(self, now: Now) -> bool:
        now_s = self._own(now).steady_s
        return any(incident.ready_s > now_s for incident in self._state.incidents.incidents)

    @property
    def is_busy(self) -> bool:
        return any(outbox.is_busy for outbox in self._outboxes)

    def failures(self, now: Now) -> dict[str, tuple[float, str]]:
        """By alert: for how long it has been failing, and why."""
        failures: dict[str, tuple[float, str]] = {}
        for recipient, outbox in zip(self._recipients, self._outboxes, strict=True):
            if outbox.cause and (failing_s := outbox.failing_s(self._own(now))) is not None:
                name, failure = recipient.alert.name, (failing_s, outbox.cause)
                failures[name] = max(failure, failures.get(name, failure))
        return failures

    def awaits_answer(self, alert: str) -> bool:
        return any(map(self._planners[alert].awaits_answer, self._state.incidents.incidents))

    def find(self, incident_or_event: str) -> IncidentState | None:
        for incident in self._state.incidents.incidents:
            if incident_or_event in (incident.id, *(part.onset.id for part in incident.parts)):
                return incident
        return None

    def find_by_key(self, key: str) -> tuple[IncidentState, str] | None:
        """The incident that a key acknowledges, and the alert that was given it."""
        given = key.encode(errors="replace")
        for incident in self._state.incidents.incidents:
            for alert in {each.alert.name: each.alert for each in self._recipients}.values():
                if hmac.compare_digest(alert.key_of(incident).encode(), given):
                    return incident, "a notification" if alert.name[0] == "-" else alert.name
        return None

    def snooze(self, source: str, label: str, by: str, now: Now) -> None:
        self.incidents.snooze(self.incidents.sites[source], family_of(label), by, self._own(now))
        self.changes += 1

    def wake(self, source: str, label: str, now: Now) -> None:
        self.incidents.wake(self.incidents.sites[source], family_of(label), self._own(now))
        self.changes += 1

    def snoozes_s(self, now: Now) -> dict[str, dict[str, float]]:
        """What is left of each, by site and family."""
        now_s = self._own(now).steady_s
        return {
            site: {family: round(max(0.0, until_s - now_s), 1) for family, until_s in own.items()}
            for site, own in self._state.incidents.snoozes.items()
        }

    def describe(self, incident: IncidentState, stage: IncidentStage | None, now: Now) -> Incident:
        parts, labels = incident.loudest_first, incident.labels
        if stage is None:
            stage = "sounding" if incident.acknowledged_by is None else "acknowledged"
            stage = stage if incident.ended_s is None else "ended"
        return Incident(
            source=parts[0].onset.source,
            run=self._run,
            seq=0,
            time=iso_time(now.unix_s),
            id=incident.id,
            state=stage,
            label=labels[0],
            labels=labels,
            sources=list(dict.fromkeys(part.onset.source for part in parts)),
            site=incident.site,
            urgent=incident.is_urgent,
            onset_time=incident.onset_time,
            event=parts[0].onset.id,
            sounding=incident.ended_s is None,
            cut_off=incident.ended_s is not None and incident.cut_off_s is not None,
            acknowledged_by=incident.acknowledged_by,
            snoozed=self.incidents.is_snoozed(incident),
        )

    def open_incidents(self, now: Now) -> list[Incident]:
        """Those that sound, and the latest of each kind that has ended without an answer."""
        now_s = self._own(now).steady_s
        latest = {
            (incident.site, incident.family): incident
            for incident in self._state.incidents.incidents
            if (incident.ended_s is None or incident.is_unanswered) and incident.ready_s <= now_s
        }
        return [self.describe(incident, None, now) for incident in latest.values()]

    def recent_incidents(self, now: Now) -> list[Incident]:
        """The latest of each kind, if it has just ended without an answer."""
        since_s = self._own(now).steady_s - _RECENT_S
        latest = {(each.site, each.family): each for each in self._state.incidents.incidents}
        return [
            self.describe(incident, None, now)
            for incident in latest.values()
            if incident.ended_s is not None
            and incident.ended_s > since_s
            and incident.acknowledged_by is None
        ]

    def forget_source(self, source: str) -> None:
        """So that nobody is told that it is heard again."""
        self._statuses.pop(source, None)

    def _plan(self, incident: IncidentState, now: Now) -> None:
        if now.steady_s >= incident.ready_s:
            self._publish_changes(incident, now)
        for name, planner in self._planners.items():
            for notice in planner.plan(incident, now):
                self._post(name, notice)

    def _post(self, alert: str, notice: Notice) -> None:
        self.changes += 1
        for recipient, outbox in zip(self._recipients, self._outboxes, strict=True):
            if recipient.alert.name == alert:
                outbox.add(msgspec.structs.replace(notice))

    def _outline(self, incident: IncidentState) -> "_Outline":
        is_answered, has_ended = incident.acknowledged_by is not None, incident.ended_s is not None
        return _Outline(len(incident.parts), incident.announcements, is_answered, has_ended)

    def _publish_changes(self, incident: IncidentState, now: Now) -> None:
        before, after = self._published.get(incident.id), self._outline(incident)
        if before == after:
            return
        self._published[incident.id] = after
        self.changes += 1 if incident.wants_answer or after.is_answered else 0
        stages: list[IncidentStage | None] = ["sounding"] if before is None else []
        if after.is_answered and not (before and before.is_answered):
            stages.append("acknowledged")
            for outbox in self._outboxes:
                outbox.withdraw(incident.id)
        if after.has_ended and not (before and before.has_ended):
            stages.append("ended")
        for stage in stages or [None]:
            message = self.describe(incident, stage, now)
            self._unpublished.append(
                msgspec.structs.replace(message, seq=self._sequence[message.label])
            )
            self._sequence[message.label] += 1


class _Outline(NamedTuple):
    """An incident is published when this changes."""

    parts: int
    announcements: int
    is_answered: bool
    has_ended: bool
