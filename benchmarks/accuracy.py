"""The model card's figures. It reads the test data, so it is for finished models only."""

import argparse
from pathlib import Path
from statistics import mean, median

import msgspec
import numpy as np
from matplotlib.figure import Figure

from benchmarks.boards import (
    Board,
    boards,
    compare,
    counts_of,
    headline,
    pipeline_of,
    scoreboard_scenes,
)
from streamsed.audio.files import read_file
from streamsed.config.schema import SENSITIVITIES
from streamsed.detection.pipeline import Pipeline
from streamsed.model.rules import Rule
from streamsed.training.acoustics import telephone
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.soundscapes import Palette, compose

# (false alerts an hour, recall), from the scoreboard's README.
YAMNET = {"0.8": (4, 0.32), "0.3": (49, 0.58), "tuned per label": (52, 0.62)}
# (SNR in dB, background in dBFS, through 8 kHz mu-law)
CONDITIONS = [(snr, -50, False) for snr in (20, 10, 0, -5)] + [
    (10, -70, False),
    (10, -30, False),
    (10, -50, True),
]


def shifted(rule: Rule, logits: float) -> Rule:
    on, off, sure = (
        float(1 / (1 + (1 / score - 1) * np.exp(-logits)))
        for score in (rule.on, rule.off, rule.sure)
    )
    return msgspec.structs.replace(rule, on=on, off=off, sure=sure)


def report_scoreboard(board: Board, pipeline: Pipeline, plot: Path | None) -> None:
    spec, rng, points = pipeline.model.spec, np.random.default_rng(0), {}
    print(
        "| Sensitivity | Macro F1 (95% interval) | Recall | False alerts an hour | Delay "
        "| Onset error | Offset error |"
    )
    for sensitivity in SENSITIVITIES:
        tallies = board.tallies(board.rules(sensitivity))
        counts = counts_of(tallies)
        f1, recall, false = headline(counts, spec)
        low, high = np.quantile(
            [headline(rng.choice(counts, len(counts)), spec)[0] for _ in range(2000)],
            [0.025, 0.975],
        )
        times = [
            median(form(s) for row in tallies.values() for t in row for s in getattr(t, name))
            for name, form in (
                ("delays_s", float),
                ("onset_errors_s", abs),
                ("offset_errors_s", abs),
            )
        ]
        print(
            f"| `{sensitivity}` | {f1:.3f} ({low:.2f} to {high:.2f}) | {recall:.2f} | {false} |",
            *(f"{s:.2f} s |" for s in times),
        )
        points[sensitivity] = false, recall
    if plot:
        sweeps = (
            {label.name: shifted(label.rules["normal"], by) for label in spec.labels}
            for by in np.arange(-1.5, 2.1, 0.5)
        )
        _, recalls, falses = zip(
            *(headline(counts_of(board.tallies(rules)), spec) for rules in sweeps),
            strict=True,
        )
        figure = Figure((7, 4), layout="constrained")
        axes = figure.subplots()
        axes.plot(
            falses,
            recalls,
            color="C0",
            alpha=0.4,
            label="streamsed, all normal thresholds moved together",
        )
        for name, colour, marked in (("streamsed", "C0", points), ("YAMNet", "C1", YAMNET)):
            axes.scatter(*list(zip(*marked.values(), strict=True))[:2], color=colour, label=name)
            for text, point in marked.items():
                axes.annotate(text, point[:2], (6, -10), textcoords="offset points", size=8)
        axes.set(
            xlabel="false alerts in the everyday hour",
            ylabel="macro recall",
            xlim=(0, 80),
            ylim=(0, 1),
        )
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
        figure.savefig(plot, dpi=100)


def report_conditions(palette: Palette, pipeline: Pipeline) -> None:
    """Twelve plays of each label in each condition, with the same sounds, rooms and backgrounds."""
    print("\n| SNR | Background | Channel | All labels | baby_cry |")
    for snr_db, floor_dbfs, narrow in CONDITIONS:
        rng, recalls = np.random.default_rng(0), {}
        for label in sorted({*palette.labelled} - {"smoke_alarm"}):
            takes = palette.labelled[label]
            found, order = [], rng.permutation(len(takes))
            for index in np.resize(order, 36 if label == "baby_cry" else 12):
                scape = compose(
                    palette,
                    lambda take=takes[index]: take,
                    rng,
                    9,
                    (2, 2),
                    (snr_db, snr_db),
                    (floor_dbfs, floor_dbfs),
                    most=1,
                )
                events = pipeline.run([telephone(scape.samples) if narrow else scape.samples])
                found.append(any(event.label == label and event.offset > 2 for event in events))
            recalls[label] = mean(found)
        figures = (f"{recall:.2f} |" for recall in (mean(recalls.values()), recalls["baby_cry"]))
        print(
            f"| {snr_db:+} dB | {floor_dbfs} dBFS | {'8 kHz mu-law' if narrow else 'clean'} |",
            *figures,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--scoreboard", type=Path, required=True)
    parser.add_argument("--homes", type=Path, required=True, help="the homes board, as rendered")
    parser.add_argument("--model", default="home")
    parser.add_argument("--release", required=True, help="the last release's model folder")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    pipeline, release = pipeline_of(arguments.model), pipeline_of(arguments.release)
    test = [recording for recording in read_dataset(arguments.data) if recording.split == "test"]
    board, earlier = boards(scoreboard_scenes(arguments.scoreboard), pipeline, release)
    report_scoreboard(board, pipeline, arguments.plot)
    compare(board, earlier)
    print("\nOn the homes board:")
    board, earlier = boards(scoreboard_scenes(arguments.homes), pipeline, release)
    report_scoreboard(board, pipeline, None)
    compare(board, earlier)
    usable = [
        recording
        for recording in test
        if recording.labels or (recording.kind != "event" and not recording.may_contain)
    ]
    report_conditions(
        Palette([(recording, read_file(recording.path)) for recording in usable]), pipeline
    )


if __name__ == "__main__":
    main()
