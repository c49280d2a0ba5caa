from pathlib import Path

import numpy as np
import pytest
import torch

from streamsed.training.datasets.recordings import Recording
from streamsed.training.recipes import LabelSettings, SceneTraining
from streamsed.training.scenes.bank import SILENT, SOUNDING, Copy, Sound
from streamsed.training.scenes.mixer import Mixer
from streamsed.training.scenes.muon import Muon, orthogonalised
from streamsed.training.scenes.objective import peak_loss
from streamsed.training.synthesis.catalogue import SYNTHESISERS, synthesise


@pytest.mark.parametrize("name", SYNTHESISERS)
def test_synthesisers_are_seeded_finite_and_varied(name):
    takes = [
        synthesise(name, np.random.default_rng(seed), recorded=True) for seed in (0, *range(6))
    ]
    assert all(np.abs(take).max() == 1 and len(take) < 12 * 16_000 for take in takes)
    assert len({take.tobytes() for take in takes}) == 6


@pytest.mark.parametrize("shape", [(2, 8, 40), (2, 40, 8)])
def test_orthogonalising_keeps_directions_and_evens_out_their_sizes(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = orthogonalised(left @ torch.diag(torch.logspace(0, -2, 8)) @ right)
    sizes = left.mT @ result @ right.mT
    assert (sizes.diagonal(0, 1, 2) - 1).abs().max() < 0.35
    assert sizes.triu(1).abs().max() < 1e-4


def test_muon_moves_kernels_and_other_weights_to_their_optimum():
    torch.manual_seed(0)
    kernel = torch.zeros(8, 3, 2, 2).to(memory_format=torch.channels_last).requires_grad_()
    bias, goal = torch.zeros(8, requires_grad=True), torch.randn(8, 3, 2, 2)
    optimiser = Muon([{"params": [kernel], "gated": True}, {"params": [bias]}], 0.1, weight_decay=0)
    for step in range(400):
        for group in optimiser.param_groups:
            group["lr"] = 0.1 * (1 - step / 400)
        optimiser.zero_grad()
        ((kernel - goal).square().sum() + (bias - 1).square().sum()).backward()
        optimiser.step()
    assert (kernel - goal).abs().max() < 0.05 and (bias - 1).abs().max() < 0.05


def test_the_peak_loss_wants_one_sure_moment_and_no_false_one():
    targets, weights = torch.zeros(1, 20, 1), torch.ones(1, 20, 1)
    targets[0, 5:10], weights[0, 10:14] = 1, 0

    def loss(*high):
        logits = torch.full((1, 20, 1), -10.0)
        logits[0, list(high)] = 10
        return peak_loss(logits, targets, weights).item()

    assert loss(7, 8) == loss(7, 8, 11, 12) == pytest.approx(0, abs=0.001)
    assert loss() == loss(7, 8, 17, 18) == pytest.approx(10, abs=0.001)


def test_a_patient_label_is_neither_required_nor_forbidden_at_first(home):
    activity = np.repeat([SILENT, SOUNDING], [20, 200])
    copy = Copy(np.outer(activity > 0, np.ones(64)).astype(np.float32) / 64, activity)
    sounds = [Sound(Recording(Path("a"), ("a",), sound="a"), [copy])]

    def scenes(**settings):
        mixer = Mixer(sounds, {"a": LabelSettings(**settings)}, SceneTraining(), home.log_mel(), 8)
        return [mixer.scene(np.random.default_rng(seed)) for seed in range(10)]

    waits = []
    for eager, patient in zip(scenes(), scenes(patience_s=0.64), strict=True):
        assert not patient.weights[eager.targets > patient.targets].any()
        waits.append(patient.targets.argmax() - eager.targets.argmax())
    assert np.median(waits) == 3
