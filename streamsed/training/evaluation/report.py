"""All figures of one evaluation, as data and as a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from streamsed.plumbing.escaping import printable
from streamsed.training.evaluation import metrics
from streamsed.training.evaluation.metrics import Pair
from streamsed.training.evaluation.pairing import keep_labels, rename
from streamsed.training.evaluation.psds import Scored, psds


def evaluate(
    pairs: Sequence[Pair], best_labels: Sequence[str] = (), only: Sequence[str] = ()
) -> dict[str, Any]:
    """`best_labels` are a model's highest tags, one for each pair.

    With `only` some labels, every recording still counts, so that their rows stay as they were.
    """
    spellings: dict[str, str] = {}
    for side in (0, 1):
        for pair in pairs:
            rename(pair[side], lambda label: spellings.setdefault(label.casefold(), label))
    is_timed = any(reference.spans for reference, _ in pairs)
    wanted = {spellings.setdefault(label.casefold(), label) for label in only}
    for annotation in (side for pair in pairs for side in pair) if wanted else ():
        keep_labels(annotation, wanted)
    labels = sorted(
        wanted
        or {
            label
            for pair in pairs
            for side in pair
            for label in side.tags | {span.label for span in side.spans}
        }
    )
    report: dict[str, Any] = {"recordings": len(pairs), "tagging": metrics.tagging(pairs, labels)}
    # Where the labels were chosen, accuracy is over the recordings that have one of them.
    judged = [
        (best, true.tags)
        for best, (true, _) in zip(best_labels, pairs, strict=False)
        if true.tags or not wanted
    ]
    if judged and all(len(tags) == 1 for _, tags in judged):
        report["accuracy"] = sum(
            spellings.get(best.casefold()) in tags for best, tags in judged
        ) / len(judged)
    if scores := _detection_scores(pairs):
        report["psds"] = scores
    if is_timed:
        report["segment_based"] = metrics.segment_based(pairs, labels)
        report["event_based"] = metrics.event_based(pairs, labels)
    report["alerts"] = metrics.alerts(pairs, labels)
    return report


def _detection_scores(pairs: Sequence[Pair]) -> dict[str, float] | None:
    """PSDS, which needs a model's scores and a reference with times."""
    scored = [
        Scored(np.arange(len(first) + 1) * system.slice_s, system.scores, reference.spans)
        for reference, system in pairs
        for first in list(system.scores.values())[:1]
    ]
    has_events = any(span.offset > span.onset for each in scored for span in each.truth)
    return psds(scored) if has_events else None


_COLUMNS = (
    ("tag\nP", "tagging", "precision", "{:.1%}"),
    ("tag\nR", "tagging", "recall", "{:.1%}"),
    ("tag\nF", "tagging", "f", "{:.1%}"),
    ("1 s\nF", "segment_based", "f", "{:.1%}"),
    ("1 s\nER", "segment_based", "error_rate", "{:.2f}"),
    ("event\nF", "event_based", "f", "{:.1%}"),
    ("false\n/h", "alerts", "false_alarms_per_hour", "{:.1f}"),
    ("delay\ns", "alerts", "median_delay_s", "{:.2f}"),
)


def as_table(report: dict[str, Any]) -> Table:
    caption = f"{report['recordings']} recordings" + (
        f", accuracy {report['accuracy']:.1%}" if "accuracy" in report else ""
    )
    if scores := report.get("psds"):
        caption += "; PSDS {scenario_1:.3f} in scenario 1, {scenario_2:.3f} in 2".format(**scores)
    table = Table(
        box=box.SIMPLE_HEAD, caption=caption, collapse_padding=True, pad_edge=False, show_edge=False
    )
    table.add_column("label", overflow="fold")
    columns = [column for column in _COLUMNS if column[1] in report]
    for title, *_ in columns:
        table.add_column(title, justify="right", no_wrap=True)

    def add_row(name: str, sections: dict[str, Any], style: str = "") -> None:
        values = [(sections[section].get(key), form) for _, section, key, form in columns]
        table.add_row(
            Text(printable(name)),
            *("-" if value is None else form.format(value) for value, form in values),
            style=style,
        )

    names = {section for _, section, _, _ in columns}
    for label in report["tagging"]["classes"]:
        add_row(label, {name: report[name]["classes"][label] for name in names})
    table.add_section()
    add_row(
        "overall (micro)",
        {name: report[name].get("micro") or report[name]["overall"] for name in names},
        "bold",
    )
    add_row("class mean (macro)", {name: report[name].get("macro", {}) for name in names}, "bold")
    return table
