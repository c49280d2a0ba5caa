"""Drills: marked incidents, which go the way of an alarm and make no event."""

from collections.abc import Mapping, Sequence

from streamsed.alerts.board import Board
from streamsed.alerts.clock import Now
from streamsed.alerts.incidents import DRILL_ROOM, IncidentState, Part
from streamsed.alerts.notices import Notice, new_id
from streamsed.alerts.outbox import DeliveryError
from streamsed.errors import UsageError
from streamsed.messages import Drill, DrillOutcome, Onset, iso_time
from streamsed.model.folder import SMOKE_ALARM
from streamsed.units import SILENCE_DBFS

PATIENCE_S = 300  # for an answer, after the last person's turn has come


class Drills:
    def __init__(self, board: Board, last: Drill | None) -> None:
        self._board, self._kept, self.last = board, board.incidents.kept, last
        self._ends_s = 0.0

    @property
    def running(self) -> IncidentState | None:
        return next((each for each in self._kept if each.is_drill and each.ended_s is None), None)

    def meets_a_real_alarm(self, now: Now) -> bool:
        """Whether an urgent sound goes on, or awaits an answer."""
        return any(
            each.ended_s is None or self._board.is_unanswered(each, now)
            for each in self._kept
            if each.is_urgent
            and not each.is_drill
            and each.id not in self._board.incidents.superseded
        )

    def begin(self, ticked: Sequence[str], longest_delay_s: float, now: Now) -> None:
        """While one runs, this does nothing."""
        if self.meets_a_real_alarm(now):
            raise UsageError("a real alarm is sounding or has not been answered; see to that first")
        if self.running:
            return
        urgent = self._board.incidents.spec.urgent
        label = urgent[0] if urgent and SMOKE_ALARM not in urgent else SMOKE_ALARM
        time, now_s = iso_time(now.unix_s), now.steady_s
        onset = imagined_onset(label, DRILL_ROOM, now)
        incident = IncidentState(DRILL_ROOM, time, now_s, now_s, now_s, ticked=[*ticked])
        incident.parts = [Part(onset, label, SILENCE_DBFS, SILENCE_DBFS, now_s, 0.0, 0.0, now_s)]
        incident.is_urgent = incident.wants_answer = True
        self._kept.append(incident)
        self.last, self._ends_s = Drill(incident.id, time), now_s + longest_delay_s + PATIENCE_S

    def follow(self, people: Mapping[str, str], now: Now) -> DrillOutcome | None:
        """How the running one is to end now, if it is. `people` are by their alerts."""
        if not (self.last and (incident := self.running)):
            return None
        (part,) = incident.parts
        part.lasted_s = now.steady_s - incident.began_s
        for answer in self._board.answers:
            if answer.concerns(incident, part):
                after_s = round(answer.given_s - incident.began_s, 1)
                self.last.answered_s.setdefault(people.get(answer.by, answer.by), after_s)
        if self.meets_a_real_alarm(now):
            return "real_alarm"
        if not self._board.standing(incident, now).unanswered:
            return "acknowledged"
        return "unanswered" if now.steady_s > self._ends_s else None

    def end(self, outcome: DrillOutcome, now: Now) -> None:
        if self.last and (incident := self.running):
            incident.ended_s = incident.parts[0].closed_s = now.steady_s
            incident.wants_answer, incident.is_withdrawn = False, outcome == "real_alarm"
            incident.parts[0].is_lost = False  # as a restart has made it
            self.last.outcome = outcome

    def note(self, person: str, notice: Notice, error: DeliveryError | None, now: Now) -> None:
        """What became of an attempt to send."""
        if not (self.last and notice.id == self.last.id and notice.kind in ("first", "escalation")):
            return
        if error:
            self.last.failures[person] = str(error)
        elif found := self._board.find(notice.id):
            self.last.failures.pop(person, None)
            self.last.delivered_s.setdefault(person, round(now.steady_s - found[0].began_s, 1))


def imagined_onset(label: str, source: str, now: Now) -> Onset:
    """Of a sound that nobody has heard."""
    time = iso_time(now.unix_s)
    return Onset(
        source=source,
        run=new_id(),
        seq=0,
        time=time,
        id=new_id(),
        label=label,
        onset=0.0,
        onset_time=time,
        detected_at=0.0,
        score=1.0,
        peak_dbfs=None,
    )
