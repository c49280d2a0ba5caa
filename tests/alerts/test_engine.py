"""Incidents, planning and retries, on a fake clock."""

import json

import pytest

from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.quota import Quota
from streamsed.messages import offset_of
from testbed.alerting import HUB, PHONE, Home

pytestmark = pytest.mark.usefixtures("half_minute_repeats")


def test_three_rooms_and_two_labels_are_one_incident_named_after_the_loudest():
    home = Home(phone=PHONE, hub=HUB)
    home.begin("smoke_alarm", "bedroom", -50)
    home.wait(0.5)
    home.begin("smoke_alarm", "kitchen", -40)
    home.begin("smoke_alarm", "hall", -12)
    home.wait(7)
    for source in ("hall", "kitchen", "bedroom"):
        home.begin("alarm", source, -60)
    home.wait(30)
    home.end()
    home.wait(1)
    what = "Smoke alarm in hall (also kitchen, bedroom), 00:00"
    assert home.texts() == [what, f"{what}, and still going", f"{what}: it has stopped"]
    assert home.times()[0] <= 1
    assert [letter.notice.is_urgent for _, letter in home.sent["phone"]] == [True, True, False]
    assert [json.loads(letter.json)["type"] for _, letter in home.sent["hub"]] == ["onset"] * 6
    assert len({message.id for message in home.published}) == 1
    assert (home.published[-1].state, home.published[-1].labels) == (
        "ended",
        ["smoke_alarm", "alarm"],
    )


def test_other_sites_and_other_families_are_other_incidents():
    home = Home(phone=PHONE)
    for label, source in (("alarm", "hall"), ("alarm", "shed"), ("glass_break", "hall")):
        home.begin(label, source)
    home.wait(1)
    assert sorted(home.texts()) == [
        "Alarm in hall, 00:00",
        "Alarm in shed, 00:00",
        "Glass break in hall, 00:00",
    ]


def test_it_alerts_again_only_when_it_gets_worse():
    home = Home(phone=PHONE)
    for label in ("alarm", "smoke_alarm", "co_alarm"):
        home.begin(label)
        home.wait(5)
        home.begin(label, "kitchen", -60)
    assert [letter.headline.partition(" in ")[0] for _, letter in home.sent["phone"]] == [
        "Alarm",
        "Smoke alarm",
        "Carbon monoxide alarm",
    ]


@pytest.mark.parametrize("kind", [PHONE, HUB])
def test_gaps_neither_end_an_incident_nor_restart_its_wait(kind):
    home = Home(phone=kind | {"after_s": 30})
    for _ in range(3):
        home.begin("alarm")
        home.wait(13)
        home.end("gap")
        home.wait(7)
    assert home.times()[0] == 30 and len({message.id for message in home.published}) == 1
    assert "ended" not in {message.state for message in home.published}


def test_an_alarm_whose_microphone_is_lost_is_not_said_to_have_stopped():
    home = Home(phone=PHONE)
    home.begin("smoke_alarm")
    home.wait(5)
    home.deaf = {"hall"}
    home.end("source_lost")
    home.wait(25)
    assert home.texts()[1].endswith("its sound was lost, and it may go on")


def test_a_doorbell_cools_down_and_an_alarm_does_not():
    home = Home(phone=PHONE)
    for label in ("doorbell", "doorbell", "alarm", "alarm"):
        home.sound(label, 2)
        home.wait(10)
    home.sound("doorbell", 20)  # which outlasts the cooldown
    assert home.times(kind="first") == [0.75, 24.75, 36.75, 60.75]


def test_a_sound_under_way_is_sent_when_the_hours_begin():
    home = Home(phone=PHONE | {"hours": ["00:01-07:00"]})
    home.sound("doorbell", 2)
    home.wait(50)
    home.sound("glass_break", 20)
    assert home.times() == [60]


def test_repeats_outlast_the_sound_ever_more_slowly_and_one_answer_stops_everything():
    home = Home(
        phone=PHONE | {"repeat_s": 10, "until_acknowledged": True},
        neighbour=PHONE | {"unacknowledged_after_s": 120},
        brother=PHONE | {"unacknowledged_after_s": 600},
        late=PHONE | {"after_s": 300},
    )
    home.sound("smoke_alarm", 25)
    home.wait(200)
    assert home.times(kind="repeat") == [10.75, 20.75, 40.75, 80.75, 160.75]
    assert home.texts("neighbour") == [
        "Smoke alarm in hall, 00:00: it has stopped, and nobody has answered\n"
        "Please contact them, or go and check. If there is smoke or fire, stay outside and call "
        "the fire service. Then press Acknowledge."
    ]
    assert home.sent["neighbour"][0][1].notice.is_urgent
    home.acknowledge()
    home.wait(1)
    home.restart()
    home.wait(2000, 5)
    for name in ("phone", "neighbour"):
        assert home.texts(name)[-1] == "Smoke alarm in hall, 00:00: acknowledged by phone"
        assert home.kinds(name).count("acknowledged") == 1
    assert not home.sent["brother"] and not home.sent["late"]


def test_an_answer_withdraws_an_escalation_that_could_not_be_sent_yet():
    home = Home(neighbour=PHONE | {"unacknowledged_after_s": 5})
    home.errors["neighbour"] = DeliveryError("down")
    home.sound("alarm", 10)
    home.tap_the_wall()
    home.wait(1)
    home.errors.clear()
    home.wait(60)
    assert "escalation" not in home.kinds("neighbour")


@pytest.mark.parametrize(("away_s", "firsts"), [(5, 1), (600, 2)])
def test_an_answered_alarm_stays_answered_through_a_short_restart_alone(away_s, firsts):
    home = Home(phone=PHONE | {"repeat_s": 10})
    home.begin("smoke_alarm")
    home.wait(2)
    home.acknowledge()
    home.wait(1)
    home.restart(away_s)
    home.wait(5)
    home.sound("smoke_alarm", 9)
    assert home.kinds().count("first") == firsts and "repeat" not in home.kinds()


def test_repeats_and_escalations_go_on_after_a_restart():
    home = Home(
        phone=PHONE | {"until_acknowledged": True}, other=PHONE | {"unacknowledged_after_s": 90}
    )
    home.sound("smoke_alarm", 5)
    home.wait(1)
    home.restart()
    home.wait(100)
    assert home.kinds() == ["first", "ended", "repeat"] and home.times("other") == [90]


def test_an_alarm_overtakes_an_attempt_that_hangs_and_a_back_off():
    home = Home(hub=HUB)
    home.errors["hub"] = "hangs"
    for _ in range(20):
        home.sound("doorbell", 0.25)
    home.errors.clear()
    home.sound("smoke_alarm", 0.25)
    assert [letter.headline for _, letter in home.sent["hub"]] == ["Smoke alarm in hall"]


@pytest.mark.parametrize(("bells", "outage_s", "step_s"), [(250, 0, 0), (1, 5000, 0), (1, 0, 7200)])
def test_an_alarm_is_never_summarised_and_comes_first(bells, outage_s, step_s):
    home = Home(hub=HUB)
    home.errors["hub"] = DeliveryError("down")
    home.sound("doorbell", 1)
    home.sound("smoke_alarm", 1)
    for _ in range(bells):
        home.sound("doorbell", 0.25)
    home.clock_error_s = step_s
    home.wait(outage_s, 20)
    home.errors.clear()
    home.wait(100)
    first = home.sent["hub"][0][1]
    assert first.notice.is_urgent and first.headline == "Smoke alarm in hall"
    assert ("summary" in home.kinds("hub")) == (not step_s)
    counted = [
        json.loads(letter.json).get("events", [{"count": 1}]) for _, letter in home.sent["hub"]
    ]
    assert sum(count["count"] for counts in counted for count in counts) == bells + 2


def test_new_events_do_not_cancel_the_back_off_and_retry_after_is_kept():
    home = Home(hub=HUB)
    home.errors["hub"] = DeliveryError("down")
    for _ in range(50):
        home.sound("doorbell", 1)
    assert len(home.tried) == 7
    home.errors["hub"], home.tried = DeliveryError("busy", wait_s=200), []
    home.wait(300, 1)
    assert home.tried[1][0] - home.tried[0][0] == 200


def test_a_notice_that_is_always_refused_blocks_no_other():
    home = Home(hub=HUB)
    attempt = home.attempt

    def refuse_the_first(made):
        home.errors["hub"] = DeliveryError("no", refused=True) if made.notice.id == "1" else None
        attempt(made)

    home.attempt = refuse_the_first
    for label in ("glass_break", "doorbell", "alarm"):
        home.sound(label, 1)
    home.wait(30)
    assert {letter.notice.id for _, letter in home.sent["hub"]} == {"2", "3"}


def test_lesser_alerts_and_repeats_leave_room_for_an_alarm_all_day():
    home = Home(Quota(250), phone=PHONE | {"repeat_s": 30, "cooldown_s": 0})
    home.begin("alarm", "shed")
    while home.now_s < 80_000:
        home.begin("doorbell")
        home.wait(60, 30)
        doorbell = home.open.pop(("hall", "doorbell"))
        home.engine.push(offset_of(doorbell, home.now_s, "ended"), home.now)
        home.wait(60, 30)
    assert 150 < len(home.sent["phone"]) <= 220 and max(home.times(kind="repeat")) > 75_000
    home.sound("smoke_alarm", 1)
    assert home.sent["phone"][-1][1].headline == "Smoke alarm in hall"


def test_a_deaf_source_is_reported_once_a_day_and_when_it_is_back():
    home = Home(phone=PHONE, yard=PHONE | {"sources": ["shed"]}, never=PHONE | {"deaf_after_s": 0})
    home.wait(1)
    home.deaf = {"hall"}
    home.wait(90_000, 60)
    home.deaf = set()
    home.wait(10)
    assert [letter.headline for _, letter in home.sent["phone"]] == [
        *["Cannot hear hall"] * 2,
        "Listening to hall again",
    ]
    assert not home.sent["yard"] and not home.sent["never"]


def test_a_source_that_keeps_dropping_out_is_deaf_throughout_and_reported_once():
    home, healthy = Home(phone=PHONE), []
    for _ in range(30):
        home.deaf = {"hall"}
        home.wait(50, 1)
        home.deaf = set()
        home.wait(6, 1)
        healthy.append(not home.problems)
    assert not any(healthy[1:]) and home.times() == [pytest.approx(67, abs=1)]
    home.wait(130, 1)
    assert not home.problems and home.texts()[-1].startswith("Listening to hall again")


def test_an_alert_that_fails_for_a_minute_is_reported_through_the_others():
    home = Home(phone=PHONE, hub=HUB)
    home.errors["hub"] = DeliveryError("its server answers 500")
    home.sound("doorbell", 1)
    home.wait(58)
    assert not home.problems
    home.wait(3)
    assert home.texts()[-1] == "Alert hub is failing: its server answers 500."
    home.errors.clear()
    home.wait(25)
    assert home.texts()[-1].startswith("No longer so") and home.kinds("hub") == ["first"]
