import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from streamsed.cli import options
from streamsed.errors import UsageError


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
    sensitivity: options.Sensitivity = None,
    format: Annotated[Literal["table", "json"], Option(help="How to print the figures.")] = "table",
    device: options.Device = None,
    engine: options.Engine = None,
    threads: options.Threads = None,
) -> None:
    """Score a model, or a predictions file, against a reference."""
    from rich.console import Console

    from streamsed.annotations.datasets import read_dataset
    from streamsed.annotations.recordings import labels_of
    from streamsed.cli.subsets import in_folds, with_labels
    from streamsed.daemon.settings import gather
    from streamsed.evaluation import pairing, report

    if predictions and model:
        raise UsageError("give either --model or --predictions")
    everything = read_dataset(data, audio)
    split = split or (
        "test" if not folds and any(recording.split == "test" for recording in everything) else None
    )
    recordings = [
        recording
        for recording in in_folds(with_labels(everything, labels), folds)
        if recording.kind != "room" and split in (None, recording.split)
    ]
    if not recordings:
        raise UsageError(
            "no recording of the reference is in that split and those folds; choose others"
        )
    best_labels: list[str] = []
    if predictions:
        pairs = pairing.pairs_from_predictions(predictions, everything, recordings)
    else:
        settings = gather(
            None,
            model=model,
            device=device,
            engine=engine,
            threads=threads,
            sensitivity=sensitivity,
        )
        pairs, best_labels = pairing.pairs_from_model(settings.pipeline(), recordings)
    if labels:
        for _, system in pairs:
            pairing.keep_labels(system, labels_of(recordings))
    figures = report.evaluate(pairs, best_labels)
    if format == "json":
        print(json.dumps(figures, indent=1))
    else:
        Console().print(report.as_table(figures))
