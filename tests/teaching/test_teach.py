import subprocess

import numpy as np
import pytest
import soundfile

import streamsed
from streamsed.config.schema import Compute
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.folder import load_model
from streamsed.teaching.examples import find_examples
from streamsed.training.synthesis.catalogue import synthesise
from testbed import sounds
from testbed.processes import PATIENCE_S, STREAMSED, run, until
from testbed.sounds import tune

pytestmark = pytest.mark.shipped


def write(folder, name, *placed, seconds=6, seed=0):
    soundfile.write(folder / name, sounds.scene(seconds, *placed, seed=seed), 16_000)
    return folder / name


def onsets(path, model, label):
    return [round(event.onset) for event in streamsed.detect(path, model, labels=[label])]


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teach")
    files = [
        write(folder, f"{n}.wav", (1 + n / 2, tune() * (0.3 + n / 3)), seed=n) for n in range(5)
    ]
    return folder / "model", run("teach", "washer", *files, "--out", folder / "model")


def test_it_finds_repeats_in_a_memo_and_ignores_the_button(home):
    memo = np.pad(
        sounds.scene(14, (0.2, sounds.hiss(0.005, 0.1)), (3, tune()), (9, 0.7 * tune())),
        (0, 64_000),
    )
    found = [(example.start_s, example.end_s) for example in find_examples(memo, home.log_mel())]
    assert found == [pytest.approx((3, 4.15), abs=0.1), pytest.approx((9, 10.15), abs=0.1)]


def test_a_taught_sound_is_heard_and_others_are_not(taught, tmp_path):
    model, done = taught
    assert "0.wav: found the sound at 1.0 to 2.2 s" in done.stderr and "Found 5 of 5" in done.stdout
    others = [(10, sounds.pulses(3)), (16, 0.2 * synthesise("doorbell", np.random.default_rng(1)))]
    assert onsets(
        write(tmp_path, "a.wav", (4, 0.2 * tune()), *others, seconds=22, seed=9), model, "washer"
    ) == [4]
    assert "taught" in run("labels", "--model", model).stdout.partition("washer")[2]


@pytest.mark.parametrize("engine", ["onnx", "torch", "window"])
def test_other_scores_are_untouched_on_every_engine(taught, home, engine):
    if engine == "torch":
        pytest.importorskip("torch")

    def scores(model, engine, parts):
        readings = []
        open_pipeline(model, Compute(device="cpu", engine=engine), resolve(model.spec)).run(
            np.array_split(sounds.scene(5, (1, tune())), parts), readings.append
        )
        return np.concatenate([reading.scores[:, :-1] for reading in readings])

    after = scores(load_model(taught[0]), engine, 9)
    assert np.array_equal(np.delete(after, home.spec.outputs, 1), scores(home, engine, 9))
    np.testing.assert_allclose(after, scores(load_model(taught[0]), engine, 1), atol=1e-3)
    assert after[:, home.spec.outputs].max() > 0.9


def test_a_shipped_label_is_corrected_by_its_false_alarms(taught, tmp_path):
    toy = sounds.pulses(5, 2600, 0.25)
    mistaken = write(tmp_path, "toy.wav", (1, toy))
    scene = write(
        tmp_path,
        "a.wav",
        (2, 0.5 * toy),
        (16, sounds.pulses(3, 3000)),
        (23, tune()),
        seconds=27,
        seed=3,
    )
    assert onsets(scene, taught[0], "beep") == [2, 16]
    before = {path.name: path.read_bytes() for path in taught[0].iterdir()}
    run(
        "teach",
        "beep",
        "--refine",
        "--not",
        mistaken,
        mistaken,
        "--model",
        taught[0],
        "--out",
        tmp_path / "model",
    )
    assert onsets(scene, tmp_path / "model", "beep") == [16]
    assert onsets(scene, tmp_path / "model", "washer") == [23]
    assert {path.name: path.read_bytes() for path in taught[0].iterdir()} == before


def test_a_taught_label_learns_more_and_remembers(taught, tmp_path):
    other = tune((500, 420, 500, 350))
    files = [write(tmp_path, f"{n}.wav", (1, other), seed=n) for n in range(2)]
    scene = write(tmp_path, "a.wav", (2, tune()), (9, other), seconds=14, seed=5)
    assert onsets(scene, taught[0], "washer") == [2]
    run("teach", "washer", *files, "--refine", "--model", taught[0], "--out", tmp_path / "model")
    assert onsets(scene, tmp_path / "model", "washer") == [2, 9]


@pytest.mark.parametrize(
    ("name", "kinds", "code", "message"),
    [
        ("washer", ["tune"], 2, "one example is too few"),
        ("washer", ["tune", "tune", "silence"], 2, "2.wav is silent"),
        (
            "washer",
            ["knock", "scream", "siren", "glass_break", "chirps"],
            1,
            "too little in common",
        ),
        ("Doorbell", ["tune"] * 2, 2, "is taken"),
        ("a/#", ["tune"] * 2, 2, "cannot name a label"),
    ],
)
def test_a_refusal_leaves_nothing_behind(tmp_path, name, kinds, code, message):
    made = {"tune": tune(), "silence": np.zeros(1)}
    parts = [
        made[kind] if kind in made else 0.2 * synthesise(kind, np.random.default_rng(1))
        for kind in kinds
    ]
    files = [write(tmp_path, f"{n}.wav", (1, part)) for n, part in enumerate(parts)]
    assert message in run("teach", name, *files, "--out", tmp_path / "model", code=code).stderr
    assert sorted(tmp_path.iterdir()) == files


def test_examples_can_be_recorded(processes, pulse, tmp_path):
    pulse.start()
    example = write(tmp_path, "tune.wav", (0.05, tune()), seconds=1.3)
    command = [
        *STREAMSED,
        "teach",
        "washer",
        "--record",
        "--seconds",
        "2",
        "--out",
        tmp_path / "model",
    ]
    teacher = processes.start(command, stdin=subprocess.PIPE, env=pulse.environment)
    for take in range(1, 7):
        until(lambda take=take: teacher.log().count("Press Enter") == take, teacher.log)
        teacher.stdin.write(b"\n"), teacher.stdin.flush()
        until(lambda take=take: teacher.log().count("recording for") == take)
        if take > 1:
            pulse.play(example)
    assert teacher.wait(3 * PATIENCE_S) == 0, teacher.log()
    assert onsets(write(tmp_path, "a.wav", (3, tune())), tmp_path / "model", "washer") == [3]
