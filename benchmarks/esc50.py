"""GCCaps on ESC-50's five official folds. These models are for this figure alone."""

import argparse
import json
from pathlib import Path
from statistics import mean

import torch
from msgspec.structs import replace

from streamsed.config.schema import Compute
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.folder import load_model
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.datasets.recordings import Recording
from streamsed.training.evaluation import pairing, report
from streamsed.training.recipes import read_recipe
from streamsed.training.train import train

FOLDS = 5


def clips_of(data: Path) -> list[Recording]:
    """From ESC-50 as published, or from the folder `esc50` of a larger collection."""
    recordings = read_dataset(data)
    own = [each for each in recordings if each.data_set == "esc50"] or recordings
    return [Recording(each.path, (each.sound,), fold=int(each.path.name[0])) for each in own]


def accuracy(clips: list[Recording], fold: int, recipe: Path, model: Path) -> float:
    """The next fold picks the epochs, and the other three are trained on."""
    splits = {fold: "test", fold % FOLDS + 1: "validation"}
    clips = [replace(clip, split=splits.get(clip.fold, "train")) for clip in clips]
    train(read_recipe(recipe), clips, model)
    loaded = load_model(model)
    pipeline = open_pipeline(loaded, Compute(device="cpu"), resolve(loaded.spec))
    test = [clip for clip in clips if clip.split == "test"]
    return report.evaluate(*pairing.pairs_from_model(pipeline, test))["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--recipe", type=Path, default=Path(__file__).parent / "paper/esc50.toml")
    parser.add_argument("--out", type=Path, default=Path("runs/esc50"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    clips, accuracies = clips_of(arguments.data), []
    for fold in range(1, FOLDS + 1):
        model = arguments.out / f"fold-{fold}"
        if not (saved := model / "training/accuracy.json").exists():
            saved.write_text(json.dumps(accuracy(clips, fold, arguments.recipe, model)))
        accuracies.append(json.loads(saved.read_text()))
        print(f"fold {fold}: {accuracies[-1]:.1%}", flush=True)
    print(f"{len(clips)} clips: {mean(accuracies):.1%}")


if __name__ == "__main__":
    main()
