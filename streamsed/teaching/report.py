"""How well a taught label does, judged on what its heads did not see."""

from typing import NamedTuple

import numpy as np

from streamsed.model.heads import sigmoid
from streamsed.model.negatives import Negatives
from streamsed.teaching.fitting import Fitted, false_peaks, peaks
from streamsed.teaching.lessons import Lesson

_UNFAMILIAR = 5.0  # the trunk was trained on the negatives; new sounds fool a head this much more
_POOR_RECALL, _POOR_FALSE_ALARMS_PER_HOUR = 0.7, 8.0
_MOST_NEAR_MISSES = 0.15
_RESEMBLING_SCORE = 0.3


class Report(NamedTuple):
    examples: int
    found: int  # each when it was left out
    recall: float  # over their takes in other rooms and noise
    false_alarms_per_hour: float
    ordinary_false_alarms_per_hour: float | None
    refused_takes_firing: float | None
    resembles: str | None
    notes: int = 0  # if it is matched as a tune
    near_misses_claimed: float = 0.0  # the share of made-up tunes that raise it

    @property
    def is_distinctive(self) -> bool:
        return self.near_misses_claimed <= _MOST_NEAR_MISSES

    @property
    def poor(self) -> bool:
        return (
            self.recall < _POOR_RECALL or self.false_alarms_per_hour > _POOR_FALSE_ALARMS_PER_HOUR
        )


def assess(
    fitted: Fitted,
    lesson: Lesson,
    negatives: Negatives,
    usable: np.ndarray,
    on: float,
    resembles: str | None,
) -> Report:
    """`usable` marks the negatives that count as false alarms."""

    def firing(rows: np.ndarray) -> np.ndarray:
        fired: np.ndarray = sigmoid(peaks(fitted.lesson_logits[rows], lesson.takes[rows])) >= on
        return fired

    sound = lesson.targets > 0
    recalls = [
        firing(sound & (lesson.groups == group)).mean() for group in np.unique(lesson.groups[sound])
    ]
    rates = [
        float((sigmoid(false) >= on).sum() / hours)
        for false, hours in false_peaks(fitted, negatives, usable)
    ]
    return Report(
        len(recalls),
        int(sum(recall >= 0.5 for recall in recalls)),
        float(np.mean(recalls)) if recalls else 1.0,
        _UNFAMILIAR * rates[0],
        rates[1] if len(rates) > 1 else None,
        float(firing(lesson.refused).mean()) if lesson.refused.any() else None,
        resembles,
    )


def resembling_label(lesson: Lesson, names: list[str], own: str) -> str | None:
    """The network's label that the examples score highest on, if that is high and another."""
    sound = lesson.targets > 0
    scores = sigmoid(lesson.logits[sound].astype(np.float32)).sum(0) / max(1, sound.sum())
    nearest = names[int(scores.argmax())]
    return nearest if scores.max() > _RESEMBLING_SCORE and nearest != own else None
