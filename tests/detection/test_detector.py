import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

import streamsed
from streamsed.audio.conditioning import Conditioner
from streamsed.client.event_recovery import EventRecovery
from streamsed.config.schema import Adjustment, Compute, Selection
from streamsed.detection.frames import Slicer
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.detection.tracker import Tracker
from streamsed.model.folder import load_model
from streamsed.model.rules import Rule
from streamsed.training.synthesis.decoys import coloured_noise
from streamsed.training.synthesis.demo import SCRIPT, demo_scene
from testbed import sounds
from testbed.daemons import onset


@pytest.fixture(scope="module")
def detector():
    return streamsed.Detector(device="cpu")


def events(detector, samples, rate=16_000, cuts=()):
    messages = [
        m for part in np.split(samples, sorted(cuts)) for m in detector.push(part, sample_rate=rate)
    ]
    return [
        (m.label, m.onset, m.offset, m.detected_at)
        for m in messages + detector.flush()
        if m.type == "offset"
    ]


def test_it_hears_an_alarm_and_knows_when(alarm_wav):
    (event,) = streamsed.detect(alarm_wav)
    assert event.label == "smoke_alarm"
    assert event.onset == pytest.approx(sounds.ALARM_ONSET_S, abs=0.3)
    assert event.offset == pytest.approx(sounds.ALARM_OFFSET_S, abs=0.6)


def test_it_hears_the_demo(detector):
    expected = [
        (sound, pytest.approx(start_s, abs=0.4))
        for start_s, sound, *_ in SCRIPT
        if sound != "thuds"
    ]
    found = [event[:2] for event in events(detector, demo_scene())]
    expected.insert(-1, ("beep", expected[-1][1]))  # until the alarm has gone on
    expected.insert(-1, ("alarm", expected[-1][1]))  # which covers any alarm
    assert found == expected


@settings(max_examples=12)
@given(st.lists(st.integers(0, 26 * 44_100), max_size=30))
def test_any_chunking_gives_the_same_events(detector, cuts):
    """An onset must not depend on where the buffers happen to be cut."""
    mono = soxr.resample(sounds.scene(26, (17.3, sounds.pulses(8))), 16_000, 44_100)
    stereo = np.stack([mono, -0.5 * mono], 1)
    whole = events(detector, stereo, 44_100)
    assert ("smoke_alarm", pytest.approx(17.3, abs=0.3)) in [event[:2] for event in whole]
    assert events(detector, stereo, 44_100, [*cuts, 763_000, 763_001]) == whole


@pytest.mark.parametrize("level_dbfs", [-70, -60, -50, -40, -30, -20])
def test_steady_noise_raises_nothing(detector, level_dbfs):
    """Noise is unlike all training sounds, which can make a network very sure."""
    rng, elapsed = np.random.default_rng(level_dbfs + 100), np.arange(30 * 16_000) / 16_000
    noises = {f"1/f^{exponent}": coloured_noise(rng, 30, exponent) for exponent in (0, 1, 2)}
    noises |= {"zeros": 0 * elapsed, "dc": 0 * elapsed + 1}
    for hz in (50, 60):
        noises[f"hum {hz}"] = np.sqrt(2) * np.sin(2 * np.pi * hz * elapsed)
        noises[f"buzz {hz}"] = sum(np.sin(2 * np.pi * hz * n * elapsed) / n for n in range(1, 10))
    raised = {
        name: events(detector, noise * 10 ** (level_dbfs / 20)) for name, noise in noises.items()
    }
    assert raised == {name: [] for name in noises}


def test_integers_channels_and_damage_change_nothing(detector):
    samples = sounds.alarm_scene()
    damaged = samples.astype(np.float64)
    damaged[[100, 200, 300]] = np.nan, np.inf, -np.inf
    forms = [
        (samples * 32767).astype(np.int16),
        np.stack([0 * samples, samples, samples], 1),
        samples + 0.3,
        damaged,
    ]
    (expected,) = events(detector, samples)
    for form in forms:
        assert events(detector, form) == [pytest.approx(expected, abs=0.17)]


def test_flush_closes_an_open_event_at_the_true_end(detector):
    (onset,) = detector.push(sounds.endless_alarm(2.45))
    (offset,) = detector.flush()
    assert (offset.id, offset.offset, offset.reason, offset.seq) == (
        onset.id,
        2.45,
        "end_of_input",
        1,
    )
    assert detector.flush() == []


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: streamsed.Detector(labels=["smoke"]), "smoke_alarm"),
        (lambda: streamsed.Detector(device="gpu"), "device"),
        (lambda: streamsed.Detector("hom"), "did you mean 'home'"),
        (lambda: streamsed.Detector().push(np.zeros((2, 16_000))), r"shaped \(samples, channels\)"),
        (lambda: streamsed.Detector().push(np.zeros(10), sample_rate=16), "sample rate"),
    ],
)
def test_mistakes_are_explained(attempt, message):
    with pytest.raises(streamsed.StreamsedError, match=message):
        attempt()


@pytest.mark.parametrize("name", ["model.json", "model.onnx", "weights.safetensors"])
@pytest.mark.parametrize("damage", ["cut", "missing"])
def test_a_damaged_model_is_named(home, tmp_path, name, damage):
    file = shutil.copytree(home.folder, tmp_path / "model") / name
    file.write_bytes(file.read_bytes()[:-100]) if damage == "cut" else file.unlink()
    with pytest.raises(streamsed.StreamsedError, match=r"is damaged|has no model\.json"):
        streamsed.Detector(file.parent)


def edited_model(home, tmp_path, edit):
    folder = shutil.copytree(home.folder, tmp_path / "model")
    edit(table := json.loads((folder / "model.json").read_text()))
    (folder / "model.json").write_text(json.dumps(table))
    return folder


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table.update(format=5),
        lambda table: table["labels"][0]["rules"]["low"].update(moon="full"),
    ],
)
def test_a_newer_model_asks_for_an_upgrade(home, tmp_path, edit):
    with pytest.raises(streamsed.StreamsedError, match="needs a newer streamsed"):
        streamsed.Detector(edited_model(home, tmp_path, edit))


def test_unknown_descriptions_in_a_model_are_skipped(home, tmp_path):
    def describe(table):
        table["author"] = table["labels"][0]["icon"] = "new"

    assert load_model(edited_model(home, tmp_path, describe)).spec == home.spec


@pytest.mark.parametrize("ending", ["flush", "reset"])
def test_a_stage_is_as_new_after_flush_and_after_reset(home, ending):
    alarm, scores = sounds.endless_alarm(2.45), np.ones((3, 1), np.float32)
    stages = [
        (lambda: Conditioner(44_100, 2), [np.stack([alarm, 0.3 - alarm], 1)]),
        (lambda: Slicer(home.spec), [alarm]),
        (lambda: Tracker(["a"], {"a": Rule(0.8, 0.4)}, 1.0), [scores, scores]),
        (lambda: open_pipeline(home, Compute(device="cpu"), resolve(home.spec)), [alarm]),
        (EventRecovery, [onset()]),
    ]
    for make, arguments in stages:
        used = make()
        used.push(*arguments)
        getattr(used, ending)()
        assert pickle.dumps(used.push(*arguments)) == pickle.dumps(make().push(*arguments))


@pytest.mark.parametrize(
    ("rule", "count"),
    [
        ({}, 0),
        ({"above_dbfs": -30}, 1),
        ({"above_dbfs": -10}, 0),
        ({"above_floor_db": 20}, 1),
        ({"above_floor_db": 40}, 0),
    ],
)
def test_loud_fires_on_level_alone(home, rule, count):
    rulebook = resolve(home.spec, Selection(rules={"loud": Adjustment(**rule)}))
    found = open_pipeline(home, Compute(device="cpu"), rulebook).run(
        [sounds.scene(9, (4, sounds.hiss(1, 0.1)))]
    )
    assert [(e.onset, e.offset) for e in found if e.label == "loud"] == [
        pytest.approx((4, 5), abs=0.17)
    ] * count


def test_detection_imports_nothing_heavy(alarm_wav):
    script = (
        "import sys, streamsed, streamsed.cli.serving, streamsed.teaching.teach\n"
        "assert streamsed.detect(sys.argv[1], device='cpu')\n"
        "print(*{'torch', 'librosa', 'scipy', 'matplotlib', 'apprise'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, alarm_wav], text=True) == "\n"
