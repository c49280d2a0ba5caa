"""The paper's tables I and II, narrowed, at its thresholds and at thresholds from validation."""

import argparse
import json
from itertools import compress
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from msgspec.structs import replace

from streamsed.audio.files import read_file
from streamsed.config.schema import Compute
from streamsed.detection.pipeline import finished, open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.detection.tracker import Tracker
from streamsed.model.folder import Spec, load_model
from streamsed.model.rules import Rule
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.datasets.recordings import Recording, Span, hold_out
from streamsed.training.evaluation import metrics
from streamsed.training.evaluation.metrics import Annotation
from streamsed.training.recipes import read_recipe
from streamsed.training.soundscapes import Palette, compose, pick
from streamsed.training.train import train
from streamsed.units import SAMPLE_RATE

# Long sounds, as DCASE's are: the paper's rule drops every event under 2 s.
LABELS = ("baby_cry", "dog_bark", "music", "running_water", "siren", "speech")
SYSTEMS = ("gccaps", "unrouted", "gcnn", "gcrnn", "emsi")
RECIPES = Path(__file__).parent / "paper"
PARTS = ("train", "validation", "test")
SCENE_S = 10
THRESHOLDS = [step / 20 for step in range(1, 19)]


class Scene(NamedTuple):
    truth: Annotation
    scores: np.ndarray  # [slice, label]
    tags: np.ndarray


def write_scenes(
    recordings: list[Recording], count: int, folder: Path, timed: bool, seed: int
) -> None:
    rng = np.random.default_rng(seed)
    usable = [
        c
        for c in recordings
        if (c.labels and c.labels[0] in LABELS) or (c.kind != "event" and not c.may_contain)
    ]
    palette = Palette(
        [
            (recording, read_file(recording.path))
            for recording in usable
            if recording.kind == "event" or not recording.labels
        ]
    )
    folder.mkdir(parents=True)
    rows = []
    for index in range(count):
        scape = compose(
            palette,
            lambda: pick(palette.labelled[rng.choice(LABELS)], rng),
            rng,
            SCENE_S,
            pause_s=(1, 5),
        )
        name = f"{folder.name}-{index:04}.flac"
        soundfile.write(folder / name, scape.samples, SAMPLE_RATE)
        if timed:
            rows += [
                f"{name}\t{span.onset:.2f}\t{span.offset:.2f}\t{span.label}"
                for span in scape.events
            ]
        else:
            rows += [f"{name}\t{label}" for label in sorted({span.label for span in scape.events})]
    (folder / "labels.tsv").write_text("\n".join(rows) + "\n")


def heard_scenes(model: Path, labels_file: Path) -> list[Scene]:
    """Through the streaming path, once, so that many rules can then be tried."""
    loaded = load_model(model)
    pipeline = open_pipeline(loaded, Compute(device="cpu"), resolve(loaded.spec))
    scenes = []
    for recording in read_dataset(labels_file):
        readings = []
        pipeline.run([read_file(recording.path)], readings.append)
        scenes.append(
            Scene(
                Annotation(set(recording.labels), list(recording.spans)),
                np.concatenate([reading.scores[:, :-1] for reading in readings]),
                np.concatenate([reading.tags()[:, :-1] for reading in readings]),
            )
        )
    return scenes


def tagging(scenes: list[Scene], spec: Spec, tag: float) -> dict[str, float]:
    pairs = []
    for truth, _, tags in scenes:
        highest = tags[spec.window_slices - 1 :].max(0)
        pairs.append((truth, Annotation(set(compress(spec.names, highest > tag)))))
    return metrics.tagging(pairs, spec.names)["micro"]


def detection(scenes: list[Scene], spec: Spec, rule: Rule) -> dict[str, float]:
    rules = dict.fromkeys(spec.names, rule)
    tracker = Tracker(spec.names, rules, spec.slice_s, spec.architecture.lookahead_slices)
    pairs = []
    for truth, scores, tags in scenes:
        events = finished(tracker.push(scores, tags, SCENE_S) + tracker.flush())
        pairs.append((truth, Annotation(spans=[Span(e.label, e.onset, e.offset) for e in events])))
    return metrics.segment_based(pairs, spec.names)["micro"]


def figures_of(model: Path, out: Path) -> dict[str, float]:
    spec = load_model(model).spec
    held, test = (heard_scenes(model, out / f"{part}/labels.tsv") for part in PARTS[1:])
    fixed = spec.labels[0].rules["normal"]
    tag = max(THRESHOLDS, key=lambda tag: tagging(held, spec, tag)["f"])
    rules = [
        replace(fixed, on=on, off=on, tag=gate) for on in THRESHOLDS for gate in THRESHOLDS[:9:2]
    ]
    fitted = max(rules, key=lambda rule: detection(held, spec, rule)["f"])
    at_fixed, at_fitted = (detection(test, spec, rule) for rule in (fixed, fitted))
    return {
        "epochs": len(json.loads((model / "training/history.json").read_text())),
        "tagging F": tagging(test, spec, fixed.tag)["f"],
        "tagging F, fitted": tagging(test, spec, tag)["f"],
        "detection F": at_fixed["f"],
        "precision": at_fixed["precision"],
        "recall": at_fixed["recall"],
        "error rate": at_fixed["error_rate"],
        "detection F, fitted": at_fitted["f"],
        "error rate, fitted": at_fitted["error_rate"],
        "fitted threshold": fitted.on,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    out = arguments.out
    torch.set_num_threads(1)
    if not (out / "test/labels.tsv").exists():
        recordings = read_dataset(arguments.data)
        kept, held = hold_out([each for each in recordings if each.split == "train"], 0.15, 0)
        test = [each for each in recordings if each.split == "test"]
        write_scenes(kept, 500, out / "train", timed=False, seed=1)
        write_scenes(held, 100, out / "validation", timed=True, seed=2)
        write_scenes(test, 150, out / "test", timed=True, seed=3)
    scenes = [
        replace(scene, split=part, spans=())
        for part in PARTS[:2]
        for scene in read_dataset(out / f"{part}/labels.tsv")
    ]
    results: dict[str, list[dict]] = {system: [] for system in SYSTEMS}
    for seed in range(arguments.seeds):
        for system in SYSTEMS:
            model = out / f"{system}-{seed}"
            if not (saved := model / "training/figures.json").exists():
                train(replace(read_recipe(RECIPES / f"{system}.toml"), seed=seed), scenes, model)
                saved.write_text(json.dumps(figures_of(model, out)))
            results[system].append(json.loads(saved.read_text()))
    for system, runs in results.items():
        print(f"\n{system}: the mean, and each seed")
        for name in runs[0]:
            values = [run[name] for run in runs]
            print(f"  {name:20} {mean(values):.3f} {np.round(values, 3)}")


if __name__ == "__main__":
    main()
