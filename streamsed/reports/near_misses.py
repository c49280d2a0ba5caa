"""Sounds that would have been events under a more lenient rule."""

import bisect
import heapq
from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from streamsed.detection.pipeline import Pipeline
from streamsed.detection.scorer import Reading
from streamsed.detection.tracker import Change, Tracker
from streamsed.model.heads import sigmoid, to_logits
from streamsed.reports.findings import Row
from streamsed.units import DAY_S

_LENIENCY = 2.5  # logits
_MOST_A_DAY, _MOST = 20, 1000  # of one label and source; and in all


class NearMisses:
    def __init__(self, pipeline: Pipeline) -> None:
        spec, rules = pipeline.model.spec, {}
        for label in spec.labels:
            rule = pipeline.rulebook.rules.get(label.name)
            if rule and label.evidence == "sound" and not label.traits.everyday:
                on = float(sigmoid(to_logits(np.array(rule.on)) - _LENIENCY))
                off = min(rule.off, on)
                rules[label.name] = msgspec.structs.replace(
                    rule, on=on, off=off, tag=0.0, min_duration_s=0.0
                )
        self._tracker = Tracker(pipeline.labels, rules, spec.slice_s)

    def push(self, readings: Sequence[Reading], ends: bool = False) -> list[Change]:
        """The events under the lenient rules, the true ones among them."""
        changes = []
        for reading in readings:
            scores, levels_dbfs = reading.scores, reading.levels_dbfs
            changes += self._tracker.push(scores, scores, levels_dbfs=levels_dbfs)
        return changes + (self._tracker.flush("ended") if ends else [])


def chosen_near_misses(candidates: Sequence[Row], events: Sequence[Row]) -> list[Row]:
    """The surest of each day that overlap no event. `events` of one kind are in order of time."""
    by_kind, by_day = defaultdict(list), defaultdict(list)
    for event in events:
        by_kind[event.source, event.label].append(event)
    for row in candidates:
        own = by_kind[row.source, row.label]
        before = bisect.bisect(own, row.ended, key=lambda event: event.started)
        if not before or own[before - 1].ended < row.started:
            by_day[row.source, row.label, row.started // DAY_S].append(row)
    chosen = (row for rows in by_day.values() for row in heapq.nlargest(_MOST_A_DAY, rows, _score))
    return heapq.nlargest(_MOST, chosen, _score)


def _score(row: Row) -> float:
    return row.score or 0.0
