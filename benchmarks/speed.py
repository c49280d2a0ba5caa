"""`detect` against the plain design and YAMNet; long files; several files."""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import soundfile
import torch
from ai_edge_litert.interpreter import Interpreter

from benchmarks.measuring import cost_of, versions
from streamsed.config.paths import find_recipe
from streamsed.model.networks.network import Network
from streamsed.training.recipes import read_recipe
from streamsed.training.synthesis.demo import demo_scene

YAMNET_WINDOW_SAMPLES = 15_600  # Frigate runs it on one after the other


def yamnet(path: Path) -> Callable[[], object]:
    """One window, from its samples to its scores, on one thread."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    waveform, scores = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    window = demo_scene()[:YAMNET_WINDOW_SAMPLES].astype(np.float32)

    def run() -> object:
        interpreter.set_tensor(waveform["index"], window)
        interpreter.invoke()
        return interpreter.get_tensor(scores["index"])

    return run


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


def compare(hour: Path, yamnet_path: Path | None, alone: bool) -> None:
    recipe = read_recipe(find_recipe("gccaps"))
    paper, window = Network(recipe.architecture, 64, 17).eval(), torch.randn(1, 240, 64)
    peer = yamnet_path and yamnet(yamnet_path)
    costs_s = defaultdict(list)
    with versions(alone) as checkouts:
        for _ in range(5):
            for version, checkout in checkouts.items():
                cost = cost_of("detect", hour, "--threads", 1, "--device", "cpu", checkout=checkout)
                costs_s[version].append(cost.cpu_s / 3600)
            costs_s["plain design"].append(
                cpu_s_per_call(lambda: paper(window), 10) / recipe.slice_s
            )
            if peer:
                costs_s["YAMNet"].append(cpu_s_per_call(peer, 300) * 16_000 / YAMNET_WINDOW_SAMPLES)
    print("| | CPU for each second of audio | `detect` now takes |")
    for name, rounds_s in costs_s.items():
        share = median(costs_s["now"]) / median(rounds_s)
        print(f"| {name} | {median(rounds_s) * 1e3:.2f} ms | {share:.3f} of it |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yamnet", type=Path, help="its TFLite file; without it, it is left out")
    parser.add_argument("--alone", action="store_true", help="without the last release")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        hour = write_hours(Path(folder, "hour.wav"), 1)
        compare(hour, arguments.yamnet, arguments.alone)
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
