"""The paper's tables I and II for its three systems, narrowed, on scenes mixed from --data."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import mean

import numpy as np
import soundfile

from streamsed.annotations.datasets import read_dataset
from streamsed.annotations.recordings import Recording, hold_out
from streamsed.audio.conditioning import SAMPLE_RATE
from streamsed.audio.files import read_file
from streamsed.training.soundscapes import Palette, compose, pick

# Long sounds, as DCASE's are: the paper's rule drops every event under 2 s.
LABELS = ("baby_cry", "dog_bark", "music", "running_water", "siren", "speech")
SYSTEMS = ("gccaps", "gcnn", "gcrnn")
RECIPES = Path(__file__).parent / "paper"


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
            10,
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


def streamsed(*arguments: object) -> str:
    command = [sys.executable, "-m", "streamsed", *map(str, arguments), "--threads", "1"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    out = arguments.out
    if not (out / "test/labels.tsv").exists():
        recordings = read_dataset(arguments.data)
        kept, held = hold_out(
            [recording for recording in recordings if recording.split == "train"], 0.15, 0
        )
        write_scenes(kept, 500, out / "train", timed=False, seed=1)
        write_scenes(held, 100, out / "validation", timed=False, seed=2)
        write_scenes(
            [recording for recording in recordings if recording.split == "test"],
            150,
            out / "test",
            timed=True,
            seed=3,
        )
    reports: dict[str, list[dict]] = {system: [] for system in SYSTEMS}
    for seed in range(arguments.seeds):
        for system in SYSTEMS:
            model = out / f"{system}-{seed}"
            if not (report := model / "training/report.json").exists():
                data = (
                    "--data",
                    out / "train/labels.tsv",
                    "--validation",
                    out / "validation/labels.tsv",
                )
                streamsed(
                    "train", RECIPES / f"{system}.toml", *data, "--seed", seed, "--out", model
                )
                report.write_text(
                    streamsed(
                        "evaluate",
                        "--model",
                        model,
                        "--data",
                        out / "test/labels.tsv",
                        "--format",
                        "json",
                    )
                )
            reports[system].append(json.loads(report.read_text()))
    for section, keys in (
        ("tagging", ("f", "precision", "recall")),
        ("segment_based", ("f", "precision", "recall", "error_rate")),
    ):
        print(f"\n{section}: the mean, and each seed")
        for system, runs in reports.items():
            figures = {key: [run[section]["micro"][key] for run in runs] for key in keys}
            print(
                f"  {system:7}",
                *(
                    f"{key} {mean(values):.3f} {np.round(values, 3)}"
                    for key, values in figures.items()
                ),
            )


if __name__ == "__main__":
    main()
