import json
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsed.detection.pipeline import Event
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.datasets.recordings import Span
from streamsed.training.evaluation import metrics
from streamsed.training.evaluation.event_counts import EventCounts
from streamsed.training.evaluation.metrics import Annotation
from streamsed.training.evaluation.report import evaluate
from testbed import sounds
from testbed.processes import run

with warnings.catch_warnings(action="ignore"):
    import sed_eval

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NAMES = {"f": "f_measure", "precision": "precision", "recall": "recall"}


def annotation(spans):
    return Annotation({span.label for span in spans}, list(spans))


def assert_equal_to_sed_eval(recordings):
    report = evaluate([(annotation(true), annotation(found)) for true, found in recordings])
    labels = list(report["tagging"]["classes"])
    references = {
        "segment_based": sed_eval.sound_event.SegmentBasedMetrics(labels, time_resolution=1.0),
        "event_based": sed_eval.sound_event.EventBasedMetrics(
            labels, t_collar=0.2, percentage_of_length=0.2
        ),
        "tagging": sed_eval.audio_tag.AudioTaggingMetrics(labels),
    }
    for pair in recordings:
        lists = [
            [
                {"filename": "x", "event_label": s.label, "onset": s.onset, "offset": s.offset}
                for s in side
            ]
            for side in pair
        ]
        references["segment_based"].evaluate(*lists)
        references["event_based"].evaluate(*lists)
        references["tagging"].evaluate(
            *([{"filename": "x", "tags": sorted({s.label for s in side})}] for side in pair)
        )
    for section, reference in references.items():
        ours, classes = report[section], reference.results_class_wise_metrics()
        pairs = [(ours["micro"], reference.results_overall_metrics())]
        pairs += [(ours["classes"][label], classes[label]) for label in labels]
        for figures, theirs in pairs:
            assert [figures[name] for name in NAMES] == pytest.approx(
                np.nan_to_num([theirs["f_measure"][name] or 0 for name in NAMES.values()])
            )
            if figures.get("error_rate") is not None:
                assert figures["error_rate"] == pytest.approx(theirs["error_rate"]["error_rate"])
        if all(
            np.isfinite(classes[label]["f_measure"]["f_measure"] or np.nan)
            and ours["classes"][label]["reference"]
            for label in labels
        ):
            assert ours["macro"]["f"] == pytest.approx(
                reference.results_class_wise_average_metrics()["f_measure"]["f_measure"]
            )


spans = st.builds(
    lambda label, onset, length: Span(label, onset / 10, (onset + length) / 10),
    st.sampled_from("ab"),
    st.integers(0, 25),
    st.integers(1, 25),
)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.lists(spans, min_size=1, max_size=8), st.lists(spans, max_size=8)),
        min_size=1,
        max_size=3,
    )
)
def test_generated_cases_equal_sed_eval(recordings):
    assert_equal_to_sed_eval(recordings)


@sounds.needs_shared
@pytest.mark.parametrize(
    "name", ["dcase2017_strong_testing.tsv", "dcase2017_strong_evaluation.tsv"]
)
def test_perturbed_dcase_references_equal_sed_eval(name):
    rng, recordings = np.random.default_rng(0), []
    for recording in read_dataset(sounds.SHARED / "labels" / name):
        found = []
        for label, onset, offset in recording.spans * 2:
            if rng.random() < 0.5:
                times = sorted(np.abs(rng.normal((onset, offset), 0.25)).tolist())
                found.append(Span(label if rng.random() < 0.8 else "Car", *times))
        recordings.append((recording.spans, found))
    assert_equal_to_sed_eval(recordings)


def test_false_alarms_and_delay():
    true = Annotation(spans=[Span("a", 10, 12)], maybes=[Span("a", 50, 60)], duration_s=1800)
    said = [Span("a", 10.1, 11), Span("a", 30, 31), Span("a", 55, 56), Span("b", 10, 12)]
    figures = metrics.alerts(
        [(true, Annotation(spans=said, detected_at={said[0]: 10.5}))], ["a", "b"]
    )
    assert figures["overall"] == {
        "false_alarms": 2,
        "false_alarms_per_hour": 4,
        "median_delay_s": 0.5,
    }


def test_the_counts_counts_long_false_events_again():
    counts = EventCounts()
    counts.add(
        [Event("a", 4.5, 7, 1, 5.25), Event("a", 20, 45, 1, 21)],
        [Span("a", 5, 6), Span("a", 50, 51)],
        [],
        everyday=False,
    )
    assert (counts.events, counts.delays_s, counts.false) == (2, [0.25], 3)


def test_a_model_and_its_saved_predictions_score_alike(tmp_path, alarm_wav):
    (tmp_path / "truth.tsv").write_text(
        "alarm.wav\t2.0\t4.5\tSmoke_Alarm\nalarm.wav\t6\t7\tknock\n"
    )
    (tmp_path / "said.jsonl").write_text(run("detect", alarm_wav, "--format", "jsonl").stdout)
    command = ("evaluate", "--data", tmp_path / "truth.tsv", "--audio", alarm_wav.parent)
    report = json.loads(run(*command, "--format", "json").stdout)
    del report["psds"]  # which needs scores
    assert (
        json.loads(
            run(*command, "--format", "json", "--predictions", tmp_path / "said.jsonl").stdout
        )
        == report
    )
    assert report["tagging"]["micro"] == {"f": 2 / 3, "precision": 1, "recall": 0.5}
    assert "66.7%" in run(*command).stdout
