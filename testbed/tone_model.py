"""Makes `home/` beside this file: a model that hears plain tones, with weights that are set here.

Tests of plumbing run on it, so that training the shipped model again cannot break them.
Run `python -m testbed.tone_model` after changing it.
"""

from pathlib import Path

import numpy as np
import torch

from streamsed.model import negatives
from streamsed.model.features import FeatureSettings, LogMel, design_filters
from streamsed.model.folder import Label, Traits, load_model
from streamsed.model.negatives import Sample, write_negatives
from streamsed.model.networks.architecture import Architecture, Layer
from streamsed.model.networks.network import Network
from streamsed.model.rules import Rule
from streamsed.training.recipes import LabelSettings
from streamsed.training.saving import save_model
from streamsed.training.scenes.calibration import staged_rule
from streamsed.training.synthesis.catalogue import SYNTHESISERS, synthesise

# Each label's pitch in Hz, and what it means.
TONES = {
    "alarm": (3200, Traits(urgent=True, device_class="safety")),
    "beep": (2050, Traits(prominent=False)),
    "dog_bark": (4600, Traits(prominent=False)),
    "doorbell": (700, Traits()),
    "glass_break": (5500, Traits(urgent=True)),
    "knock": (250, Traits()),
    "smoke_alarm": (3200, Traits(urgent=True, device_class="smoke")),
    "speech": (2600, Traits(everyday=True, prominent=False)),
}
FEATURES = FeatureSettings(frame_samples=640, hop_samples=320)

_THRESHOLDS = {"low": 0.9, "normal": 0.8, "high": 0.6}
_PROMINENCE_DB = 12.0  # of a tone over its neighbours, at a score of 0.5
_OPEN_GATE = 20.0


def network(filters: np.ndarray) -> Network:
    """The first layer averages a slice, the second passes it on, and the head compares bands."""
    layers = (Layer(1, (8, 1), (8, 1)), Layer(64, (1, 1), flatten=True))
    made = Network(Architecture(layers, head="linear", causal=True), 64, len(TONES)).eval()
    made.requires_grad_(False)
    for parameter in made.parameters():
        parameter.zero_()
    made.mean_db[:], made.deviation_db[:] = -70, 10
    for layer in made.trunk:
        layer.norm.weight[:] = 1
        layer.convolution.bias[layer.layer.channels :] = _OPEN_GATE
    made.trunk[0].convolution.weight[0] = 1 / 8
    made.trunk[1].convolution.weight[:64, :, 0, 0] = torch.eye(64)
    for row, (pitch_hz, _) in zip(made.head.output.weight, TONES.values(), strict=True):
        band = int(filters[round(pitch_hz / 25)].argmax())
        row[[band - 3, band, band + 3]] = torch.tensor([-2.5, 5, -2.5])
    made.head.output.bias[:] = -_PROMINENCE_DB / 2
    return made


def label(name: str, traits: Traits) -> Label:
    if name == "alarm":
        rules = {key: staged_rule(key, LabelSettings(gap_s=5.6)) for key in _THRESHOLDS}
        return Label(name, rules, traits=traits, evidence="lasting")
    times_s = {"gap_s": 5.6, "offset_shift_s": 0.4} if name == "smoke_alarm" else {"gap_s": 1.6}
    rules = {key: Rule(on, 0.3, smoothing_s=0.32, **times_s) for key, on in _THRESHOLDS.items()}
    return Label(name, rules, traits=traits)


def samples(log_mel: LogMel) -> list[Sample]:
    rng, made = np.random.default_rng(0), []
    for kind, name in enumerate(list(SYNTHESISERS) * 4):
        sound = 0.05 * np.resize(synthesise(name, rng), 40_960) + rng.normal(0, 0.002, 40_960)
        made.append(Sample(log_mel.whole(sound.astype(np.float32)), np.full(16, kind)))
    return made


if __name__ == "__main__":
    folder, filters = Path(__file__).with_name("home"), design_filters(FEATURES)
    labels = [label(name, traits) for name, (_, traits) in TONES.items()]
    save_model(folder, [network(filters)], labels, FEATURES)
    negatives._DIMENSIONS = 32  # which keeps taught copies small
    write_negatives(load_model(folder), samples(LogMel(FEATURES, filters)))
