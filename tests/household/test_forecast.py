from datetime import UTC, datetime
from pathlib import Path

import pytest

from streamsed.detection.settings import settings_of
from streamsed.household.forecast import forecasts

HOME = """timezone = "UTC"
sources = {hall.input = "mic", shed = {input = "mic"%s}}
alerts.phone = {notify = "ntfy://a"%s}
alerts.next_door = {notify = "ntfy://b", name = "Mrs Patel", unacknowledged_after_s = 120%s}
"""
NIGHT = datetime(2026, 1, 1, 3, tzinfo=UTC).timestamp()
USUAL = "alerts your phone at once, and Mrs Patel after 2 minutes."


def sentences(text):
    settings = settings_of(text, Path("c.toml"), live=True)
    return [
        each.sentence
        for each in forecasts(settings, settings.rulebooks(settings.sources, NIGHT), NIGHT)
    ]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (("", "", ""), [f"A smoke alarm {USUAL}"]),
        (("", ", enabled = false", ""), ["A smoke alarm alerts Mrs Patel after 2 minutes."]),
        (
            ("", ", after_s = 20", ", enabled = false"),
            ["A smoke alarm alerts your phone after 20 seconds."],
        ),
        (("", ', labels = ["knock"]', ", enabled = false"), ["A smoke alarm alerts nobody."]),
        # Hours hold an alarm back only while someone else is told as soon.
        (
            ("", ', hours = ["08:00-20:00"]', ', hours = ["08:00-20:00"]'),
            [f"A smoke alarm {USUAL}"],
        ),
        (("", "", ', hours = ["08:00-20:00"]'), ["A smoke alarm alerts your phone at once."]),
        (
            (', labels = ["knock"]', "", ""),
            [f"A smoke alarm in hall {USUAL}", "A smoke alarm in shed is not listened for."],
        ),
        (
            ("", "", ', sources = ["hall"]'),
            [f"A smoke alarm in hall {USUAL}", "A smoke alarm in shed alerts your phone at once."],
        ),
    ],
)
def test_the_sentence_is_what_the_planner_would_do(changes, expected):
    assert [each for each in sentences(HOME % changes) if "smoke" in each] == expected


def test_each_alarm_and_each_sound_that_was_made_urgent_has_one():
    found = sentences(HOME % ("", "", "") + "rules.doorbell.urgent = true")
    subjects = ["A smoke alarm", "A carbon monoxide alarm", "Any other alarm", "Doorbell"]
    assert found == [f"{subject} {USUAL}" for subject in subjects]
