import numpy as np
import pytest
import torch

from streamsed.config.paths import find_recipe
from streamsed.model.networks.capsules import route, squash
from streamsed.model.networks.network import Network
from streamsed.training.recipes import read_recipe


def figure_2(predictions, iterations):
    """The paper's routing, line by line. `predictions[i][j]` is input i's vote for output j."""
    inputs, outputs, _ = predictions.shape
    beta = np.zeros((inputs, outputs))
    for _ in range(iterations):
        alpha = [np.exp(beta[i]) / np.exp(beta[i]).sum() for i in range(inputs)]
        s = [sum(alpha[i][j] * predictions[i][j] for i in range(inputs)) for j in range(outputs)]
        v = [(sj @ sj) / (1 + sj @ sj) * sj / np.linalg.norm(sj) for sj in s]
        for i in range(inputs):
            for j in range(outputs):
                beta[i][j] += v[j] @ predictions[i][j]
    return np.array(v)


def capsules_and_transforms():
    """Two slices of 12 inputs of size 4, for 5 outputs of size 8."""
    torch.manual_seed(0)
    return torch.randn(2, 4, 12).double(), torch.randn(5, 4, 12, 8).double() / 2


def routed_outputs(capsules, transforms, iterations):
    """[slice, output, size]"""
    return squash(route(capsules.permute(1, 2, 0), transforms, iterations).permute(2, 0, 1))


def equation_4(capsules, transforms):
    return torch.einsum("npi,jpis->nijs", capsules, transforms)


@pytest.mark.parametrize("iterations", [1, 2, 3, 5])
def test_routing_equals_the_papers_loop(iterations):
    capsules, transforms = capsules_and_transforms()
    predictions = equation_4(capsules, transforms).numpy()
    routed = routed_outputs(capsules, transforms, iterations)
    np.testing.assert_allclose(
        routed, [figure_2(one, iterations) for one in predictions], atol=1e-6
    )


def direct_routing(predictions, iterations, through_couplings):
    """Figure 2 again, in PyTorch, from [input, output, size]."""
    beta = torch.zeros(predictions.shape[:2], dtype=torch.float64)
    for _ in range(iterations):
        alpha = (beta if through_couplings else beta.detach()).softmax(1)
        s = (alpha[:, :, None] * predictions).sum(0)
        length = s.norm(dim=1, keepdim=True)
        v = length**2 / (1 + length**2) * s / length
        beta = beta + (predictions * v).sum(2)
    return v


def test_routings_gradient_is_the_direct_ones_with_the_couplings_held():
    both = [part.requires_grad_() for part in capsules_and_transforms()]
    results = [
        routed_outputs(*both, 3)[0],
        *(direct_routing(equation_4(*both)[0], 3, through) for through in (False, True)),
    ]
    ours, held, whole = (torch.autograd.grad(v[0].norm(), both) for v in results)
    torch.testing.assert_close(ours, held, atol=1e-6, rtol=0)
    assert not torch.allclose(ours[1], whole[1], atol=1e-3)


def test_the_papers_network_has_its_sizes():
    architecture = read_recipe(find_recipe("gccaps")).architecture
    network = Network(architecture, bands=64, labels=17)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(447_000, abs=1000)
    assert network(torch.zeros(2, 240, 64)).logits.shape == (2, 30, 17)
    assert architecture.lookahead_slices == 3


def test_home_never_looks_ahead():
    torch.manual_seed(0)
    network = Network(read_recipe(find_recipe("home")).architecture, bands=64, labels=3).eval()
    signal = torch.randn(1, 160, 64)
    changed = torch.cat([signal[:, :80], torch.randn(1, 80, 64)], 1)
    before, after = network(signal).logits, network(changed).logits
    torch.testing.assert_close(before[:, :10], after[:, :10], rtol=0, atol=1e-6)
    assert not torch.equal(before[:, 10], after[:, 10])
