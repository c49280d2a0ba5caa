"""The model card's figures. It reads the test data, so it is for finished models only."""

import argparse
import sys
from collections import Counter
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
from benchmarks.strangers import report_strangers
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


def report_scoreboard(
    board: Board, pipeline: Pipeline, recordings: Counter[str], plot: Path | None
) -> None:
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
        points[sensitivity] = false, recall, counts.sum(0)
    print("\n| Label | Test recordings | Events | Recall | False | In the everyday hour | F1 |")
    for label, (events, found, false, everyday) in zip(
        spec.names, points["normal"][2], strict=True
    ):
        print(
            f"| `{label}` | {recordings[label]} | {events} | {found / max(1, events):.2f} | "
            f"{false} | {everyday} | {2 * found / max(1, events + found + false):.2f} |"
        )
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
    print("\n| SNR | Background | Channel | All labels | baby_cry | smoke_alarm |")
    for snr_db, floor_dbfs, narrow in CONDITIONS:
        rng, recalls = np.random.default_rng(0), {}
        for label, takes in palette.labelled.items():
            found, order = [], rng.permutation(len(takes))
            for index in np.resize(order, 36 if label in ("baby_cry", "smoke_alarm") else 12):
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
        figures = (
            f"{recall:.2f} |"
            for recall in (mean(recalls.values()), recalls["baby_cry"], recalls["smoke_alarm"])
        )
        print(
            f"| {snr_db:+} dB | {floor_dbfs} dBFS | {'8 kHz mu-law' if narrow else 'clean'} |",
            *figures,
        )
    alarms = [
        any(event.label == "smoke_alarm" for event in pipeline.run([samples]))
        for _, samples in palette.labelled["smoke_alarm"]
    ]
    print(f"\nreal smoke alarms found, as recorded: {sum(alarms)} of {len(alarms)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--scoreboard", type=Path, required=True)
    parser.add_argument("--strangers", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--model", default="home")
    parser.add_argument("--release", required=True, help="the last release's model folder")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    pipeline, release = pipeline_of(arguments.model), pipeline_of(arguments.release)
    test = [recording for recording in read_dataset(arguments.data) if recording.split == "test"]
    board, earlier = boards(scoreboard_scenes(arguments.scoreboard), pipeline, release)
    recordings = Counter(label for recording in test for label in recording.labels)
    report_scoreboard(board, pipeline, recordings, arguments.plot)
    print("\nOn the scoreboard:")
    worse = compare(board.tallies(board.rules()), earlier.tallies(earlier.rules()), board.spec)
    print("\nOn strangers' recordings:")
    worse += report_strangers(arguments.data, arguments.strangers, pipeline, release)
    usable = [
        recording
        for recording in test
        if recording.labels or (recording.kind != "event" and not recording.may_contain)
    ]
    report_conditions(
        Palette([(recording, read_file(recording.path)) for recording in usable]), pipeline
    )
    if worse:
        sys.exit(f"urgent labels that are heard less than in the release: {', '.join({*worse})}")


if __name__ == "__main__":
    main()
