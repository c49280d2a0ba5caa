import json
import warnings

import numpy as np
import pytest
import soundfile

import streamsed
from streamsed.training.datasets.recordings import Span
from streamsed.training.evaluation.psds import Scored, psds
from testbed import sounds
from testbed.processes import run

with warnings.catch_warnings(action="ignore"):
    from sed_scores_eval import intersection_based, io
    from sed_scores_eval.base_modules.scores import create_score_dataframe


def reference(scores, truth, durations):
    settings = {
        "scenario_1": {"dtc_threshold": 0.7, "gtc_threshold": 0.7},
        "scenario_2": {
            "dtc_threshold": 0.1,
            "gtc_threshold": 0.1,
            "cttc_threshold": 0.3,
            "alpha_ct": 0.5,
        },
    }
    return {
        name: intersection_based.psds(scores, truth, durations, alpha_st=1, max_efpr=100, **own)[0]
        for name, own in settings.items()
    }


@pytest.mark.parametrize("seed", range(4))
def test_psds_equals_sed_scores_evals(seed):
    rng, edges_s, recordings = np.random.default_rng(seed), np.arange(301) * 2.0, []
    for _ in range(3):
        truth, scores = [], {}
        for label in "abc":
            onsets = np.sort(rng.choice(29, 5, replace=False)) * 20.0 + rng.integers(8, size=5)
            times = np.stack([onsets, onsets + rng.integers(3, 11, size=5)], 1)
            truth += [Span(label, *pair) for pair in times.tolist()]
            active = np.searchsorted(times.ravel(), edges_s[:-1] + 1) % 2
            noise = np.convolve(rng.normal(0, 0.2, 300), np.ones(3), "same")
            scores[label] = (active + noise).round(1 + seed)  # rounding makes ties
        recordings.append(Scored(edges_s, scores, truth))
    expected = reference(
        {
            str(n): create_score_dataframe(np.stack([*r.scores.values()], 1), edges_s, [*"abc"])
            for n, r in enumerate(recordings)
        },
        {str(n): sorted((*s[1:], s.label) for s in r.truth) for n, r in enumerate(recordings)},
        dict.fromkeys("012", 600.0),
    )
    assert psds(recordings) == pytest.approx(expected, abs=1e-6)
    assert all(0.02 < score < 0.99 for score in expected.values())


@pytest.fixture
def desed(tmp_path):
    """As DESED writes it: a header, and a row without a label for a recording without events."""
    for name in "abc":
        soundfile.write(tmp_path / f"{name}.wav", sounds.alarm_scene(), 16_000)
    (tmp_path / "truth.tsv").write_text(
        "filename\tonset\toffset\tevent_label\n"
        "a.wav\t2.0\t4.6\tAlarm_bell_ringing\nb.wav\t6\t7\tDog\nc.wav\t\t\t\n"
    )
    return tmp_path


def evaluated(folder, *arguments):
    done = run("evaluate", "--data", folder / "truth.tsv", "--format", "json", *arguments)
    return json.loads(done.stdout), done.stderr


def test_a_labels_row_does_not_depend_on_the_others_and_detects_scores_give_the_same_psds(desed):
    mapping = "--map", "alarm_bell_ringing=smoke_alarm"
    everything, warning = evaluated(desed, *mapping)
    alone, no_warning = evaluated(desed, *mapping, "--labels", "smoke_alarm")
    assert "lacks Dog," in warning and "lacks" not in no_warning
    for section in ("tagging", "segment_based", "event_based", "alerts"):
        assert alone[section]["classes"] == {
            "smoke_alarm": everything[section]["classes"]["smoke_alarm"]
        }
    assert alone["alerts"]["overall"]["false_alarms_per_hour"] == pytest.approx(2 / 36 * 3600)

    run("detect", desed / "a.wav", "--scores", desed / "scores")
    table = io.read_sed_scores(desed / "scores/a.tsv")[["onset", "offset", "smoke_alarm"]]
    (desed / "truth.tsv").write_text("a.wav\t2.0\t4.6\tsmoke_alarm\n")
    ours = evaluated(desed)[0]["psds"]["scenario_1"]
    theirs = intersection_based.psds(
        {"a": table},
        {"a": [(2.0, 4.6, "smoke_alarm")]},
        {"a": 12.0},
        dtc_threshold=0.7,
        gtc_threshold=0.7,
    )
    assert ours == pytest.approx(theirs[0]) and ours > 0


def test_tuned_rules_are_scored_and_partial_predictions_are_named(desed):
    (desed / "c.toml").write_text("rules.smoke_alarm.min_duration_s = 30")
    assert (
        evaluated(desed, "--config", desed / "c.toml")[0]["alerts"]["overall"]["false_alarms"] == 0
    )
    assert not streamsed.detect(desed / "a.wav", rules={"smoke_alarm": {"min_duration_s": 30}})
    (desed / "said.tsv").write_text("b.wav\t6.5\t7\tDog\n")
    figures, warning = evaluated(desed, "--predictions", desed / "said.tsv")
    assert "only 1 of the 3 recordings" in warning
    assert figures["alerts"]["overall"]["median_delay_s"] is None
