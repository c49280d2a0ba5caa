"""The incidents and their answers together: what is asked, and what every display shows."""

import hmac

from streamsed.alerts.answers import (
    ALARM_ACKNOWLEDGED_S,
    OTHERS_ACKNOWLEDGED_S,
    SNOOZE_S,
    URGENT_SNOOZE_S,
    Answer,
    Key,
    Question,
    Standing,
)
from streamsed.alerts.clock import Now
from streamsed.alerts.incidents import Incidents, IncidentState, Part, rank_of, worst_kind
from streamsed.messages import Incident, IncidentStage, Snooze, iso_time
from streamsed.model.folder import ALARMS

_RECENT_S = 300
_MAX_QUESTIONS, _MAX_SHOWN = 100, 50


class Board:
    def __init__(self, run: str, incidents: Incidents, answers: list[Answer]) -> None:
        self.run, self.incidents, self.answers = run, incidents, answers
        self.is_leaving = False  # the daemon is about to end, so whatever sounds is lost

    def standing(self, incident: IncidentState, now: Now, is_second: bool = False) -> Standing:
        return Standing(incident, self.answers, now.steady_s, is_second)

    def is_unanswered(self, incident: IncidentState, now: Now) -> bool:
        return incident.wants_answer and bool(self.standing(incident, now).unanswered)

    def pose(self, incident: IncidentState, now: Now) -> None:
        """Keep its question in step with what its messages would show."""
        unanswered, last = self.standing(incident, now).unanswered, incident.questions[-1:]
        kind = worst_kind(unanswered or incident.parts)
        rooms = sorted({part.room for part in incident.parts})
        shown = kind, rooms, incident.opened_s
        is_same = last and (last[0].kind, last[0].rooms, last[0].opened_s) == shown
        if is_same and not (last[0].is_answered and unanswered):
            return
        number = int(last[0].id.rpartition("-")[2]) + 1 if last else 1
        incident.questions.append(Question(f"{incident.id}-{number}", *shown))
        del incident.questions[1:-_MAX_QUESTIONS]

    def find(self, reference: str) -> tuple[IncidentState, Question] | None:
        """By a question's id. An incident's or an event's stands for the present question."""
        for incident in reversed(self.incidents.kept):
            for question in incident.questions:
                if question.id == reference:
                    return incident, question
            if incident.questions and reference in (incident.id, *incident.events):
                return incident, incident.questions[-1]
        return None

    def find_key(self, token: str) -> tuple[IncidentState, Question, Key] | None:
        given = token.encode(errors="replace")
        for incident in self.incidents.kept:
            for question in incident.questions:
                for key in question.keys:
                    if hmac.compare_digest(key.token.encode(), given):
                        return incident, question, key
        return None

    def acknowledge(self, question: Question, by: str, now: Now, key: Key | None = None) -> bool:
        """Whether that was an answer. The displays share one key, so a second tap is none."""
        key = key or question.key_for("")
        if key.is_used:
            return False
        key.is_used = question.is_answered = True
        lasts_s = ALARM_ACKNOWLEDGED_S if question.kind in ALARMS else OTHERS_ACKNOWLEDGED_S
        times_s = now.steady_s, now.steady_s + lasts_s, question.opened_s
        self.answers.append(Answer(by, question.kind, question.rooms, *times_s, key.is_second))
        return True

    def use_key(self, token: str, now: Now) -> bool:
        if (found := self.find_key(token)) is None:
            return False
        _, question, key = found
        by = "a notification" if key.alert.startswith("--") else key.alert
        return self.acknowledge(question, by, now, key)

    def snooze_s(self, kind: str) -> int:
        is_urgent = kind in ALARMS or kind in self.incidents.spec.urgent
        return URGENT_SNOOZE_S if is_urgent else SNOOZE_S

    def snooze(self, question: Question, by: str, now: Now) -> None:
        question.is_answered, lapses_s = True, now.steady_s + self.snooze_s(question.kind)
        self.answers.append(Answer(by, question.kind, question.rooms, now.steady_s, lapses_s))

    def wake(self, room: str, label: str, now: Now) -> None:
        """What still sounds is asked about again, whoever had acknowledged it."""
        kind = self.incidents.spec.alarm_kinds.get(label, label)
        own = [each for each in self.answers if each.shows(room, kind)]
        if any(each.is_snooze and each.lapses_s > now.steady_s for each in own):
            for answer in own:
                answer.lapses_s = min(answer.lapses_s, now.steady_s)

    def forget_old(self, now: Now) -> None:
        kept = self.incidents.kept
        unanswered = {each.id for each in kept if self.is_unanswered(each, now)}
        self.incidents.forget_old(unanswered, now)
        self.answers[:] = [
            answer
            for answer in self.answers
            if (answer.is_snooze and answer.lapses_s > now.steady_s)
            or any(answer.concerns(each, part) for each in kept for part in each.parts)
        ]

    def describe(
        self,
        incident: IncidentState,
        stage: IncidentStage | None,
        now: Now,
        is_second: bool = False,
    ) -> Incident:
        standing, question = self.standing(incident, now, is_second), incident.questions[-1]
        answer = None if standing.unanswered else standing.answer
        unanswered = set(standing.unanswered)

        def prominence(part: Part) -> tuple[bool, bool, bool, float, float, int]:
            """What is asked about comes first, and then what is loudest now."""
            is_asked = part in unanswered, part.kind == question.kind, part.is_open
            return *is_asked, part.level_dbfs * part.is_open, part.peak_dbfs, rank_of(part.kind)

        parts = sorted(incident.parts, key=prominence, reverse=True)
        labels = [part.onset.label for part in sorted(parts, key=lambda p: -rank_of(p.kind))]
        is_sounding = incident.ended_s is None and not self.is_leaving
        if stage is None:
            stage = "acknowledged" if answer else "sounding"
            stage = stage if is_sounding else "ended"
        return Incident(
            source=parts[0].room,
            run=self.run,
            seq=0,
            time=iso_time(now.unix_s),
            id=incident.id,
            state=stage,
            label=question.kind if question.kind in labels else parts[0].onset.label,
            labels=list(dict.fromkeys(labels)),
            sources=list(dict.fromkeys(part.room for part in parts)),
            site=incident.site,
            urgent=incident.is_urgent,
            onset_time=incident.onset_time,
            event=parts[0].onset.id,
            sounding=is_sounding,
            cut_off=not is_sounding and not incident.has_stopped,
            acknowledged_by=answer.by if answer else None,
            snoozed=len(standing.snoozed) == len(parts),
            question=question.id,
            seen_by=standing.second_answer.by if standing.second_answer else None,
            drill=incident.is_drill,
        )

    def shown(self, now: Now) -> tuple[list[Incident], list[Incident]]:
        """The incidents that sound or await an answer, and those that have just ended without one.

        Both have the most pressing first, and no speech or music.
        """
        traits = self.incidents.spec.traits
        ranked: list[tuple[tuple[float, ...], IncidentState]] = []
        recent: list[IncidentState] = []
        for incident in self.incidents.kept:
            kind, ended_s = incident.kind, incident.ended_s
            is_old = ended_s is not None and ended_s < now.steady_s - _RECENT_S
            if not incident.questions or incident.id in self.incidents.superseded:
                continue
            if (is_old and not incident.wants_answer) or (kind in traits and traits[kind].everyday):
                continue
            is_asking = bool(self.standing(incident, now).unanswered)
            if ended_s is not None and (incident.is_drill or not is_asking):
                continue
            is_pressing, goes_on = is_asking and incident.is_urgent, not incident.has_stopped
            rank = is_pressing, incident.is_alarm, goes_on, rank_of(kind), incident.is_urgent
            if ended_s is None or incident.wants_answer:
                ranked.append(((*rank, is_asking, incident.opened_s), incident))
            else:
                recent.append(incident)
        ranked.sort(key=lambda entry: entry[0], reverse=True)
        return (
            [self.describe(incident, None, now) for _, incident in ranked[:_MAX_SHOWN]],
            [self.describe(incident, None, now) for incident in recent[::-1][:_MAX_SHOWN]],
        )

    def snoozes(self, now: Now) -> list[Snooze]:
        snoozes = []
        for answer in self.answers:
            if answer.is_snooze and (left_s := answer.lapses_s - now.steady_s) > 0:
                kinds = self.incidents.spec.alarm_kinds.items()
                alike = [label for label, kind in kinds if answer.shows(answer.rooms[0], kind)]
                labels = list(dict.fromkeys([answer.kind, *alike]))
                snoozes.append(Snooze(labels, answer.rooms, round(left_s, 1), answer.by))
        return snoozes
