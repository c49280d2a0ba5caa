"""From scores to onsets and offsets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsed.messages import Reason
from streamsed.model.rules import Rule
from streamsed.units import SILENCE_DBFS, Floats

# A score that hovers between the two thresholds for long does not date an onset further back.
MAX_BACKDATING_S = 3.0
_NEVER = Rule(on=math.inf, off=math.inf, sure=math.inf)


class Change(NamedTuple):
    """An onset or, with `offset` and `reason`, the end of that event. Times are in seconds."""

    label: str
    onset: float
    detected_at: float
    score: float
    offset: float | None = None
    reason: Reason = "ended"
    peak_dbfs: float | None = None


class Sustained(NamedTuple):
    """A slice of a sound that a stage has followed, and so can date. It needs no smoothing."""

    lasted_s: float
    longest_rest_s: float = 0.0


@dataclass(slots=True)
class _Candidate:
    first: int  # slices
    last: int
    peak: float
    strong: bool = False
    longest_rest_s: float = 0.0
    onset: Change | None = None
    peak_dbfs: float = SILENCE_DBFS
    pause_dbfs: float = SILENCE_DBFS  # the peak since `last`, which counts if the event goes on


class Tracker:
    """Follows each label's rule. Labels without a rule raise nothing."""

    def __init__(
        self,
        labels: Sequence[str],
        rules: Mapping[str, Rule],
        slice_s: float,
        lookahead_slices: int = 0,
    ):
        self._labels, self._slice_s, self._lookahead = labels, slice_s, lookahead_slices
        self._recent: Floats = np.zeros((0, len(labels)), np.float32)
        self._rules: list[Rule] = []
        self.reset()
        self.set_rules(rules)

    def reset(self, start_s: float = 0.0) -> None:
        """Forget everything. The next slice begins at `start_s`."""
        self._start_s = self._now_s = start_s
        self._count = 0
        self._recent = np.zeros_like(self._recent)
        self._levels_dbfs: list[float] = []  # of the last few slices, and those being pushed
        self._first_level = 0  # the slice of the first of them
        self._open: dict[int, _Candidate] = {}
        self._free_from_s = [start_s] * len(self._labels)

    def set_labels(self, labels: Sequence[str]) -> list[Change]:
        """Open events go on if their label does. `set_rules` must come next."""
        old = {label: column for column, label in enumerate(self._labels)}
        dropped = [column for column in sorted(self._open) if self._labels[column] not in labels]
        changes = [change for column in dropped for change in self._close(column, "disabled")]
        sources = [old.get(label, len(old)) for label in labels]  # a new one has heard nothing
        self._recent = np.pad(self._recent, ((0, 0), (0, 1)))[:, sources]
        self._free_from_s = [[*self._free_from_s, self._now_s][column] for column in sources]
        self._open = {sources.index(column): event for column, event in self._open.items()}
        self._rules = [[*self._rules, _NEVER][column] for column in sources]
        self._labels = labels
        return changes

    def set_rules(self, rules: Mapping[str, Rule]) -> list[Change]:
        """Open events go on under their new rule, and end if they have none."""
        dropped = [column for column in sorted(self._open) if self._labels[column] not in rules]
        changes = [change for column in dropped for change in self._close(column, "disabled")]
        self._rules = [rules.get(label, _NEVER) for label in self._labels]
        self.needs_tags = any(rule.tag for rule in self._rules)
        self._off = np.array([rule.off for rule in self._rules], np.float32)
        self._smoothing = [max(1, self._slices(rule.smoothing_s)) for rule in self._rules]
        earliest_s = min(0, *(rule.onset_shift_s for rule in self._rules))
        self._levels_kept = self._slices(MAX_BACKDATING_S - earliest_s) + 2
        kept = max(self._smoothing) - 1
        self._recent = np.pad(self._recent, ((kept, 0), (0, 0)))[len(self._recent) :]
        return changes

    def push(
        self,
        scores: Floats,
        tags: Floats,
        heard_s: float = math.inf,
        levels_dbfs: Floats | None = None,
        sustained: Mapping[tuple[int, str], Sustained] = {},
    ) -> list[Change]:
        """Take [slice, label] of each. `heard_s` is where the audio ends, if within them."""
        levels = [SILENCE_DBFS] * len(scores) if levels_dbfs is None else levels_dbfs.tolist()
        earlier = self._levels_dbfs[-self._levels_kept :]
        self._levels_dbfs, self._first_level = earlier + levels, self._count - len(earlier)
        joined = np.concatenate([self._recent, scores])
        heard = scores >= self._off
        found: list[tuple[int, int, Change]] = []
        # Most labels are far below their threshold most of the time, and cost nothing.
        for column in {*self._open, *heard.nonzero()[1].tolist()}:
            values, row = joined[:, column].tolist(), len(self._recent)
            candidate = self._open.get(column)
            for step, is_heard in enumerate(heard[:, column].tolist()):
                if candidate:
                    candidate.pause_dbfs = max(candidate.pause_dbfs, levels[step])
                    candidate.peak_dbfs = candidate.pause_dbfs if is_heard else candidate.peak_dbfs
                sound = sustained.get((step, self._labels[column])) if sustained else None
                if sound and values[row + step] >= self._rules[column].on:
                    score = values[row + step]
                    changes = self._accept(column, self._count + step, score, sound, heard_s)
                elif is_heard and candidate and candidate.onset:
                    candidate.last = self._count + step
                    candidate.peak = max(candidate.peak, values[row + step])
                    continue
                elif is_heard:
                    recent = values[row + step + 1 - self._smoothing[column] : row + step + 1]
                    changes = self._hear(
                        column, self._count + step, recent, tags[step, column], heard_s
                    )
                elif candidate:
                    changes = self._miss(column, self._count + step, heard_s)
                else:
                    continue
                candidate = self._open.get(column)
                found += [(step, column, change) for change in changes]
        self._recent = joined[len(scores) :]
        self._count += len(scores)
        if len(scores):
            self._now_s = self._time_at(self._count - 1, heard_s)
        return [change for _, _, change in sorted(found, key=lambda item: item[:2])]

    def lasted_s(self) -> dict[str, float]:
        """How long each open event would be if nothing more were heard of it."""
        return {
            self._labels[column]: round(max(0.0, self._end_s(column, True) - onset.onset), 3)
            for column, candidate in self._open.items()
            if (onset := candidate.onset)
        }

    def flush(self, reason: Reason = "end_of_input") -> list[Change]:
        """End every open event."""
        changes = [
            change for column in sorted(self._open) for change in self._close(column, reason)
        ]
        self.reset()
        return changes

    def _hear(
        self, column: int, index: int, recent: list[float], tag: float, heard_s: float
    ) -> list[Change]:
        rule, score = self._rules[column], recent[-1]
        candidate = self._open.get(column) or self._open.setdefault(
            column, _Candidate(index, index, score)
        )
        candidate.last, candidate.peak = index, max(candidate.peak, score)
        if not candidate.strong:
            candidate.first = max(candidate.first, index - self._slices(MAX_BACKDATING_S))
            # Lowering `sure` is no way around a user's higher `on`.
            candidate.strong = sum(recent) / len(recent) >= rule.on or score > max(
                rule.sure, rule.on
            )
            # The network answers after a bang, so the level counts from the shifted onset.
            first = candidate.first + math.floor(min(0, rule.onset_shift_s) / self._slice_s)
            since = self._levels_dbfs[
                max(0, first - self._first_level) : index + 1 - self._first_level
            ]
            candidate.peak_dbfs = candidate.pause_dbfs = max(since)
        lasted_s = (index + 1 - candidate.first) * self._slice_s
        if not candidate.strong or lasted_s < rule.min_duration_s - 1e-6 or tag < rule.tag:
            return []
        began_s = self._start_s + candidate.first * self._slice_s + rule.onset_shift_s
        return self._begin(column, began_s, self._time_at(index, heard_s))

    def _accept(
        self, column: int, index: int, score: float, sound: Sustained, heard_s: float
    ) -> list[Change]:
        candidate = self._open.get(column) or self._open.setdefault(
            column, _Candidate(index, index, score)
        )
        candidate.last, candidate.peak, candidate.strong = index, max(candidate.peak, score), True
        candidate.longest_rest_s = max(candidate.longest_rest_s, sound.longest_rest_s)
        if candidate.onset or sound.lasted_s < self._rules[column].min_duration_s:
            return []
        first = max(0, index - self._first_level - self._slices(MAX_BACKDATING_S))
        levels = self._levels_dbfs[first : index + 1 - self._first_level]
        candidate.peak_dbfs = candidate.pause_dbfs = max(levels)
        began_s = self._start_s + (index + 1) * self._slice_s - sound.lasted_s
        return self._begin(column, began_s, self._time_at(index, heard_s))

    def _begin(self, column: int, began_s: float, now_s: float) -> list[Change]:
        candidate = self._open[column]
        onset_s = min(max(began_s, self._free_from_s[column]), now_s)
        candidate.onset = Change(
            self._labels[column],
            round(onset_s, 3),
            round(now_s, 3),
            round(candidate.peak, 3),
            peak_dbfs=round(candidate.peak_dbfs, 1),
        )
        return [candidate.onset]

    def _miss(self, column: int, index: int, heard_s: float) -> list[Change]:
        candidate = self._open[column]
        gap_s = max(self._rules[column].gap_s, candidate.longest_rest_s)
        allowed = self._slices(gap_s) if candidate.strong else 1
        if index - candidate.last <= allowed:
            return []
        self._now_s = self._time_at(index, heard_s)
        return self._close(column, "ended")

    def _close(self, column: int, reason: Reason) -> list[Change]:
        # An event that is cut off has no fading end for the shift to undo.
        end_s = self._end_s(column, reason == "ended" or self._open[column].last + 1 < self._count)
        candidate = self._open.pop(column)
        if candidate.onset is None:
            return []
        end_s = min(max(end_s, candidate.onset.onset + self._slice_s), self._now_s)
        self._free_from_s[column] = end_s
        return [
            candidate.onset._replace(
                score=round(candidate.peak, 3),
                offset=round(end_s, 3),
                reason=reason,
                peak_dbfs=round(candidate.peak_dbfs, 1),
            )
        ]

    def _end_s(self, column: int, shifted: bool) -> float:
        end_s = self._start_s + (self._open[column].last + 1) * self._slice_s
        return end_s + (self._rules[column].offset_shift_s if shifted else 0)

    def _time_at(self, index: int, heard_s: float) -> float:
        """How much audio it takes to score a slice."""
        return min(self._start_s + (index + 1 + self._lookahead) * self._slice_s, heard_s)

    def _slices(self, duration_s: float) -> int:
        return round(duration_s / self._slice_s)
