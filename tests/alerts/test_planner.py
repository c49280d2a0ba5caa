from zoneinfo import ZoneInfo

import pytest

from streamsed.alerts.planner import Planner, State
from streamsed.config.hours import within
from streamsed.config.schema import AlertSettings
from streamsed.messages import iso_time, unix_time
from testbed.daemons import offset, onset, status

LONDON = ZoneInfo("Europe/London")
START = unix_time("2026-01-02T03:12:00Z")


def sound(begins_s, lasts_s, label="knock", source="hall", gap_s=2):
    """An event's messages, with a status every second."""
    shared = {"id": f"{label}{source}{begins_s}", "label": label, "source": source, "onset": 0}
    shared["onset_time"] = iso_time(START + begins_s)
    begun = onset(**shared, time=shared["onset_time"])
    statuses = [
        status(
            source=source,
            time=iso_time(START + begins_s + s),
            active=[begun],
            lasted_s={label: min(s, lasts_s)},
        )
        for s in range(1, lasts_s + gap_s)
    ]
    ended_at = iso_time(START + begins_s + lasts_s + gap_s)
    return [begun, *statuses, offset(**shared, offset=lasts_s, time=ended_at)]


def states(*stretches):
    """Each is (state, seconds)."""
    each_second = [state for state, seconds in stretches for _ in range(seconds)]
    return [status(state=s, time=iso_time(START + n)) for n, s in enumerate(each_second)]


def planned(*messages, state=None, **settings):
    settings = AlertSettings(**{"command": ("x",)} | settings)
    planner = Planner(settings, ["knock", "smoke_alarm"], LONDON, state or State())
    for message in sorted(messages, key=lambda message: message.time):
        planner.push(message)
    return planner


def due_s(*messages, **settings):
    return [round(notice.due - START) for notice in planned(*messages, **settings).state.unsent]


def test_filters():
    messages = [*sound(0, 1), *sound(5, 1, "speech"), *sound(9, 1, source="yard")]
    assert (due_s(*messages), due_s(*messages, sources=("yard",))) == ([0, 9], [9])


def test_a_cooldown_is_for_one_label_and_source():
    messages = [*sound(0, 1), *sound(10, 1, "smoke_alarm"), *sound(20, 1, source="yard")]
    messages += [*sound(30, 1), *sound(58, 1), *sound(70, 1)]
    assert due_s(*messages, cooldown_s=60) == [0, 10, 20, 70]
    assert due_s(*messages, command=None, notify="x") == [0, 10, 20, 70]
    assert due_s(*messages) == [0, 10, 20, 30, 58, 70]


def test_a_sound_that_outlasts_the_cooldown_or_reaches_the_hours_is_told():
    assert due_s(*sound(0, 1), *sound(20, 100), cooldown_s=60) == [0, 60]
    assert due_s(*sound(0, 5), *sound(30, 100), hours=("03:13-07:00",)) == [60]


def test_after_s_counts_the_sound_and_not_the_wait_for_its_offset():
    assert due_s(*sound(0, 3, gap_s=6), *sound(20, 8), after_s=5) == [25]
    first, *_, last = sound(0, 8)  # as after a restart, without the statuses
    assert due_s(first, last, after_s=5) == [10]


def test_repeats_last_as_long_as_the_event_and_do_not_pile_up():
    planner, repeats = planned(repeat_s=30), []
    for message in [*sound(0, 100), *states(("listening", 200))[110:]]:
        planner.push(message)
        repeats += [(notice.due - START, notice.repeat) for notice in planner.state.unsent]
        planner.state.unsent.clear()
    assert repeats == [(0, 0), (30, 1), (60, 2), (90, 3)]
    assert due_s(*sound(0, 100), repeat_s=30) == [0]


@pytest.mark.parametrize(
    ("stretches", "expected_s"),
    [
        pytest.param([("starting", 70)], [60], id="never started"),
        pytest.param([("offline", 50), ("listening", 10), ("silent", 50)], [], id="short"),
        pytest.param([("silent", 70), ("listening", 10)], [60, 75], id="back"),
        pytest.param([("offline", 9), ("listening", 1)] * 9, [60], id="flapping"),
    ],
)
def test_deafness(stretches, expected_s):
    assert due_s(*states(*stretches)) == expected_s
    assert due_s(*states(*stretches), deaf_after_s=0) == []


def test_a_replay_that_has_ended_is_not_deaf():
    times = (iso_time(START + seconds) for seconds in (0, 100))
    assert due_s(*(status(state="ended", live=False, time=time) for time in times)) == []


def test_deafness_is_recalled_daily_and_its_end_is_told_after_a_restart():
    hourly = [status(state="offline", time=iso_time(START + 3600 * hour)) for hour in range(50)]
    assert due_s(*hourly) == [3600, 25 * 3600, 49 * 3600]
    state = planned(*hourly).state
    last = planned(*states(("starting", 1), ("listening", 9)), state=state).state.unsent[-1]
    assert last.sentence(START + 6, LONDON) == "Listening to hall again, 03:12"


def test_a_daemon_that_was_stopped_for_long_is_not_deaf_at_its_start():
    state = planned(status(state="ended", time=iso_time(START - 3600))).state
    assert due_s(*states(("starting", 2)), state=state) == []


def test_wording():
    (notice,) = planned(*sound(0, 1, "smoke_alarm")).state.unsent
    assert [notice.sentence(START + wait_s, LONDON) for wait_s in (1, 11, 86_400)] == [
        "Smoke alarm in hall, 03:12",
        "Smoke alarm in hall, 03:12 (late)",
        "Smoke alarm in hall, 2 Jan 03:12 (late)",
    ]
    assert notice.sentence(START, ZoneInfo("Asia/Kolkata")).endswith("08:42")


def test_what_is_too_old_or_too_much_goes_into_one_summary():
    planner = planned(*sound(0, 1), *sound(60, 1, "smoke_alarm"), *sound(120, 1), *sound(3000, 1))
    for now_s in (3630, 3800):
        planner.summarise(START + now_s)
    summary, fresh = planner.state.unsent
    assert fresh.due == START + 3000 and summary.fields(START + 3800)["late"]
    assert summary.sentence(START + 3800, LONDON).splitlines()[1:] == [
        "Knock in hall, 2 times from 03:12 to 03:14",
        "Smoke alarm in hall, 03:13",
    ]
    planner = planned(*(sound(n, 1)[0] for n in range(1000)))
    planner.summarise(START + 1000)
    assert (planner.state.unsent[0].message.events[0].count, len(planner.state.unsent)) == (
        800,
        201,
    )


@pytest.mark.parametrize(
    ("utc", "expected"),
    [
        ("2026-03-28T18:59", False),
        ("2026-03-28T19:00", True),
        ("2026-03-29T05:59", True),  # the clocks went forward that night
        ("2026-03-29T06:00", False),
        ("2026-10-25T06:59", True),  # and back on this one
        ("2026-10-25T07:00", False),
    ],
)
def test_hours_follow_the_wall_clock_across_midnight(utc, expected):
    assert within(["19:00-07:00"], unix_time(f"{utc}Z"), LONDON) == expected
    assert within(["7:00 - 19:00"], unix_time(f"{utc}Z"), LONDON) != expected
