"""The wall's one rule, and its order."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsed.messages import Snooze
from streamsed.model.folder import ALARMS
from streamsed.web.wall_screen import screen_of
from testbed.alerting import PHONE, Home
from testbed.daemons import overview

HEARD = dict.fromkeys(ALARMS, "")
ROOMS = st.sampled_from(["hall", "shed"])
PAUSES = st.sampled_from(["", "", "", "outside_hours", "switched_off"])
LABELS = st.just(HEARD) | st.none() | st.dictionaries(st.sampled_from([*ALARMS, "knock"]), PAUSES)


@given(
    st.dictionaries(ROOMS, LABELS),
    st.lists(st.tuples(st.sampled_from([*ALARMS, "knock"]), ROOMS), max_size=1),
    st.sampled_from([[], [], ["Saving is failing."]]),
)
def test_it_is_calm_only_if_every_alarm_would_be_heard_in_every_room(hearing, snoozed, problems):
    snoozes = [Snooze([label], [room], 60, "the page") for label, room in snoozed]
    screen = screen_of(overview(snoozes=snoozes, problems=problems), hearing, ALARMS, ())
    deaf = {
        room
        for room, labels in hearing.items()
        for alarm in ALARMS
        if (labels or {}).get(alarm) != "" or (alarm, room) in snoozed
    }
    assert (screen.kind == "calm") == bool(hearing and not deaf and not problems)
    assert {room for room in hearing if room in " ".join(screen.unheard)} == deaf


@pytest.mark.parametrize("lesser", ["doorbell", "glass_break"])
def test_the_order(lesser):
    def screen(problems=()):
        incidents, recent = home.engine.board.shown(home.now)
        found = screen_of(
            overview(incidents=incidents, recent=recent, problems=[*problems]),
            {"hall": HEARD},
            ALARMS,
            ["doorbell"],
        )
        return found.kind, found.incident and found.incident.label, found.is_alarm

    home = Home(phone=PHONE | {"until_acknowledged": True, "labels": ("smoke_alarm", "doorbell")})
    home.sound(lesser, 1)
    home.wait(2)
    assert screen() == ("lesser" if lesser == "doorbell" else "urgent", lesser, False)
    assert screen(["A problem."])[0] == ("trouble" if lesser == "doorbell" else "urgent")
    home.begin("smoke_alarm")
    home.wait(2)
    assert screen(["A problem."]) == ("urgent", "smoke_alarm", True)
    home.acknowledge()
    home.wait(2)
    assert screen(["A problem."]) == ("answered", "smoke_alarm", False)
