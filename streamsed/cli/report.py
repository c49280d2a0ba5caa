import math
import os
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from streamsed.cli import options
from streamsed.cli.times import TIME_HELP, parse_duration, parse_time
from streamsed.config.hours import parse_span, parse_zone
from streamsed.errors import StreamsedError, UsageError
from streamsed.plumbing.escaping import printable
from streamsed.plumbing.names import split_list

_LONGEST_OFFSET_S = 60 * 365 * 86_400


def report(
    out: Annotated[Path, Option("--out", metavar="DIR", help="The folder to write.")],
    paths: Annotated[
        list[Path] | None, Argument(metavar="[PATH]...", help="Recordings, or folders of them.")
    ] = None,
    title: Annotated[str, Option(metavar="TEXT", help="The report's heading.")] = "Sound report",
    place: Annotated[str, Option(metavar="TEXT", help="Where it was recorded.")] = "",
    since: Annotated[
        str | None, Option(metavar="TIME", help=f"Read the history, from {TIME_HELP}")
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="As --since.")] = None,
    sources: Annotated[str, Option(metavar="A,B", help="Only these sources of the history.")] = "",
    labels: options.Labels = None,
    start: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="When the first file began, such as 2026-03-01T18:00. The others follow it.",
        ),
    ] = None,
    timezone: Annotated[
        str | None,
        Option(
            metavar="ZONE", help="Of the recorder and the report: Europe/London, UTC or +01:00."
        ),
    ] = None,
    clock_offset: Annotated[
        str, Option(metavar="LENGTH", help="Added to the recorder's times, such as -1h or 2m30s.")
    ] = "0",
    date_order: Annotated[
        Literal["ymd", "dmy", "mdy"] | None, Option(help="Of the dates in the files' names.")
    ] = None,
    quiet_hours: Annotated[
        str, Option(metavar="FROM-TO", help="They get totals of their own.")
    ] = "22:00-07:00",
    episode_gap: Annotated[
        str, Option(metavar="LENGTH", help="A longer pause ends an episode.")
    ] = "60s",
    keep: Annotated[
        Path | None,
        Option(metavar="CSV", help="An events.csv from which the wrong rows were deleted."),
    ] = None,
    all_rows: Annotated[bool, Option("--all-rows", help="Also those marked as wrong.")] = False,
    clips: Annotated[bool, Option(help="Put each event's sound into the report.")] = True,
    config: options.Config = None,
    model: options.Model = None,
    sensitivity: options.Sensitivity = None,
    channel: options.Channel = None,
    device: options.Device = None,
    threads: Annotated[
        int | None, Option(metavar="N", min=1, max=256, help="Cores to use. [default: all]")
    ] = None,
) -> None:
    """Write index.html, events.csv and clips, with clock times, from recordings or the history.

    The same command goes on after an interruption, and keeps your edits to events.csv.
    """
    from streamsed.config.loading import read_config
    from streamsed.config.schema import Config
    from streamsed.detection.settings import gather
    from streamsed.reports import from_files, from_history, page, streams, table
    from streamsed.reports.findings import Findings
    from streamsed.reports.folder import ReportFolder

    if bool(paths) == bool(since or until or sources):
        raise UsageError("give either recordings, or --since to read the history")
    settings = gather(
        config, model=model, labels=labels, sensitivity=sensitivity, device=device, threads=1
    )
    zone = parse_zone(timezone) if timezone else settings.config.zone
    try:
        [parse_span(span) for span in split_list(quiet_hours) or [""]]
    except ValueError as error:
        raise UsageError(f"--quiet-hours: {error}") from None
    gap_s, offset_s = parse_duration(episode_gap), parse_duration(clock_offset)
    if abs(offset_s) > _LONGEST_OFFSET_S:
        raise UsageError("--clock-offset is over 60 years; use --start")
    if paths:
        clock = streams.Clock(zone, date_order, _start(start, zone) if start else None, offset_s)
        timed, findings = streams.timed_files(_named(paths, out), clock)
        if not timed:
            raise (
                typer.Exit(1)
                if findings.files
                else UsageError("--out holds the recordings; choose another")
            )
        folder, workers = ReportFolder(out, keep), threads or os.cpu_count() or 1
        compute, rulebook = settings.config.compute, settings.rulebook()
        arguments = timed, settings.model, compute, rulebook, channel, workers, out, clips
        from_files.hear_files(*arguments, findings)
    else:
        times = (
            parse_time(since, zone) if since else -math.inf,
            parse_time(until, zone) if until else math.inf,
        )
        stored = read_config(config, ("history", "clips")) if config else Config()
        if not stored.history.file.exists():
            raise StreamsedError(
                f"there is no history at {stored.history.file}; `listen` writes it"
            )
        folder = ReportFolder(out, keep)
        findings = from_history.read_stored(
            stored.history.file,
            stored.clips.path,
            times,
            settings.selection.labels or (),
            split_list(sources),
            out if clips else None,
            all_rows,
        )
    folder.apply_edits(findings, zone, settings.model.spec.names, all_rows)
    rows = [*findings.rows, *findings.near_misses]
    if paths and clips:
        if missing := {row.id for row in rows if row.file} - folder.clips():
            from_files.hear_files(*arguments, Findings(), missing)
        findings.clips = folder.clips()
    layout = page.Layout(
        title,
        place,
        zone,
        split_list(quiet_hours),
        gap_s,
        settings.accuracy(),
        settings.selection.labels or (),
        findings.titles | settings.model.spec.titles,
    )
    stored_clips, edits, count = findings.clips, folder.edits, len(findings.rows)
    lines = list(table.csv_lines(rows, zone, stored_clips, edits.columns, edits.notes))
    tables = {"events.csv": lines[: 1 + count], "near_misses.csv": [lines[0], *lines[1 + count :]]}
    folder.write(findings, tables, page.render(findings, layout, stored_clips, lines))
    struck = f", and {findings.left_out} left out as wrong" if findings.left_out else ""
    print(printable(f"Wrote {out / 'index.html'}. Events: {len(findings.rows)}{struck}."))
    raise typer.Exit(int(any(file.started is None for file in findings.files)))


def _named(paths: list[Path], out: Path) -> dict[Path, str]:
    """Each recording, and its name from the folder that was given. A report shows no more."""
    from streamsed.audio.files import expand_folders

    named = {}
    for path in paths:
        top = path if path.is_dir() else path.parent
        for file in expand_folders([path]):
            if not file.resolve().is_relative_to(out.resolve()):
                is_plain = not file.is_absolute() and ".." not in file.parts
                named[file] = str(file if is_plain else top.resolve().name / file.relative_to(top))
    return named


def _start(text: str, zone: tzinfo | None) -> float:
    from streamsed.reports.clock_times import unix_time_of

    try:
        return unix_time_of(datetime.fromisoformat(text.strip()), zone)
    except (ValueError, OverflowError):
        raise UsageError(
            f"--start {text!r} is not a time; write one like 2026-03-01T18:00"
        ) from None
