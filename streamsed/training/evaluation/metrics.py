"""The measures of sed_eval, and two that matter to someone waiting for an alert."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import mean, median
from typing import Any

import numpy as np

from streamsed.training.datasets.recordings import Span

SEGMENT_S = 1.0
COLLAR_S = 0.2
COLLAR_SHARE = 0.2  # of an event's length, for its offset


@dataclass
class Annotation:
    """What a reference or a system says about one recording."""

    tags: set[str] = field(default_factory=set)
    spans: list[Span] = field(default_factory=list)
    maybes: list[Span] = field(default_factory=list)  # in a reference: no cause for a false alarm
    detected_at: dict[Span, float] = field(default_factory=dict)
    duration_s: float | None = None
    scores: dict[str, np.ndarray] = field(default_factory=dict)  # a model's, by label
    slice_s: float = 0.0


Pair = tuple[Annotation, Annotation]  # reference, system


@dataclass
class Counts:
    hits: int = 0
    reference: int = 0
    system: int = 0

    def add(self, hits: int, reference: int, system: int) -> None:
        self.hits += int(hits)
        self.reference += int(reference)
        self.system += int(system)

    def figures(self) -> dict[str, float]:
        """Where sed_eval has NaN, because nothing was detected, these have 0."""
        return {
            "f": 2 * self.hits / max(1, self.reference + self.system),
            "precision": self.hits / max(1, self.system),
            "recall": self.hits / max(1, self.reference),
        }


def _summary(counts: dict[str, Counts]) -> dict[str, Any]:
    total = Counts()
    for part in counts.values():
        total.add(part.hits, part.reference, part.system)
    classes = {
        label: part.figures() | {"reference": part.reference} for label, part in counts.items()
    }
    present = [figures for figures in classes.values() if figures["reference"]]
    macro = {
        name: mean([figures[name] for figures in present] or [0.0]) for name in total.figures()
    }
    return {"micro": total.figures(), "macro": macro, "classes": classes}


def tagging(pairs: Iterable[Pair], labels: Sequence[str]) -> dict[str, Any]:
    counts = {label: Counts() for label in labels}
    for reference, system in pairs:
        for label in reference.tags | system.tags:
            counts[label].add(
                label in reference.tags & system.tags, label in reference.tags, label in system.tags
            )
    return _summary(counts)


def segment_based(pairs: Iterable[Pair], labels: Sequence[str]) -> dict[str, Any]:
    counts = {label: Counts() for label in labels}
    errors = 0
    for pair in pairs:
        segments = math.ceil(
            max((span.offset for side in pair for span in side.spans), default=0) / SEGMENT_S
        )
        reference, system = rolls = np.zeros((2, segments, len(labels)), bool)
        for roll, side in zip(rolls, pair, strict=True):
            for label, onset, offset in side.spans:
                roll[
                    math.floor(onset / SEGMENT_S) : math.ceil(offset / SEGMENT_S),
                    labels.index(label),
                ] = True
        hits = reference & system
        errors += int((np.maximum(reference.sum(1), system.sum(1)) - hits.sum(1)).sum())
        for column in np.flatnonzero(rolls.any((0, 1))).tolist():
            counts[labels[column]].add(
                hits[:, column].sum(), reference[:, column].sum(), system[:, column].sum()
            )
    summary = _summary(counts)
    summary["micro"]["error_rate"] = errors / max(
        1, sum(part.reference for part in counts.values())
    )
    rates = {
        label: (c.reference + c.system - 2 * c.hits) / c.reference
        for label, c in counts.items()
        if c.reference
    }
    summary["macro"]["error_rate"] = mean(rates.values() or [0.0])
    for label in labels:
        summary["classes"][label]["error_rate"] = rates.get(label)
    return summary


def event_based(pairs: Iterable[Pair], labels: Sequence[str]) -> dict[str, Any]:
    counts = {label: Counts() for label in labels}
    for reference, system in pairs:
        for label in {span.label for span in reference.spans + system.spans}:
            true, found = (
                [span for span in side.spans if span.label == label] for side in (reference, system)
            )
            options = [
                [index for index, span in enumerate(found) if _within_collars(event, span)]
                for event in true
            ]
            counts[label].add(_largest_matching(options), len(true), len(found))
    return _summary(counts)


def _within_collars(true: Span, found: Span) -> bool:
    offset_collar_s = max(COLLAR_S, COLLAR_SHARE * (true.offset - true.onset))
    return (
        abs(true.onset - found.onset) <= COLLAR_S
        and abs(true.offset - found.offset) <= offset_collar_s
    )


def _largest_matching(options: list[list[int]]) -> int:
    """Augmenting paths; importing scipy for this would weigh on the light install."""
    owners: dict[int, int] = {}

    def assign(event: int, tried: set[int]) -> bool:
        for option in options[event]:
            if option not in tried:
                tried.add(option)
                if option not in owners or assign(owners[option], tried):
                    owners[option] = event
                    return True
        return False

    return sum(assign(event, set()) for event in range(len(options)))


def alerts(pairs: Sequence[Pair], labels: Sequence[str]) -> dict[str, Any]:
    """Events that overlap none of their label in the reference, and delays of those that do."""
    false: dict[str, int] = defaultdict(int)
    delays: dict[str, list[float]] = defaultdict(list)
    for reference, system in pairs:
        for span in system.spans:
            false[span.label] += not any(
                overlap(span, true) for true in reference.spans + reference.maybes
            )
        for true in reference.spans:
            alerted = [
                system.detected_at[span]
                for span in system.spans
                if overlap(span, true) and span in system.detected_at
            ]
            if alerted:
                delays[true.label].append(max(0.0, min(alerted) - true.onset))
    durations = [system.duration_s or reference.duration_s for reference, system in pairs]
    hours = None if None in durations else sum(filter(None, durations)) / 3600

    def figures(names: Sequence[str]) -> dict[str, float | None]:
        count, waits = (
            sum(false[name] for name in names),
            [wait for name in names for wait in delays[name]],
        )
        return {
            "false_alarms": count,
            "false_alarms_per_hour": count / hours if hours else None,
            "median_delay_s": median(waits) if waits else None,
        }

    return {
        "hours": hours,
        "overall": figures(labels),
        "classes": {label: figures([label]) for label in labels},
    }


def overlap(first: Span, second: Span) -> bool:
    return (
        first.label == second.label and first.onset < second.offset and second.onset < first.offset
    )
