import numpy as np
import pytest

from streamsed.model.heads import sigmoid
from streamsed.training.datasets.recordings import Span
from streamsed.training.recipes import LabelSettings
from streamsed.training.scenes.calibration import fit_rules, fit_scale
from streamsed.training.scenes.validation import Truth

PLAIN = LabelSettings()


def scenes(*false_levels):
    """Two hours. Each label has an event in every other minute, and a false peak in the rest."""
    rng, names = np.random.default_rng(0), "abc"[: len(false_levels)]
    logits = np.full((120, 375, len(names)), -9, np.float32)
    logits[0::2, 100:150] = rng.normal(3, 1.5, (60, 1, 1))
    logits[1::2, 100:150] = rng.normal(0, 1.5, (60, 1, 1)) + false_levels
    events = [Span(name, 15.9, 24) for name in names]
    return logits, [Truth([] if i % 2 else events, [], bool(i % 2)) for i in range(120)]


def test_a_noisy_label_is_lowered_part_of_the_way_also_one_that_must_last():
    logits, truths = scenes(1.5, -1.5, 1.5)
    tables = {"a": PLAIN, "b": PLAIN, "c": LabelSettings(evidence="lasting")}
    slopes, biases = fit_scale(logits, truths, tables, 0.16)
    assert (biases[1] - biases[0]) / slopes[0] == pytest.approx(0.8 * 3, abs=0.01)
    assert slopes[2] == slopes[0] and biases[2] == pytest.approx(biases[0], abs=0.5)


def test_a_calibrated_peak_is_the_chance_of_being_true():
    logits, truths = scenes(0)
    peaks = fit_scale(logits, truths, {"a": PLAIN}, 0.16).scores(logits).max((1, 2))
    true = np.arange(120) % 2 == 0
    for chosen in (peaks < 0.5, peaks > 0.5):
        assert peaks[chosen].mean() == pytest.approx(true[chosen].mean(), abs=0.1)


def test_rules_keep_each_budget_and_remove_bias():
    logits, truths = scenes(0.5)
    fits = fit_rules(sigmoid(logits), truths, {"a": PLAIN}, 0.16)
    low, normal, high = (fitted["a"] for fitted in fits.values())
    assert low.rule.on > normal.rule.on > high.rule.on
    assert (
        low.counts.false <= 5 < normal.counts.false <= 14 < high.counts.false <= 36
    )  # the budgets
    assert low.counts.found < normal.counts.found < high.counts.found
    assert normal.rule.onset_shift_s == -0.1


def test_an_everyday_label_costs_no_budget_and_a_lenient_one_is_raised_sooner():
    logits, truths = scenes(0, 5)
    alone = fit_rules(sigmoid(logits[..., :1]), truths, {"a": PLAIN}, 0.16)["normal"]
    tables = {"a": PLAIN, "b": LabelSettings(everyday=True, leniency=1, gap_s=4)}
    both = fit_rules(sigmoid(logits), truths, tables, 0.16)["normal"]
    assert both["a"].rule == alone["a"].rule
    assert both["b"].rule.on < both["a"].rule.on and both["b"].rule.gap_s == 4
