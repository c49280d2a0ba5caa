import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsed.detection.tracker import Tracker
from streamsed.model.rules import Rule


def track(scores, rule, tags=1.0, cuts=()):
    column = np.array(scores, np.float32)[:, None]
    tracker = Tracker(["a"], {"a": rule}, slice_s=1.0)
    changes = [
        c
        for part in np.split(column, sorted(cuts))
        for c in tracker.push(part, np.full_like(part, tags))
    ]
    return changes + tracker.flush("shutdown")


def spans(*arguments, **options):
    return [
        (c.onset, c.offset, c.detected_at)
        for c in track(*arguments, **options)
        if c.offset is not None
    ]


@pytest.mark.parametrize(
    ("scores", "settings", "expected"),
    [
        pytest.param([0, 0.5, 0.5, 0.9, 0.5, 0, 0, 0], {}, [(1, 5, 4)], id="dated back"),
        pytest.param([0.5] * 8 + [0.9, 0, 0], {}, [(5, 9, 9)], id="but not without end"),
        pytest.param([0.5, 0.7, 0.5, 0, 0], {}, [], id="never sure"),
        pytest.param([0.9, 0, 0.9, 0, 0], {}, [(0, 3, 1)], id="gap bridged"),
        pytest.param([0.9, 0, 0, 0.9, 0, 0], {}, [(0, 1, 1), (3, 4, 4)], id="gap too long"),
        pytest.param([0.9, 0.9, 0, 0], {"min_duration_s": 3}, [], id="too short"),
        pytest.param(
            [0.9, 0, 0.9, 0, 0], {"min_duration_s": 3}, [(0, 3, 3)], id="long enough with its gap"
        ),
        pytest.param([0, 0.9, 0.9, 0, 0], {"smoothing_s": 2}, [(1, 3, 3)], id="doubtful waits"),
        pytest.param(
            [0, 1.0, 0.9, 0, 0],
            {"smoothing_s": 2, "sure": 0.95},
            [(1, 3, 2)],
            id="clear fires at once",
        ),
        pytest.param(
            [0, 0.9, 0.9, 0, 0],
            {"onset_shift_s": -0.5, "offset_shift_s": -0.25},
            [(0.5, 2.75, 2)],
            id="shifted",
        ),
        pytest.param(
            [0.9, 0, 0, 0.9, 0, 0],
            {"onset_shift_s": -6},
            [(0, 1, 1), (1, 4, 4)],
            id="but not into the event before",
        ),
    ],
)
def test_rules(scores, settings, expected):
    assert spans(scores, Rule(on=0.8, off=0.4, **settings)) == expected


def test_an_onset_needs_the_windows_tag():
    rule = Rule(on=0.6, off=0.6, tag=0.3)
    assert spans([0.9, 0, 0], rule, tags=0.2) == []
    assert spans([0.9, 0, 0], rule, tags=0.4) == [(0, 1, 1)]


def test_new_rules_keep_an_open_event_and_a_dropped_label_ends_it():
    tracker, high = Tracker(["a"], {"a": Rule(0.8, 0.4)}, 1.0), np.ones((2, 1), np.float32)
    assert len(tracker.push(high, high)) == 1
    assert tracker.set_rules({"a": Rule(0.9, 0.5, smoothing_s=3)}) + tracker.push(high, high) == []
    assert [(c.offset, c.reason) for c in tracker.set_rules({})] == [(4, "disabled")]
    assert tracker.push(high, high) == []


@given(
    st.lists(st.sampled_from([0, 0.3, 0.5, 0.85, 1]), max_size=60),
    st.builds(
        Rule,
        on=st.just(0.8),
        off=st.sampled_from([0.2, 0.8]),
        sure=st.sampled_from([0.9, 1]),
        smoothing_s=st.integers(0, 4),
        min_duration_s=st.integers(0, 4),
        gap_s=st.integers(0, 4),
        onset_shift_s=st.floats(-2, 2),
        offset_shift_s=st.floats(-2, 2),
    ),
    st.lists(st.integers(0, 60), max_size=8),
)
def test_any_scores_give_ordered_pairs_whatever_the_chunks(scores, rule, cuts):
    changes = track(scores, rule)
    assert track(scores, rule, cuts=cuts) == changes
    assert [change.offset is None for change in changes] == [True, False] * (len(changes) // 2)
    times = [
        0,
        *(time for change in changes[1::2] for time in (change.onset, change.offset)),
        len(scores),
    ]
    assert times == sorted(times)


def test_the_peak_level_spans_the_shifted_onset_and_bridged_pauses_and_nothing_after():
    scores = np.array([[0], [0], [0.9], [0], [0.9], [0], [0]], np.float32)
    levels = np.array([-5, -30, -40, -20, -40, -10, -10], np.float32)
    tracker = Tracker(["a"], {"a": Rule(0.8, 0.4, onset_shift_s=-1)}, 1.0)
    parts = zip(np.split(scores, 7), np.split(levels, 7), strict=True)
    changes = [c for part, level in parts for c in tracker.push(part, part, levels_dbfs=level)]
    assert [change.peak_dbfs for change in changes] == [-30, -20]
