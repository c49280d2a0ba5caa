"""An answer covers only what its giver knew, and "it has stopped" is a finding."""

import pytest

from streamsed.alerts.quota import Quota
from testbed.alerting import HUB, PHONE, Home

pytestmark = pytest.mark.usefixtures("half_minute_repeats")

PERSISTENT = PHONE | {"until_acknowledged": True}
SECOND = PHONE | {"unacknowledged_after_s": 120}


def headlines(home, name="phone", kinds=("first", "escalation")):
    return [letter.headline for _, letter in home.sent[name] if letter.notice.kind in kinds]


def burnt_toast(answer="acknowledge", **alerts):
    home = Home(**{"phone": PERSISTENT, "neighbour": SECOND} | alerts)
    home.begin("smoke_alarm", "kitchen")
    home.begin("alarm", "kitchen")
    home.wait(5)
    getattr(home, answer)()
    home.wait(5)
    return home


@pytest.mark.parametrize("answer", ["acknowledge", "tap_the_wall", "snooze"])
@pytest.mark.parametrize(
    ("label", "room", "asked"),
    [
        ("smoke_alarm", "hall", "Smoke alarm in hall (also kitchen)"),
        ("co_alarm", "kitchen", "Carbon monoxide alarm in kitchen"),
        ("co_alarm", "hall", "Carbon monoxide alarm in hall"),
    ],
)
def test_another_room_or_a_worse_label_asks_again_and_escalates(answer, label, room, asked):
    home = burnt_toast(answer)
    if room == "hall":
        home.begin("alarm", room)
    home.begin(label, room)
    home.wait(125)
    assert headlines(home) == ["Smoke alarm in kitchen", asked]
    assert headlines(home, "neighbour") == [asked] and home.times("neighbour") == [130]
    assert home.kinds().count("repeat") == 4


@pytest.mark.parametrize(("answer", "lapses_s"), [("acknowledge", 305), ("snooze", 905)])
def test_the_same_alarm_stays_answered_until_the_answer_lapses(answer, lapses_s):
    home = burnt_toast(answer, hub=HUB)
    home.wait(lapses_s + 110, 1)
    assert home.times(kind="first") == [0.75, lapses_s]
    assert min(home.times(kind="repeat")) == lapses_s + 30
    assert home.times("neighbour") == [lapses_s + 120]
    assert len(home.sent["hub"]) == (4 if answer == "snooze" else 2)


def test_an_alarm_that_stopped_while_answered_stays_answered():
    home = burnt_toast()
    home.end()
    home.wait(2000, 5)
    assert home.kinds() == ["first", "acknowledged", "ended"] and not home.sent["neighbour"]


def test_a_snooze_covers_later_soundings_in_its_rooms_and_outlasts_a_restart():
    home = burnt_toast("snooze", hub=HUB)
    home.end()
    home.wait(1)
    home.restart()
    for room in ("kitchen", "shed"):
        home.sound("smoke_alarm", 3, room)
        home.wait(5)
    for name in ("phone", "hub"):
        assert headlines(home, name)[-1] == "Smoke alarm in shed"
        assert headlines(home, name).count("Smoke alarm in kitchen") == 1


@pytest.mark.parametrize("overlaps", [True, False])
def test_a_later_alarm_does_not_bury_an_earlier_one(overlaps):
    home = Home(phone=PERSISTENT)
    home.begin("co_alarm", "hall")
    home.wait(5)
    if not overlaps:
        home.end()
    home.begin("smoke_alarm", "kitchen")
    home.wait(5)
    both = {("co_alarm", "hall"), ("smoke_alarm", "kitchen")}
    assert {(each.label, *each.sources) for each in home.shown()} == both
    home.tap_the_wall()
    assert [each.acknowledged_by for each in home.shown()] == [None, "the page"]


def test_an_old_notification_answers_what_it_showed_and_only_once():
    home = Home(phone=PERSISTENT)
    home.begin("smoke_alarm", "kitchen")
    home.wait(5)
    home.begin("smoke_alarm", "hall")
    home.wait(5)
    home.acknowledge(number=0)
    home.wait(1)
    assert headlines(home) == ["Smoke alarm in kitchen", "Smoke alarm in hall (also kitchen)"]
    home.acknowledge(number=1)
    home.wait(310, 1)
    for number in (0, 1):  # as the server's cache replays them
        home.acknowledge(number=number)
    home.wait(1)
    assert home.kinds()[-1] == "first" and home.shown()[0].acknowledged_by is None


def test_a_second_persons_answer_leaves_the_first_phone_ringing_while_it_sounds():
    home = Home(
        phone=PERSISTENT, neighbour=SECOND, brother=SECOND | {"unacknowledged_after_s": 200}
    )
    home.begin("smoke_alarm")
    home.wait(125)
    home.acknowledge("neighbour")
    home.wait(100)
    assert home.kinds("neighbour") == ["escalation", "acknowledged"] and not home.sent["brother"]
    assert home.texts()[-1].endswith("neighbour has answered, and it may go on")
    assert home.times()[-1] > 195 and home.shown()[0].acknowledged_by is None
    home.end()
    home.wait(200)
    assert home.kinds()[-2:] == ["acknowledged", "ended"] and not home.shown()


def test_a_message_names_the_room_that_is_loudest_now():
    home = Home(phone=PHONE)
    for room, peak_dbfs in (("kitchen", -10), ("hall", -30), ("bedroom", -40)):
        home.begin("smoke_alarm", room, peak_dbfs)
    home.wait(5)
    home.end(source="kitchen")
    home.levels_dbfs = {"hall": -45.0, "bedroom": -25.0}
    home.wait(30)
    assert headlines(home, kinds=("first", "repeat")) == [
        "Smoke alarm in kitchen (also hall, bedroom)",
        "Smoke alarm in bedroom (also hall, kitchen)",
    ]


def test_a_taught_alarm_and_the_alarm_that_it_is_are_one_incident():
    home = Home(phone=PHONE)
    for label in ("my_alarm", "smoke_alarm", "alarm"):
        home.begin(label)
        home.wait(3)
    assert headlines(home) == ["My alarm in hall"] and len(home.shown()) == 1


@pytest.mark.parametrize("reason", ["end_of_input", "disabled", "source_lost", "error"])
def test_an_alarm_that_cannot_be_heard_is_lost_urgently_until_its_room_is_heard_quiet(reason):
    home = Home(phone=PHONE)
    home.begin("smoke_alarm")
    home.wait(5)
    home.deaf, home.off = (
        ((), {"hall": ["smoke_alarm"]}) if reason == "disabled" else ({"hall"}, {})
    )
    home.end(reason)
    home.sound("smoke_alarm", 3, "kitchen")  # which hears it briefly
    home.wait(55)
    letters = [letter for _, letter in home.sent["phone"] if letter.notice.kind != "health"]
    assert [letter.notice.kind for letter in letters] == ["first", "first", "lost", "repeat"]
    assert "kitchen" in letters[1].sentence  # the only room that hears it is news
    assert all(letter.notice.is_urgent and "stopped" not in letter.sentence for letter in letters)
    home.deaf, home.off = (), {}
    home.wait(19)
    assert "ended" not in home.kinds()
    home.wait(2)
    assert home.texts()[-1].endswith("it has stopped")


def test_a_daemon_that_ends_tells_everyone_first():
    home = Home(phone=PHONE, neighbour=SECOND, patient=PHONE | {"after_s": 60})
    home.begin("smoke_alarm")
    home.wait(5)
    home.end("shutdown")
    home.engine.leave(home.now)
    home.wait(0.25)
    for name in ("phone", "neighbour", "patient"):
        letter = home.sent[name][-1][1]
        assert letter.notice.is_urgent and "its sound was lost" in letter.sentence
    assert home.kinds() == ["first", "lost"] and len(home.sent["neighbour"]) == 1


@pytest.mark.parametrize("restarts", [True, False])
def test_renamed_alerts_take_up_an_unanswered_alarm_and_its_old_buttons_work(restarts):
    home = Home(phone=PERSISTENT, neighbour=SECOND)
    home.sound("smoke_alarm", 5)
    home.wait(5)
    home.recipients = home.open_recipients({"mum": PERSISTENT, "next_door": SECOND, "new": PHONE})
    home.restart() if restarts else home.engine.set_recipients(home.recipients, home.now)
    home.wait(120)
    assert "repeat" in home.kinds("mum") and home.times("next_door") == [120]
    assert not home.sent["new"]
    home.acknowledge("phone")
    home.wait(1)
    assert home.kinds("mum")[-1] == "acknowledged"


@pytest.mark.parametrize(
    ("others", "is_sent"),
    [
        ({}, True),
        ({"neighbour": SECOND, "log": HUB}, True),
        ({"night": PHONE | {"hours": ["22:00-07:00"], "labels": ["doorbell"]}}, True),
        ({"night": PHONE | {"hours": ["22:00-07:00"]}}, False),
    ],
)
def test_hours_hold_back_an_alarm_only_while_another_alert_takes_it(others, is_sent):
    home = Home(phone=PHONE | {"hours": ["07:00-22:00"]}, **others)
    home.sound("doorbell", 2)
    home.sound("smoke_alarm", 2)
    assert headlines(home) == ["Smoke alarm in hall"] * is_sent


@pytest.mark.parametrize(("settings", "repeats"), [({}, 4), ({"repeat_s": 0}, 0)])
def test_an_alarm_to_a_person_repeats_while_it_sounds(settings, repeats):
    home = Home(phone=PHONE | settings, hub=HUB | {"send": "incidents"})
    home.begin("glass_break")
    home.sound("smoke_alarm", 130)
    home.wait(300, 1)
    assert headlines(home, kinds=["repeat"]) == ["Smoke alarm in hall"] * repeats
    assert "repeat" not in home.kinds("hub")


def test_a_quota_that_withholds_alerts_is_a_problem_also_after_a_restart():
    home = Home(quota := Quota(250), phone=PHONE)
    quota.note(250, 28, home.now.unix_s)
    home.wait(1)
    assert "only 28 more messages" in home.problems[0].sentence
    home.engine.saved(home.now)
    quota.limit = None
    home.restart()
    home.wait(1)
    assert "only 28 more messages" in home.problems[0].sentence
