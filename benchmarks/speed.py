"""`detect` against the plain design and a stand-in for YAMNet; long files; several files."""

import os
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import soundfile
import torch
from torch import nn

from benchmarks.measuring import cost_of
from streamsed.config.paths import find_recipe
from streamsed.model.networks.network import Network
from streamsed.training.recipes import read_recipe
from streamsed.training.synthesis.demo import demo_scene

YAMNET_LAYERS = [
    (64, 1),
    (128, 2),
    (128, 1),
    (256, 2),
    (256, 1),
    (512, 2),
    *[(512, 1)] * 5,
    (1024, 2),
    (1024, 1),
]
YAMNET_WINDOW_S = 0.975


def yamnet_stand_in() -> Callable[[], object]:
    """MobileNetV1 on 96x64 with random weights, without YAMNet's front end."""
    layers, width = [nn.Conv2d(1, 32, 3, 2, 1), nn.ReLU()], 32
    for channels, stride in YAMNET_LAYERS:
        layers += [
            nn.Conv2d(width, width, 3, stride, 1, groups=width),
            nn.ReLU(),
            nn.Conv2d(width, channels, 1),
            nn.ReLU(),
        ]
        width = channels
    network = nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 521), nn.Sigmoid()
    )
    window = torch.randn(1, 1, 96, 64)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(network.eval(), (window,), input_names=["x"], verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    return lambda: session.run(None, {"x": window.numpy()})


def cpu_s_per_call(call: Callable[[], object], repeats: int) -> float:
    call()
    started = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - started) / repeats


def write_hours(path: Path, hours: float) -> Path:
    scene = (demo_scene() * 32767).astype(np.int16)
    total = round(hours * 3600 * 16_000)
    with soundfile.SoundFile(path, "w", 16_000, 1) as file:
        for start in range(0, total, len(scene)):
            file.write(scene[: total - start])
    return path


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    recipe, stand_in = read_recipe(find_recipe("gccaps")), yamnet_stand_in()
    paper, window = Network(recipe.architecture, 64, 17).eval(), torch.randn(1, 240, 64)
    with tempfile.TemporaryDirectory() as folder:
        hour = write_hours(Path(folder, "hour.wav"), 1)
        rounds = [
            (
                cost_of("detect", hour, "--threads", 1, "--device", "cpu").cpu_s / 3600,
                cpu_s_per_call(lambda: paper(window), 10) / recipe.slice_s,
                cpu_s_per_call(stand_in, 1000) / YAMNET_WINDOW_S,
            )
            for _ in range(7)
        ]
        ours, plain, peer = map(median, zip(*rounds, strict=True))
        print(
            f"CPU per audio second: detect {ours * 1e3:.2f} ms, plain design "
            f"{plain * 1e3:.0f} ms, stand-in {peer * 1e3:.2f} ms"
        )
        print(
            f"  detect takes 1/{plain / ours:.0f} of the plain design and "
            f"{ours / peer:.2f} of the stand-in"
        )
        for name, paths in (
            ("1 hour", [hour]),
            ("10 hours", [write_hours(Path(folder, "ten.wav"), 10)]),
        ):
            cost = cost_of("detect", *paths, "--device", "cpu")
            print(f"{name}: {cost.wall_s:.1f} s, {cost.peak_mb:.0f} MB")
        print(
            f"two files of 1 hour on {os.cpu_count()} cores: "
            f"{cost_of('detect', hour, hour, '--device', 'cpu').wall_s:.1f} s"
        )
    print(f"--help: {median(cost_of('--help').wall_s for _ in range(7)):.2f} s")


if __name__ == "__main__":
    main()
