"""Every urgent sound must reach each alert at urgent priority, or health must say why not."""

from typing import NamedTuple

from streamsed.messages import Onset
from testbed.simulation.people import ALARMS, Violation

SITES = {"hall": "home", "kitchen": "home", "shed": "garden"}

_PROMPT_S = 1.0  # from an onset to the attempt, if its receiver works
_LOUD_S = 90  # by when health must name a receiver that fails


class Duty(NamedTuple):
    """An alert owes a notice of an urgent event."""

    alert: str
    onset: Onset
    since_s: float
    chain_s: float  # a notice from this time on is about the same happening


class Invariant:
    def __init__(self, home):
        self.home = home
        self.duties, self.delivered, self.deafness_told = [], [], set()

    def check_heard(self, source, label):
        home = self.home
        if home.alerts is None:  # the heartbeat has stopped
            home.counts["while the daemon was dead"] += 1
        elif not home.hears(source, label):
            home.beat()
            if not any(problem.source == source for problem in home.problems):
                raise Violation(f"{label} in {source} went unheard, and health says nothing")
            home.counts["unheard, and health said why"] += 1

    def check_deafness_told(self, source, since_s, alerts):
        home = self.home
        deaf_s = sum(
            min(end_s, home.now_s) - start_s
            for start_s, end_s in home.lost[source]
            if start_s >= since_s
        )
        if alerts is None or alerts is not home.alerts or deaf_s < 90:
            return
        for name in home.faults.keys() - home.ever_faulty:
            if (name, source) not in self.deafness_told:
                raise Violation(f"{source} keeps dropping out, and {name} was not told")

    def check_duties(self):
        home = self.home
        owed = []
        for duty in self.duties:
            if any(_fulfils(duty, *delivery) for delivery in self.delivered):
                home.counts["delivered"] += 1
                continue
            if any(_is_answer_to(duty, answer) for answer in home.people.answers):
                home.counts["answered before it was delivered"] += 1
                continue
            owed.append(duty)
            waited_s = home.now_s - max(duty.since_s, home.started_s)
            is_broken = home.faults[duty.alert] not in (None, "hangs on the lesser")
            has_worked = not is_broken and home.working_since_s[duty.alert] < duty.chain_s - 30
            if has_worked and waited_s > _PROMPT_S:
                raise Violation(f"{duty.onset.label} waited {waited_s:.0f} s for {duty.alert}")
            if waited_s > _LOUD_S and not any(duty.alert in each.key for each in home.problems):
                raise Violation(f"{duty.alert} has failed for long, and health says nothing")
        self.duties = owed


def _fulfils(duty, reader, fields, time_s):
    if reader != duty.alert or fields["type"] != "incident":
        return reader == duty.alert and fields["id"] == duty.onset.id
    label, is_there = duty.onset.label, fields["site"] == SITES[duty.onset.source]
    is_shown = fields["label"] == label or (label == "alarm" and fields["label"] in ALARMS)
    return is_there and is_shown and time_s >= duty.chain_s


def _is_answer_to(duty, answer):
    room, label, message = duty.onset.source, duty.onset.label, answer.message
    is_shown = message.shows(room, label) or (message.label == label and room in message.rooms)
    return is_shown and (answer.is_snooze or answer.time_s >= duty.chain_s)
