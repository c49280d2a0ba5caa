import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from streamsed.cli import options
from streamsed.errors import StreamsedError, UsageError, require_extra
from streamsed.plumbing.escaping import inert_cell, printable

if TYPE_CHECKING:
    from streamsed.detection.pipeline import Event

log = logging.getLogger(__name__)

Format = Literal["table", "jsonl", "tsv", "audacity"]


def detect(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Recordings, or folders of them.")
    ],
    format: Annotated[
        Format, Option(help="tsv has DCASE's columns; audacity is a label track.")
    ] = "table",
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw one recording's scores and events.")
    ] = None,
    scores: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Also write each file's scores there, as sed_scores_eval reads them.",
        ),
    ] = None,
    config: options.Config = None,
    model: options.Model = None,
    labels: options.Labels = None,
    sensitivity: options.Sensitivity = None,
    channel: options.Channel = None,
    device: options.Device = None,
    engine: options.Engine = None,
    threads: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            max=256,
            help="Cores to use. [default: one for each file, up to all]",
        ),
    ] = None,
) -> None:
    """Print the events in recordings, at full speed."""
    from streamsed.audio.files import expand_folders, read_blocks
    from streamsed.detection.batch import detect_files
    from streamsed.detection.scorer import Reading
    from streamsed.detection.settings import gather

    files = expand_folders(paths)
    if len(files) > 1 and (plot or format == "audacity"):
        raise UsageError(
            f"{'a plot' if plot else 'a label track'} describes one recording; give one file"
        )
    if scores:
        if plot or len({file.stem for file in files}) < len(files):
            raise UsageError(
                "--scores takes no --plot, and no two files of one name; run it for each"
            )
        scores.mkdir(parents=True, exist_ok=True)
    settings = gather(
        config,
        model=model,
        labels=labels,
        sensitivity=sensitivity,
        device=device,
        engine=engine,
        threads=threads if len(files) == 1 else 1,
    )
    if plot:
        require_extra("matplotlib", "plot", "--plot")
        from streamsed.detection.plot import check_plot_path, plot_detection

        check_plot_path(plot)
        readings: list[Reading] = []
        events = settings.pipeline().run(read_blocks(files[0], channel), readings.append)
        plot_detection(readings, events, settings.model.spec.names, files[0].name, plot)
        _print(format, files[0], events, first=True)
        return
    failures = printed = 0
    workers = threads or os.cpu_count() or 1
    for file, result in detect_files(
        files,
        settings.model,
        settings.config.compute,
        settings.rulebook(),
        channel,
        workers,
        scores,
    ):
        if isinstance(result, StreamsedError):
            log.error("%s", result)
            failures += 1
        else:
            _print(format, file, result, first=not printed)
            printed += 1
    raise typer.Exit(int(failures > 0))


def _print(format: Format, file: Path, events: Sequence["Event"], first: bool) -> None:
    lines = []
    if format == "jsonl":
        fields = ("label", "onset", "offset", "score", "detected_at", "peak_dbfs")
        lines = [
            json.dumps({"file": str(file)} | {name: getattr(event, name) for name in fields})
            for event in events
        ]
    elif format == "tsv":
        lines = ["filename\tonset\toffset\tevent_label"] if first else []
        # With ./ in front, a name that a spreadsheet would run is still the file's path.
        name = printable(str(file) if inert_cell(str(file))[0] != "'" else f"./{file}")
        lines += [
            f"{name}\t{event.onset:.3f}\t{event.offset:.3f}\t{event.label}" for event in events
        ]
    elif format == "audacity":
        lines = [f"{event.onset:.3f}\t{event.offset:.3f}\t{event.label}" for event in events]
    else:
        lines = [
            printable(str(file)) if first else f"\n{printable(str(file))}",
            "    onset    offset  score   dBFS  label" if events else "  no events",
        ]
        lines += [
            f"{event.onset:9.2f} {event.offset:9.2f}  {event.score:5.2f}  "
            f"{event.peak_dbfs:5.0f}  {event.label}"
            for event in events
        ]
    if lines:
        print("\n".join(lines), flush=True)
