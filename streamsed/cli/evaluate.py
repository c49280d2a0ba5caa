import json
import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from streamsed.cli import options
from streamsed.errors import UsageError, some_of
from streamsed.plumbing.names import split_labels

log = logging.getLogger(__name__)


def evaluate(
    data: options.Data,
    audio: options.Audio = None,
    predictions: Annotated[
        Path | None,
        Option(metavar="FILE", help="Score this label file, or `detect` output, and not a model."),
    ] = None,
    model: options.Model = None,
    split: Annotated[
        Literal["train", "validation", "test"] | None,
        Option(help="Only this split. [default: test, if there is one]"),
    ] = None,
    folds: options.Folds = None,
    labels: options.Labels = None,
    mapping: Annotated[
        list[str] | None,
        Option("--map", metavar="THEIRS=OURS", help="Rename a label of the reference. Repeatable."),
    ] = None,
    config: options.Config = None,
    sensitivity: options.Sensitivity = None,
    format: Annotated[Literal["table", "json"], Option(help="How to print the figures.")] = "table",
    device: options.Device = None,
    engine: options.Engine = None,
    threads: options.Threads = None,
) -> None:
    """Score a model, or a predictions file, against a reference."""
    from rich.console import Console

    from streamsed.cli.subsets import in_folds, mapped
    from streamsed.detection.rulebook import check_labels
    from streamsed.detection.settings import gather
    from streamsed.training.datasets.layouts import read_dataset
    from streamsed.training.datasets.recordings import labels_of
    from streamsed.training.evaluation import pairing, report

    if predictions and (model or config):
        raise UsageError("give either --predictions, or --model and --config")
    everything = mapped(read_dataset(data, audio), mapping or [])
    split = split or (
        "test" if not folds and any(recording.split == "test" for recording in everything) else None
    )
    recordings = [
        recording
        for recording in in_folds(everything, folds)
        if recording.kind != "room" and split in (None, recording.split)
    ]
    if not recordings:
        raise UsageError(
            "no recording of the reference is in that split and those folds; choose others"
        )
    best_labels: list[str] = []
    known = labels_of(everything)
    if predictions:
        pairs = pairing.pairs_from_predictions(predictions, everything, recordings)
        known += sorted({label for _, said in pairs for label in said.tags})
        wanted = split_labels(labels or "", known[::-1])
        check_labels(wanted, known)
    else:
        settings = gather(
            config,
            model=model,
            device=device,
            engine=engine,
            threads=threads,
            sensitivity=sensitivity,
        )
        heard = list(settings.rulebook().rules)
        wanted = split_labels(labels or "", heard + known)
        check_labels(wanted, heard + known)
        _warn_of_unheard(wanted or labels_of(recordings), heard)
        pairs, best_labels = pairing.pairs_from_model(settings.pipeline(), recordings)
    figures = report.evaluate(pairs, best_labels, wanted)
    if format == "json":
        print(json.dumps(figures, indent=1))
    else:
        Console().print(report.as_table(figures))


def _warn_of_unheard(labels: list[str], heard: list[str]) -> None:
    spellings = {label.casefold() for label in heard}
    if unheard := [label for label in labels if label.casefold() not in spellings]:
        log.warning(
            "the model lacks %s, which count as missed; match them with --map THEIRS=OURS, "
            "or leave them out with --labels",
            some_of(unheard),
        )
