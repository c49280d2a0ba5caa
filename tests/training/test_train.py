import json
import os
import subprocess
import sys

import msgspec
import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch

import streamsed
from streamsed.config.paths import find_recipe
from streamsed.errors import UsageError
from streamsed.model.folder import load_model
from streamsed.model.networks.network import Network
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.datasets.recordings import Recording, Span
from streamsed.training.recipes import Teachers, read_recipe
from streamsed.training.run import Run
from streamsed.training.scenes.earlier_model import EarlierModel
from streamsed.training.scenes.excerpts import cut_at_labels
from streamsed.training.scenes.yamnet import Yamnet, windows_of
from streamsed.training.synthesis.demo import demo_scene
from streamsed.training.train import train
from streamsed.training.weak_labels.loop import balanced_order
from streamsed.training.weak_labels.windows import Windows
from testbed import sounds
from testbed.processes import free_port, run

YAMNET = sounds.SHARED / "yamnet/yamnet.tflite"
PITCHES = {"low": 400, "high": 2500}
WEAK = """
extends = "gccaps"
epochs = 8
batch_size = 4
learning_rate = 0.01
clips.best_epochs = 2
clips.rule.min_duration_s = 0
architecture.primary_channels = 16
architecture.layers = [{channels = 8, pool = [4, 2]}, {channels = 8, pool = [2, 2]}]
"""
SCENES = """
extends = "home"
epochs = 2
batch_size = 6
learning_rate = 0.01
[architecture]
primary_channels = 16
layers = [
  {channels = 8, kernel = [4, 5], stride = [4, 4]},
  {channels = 16, kernel = [2, 1], stride = [2, 1], flatten = true},
]
[scenes]
steps_per_epoch = 70
scene_slices = 20
label_seconds = 100
validation_minutes = 4
packaged = []
cooling_epochs = 1
teachers = {yamnet = ""}
synthesised = [{sound = "steady_noise", count = 6, background = true}, {sound = "thuds", count = 6}]
"""
FINE_TUNING = """
extends = "finetune"
batch_size = 6
[scenes]
steps_per_epoch = 40
scene_slices = 20
label_seconds = 100
validation_minutes = 4
synthesised = [
  {sound = "steady_noise", count = 6, background = true},
  {sound = "doorbell", label = "doorbell", count = 10},
  {sound = "knock", label = "knock", count = 10},
]
"""


def tone(label, seed):
    return sounds.scene(
        4, (0.5 + seed % 3 / 3, sounds.pulses(4, PITCHES[label] * (1 + seed / 200), 4)), seed=seed
    )


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for label in PITCHES:
        for split, seeds in (("train", range(10)), ("test", range(10, 13))):
            (root / split / label).mkdir(parents=True)
            for seed in seeds:
                soundfile.write(
                    root / split / label / f"{label}{seed}.wav", tone(label, seed), 16_000
                )
    (root / "train/low/broken.wav").write_text("not audio")
    (root / "weak.toml").write_text(WEAK)
    (root / "scenes.toml").write_text(SCENES)
    return root


def test_the_papers_recipe_has_the_papers_settings():
    for name in ("gccaps", "gcnn", "gcrnn"):
        recipe = read_recipe(find_recipe(name))
        rule = recipe.clips.rule
        assert (
            recipe.epochs,
            recipe.batch_size,
            recipe.learning_rate,
            recipe.architecture.dropout,
        ) == (30, 44, 0.001, 0.2)
        assert (
            rule.tag,
            rule.on,
            round(rule.gap_s / recipe.slice_s),
            np.ceil(rule.min_duration_s / recipe.slice_s),
        ) == (0.3, 0.6, 10, 6)


def test_classes_are_drawn_by_the_papers_weights():
    targets = np.repeat(np.eye(3, dtype=bool), [10, 2500, 20_000], axis=0)
    assert targets[balanced_order(targets, 900, np.random.default_rng(0))].sum(0).tolist() == [
        100,
        300,
        500,
    ]


def test_a_long_timed_recording_becomes_labelled_windows(tmp_path, home):
    soundfile.write(tmp_path / "long.wav", sounds.hiss(25), 16_000)
    windows = Windows(
        [Recording(tmp_path / "long.wav", ("a", "b"), (Span("a", 12, 13), Span("b", 19, 22)))],
        home.log_mel(),
        8,
    )
    assert windows.labels == [set(), {"a", "b"}, {"b"}]


def test_timed_labels_are_cut_out_for_scenes(tmp_path):
    soundfile.write(tmp_path / "long.wav", sounds.hiss(25), 16_000)
    parts = cut_at_labels(
        [Recording(tmp_path / "long.wav", ("a", "b"), (Span("a", 5.3, 7), Span("b", 6, 9)))]
    )
    assert [(part.labels, soundfile.info(part.path).duration) for part in parts] == [
        ((), 5),
        (("a",), 1.7),
        (("b",), 3),
    ]
    assert "b" in parts[1].may_contain and not parts[0].may_contain


def test_two_processes_learn_from_recording_labels_and_the_result_is_served(data, tmp_path):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [
        "-m",
        "streamsed",
        "train",
        data / "weak.toml",
        "--data",
        data,
        "--out",
        tmp_path / "model",
        "--device",
        "cpu",
    ]
    done = subprocess.run(
        [*launcher, *command],
        capture_output=True,
        text=True,
        timeout=400,
        env={"GLOO_SOCKET_IFNAME": "lo", **os.environ},
    )
    assert done.returncode == 0, done.stderr
    assert "left out 1 missing or unreadable" in done.stderr and "broken.wav" in done.stderr
    assert load_model(tmp_path / "model").spec.members == 2
    assert (tmp_path / "model/training/history.png").exists()
    report = json.loads(
        run("evaluate", "--model", tmp_path / "model", "--data", data, "--format", "json").stdout
    )
    assert (report["recordings"], report["accuracy"]) == (6, 1)


def test_emsi_learns_from_recording_labels_and_stops_when_validation_stalls(data, tmp_path):
    text = WEAK.replace("gccaps", "emsi").replace("epochs = 8", "epochs = 300")
    (tmp_path / "emsi.toml").write_text(
        text.replace("best_epochs = 2", "patience_epochs = 4") + "architecture.segment_slices = [3]"
    )
    train(read_recipe(tmp_path / "emsi.toml"), read_dataset(data), tmp_path / "model", "cpu")
    history = json.loads((tmp_path / "model/training/history.json").read_text())
    assert np.argmin([epoch["validation_loss"] for epoch in history]) == len(history) - 5
    for label in PITCHES:
        events = streamsed.detect(data / f"test/{label}/{label}11.wav", tmp_path / "model")
        # No recording lacks a tone, so the silence before one may be given either label.
        assert [event.label for event in events if event.offset > 1.5] == [label]


@pytest.mark.parametrize("name", ["weak", "scenes"])
def test_an_interrupted_run_resumes_to_the_same_weights_and_never_reads_the_test_split(
    data, tmp_path, monkeypatch, name
):
    recipe = msgspec.structs.replace(read_recipe(data / f"{name}.toml"), epochs=2)
    recordings = read_dataset(data)
    train(recipe, recordings, tmp_path / "whole", "cpu")
    finish_epoch = Run.finish_epoch
    without_test = [recording for recording in recordings if recording.split != "test"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "finish_epoch", lambda *arguments: finish_epoch(*arguments) or 1 / 0)
        train(recipe, without_test, tmp_path / "resumed", "cpu")
    train(recipe, without_test, tmp_path / "resumed", "cpu")
    # The specs hold the weights' checksums.
    assert load_model(tmp_path / "resumed").spec == load_model(tmp_path / "whole").spec
    with pytest.raises(UsageError, match="another recipe"):
        train(msgspec.structs.replace(recipe, seed=1), recordings, tmp_path / "whole", "cpu")
    if name == "scenes":
        train(recipe, without_test, tmp_path / "resumed", "cpu")  # with no epoch left to do
        whole, resumed = (
            (tmp_path / folder / "negatives.safetensors").read_bytes()
            for folder in ("whole", "resumed")
        )
        assert whole == resumed
        for label in PITCHES:
            assert [
                event.label
                for event in streamsed.detect(
                    data / f"test/{label}/{label}11.wav", tmp_path / "whole"
                )
            ] == [label]


@sounds.needs_shared
def test_yamnet_describes_sounds_as_its_own_interpreter_does():
    from ai_edge_litert.interpreter import Interpreter

    window = windows_of(sounds.scene(0.96, (0, sounds.tune()[:15_000])))
    interpreter = Interpreter(str(YAMNET), experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.pad(window[0], (0, 240), "reflect"))
    interpreter.invoke()
    assert (
        np.corrcoef(Yamnet(YAMNET).embed(window)[0], interpreter.get_tensor(115).ravel())[0, 1]
        > 0.99
    )


@sounds.needs_shared
def test_the_teacher_is_distilled_and_left_out_of_the_model(data, tmp_path):
    changed, recipe = msgspec.structs.replace, read_recipe(data / "scenes.toml")

    def weights(name, yamnet, start_from=""):
        teachers, start_from = Teachers(str(yamnet)), str(start_from)
        scenes = changed(recipe.scenes, steps_per_epoch=3, teachers=teachers, start_from=start_from)
        train(changed(recipe, scenes=scenes), read_dataset(data), tmp_path / name, "cpu")
        return safetensors.torch.load_file(tmp_path / name / "weights.safetensors")

    alone = weights("alone", "")
    for taught in (weights("yamnet", YAMNET), weights("second", "", tmp_path / "alone")):
        assert taught.keys() == alone.keys()
        assert not all(torch.equal(taught[name], alone[name]) for name in alone)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["home"], 1, "teacher yamnet.tflite is missing"),
        (["finetune", "--from", "nowhere"], 2, "nowhere"),
        (["gccaps", "--from", "home"], 2, "leave out --from"),
    ],
)
def test_a_teacher_or_a_start_that_is_missing_is_refused_at_once(
    data, tmp_path, arguments, code, message
):
    done = run("train", *arguments, "--data", data, "--out", tmp_path / "model", code=code)
    assert message in done.stderr and not (tmp_path / "model").exists()


@pytest.mark.shipped
def test_fine_tuning_adds_labels_and_keeps_the_others(data, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text(FINE_TUNING)
    run("train", recipe, "--from", "home", "--data", data, "--out", tmp_path / "model")
    before, after = (load_model(folder).spec for folder in ("home", tmp_path / "model"))
    assert {*after.names} - {*before.names} == {*PITCHES}
    assert [label for label in after.labels if label.name in before.names] == [*before.labels]
    for label in PITCHES:
        events = streamsed.detect(data / f"test/{label}/{label}11.wav", tmp_path / "model")
        assert {event.label for event in events} & {*PITCHES} == {label}
    soundfile.write(demo := tmp_path / "demo.wav", demo_scene(), 16_000)
    heard = ({e.label for e in streamsed.detect(demo, m)} for m in ("home", tmp_path / "model"))
    assert next(heard) <= next(heard)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")
@pytest.mark.parametrize("name", ["weak", "scenes"])
def test_training_on_a_card_lowers_the_loss(data, tmp_path, name):
    train(read_recipe(data / f"{name}.toml"), read_dataset(data), tmp_path / "model", "cuda")
    history = json.loads((tmp_path / "model/training/history.json").read_text())
    assert history[-1]["loss"] < history[0]["loss"]


def test_a_folder_of_other_files_is_not_overwritten(data):
    with pytest.raises(UsageError, match="choose another --out"):
        train(read_recipe(data / "weak.toml"), read_dataset(data), data)


@pytest.mark.parametrize("head", ["linear", pytest.param("capsules", marks=pytest.mark.shipped)])
def test_a_network_that_starts_from_an_earlier_one_keeps_each_labels_part(head):
    earlier = load_model("home").spec
    recipe = msgspec.structs.replace(read_recipe(find_recipe("home")), features=earlier.features)
    assert earlier.architecture.head == head
    labels = earlier.names[: earlier.outputs][::-1]
    model = EarlierModel("home", recipe, torch.device("cpu"))
    network = Network(earlier.architecture, earlier.features.bands, len(labels)).eval()
    model.copy_into(network, labels)
    log_mel = torch.from_numpy(load_model("home").log_mel().whole(sounds.pulses(3.2)))[None]
    expected = model.network(log_mel).logits.flip(2)
    torch.testing.assert_close(network(log_mel).logits, expected, atol=1e-3, rtol=0)
