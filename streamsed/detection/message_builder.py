"""Making messages of one source's changes."""

import secrets
import time
from collections import Counter
from typing import Any

from streamsed.detection.tracker import Change
from streamsed.messages import Offset, Onset, Reason, event_topic, iso_time, offset_of


def new_run_id() -> str:
    return secrets.token_hex(6)


class MessageBuilder:
    def __init__(self, source: str, run: str) -> None:
        self.source, self._run = source, run
        self.active: dict[str, Onset] = {}  # by label
        self._sent: Counter[str] = Counter()

    def envelope(self, topic: str) -> dict[str, Any]:
        """The fields that every message has, for the next one on this topic."""
        seq = self._sent[topic]
        self._sent[topic] += 1
        return {"source": self.source, "run": self._run, "seq": seq, "time": iso_time(time.time())}

    def build(self, change: Change, captured_s: float) -> Onset | Offset:
        """`captured_s` is the source's clock right now.

        Anchoring the wall clock afresh for each event keeps drift and clock steps from adding up.
        """
        envelope = self.envelope(event_topic(change.label, self.source))
        if change.offset is not None:
            onset = self.active.pop(change.label)
            return offset_of(
                onset,
                change.offset,
                change.reason,
                score=change.score,
                peak_dbfs=change.peak_dbfs,
                **envelope,
            )
        self.active[change.label] = Onset(
            **envelope,
            id=secrets.token_hex(8),
            label=change.label,
            onset=change.onset,
            onset_time=iso_time(time.time() - (captured_s - change.onset)),
            detected_at=change.detected_at,
            score=change.score,
            peak_dbfs=change.peak_dbfs,
        )
        return self.active[change.label]

    def abandon(self, heard_s: float, reason: Reason) -> list[Offset]:
        """End the open events without the tracker."""
        onsets, self.active = self.active.values(), {}
        return [
            offset_of(
                onset,
                max(heard_s, onset.detected_at),
                reason,
                **self.envelope(event_topic(onset.label, self.source)),
            )
            for onset in onsets
        ]
