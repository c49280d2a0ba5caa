import msgspec
import torch

from streamsed.config.paths import find_recipe
from streamsed.config.schema import SENSITIVITIES
from streamsed.model.folder import Label, load_model
from streamsed.model.networks.multi_scale import build_network
from streamsed.model.rules import Rule
from streamsed.training.recipes import read_recipe
from streamsed.training.saving import save_model


def narrowed_recipe(name):
    recipe = read_recipe(find_recipe(name))
    layers = tuple(
        msgspec.structs.replace(layer, channels=8) for layer in recipe.architecture.layers
    )
    architecture = msgspec.structs.replace(
        recipe.architecture, layers=layers, primary_channels=16, gru_units=8
    )
    return msgspec.structs.replace(recipe, architecture=architecture)


def random_model(folder, name, members=2):
    """A recipe's shape with lively random weights, and its networks."""
    torch.manual_seed(0)
    recipe = narrowed_recipe(name)
    networks = [build_network(recipe.architecture, 64, 3) for _ in range(members)]
    with torch.no_grad():
        for network in networks:
            network.mean_db[:], network.deviation_db[:] = -70, 10
            for parameter in network.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
            for _ in range(30):
                network(torch.randn(2, 32, 64) * 10 - 70)
            network.eval()
    labels = [Label(label, dict.fromkeys(SENSITIVITIES, Rule(on=0.5, off=0.5))) for label in "abc"]
    save_model(folder, networks, labels, recipe.features)
    return load_model(folder), networks
