"""Dressing one source's changes as messages."""

import secrets
import time
from collections import Counter
from typing import Any

from streamsed.detection.tracker import Change
from streamsed.messages import Offset, Onset, event_topic, iso_time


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
        fields: dict[str, Any] = {
            "label": change.label,
            "onset": change.onset,
            "detected_at": change.detected_at,
            "score": change.score,
        }
        if change.offset is None:
            began = iso_time(time.time() - (captured_s - change.onset))
            self.active[change.label] = Onset(
                **envelope, **fields, id=secrets.token_hex(8), onset_time=began
            )
            return self.active[change.label]
        onset = self.active.pop(change.label)
        return Offset(
            **envelope,
            **fields,
            id=onset.id,
            onset_time=onset.onset_time,
            offset=change.offset,
            reason=change.reason,
        )
