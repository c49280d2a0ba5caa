import csv
import itertools
import json
import logging
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta, tzinfo
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from streamsed.cli import options
from streamsed.cli.tables import print_table
from streamsed.cli.times import TIME_HELP, parse_time
from streamsed.config.hours import local_time
from streamsed.errors import StreamsedError, unknown_name
from streamsed.plumbing.escaping import inert_cell, printable
from streamsed.plumbing.names import split_labels

if TYPE_CHECKING:
    from streamsed.config.schema import Config
    from streamsed.store.queries import Listening, Record

log = logging.getLogger(__name__)

_PERIODS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d"}

Row = dict[str, str | float]


def history(
    since: Annotated[str | None, Option(metavar="TIME", help=TIME_HELP)] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="As --since.")] = None,
    labels: options.Labels = None,
    sources: Annotated[str | None, Option(metavar="A,B", help="Only these sources.")] = None,
    by: Annotated[
        Literal["hour", "day"] | None, Option(help="Count events for each hour or day.")
    ] = None,
    listening: Annotated[
        bool, Option("--listening", help="Show when each source was listening, and not events.")
    ] = False,
    format: Annotated[
        Literal["table", "csv", "jsonl"], Option(help="How to print them.")
    ] = "table",
    config: options.Config = None,
) -> None:
    """Show the events that `listen` has stored."""
    from streamsed.config.loading import read_config
    from streamsed.config.schema import Config
    from streamsed.store.queries import read_history, read_listening, stored_names

    settings = read_config(config, ("history", "timezone")) if config else Config()
    zone = settings.zone
    start, end = (
        default if text is None else parse_time(text, zone)
        for text, default in ((since, -math.inf), (until, math.inf))
    )
    path, wanted = settings.history.file, []
    for text, column in ((labels, "label"), (sources, "source")):
        known = set()
        if text:
            known = {*stored_names(path, column), *_configured_names(settings, column)}
        wanted.append(split_labels(text or "", known))
        for name in sorted({*wanted[-1]} - known):
            log.warning("%s", unknown_name(column, name, known))
    records = read_history(path, start, end, *wanted)
    spans = read_listening(path, start, end, wanted[1])
    exact = format != "table"
    if listening:
        rows: Iterator[Row] = (
            {"source": source, "from": _shown(began, zone, exact), "to": _shown(ended, zone, exact)}
            for source, began, ended, _ in spans
        )
        _print(
            ["source", "from", "to"], rows, format, lambda: "no source is known to have listened"
        )
    elif by:
        _print(
            [by, "source", "label", "events", "duration_s"],
            _summary(records, by, zone),
            format,
            partial(_no_events, spans),
        )
    else:
        columns = ["time", "source", "label", "duration_s", "score", "reason"]
        columns += ["id", "peak_dbfs"] if exact else ["peak_dbfs"]
        events = (_event(record, zone, exact) for record in records)
        _print(columns, events, format, partial(_no_events, spans))


def _no_events(spans: Iterable["Listening"]) -> str:
    """Which means little unless someone was listening."""
    heard_s: dict[str, float] = {}
    for source, began, ended, _ in spans:
        heard_s[source] = heard_s.get(source, 0) + ended - began
    heard = [f"{name} listened for {timedelta(seconds=round(s))}" for name, s in heard_s.items()]
    return printable(
        f"no events match; {', '.join(heard) or 'no source is known to have listened'}"
    )


def _configured_names(config: "Config", column: str) -> list[str]:
    """Those that are no mistake, though they may have no event yet."""
    from streamsed.model.folder import LOUD, load_model

    if column == "source":
        return list(config.sources)
    try:
        return [*load_model(config.model).spec.names, LOUD]
    except StreamsedError:  # the history outlives the model
        return []


def _shown(unix_s: float, zone: tzinfo | None, exact: bool) -> str:
    local = (
        datetime.fromtimestamp(unix_s, zone)
        if zone
        else datetime.fromtimestamp(unix_s).astimezone()
    )
    return local.isoformat(timespec="milliseconds") if exact else f"{local:%Y-%m-%d %H:%M:%S}"


def _event(record: "Record", zone: tzinfo | None, exact: bool) -> Row:
    shown = {"time": _shown(record.started, zone, exact), "reason": record.reason or "open"}
    return record._asdict() | shown


def _summary(records: Iterable["Record"], by: str, zone: tzinfo | None) -> Iterator[Row]:
    """An event counts in each period that it reaches into, with its time there."""
    from streamsed.reports.summary import Total, pieces

    period_of = cache(lambda step: local_time(step, zone).strftime(_PERIODS[by]))
    totals: dict[tuple[str, str, str], Total] = defaultdict(Total)
    for record in records:
        own = pieces(record.started, record.started + record.duration_s)
        for period, lengths in itertools.groupby(own, lambda piece: period_of(piece[0])):
            total = totals[period, record.source, record.label]
            total.count += 1
            total.duration_s += sum(length_s for _, length_s in lengths)
    for (period, source, label), total in sorted(totals.items()):
        figures = {"events": total.count, "duration_s": round(total.duration_s, 1)}
        yield {by: period, "source": source, "label": label, **figures}


def _print(
    columns: list[str], rows: Iterator[Row], format: str, if_empty: Callable[[], str]
) -> None:
    first = list(itertools.islice(rows, 1))  # so that an error comes before the header
    table = ([row[column] for column in columns] for row in itertools.chain(first, rows))
    if format == "jsonl":
        for values in table:
            print(json.dumps(dict(zip(columns, values, strict=True))))
    elif format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(
            [inert_cell(value) if isinstance(value, str) else value for value in values]
            for values in table
        )
    elif not first:
        print(if_empty())
    else:
        print_table(columns, table)
