import numpy as np

from streamsed.annotations.recordings import Span
from streamsed.detection.taught import sigmoid
from streamsed.training.scenes.calibration import calibrate, handicapped
from streamsed.training.scenes.validation import Truth


def test_only_synthesised_events_are_handicapped():
    scores, truths = (
        np.full((1, 50, 2), 0.9, np.float32),
        [Truth([Span("a", 10, 12), Span("b", 10, 12)], [], False)],
    )
    lowered = handicapped(scores, truths, {"a": 1.0}, ["a", "b"], slice_s=1.0) < 0.8
    assert np.argwhere(lowered[0]).tolist() == [[10, 0], [11, 0], [12, 0]]


def test_a_noisy_smoke_alarm_is_not_silenced_and_does_not_deafen_the_rest():
    rng, scores = np.random.default_rng(0), np.zeros((120, 375, 2), np.float32)
    events = [Span("a", 16, 24), Span("smoke_alarm", 16, 24)]
    truths = [Truth([] if minute % 2 else events, [], bool(minute % 2)) for minute in range(120)]
    scores[:, 100:150] = sigmoid(rng.normal(3, 1.5, (120, 1, 2)))
    scores[1::2, 100:150, 0] = sigmoid(rng.normal(0.5, 1.5, (60, 1)))
    fits = calibrate(scores, truths, ["a", "smoke_alarm"], 0.16, {})
    assert all(chosen["smoke_alarm"].counts.found >= 50 for chosen in fits.values())
    assert fits["normal"]["a"].counts.found >= 1.5 * fits["low"]["a"].counts.found > 0


def test_calibration_spends_each_sensitivitys_budget_and_removes_bias():
    rng, scores = np.random.default_rng(0), np.zeros((120, 375, 1), np.float32)
    truths = [
        Truth([], [], True) if minute % 2 else Truth([Span("a", 15.7, 24)], [], False)
        for minute in range(120)
    ]
    scores[0::2, 100:150, 0] = sigmoid(rng.normal(3, 1.5, (60, 1)))
    scores[1::2, 100:150, 0] = sigmoid(rng.normal(0.5, 1.5, (60, 1)))
    low, normal, high = (fits["a"] for fits in calibrate(scores, truths, ["a"], 0.16, {}).values())
    assert low.rule.on > normal.rule.on > high.rule.on
    assert (
        low.counts.false <= 1 < normal.counts.false <= 15
        and low.counts.found < normal.counts.found < high.counts.found
    )
    assert normal.rule.onset_shift_s == -0.3


def test_a_handicap_does_not_shift_onsets():
    scores = np.zeros((20, 375, 1), np.float32)
    scores[::2, 100:150, 0] = sigmoid(np.linspace(0.1, 9, 50, dtype=np.float32))
    truths = [Truth([Span("a", 16, 24)], [], False), Truth([], [], True)] * 10
    fits = calibrate(scores, truths, ["a"], 0.16, {"a": 1.0})
    assert fits["normal"]["a"].rule.onset_shift_s == 0
