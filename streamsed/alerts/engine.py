"""From events and problems to the notices that are to be sent. It has no thread and no clock."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from streamsed.alerts.answers import Answer
from streamsed.alerts.board import Board
from streamsed.alerts.clock import Now
from streamsed.alerts.drills import Drills
from streamsed.alerts.health_news import HealthPlanner, Problem, Reported
from streamsed.alerts.incidents import Incidents, IncidentState
from streamsed.alerts.notices import Notice
from streamsed.alerts.outbox import DeliveryError, Outbox
from streamsed.alerts.planning import Alert, Planner, PlanningState
from streamsed.alerts.senders.base import Sender, Sent
from streamsed.messages import Drill, DrillOutcome, Incident, IncidentStage, Offset, Onset, Status
from streamsed.model.folder import Spec
from streamsed.plumbing.files import Stored
from streamsed.plumbing.output import Failure

_SAME_BOOT_S = 5  # if both clocks agree this well on how long the daemon was away
_REBOOT_S = 120
_RESTART_S = 30  # of the time away, this much counts as no gap in an incident


class AlertState(msgspec.Struct):
    planning: PlanningState = msgspec.field(default_factory=PlanningState)
    reported: dict[str, Reported] = {}
    waiting: dict[str, list[Notice]] = {}  # by recipient
    quotas: dict[str, tuple[int, int, float]] = {}  # likewise: the limit, what was left, and when
    sent: dict[str, list[Sent]] = {}  # likewise


class State(Stored):
    """All that outlasts a restart."""

    version: int = 2
    saved: Now | None = None
    offset_s: float = 0.0  # from the machine's steady clock to that of the times in here
    journal_position: int = 0  # of the last onset or offset that it holds; 0 without a journal
    incidents: list[IncidentState] = []
    answers: list[Answer] = []
    alerts: dict[str, AlertState] = {}
    drill: Drill | None = None  # the last


class Recipient(NamedTuple):
    alert: Alert
    sender: Sender


class Attempt(NamedTuple):
    recipient: Recipient
    outbox: Outbox
    notice: Notice
    waited_s: float


class _Outline(NamedTuple):
    """An incident is published when this changes."""

    parts: int
    question: str
    is_answered: bool
    has_ended: bool
    is_lost: bool


class Engine:
    def __init__(
        self,
        run: str,
        sites: Mapping[str, str],
        spec: Spec,
        recipients: Sequence[Recipient],
        state: State,
        now: Now,
    ) -> None:
        self._state, self.incidents = state, Incidents(sites, spec, state.incidents)
        self.board = Board(run, self.incidents, state.answers)
        self.drills = Drills(self.board, state.drill)
        self.changes = 0  # counts what should be saved at once
        self._resume(now)
        self.lines: dict[tuple[str, str], tuple[Recipient, Outbox]] = {}  # by alert and sender
        self._statuses: dict[str, Status] = {}
        posed = [incident for incident in state.incidents if incident.questions]
        self._published = {each.id: self._outline(each, self.own(now)) for each in posed}
        self._unpublished: list[Incident] = []
        self._sequence: Counter[str] = Counter()
        self.set_recipients(recipients, now)
        self.stop_drill(now)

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

    def own(self, now: Now) -> Now:
        """The time as the incidents and the board have it."""
        return Now(now.steady_s + self._state.offset_s, now.unix_s)

    def set_recipients(self, recipients: Sequence[Recipient], now: Now) -> None:
        """The duty to alert is an incident's, so a new alert takes up each that is unanswered."""
        alerts, states = {each.alert.name: each.alert for each in recipients}, self._state.alerts
        gone = [states.pop(name) for name in states.keys() - alerts.keys()]
        unsent = {
            notice.incident
            for state in gone
            for notices in state.waiting.values()
            for notice in notices
            if notice.is_urgent
        }
        self.incidents.find_superseded()
        self._planners, self._health_planners, now = {}, {}, self.own(now)
        for name, alert in alerts.items():
            is_new, state = name not in states, states.setdefault(name, AlertState())
            planner = Planner(alert, list(alerts.values()), self.board, state.planning)
            self._planners[name] = planner
            self._health_planners[name] = HealthPlanner(alert, state.reported, now.steady_s)
            for incident in self._state.incidents if is_new else ():
                is_owed = planner.persists(incident) or alert.is_second or incident.id in unsent
                is_owed |= incident.is_alarm and incident.is_lost
                is_owed &= incident.id not in self.incidents.superseded
                if incident.ended_s is not None and not is_owed:
                    planner.pass_over(incident)
            # What waited for an address that has since been corrected goes to the new ones.
            names = [each.sender.name for each in recipients if each.alert.name == name]
            orphans = [state.waiting.pop(each) for each in {*state.waiting} - {*names}]
            orphans.sort(key=len)
            for each in {*names} - {*state.waiting}:
                state.waiting[each] = [
                    *map(msgspec.structs.replace, orphans[-1] if orphans else [])
                ]
        lines = {(each.alert.name, each.sender.name): self._line(each) for each in recipients}
        for key, (earlier, _) in self.lines.items():
            earlier.sender.is_retired = (
                key not in lines or lines[key][0].sender is not earlier.sender
            )
        self.lines, self.people = lines, {name: alert.person for name, alert in alerts.items()}
        self.changes += 1

    def _line(self, recipient: Recipient) -> tuple[Recipient, Outbox]:
        alert, sender = recipient
        earlier = self.lines.get((alert.name, sender.name))
        if earlier and earlier[0].alert.settings.address == alert.settings.address:
            earlier[1].max_age_s = alert.settings.max_age_s
            return Recipient(alert, earlier[0].sender), earlier[1]
        state = self._state.alerts[alert.name]
        sender.sent = state.sent.setdefault(sender.name, [])
        for notice in state.waiting[sender.name]:
            notice.attempts = 0
        if sender.name in state.quotas:
            sender.quota.note(*state.quotas[sender.name])
        notices, deadline_s = state.waiting[sender.name], sender.deadline_s + 2
        return recipient, Outbox(notices, alert.settings.max_age_s, deadline_s, sender.quota)

    def saved(self, now: Now) -> bytes:
        self._state.saved, self._state.drill = now, self.drills.last
        for (alert, sender), _ in self.lines.values():
            if limit := sender.quota.limit:
                quota = limit, int(sender.quota.left(now)), now.unix_s
                self._state.alerts[alert.name].quotas[sender.name] = quota
        return msgspec.json.encode(self._state)

    def push(self, message: Onset | Offset | Status, now: Now) -> None:
        now = self.own(now)
        if isinstance(message, Status):
            self._statuses[message.source] = message
        elif self._state.journal_position:
            self._state.journal_position += 1
        if incident := self.incidents.push(message, now):
            self.changes += 1 if incident.is_urgent else 0
            self._plan(incident, now)

    def step(self, problems: Sequence[Problem], now: Now) -> tuple[list[Incident], list[Attempt]]:
        """The messages to publish, and the notices to try. Each must come back through `finish`."""
        now, kept = self.own(now), self._state.incidents
        self.incidents.find_superseded()
        self._follow_drill(self.drills.follow(self.people, now), now)
        for incident in kept:
            outline = self._published.get(incident.id)
            if not (incident.is_settled and outline and outline.has_ended and not outline.is_lost):
                self._plan(incident, now)
        self.board.forget_old(now)
        subjects = {subject for each in kept for subject in (each.id, *each.events)}
        subjects |= {part.onset.id for each in kept for part in each.parts}
        self._published = {key: each for key, each in self._published.items() if key in subjects}
        for name, planner in self._planners.items():
            progress = planner.state.progress
            planner.state.progress = {key: progress[key] for key in progress.keys() & subjects}
            for notice in self._health_planners[name].plan(problems, self._statuses, now):
                self._post(name, notice)
        for _, outbox in self.lines.values():
            outbox.outdate(self.incidents.goes_on)
        attempts = [
            Attempt(recipient, outbox, notice, now.steady_s - notice.due_s)
            for recipient, outbox in self.lines.values()
            for notice in outbox.due(now)
        ]
        messages, self._unpublished = self._unpublished, []
        return messages, attempts

    def finish(self, attempt: Attempt, error: DeliveryError | None, now: Now) -> None:
        attempt.outbox.finish(attempt.notice, error, self.own(now))
        self.drills.note(attempt.recipient.alert.person, attempt.notice, error, self.own(now))
        self.changes += 0 if error else 1

    def begin_drill(self, ticked: Sequence[str] | None, now: Now) -> None:
        """`ticked` are the alerts of the second persons who take part; with None, all do."""
        alerts = [recipient.alert for recipient, _ in self.lines.values()]
        ticked = [alert.name for alert in alerts] if ticked is None else ticked
        delays_s = [each.delay_s for each in alerts if not each.is_second or each.name in ticked]
        self.drills.begin(ticked, max(delays_s, default=0), self.own(now))

    def stop_drill(self, now: Now) -> None:
        self._follow_drill("stopped", self.own(now))

    def _follow_drill(self, outcome: DrillOutcome | None, now: Now) -> None:
        """No word of a test may follow a real alarm, and no test may ring after it is over."""
        if outcome and self.drills.running:
            self.drills.end(outcome, now)
            self.changes += 1
        if not self.drills.last or self.drills.running:
            return
        unwanted = {"first", "escalation", "repeat"}
        if self.drills.meets_a_real_alarm(now):
            unwanted |= {"ended", "acknowledged"}
        for _, outbox in self.lines.values():
            outbox.drop(lambda notice: notice.is_of_a_drill and notice.kind in unwanted)

    def leave(self, now: Now) -> None:
        """From now on, nobody waits to be told of an alarm."""
        self.stop_drill(now)
        self.board.is_leaving = True
        for incident in self._state.incidents:
            incident.ready_s = min(incident.ready_s, incident.opened_s)

    def is_waiting_for_rooms(self, now: Now) -> bool:
        now_s = self.own(now).steady_s
        return any(incident.ready_s > now_s for incident in self._state.incidents)

    def failures(self, now: Now) -> list[Failure]:
        failures: dict[str, Failure] = {}
        for (alert, sender), outbox in self.lines.values():
            name = f"alert {alert.name}"
            if outbox.cause and (failing_s := outbox.failing_s(self.own(now))) is not None:
                failure = Failure(name, failing_s, outbox.cause)
                failures[name] = max(failure, failures.get(name, failure))
            if sender.has_replies and (unheard := sender.reply_failure):
                button, (since_s, error) = f"the Acknowledge button of {name}", unheard
                failure = Failure(button, now.steady_s - since_s, str(error))
                failures[button] = failure._replace(patience_s=0) if error.refused else failure
            if sender.quota.withholds(now):
                left = f"its server takes only {sender.quota.left(now):.0f} more messages today"
                name = f"the quota of {name}"
                failures[name] = Failure(name, 0, f"{left}, so some alerts are withheld", 0)
        return list(failures.values())

    def awaits_answer(self, alert: str) -> bool:
        planner = self._planners.get(alert)
        return planner is not None and any(map(planner.awaits_answer, self._state.incidents))

    def forget_source(self, source: str) -> None:
        """So that nobody is told that it is heard again."""
        self._statuses.pop(source, None)
        self.incidents.forget_source(source)

    def _plan(self, incident: IncidentState, now: Now) -> None:
        self.incidents.end_if_over(incident, now)
        if now.steady_s >= incident.ready_s:
            self.board.pose(incident, now)
            self._publish_changes(incident, now)
        for name, planner in self._planners.items():
            for notice in planner.plan(incident, now):
                self._post(name, notice)

    def _post(self, alert: str, notice: Notice) -> None:
        self.changes += 1
        for recipient, outbox in self.lines.values():
            if recipient.alert.name == alert:
                outbox.add(msgspec.structs.replace(notice))

    def _outline(self, incident: IncidentState, now: Now) -> _Outline:
        is_answered = not self.board.standing(incident, now).unanswered
        endings = incident.ended_s is not None, incident.is_lost
        return _Outline(len(incident.parts), incident.questions[-1].id, is_answered, *endings)

    def _publish_changes(self, incident: IncidentState, now: Now) -> None:
        before, after = self._published.get(incident.id), self._outline(incident, now)
        if before == after:
            return
        self._published[incident.id] = after
        self.changes += 1 if incident.wants_answer or after.is_answered else 0
        stages: list[IncidentStage | None] = ["sounding"] if before is None else []
        if after.is_answered and not (before and before.is_answered):
            stages.append("acknowledged")
        if after.has_ended and not (before and before.has_ended):
            stages.append("ended")
        for stage in stages or [None]:
            message = self.board.describe(incident, stage, now)
            seq = self._sequence[message.label]
            self._unpublished.append(msgspec.structs.replace(message, seq=seq))
            self._sequence[message.label] += 1
