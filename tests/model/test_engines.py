import dataclasses

import msgspec
import numpy as np
import pytest
import torch

from streamsed.config.schema import Compute
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.engines.choice import open_engine
from streamsed.model.engines.pytorch import TorchEngine, load_networks
from streamsed.model.folder import load_model
from streamsed.training.saving import save_model
from streamsed.training.synthesis.demo import demo_scene
from testbed import sounds
from testbed.models import random_model

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")
ONNX = Compute(engine="onnx")


@pytest.fixture(scope="module")
def models(tmp_path_factory, shipped):
    made = {
        name: random_model(tmp_path_factory.mktemp(name), name, 2 if name == "gcnn" else 1)
        for name in ("gccaps", "gcnn", "gcrnn", "emsi")
    }
    # The shipped weights as floats. Their graph of integers has tests of its own.
    folder, networks = tmp_path_factory.mktemp("home"), load_networks(shipped)
    save_model(folder, networks, shipped.spec.labels[: shipped.spec.outputs], shipped.spec.features)
    return made | {"home": (load_model(folder), networks)}


def plain(model):
    """Without the stages that make some labels' scores of the network's."""
    labels = tuple(
        msgspec.structs.replace(each, name=f"plain_{each.name}", evidence="sound")
        for each in model.spec.labels[: model.spec.outputs]
    )
    return dataclasses.replace(model, spec=msgspec.structs.replace(model.spec, labels=labels))


def streamed(model, samples, **compute):
    readings = []
    pipeline = open_pipeline(plain(model), Compute(**compute), resolve(plain(model).spec))
    pipeline.run([sounds.hiss(1, 0.3)])  # nothing of an earlier stream may remain
    pipeline.run(np.split(samples, [0, 1, 3000, 3001, 9000, 40_000, 45_000]), readings.append)
    scores = np.concatenate([reading.scores for reading in readings])
    tags = np.concatenate([reading.tags() for reading in readings])
    return scores[:, :-1], tags[:, :-1]


def whole(model, networks, samples):
    with torch.no_grad():
        results = [
            network(torch.from_numpy(model.log_mel().whole(samples))[None]) for network in networks
        ]
    return np.mean([r.logits.sigmoid()[0].numpy() for r in results], 0), np.mean(
        [r.tags()[0].numpy() for r in results], 0
    )


def signal(model, slices):
    return sounds.scene(30, (1, sounds.pulses(3)), (11, sounds.pulses(2)))[
        : slices * model.spec.slice_samples
    ]


@pytest.mark.parametrize("name", ["home", "gccaps", "gcnn"])
@pytest.mark.parametrize(
    ("device", "engine"),
    [
        ("cpu", "onnx"),
        ("cpu", "torch"),
        ("cpu", "window"),
        pytest.param("cuda", "torch", marks=needs_card),
    ],
)
def test_streamed_scores_and_tags_equal_the_whole_forward_pass(models, name, device, engine):
    model, networks = models[name]
    window = model.spec.window_slices
    for slices in (1, window, window + 15):
        samples = signal(model, slices)
        scores, tags = streamed(model, samples, device=device, engine=engine)
        expected_scores, expected_tags = whole(model, networks, samples)
        if engine == "window" and model.spec.architecture.recurrent_units:
            # It starts afresh for each slice, and so forgets what came before the window.
            scores, expected_scores = scores[:window], expected_scores[:window]
        np.testing.assert_allclose(scores, expected_scores, atol=1e-4)
        if slices <= window:
            np.testing.assert_allclose(tags[-1], expected_tags, atol=1e-4)
    assert expected_scores.std(0).max() > 0.01


def test_integers_give_the_same_scores_a_slice_at_a_time(shipped):
    log_mel, engine = shipped.log_mel().whole(demo_scene())[None], open_engine(shipped, ONNX)
    whole = engine.step([0], log_mel, log_mel[..., 0]).outputs
    engine.reset(0)
    parts = [engine.step([0], part, part[..., 0]).outputs for part in np.split(log_mel, 200, 1)]
    # The first layer is in floats, whose last digit may tip one integer.
    assert np.abs(np.concatenate(parts, 1) - whole)[:, :, 0].mean() < 1e-4


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_card)])
def test_integers_and_floats_hear_the_same(shipped, device):
    integers, floats = (
        open_pipeline(shipped, compute, resolve(shipped.spec)).run([demo_scene()])
        for compute in (ONNX, Compute(device=device, engine="torch"))
    )
    expected = [(event.label, pytest.approx(event.onset, abs=0.17)) for event in floats]
    assert [(event.label, event.onset) for event in integers] == expected and len(expected) > 4


@pytest.mark.parametrize("chunks", [1, 7, 400])
def test_tags_slide_over_the_last_ten_seconds(shipped, chunks):
    readings, window = [], shipped.spec.window_slices
    pipeline = open_pipeline(plain(shipped), Compute(device="cpu"), resolve(plain(shipped).spec))
    pipeline.run(np.array_split(signal(shipped, 150), chunks), readings.append)
    scores = np.concatenate([reading.scores[:, :-1] for reading in readings])
    weights = np.concatenate([reading.attention[:, 0] for reading in readings])
    expected = [
        (scores * weights)[:end][-window:].sum(0) / (weights[:end][-window:].sum(0) + 1e-7)
        for end in range(1, 151)
    ]
    tags = np.concatenate([reading.tags()[:, :-1] for reading in readings])
    np.testing.assert_allclose(tags, expected, atol=1e-4)


def test_a_graph_holds_no_path_of_the_machine_that_made_it(models):
    for model, _ in models.values():
        assert b"streamsed/" not in (model.folder / "model.onnx").read_bytes()


@pytest.mark.parametrize("name", ["gcrnn", "emsi"])
@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_a_network_that_cannot_stream_recomputes_its_window(models, name, engine):
    model, networks = models[name]
    samples, late = signal(model, 20), model.spec.architecture.lookahead_slices
    scores, _ = streamed(model, samples, device="cpu", engine=engine)
    np.testing.assert_allclose(
        scores[-1 - late :], whole(model, networks, samples)[0][-1 - late :], atol=1e-4
    )
    np.testing.assert_allclose(
        scores[9 - late], whole(model, networks, signal(model, 10))[0][9 - late], atol=1e-4
    )


@pytest.mark.parametrize(
    ("device", "half", "tolerance"),
    [
        ("onnx", False, 1e-4),
        ("cpu", False, 1e-4),
        ("cpu", True, 0.05),
        pytest.param("cuda", False, 1e-4, marks=needs_card),
        pytest.param("cuda", True, 0.05, marks=needs_card),
    ],
)
def test_sources_in_changing_batches_keep_their_own_state(models, device, half, tolerance):
    model = models["home"][0]
    alone = open_engine(model, ONNX, 5)
    batched = (
        open_engine(model, ONNX, 5) if device == "onnx" else TorchEngine(model, 5, 1, device, half)
    )
    rng = np.random.default_rng(0)
    features = [
        model.log_mel().whole(sounds.scene(8, (slot / 2, sounds.pulses(3)), seed=slot))
        for slot in range(5)
    ]
    for step in range(25):
        slots = rng.permutation(5)[: rng.integers(1, 6)].tolist()
        frames = 8 * (1 + (step % 4 == 3))
        log_mel = np.array([features[slot][8 * step : 8 * step + frames] for slot in slots])
        valid = np.ones(log_mel.shape[:2], np.float32)
        if step == 12:
            batched.reset(2), alone.reset(2)
        expected = [
            alone.step([slot], log_mel[[row]], valid[[row]]).outputs[0]
            for row, slot in enumerate(slots)
        ]
        np.testing.assert_allclose(
            batched.step(slots, log_mel, valid).outputs, expected, atol=tolerance
        )
