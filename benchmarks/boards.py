"""A model's scores on scenes whose truth is known, and their comparison with another model's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from streamsed.audio.files import find_audio_files, read_file
from streamsed.config.schema import Compute
from streamsed.detection.pipeline import Pipeline, open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.folder import SMOKE_ALARM, Spec, load_model
from streamsed.model.rules import Rule
from streamsed.training.datasets.label_files import read_entries, recording_key
from streamsed.training.datasets.recordings import Span
from streamsed.training.evaluation.event_counts import EventCounts
from streamsed.training.scenes.calibration import count
from streamsed.training.scenes.validation import Truth
from streamsed.units import Floats

Tallies = dict[str, list[EventCounts]]  # for each label, one for each scene


@dataclass
class Board:
    spec: Spec
    truths: list[Truth] = field(default_factory=list)
    scores: list[Floats] = field(default_factory=list)  # each [slice, label]

    def rules(self, sensitivity: str = "normal") -> dict[str, Rule]:
        return {label.name: label.rules[sensitivity] for label in self.spec.labels}

    def tallies(self, rules: dict[str, Rule]) -> Tallies:
        pairs = list(zip(self.scores, self.truths, strict=True))
        return {
            label: [
                count(rules[label], label, scores[None, :, column], [truth], self.spec.slice_s)
                for scores, truth in pairs
            ]
            for column, label in enumerate(self.spec.names)
        }


def pipeline_of(folder: str) -> Pipeline:
    model = load_model(folder)
    return open_pipeline(model, Compute(device="cpu"), resolve(model.spec))


def boards(scenes: Iterable[tuple[Floats, Truth]], *pipelines: Pipeline) -> list[Board]:
    made = [Board(pipeline.model.spec) for pipeline in pipelines]
    for samples, truth in scenes:
        for board, pipeline in zip(made, pipelines, strict=True):
            readings = []
            pipeline.run([samples], readings.append)
            board.scores.append(np.concatenate([reading.scores for reading in readings]))
            board.truths.append(truth)
    return made


def scoreboard_scenes(folder: Path) -> Iterator[tuple[Floats, Truth]]:
    files = find_audio_files(folder)
    truths = {file.stem: Truth([], [], file.name.startswith("everyday")) for file in files}
    for entry in read_entries(folder / "truth.tsv"):
        truth = truths[recording_key(entry.file)]
        spans = truth.events if entry.fields["status"] == "event" else truth.maybes
        spans.append(Span(entry.label, *entry.times))
    return ((read_file(file), truths[file.stem]) for file in files)


def counts_of(tallies: Tallies) -> np.ndarray:
    """[scene, label, (events, found, false, false in everyday scenes)]"""
    return np.array(
        [[(t.events, t.found, t.false, t.false_everyday) for t in row] for row in tallies.values()]
    ).swapaxes(0, 1)


def is_judged(spec: Spec) -> np.ndarray:
    """For each label. These scenes hold only seconds of an alarm, and a real one goes on."""
    return np.array(
        [label.evidence == "sound" and label.name != SMOKE_ALARM for label in spec.labels]
    )


def headline(counts: np.ndarray, spec: Spec) -> tuple[float, float, int]:
    """Macro F1, macro recall, and the false alerts in the everyday scenes."""
    events, found, false, everyday = counts.sum(0).T
    present = (events > 0) & is_judged(spec)
    alerting = [not label.traits.everyday for label in spec.labels]
    return (
        (2 * found / (events + found + false + 1e-9))[present].mean(),
        (found[present] / events[present]).mean(),
        everyday[alerting].sum(),
    )


def compare(board: Board, release: Board) -> dict[str, float]:
    """Prints each label beside the release. Returns how much each one's F1 has grown."""
    now, before = (
        dict(zip(each.spec.names, counts_of(each.tallies(each.rules())).sum(0), strict=True))
        for each in (board, release)
    )
    print("\n| Label | Events | Recall | Release's | False | Release's | F1 | Release's |")
    changes = {}
    for label, judged in zip(board.spec.names, is_judged(board.spec), strict=True):
        events, found, false, _ = now[label]
        _, old_found, old_false, _ = before.get(label, (0, 0, 0, 0))
        events = events if judged else 0
        if not events:
            print(f"| `{label}` | | | | {false} | {old_false} | | |")
            continue
        f1 = 2 * found / (events + found + false)
        old_f1 = 2 * old_found / (events + old_found + old_false)
        print(
            f"| `{label}` | {events} | {found / events:.2f} | {old_found / events:.2f} | "
            f"{false} | {old_false} | {f1:.2f} | {old_f1:.2f} |"
        )
        changes[label] = f1 - old_f1
    return changes
