"""Counting found events and false alerts with a second's tolerance, as a listener would."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from streamsed.detection.pipeline import Event
from streamsed.training.datasets.recordings import Span

_TOLERANCE_S = 1.0
_FALSE_ALERT_S = 10  # a false event counts again for each of these that it lasts
_REPEAT_S = 2  # more alerts than one for each of these, within a true event, are false


@dataclass
class EventCounts:
    """For one label."""

    events: int = 0
    false: int = 0
    false_everyday: int = 0
    delays_s: list[float] = field(default_factory=list)  # one for each event found
    onset_errors_s: list[float] = field(default_factory=list)  # signed: late is positive
    offset_errors_s: list[float] = field(default_factory=list)

    @property
    def found(self) -> int:
        return len(self.delays_s)

    @property
    def f1(self) -> float:
        return 2 * self.found / max(1, self.events + self.found + self.false)

    def add(
        self,
        detections: Sequence[Event],
        events: Sequence[Span],
        maybes: Sequence[Span],
        everyday: bool,
    ) -> None:
        """Count one recording."""
        valid = []
        for detection in detections:
            length_s = max(detection.offset - detection.onset, 0.01)
            if _excused_s(detection, [*events, *maybes]) >= length_s / 2:
                valid.append(detection)
            else:
                self.false += (alerts := math.ceil(length_s / _FALSE_ALERT_S))
                self.false_everyday += alerts * everyday
        self.events += len(events)
        for _, onset, offset in events:
            hits = [hit for hit in valid if hit.onset < offset + 0.25 and hit.offset > onset]
            if hits:
                self.false += max(0, len(hits) - math.ceil((offset - onset) / _REPEAT_S))
                self.delays_s.append(hits[0].detected_at - onset)
                self.onset_errors_s.append(hits[0].onset - onset)
                self.offset_errors_s.append(hits[-1].offset - offset)


def _excused_s(detection: Event, spans: Sequence[Span]) -> float:
    """How much of a detection lies near any of `spans`."""
    total, cursor = 0.0, detection.onset
    for _, onset, offset in sorted(spans):
        start, end = max(cursor, onset - _TOLERANCE_S), min(detection.offset, offset + _TOLERANCE_S)
        total += max(0.0, end - start)
        cursor = max(cursor, end)
    return total
