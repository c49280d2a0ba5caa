"""The simulation holds its invariant, and would notice if the fixes were taken out."""

import pytest

from streamsed.alerts.answers import Answer
from streamsed.alerts.incidents import IncidentState
from streamsed.alerts.outbox import Outbox
from streamsed.daemon import health
from testbed.simulation.home import simulate
from testbed.simulation.people import Violation
from testbed.simulation.stand_ins import SimulatedAlerts

HISTORIES = range(400)


def test_every_urgent_sound_reaches_each_alert_or_health_says_why_not():
    counts = simulate(HISTORIES)
    assert counts["delivered"] > 1000 and counts["unheard, and health said why"] > 20


@pytest.mark.parametrize("seed", [3923, 4095, 5709, 6193, 6278, 7983])
def test_rare_histories_in_which_an_alarm_is_heard_again_after_a_restart_or_a_switch(seed):
    assert simulate([seed])["delivered"] > 0


@pytest.mark.parametrize("seed", [1866, 2235, 2493, 2724, 3612, 5355, 6036, 7067, 8310, 8845])
def test_rare_histories_with_two_alarms_in_a_room_or_a_switch_amid_a_sound(seed):
    assert simulate([seed])["delivered"] > 0


def test_it_catches_alerts_that_go_by_way_of_the_disk(monkeypatch):
    push = SimulatedAlerts.push
    monkeypatch.setattr(
        SimulatedAlerts, "push", lambda self, item: self._saver.fault or push(self, item)
    )
    with pytest.raises(Violation, match="waited"):
        simulate(HISTORIES)


def test_it_catches_an_urgent_alert_that_waits_for_a_lesser_one(monkeypatch):
    due = Outbox._due_urgent
    monkeypatch.setattr(
        Outbox, "_due_urgent", lambda self, now: [] if self._lesser.under_way else due(self, now)
    )
    with pytest.raises(Violation, match="waited"):
        simulate(HISTORIES)


def test_it_catches_an_urgent_alert_that_is_summarised(monkeypatch):
    summarise = Outbox._summarise

    def summarise_all(self, now):
        for notice in self._waiting(self._urgent):
            notice.is_urgent &= now.steady_s - notice.due_s <= self.max_age_s
        summarise(self, now)

    monkeypatch.setattr(Outbox, "_summarise", summarise_all)
    with pytest.raises(Violation):
        simulate(HISTORIES)


def test_it_catches_a_health_that_forgets_each_outage(monkeypatch):
    monkeypatch.setattr(health, "_WINDOW_S", 0)
    with pytest.raises(Violation, match="keeps dropping out"):
        simulate(HISTORIES)


def test_it_catches_an_answer_that_covers_other_rooms(monkeypatch):
    monkeypatch.setattr(Answer, "shows", lambda self, room, kind: kind == self.kind)
    with pytest.raises(Violation, match=r"nobody is being asked|waited"):
        simulate(HISTORIES)


def test_it_catches_a_lost_alarm_that_is_said_to_have_stopped(monkeypatch):
    monkeypatch.setattr(IncidentState, "is_lost", False)
    with pytest.raises(Violation, match="it has stopped"):
        simulate(HISTORIES)
