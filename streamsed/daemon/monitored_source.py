"""All that the daemon keeps for one source, and the messages that it makes of it."""

import math
import threading
from collections.abc import Callable, Sequence

import numpy as np

from streamsed.audio.conditioning import SAMPLE_RATE, Floats
from streamsed.audio.ring import Ring
from streamsed.daemon.capture import Capture
from streamsed.daemon.sources import NamedSource
from streamsed.detection.message_builder import MessageBuilder
from streamsed.detection.model import LOUD, Model
from streamsed.detection.scorer import Interpreter, Reading
from streamsed.detection.selection import Rulebook
from streamsed.detection.slicer import Slicer
from streamsed.detection.tracker import Change
from streamsed.messages import Scores, Status
from streamsed.outputs.output_queue import Item, OutputQueue

RING_S = 10
_SPECTRUM_BANDS = 32  # with one column for each slice, too coarse to follow speech
_MAX_SCORES_AT_ONCE = 4


class Dispatcher:
    """Hands items to every output_queue. Its lock keeps a status in step with the events around it."""

    def __init__(self, run: str) -> None:
        self.run = run
        self.queues: list[OutputQueue] = []
        self.lock = threading.Lock()

    def put(self, item: Item) -> None:
        for output_queue in self.queues:
            output_queue.put(item)


class MonitoredSource:
    """Capture writes `ring`, the feature worker owns `slicer`, and inference `interpreter`."""

    def __init__(
        self,
        named: NamedSource,
        slot: int,
        model: Model,
        rulebook: Rulebook,
        dispatcher: Dispatcher,
        on_ready: Callable[["MonitoredSource"], None],
    ) -> None:
        self.name, self.slot, self._live, self._dispatcher = (
            named.name,
            slot,
            named.source.live,
            dispatcher,
        )
        self._slice_s = model.spec.slice_s
        capacity = max(RING_S * SAMPLE_RATE, 4 * model.spec.slice_samples)
        self.ring = Ring(
            capacity, model.spec.slice_samples, named.source.waits, lambda: on_ready(self)
        )
        self.capture = Capture(
            named.name, named.source, self.ring, named.silence_s, self.publish_status
        )
        self.slicer = Slicer(model)
        self.interpreter = Interpreter(model, rulebook)
        self.next_rulebook = rulebook  # the inference worker takes it up between two steps
        self.ended = False
        self._builder = MessageBuilder(named.name, dispatcher.run)
        self._power_sum, self._power_count = 0.0, 0
        self._level_dbfs: float | None = None
        self._reported_dropped = 0

    def publish_changes(self, changes: Sequence[Change]) -> None:
        for change in changes:
            with self._dispatcher.lock:
                if not self.ended:
                    self._dispatcher.put(self._builder.build(change, self.ring.clock / SAMPLE_RATE))

    def publish_reading(self, reading: Reading) -> None:
        self.publish_changes(reading.changes)
        levels = reading.levels_dbfs.tolist()
        with self._dispatcher.lock:
            self._power_sum += sum(10 ** (level / 10) for level in levels)
            self._power_count += len(levels)
            if any(
                output_queue.output.wants_scores(self.name)
                for output_queue in self._dispatcher.queues
            ):
                tags = reading.tags()
                for index in range(len(levels))[-_MAX_SCORES_AT_ONCE:]:
                    self._dispatcher.put(self._scores(reading, tags, index))

    def _scores(self, reading: Reading, all_tags: Floats, index: int) -> Scores:
        columns = self.interpreter.columns
        names = columns if LOUD in self.interpreter.rulebook.rules else columns[:-1]
        count, bands = len(reading.scores), reading.log_mel.shape[1]
        loudest = reading.log_mel.reshape(count, -1, bands)[index].max(0)
        spectrum = np.maximum.reduceat(
            loudest, np.arange(0, bands, max(1, bands // _SPECTRUM_BANDS))
        )
        scores, tags = (
            dict(zip(names, row[index].astype(float).round(3).tolist(), strict=False))
            for row in (reading.scores, all_tags)
        )
        return Scores(
            **self._builder.envelope(f"scores/{self.name}/"),
            position=round(reading.end_s - (count - 1 - index) * self._slice_s, 3),
            scores=scores,
            tags=tags,
            level_dbfs=round(float(reading.levels_dbfs[index]), 1),
            spectrum=spectrum.astype(int).tolist(),
        )

    def publish_status(self) -> None:
        with self._dispatcher.lock:
            state, detail = self.capture.state
            if self.ended and not self.capture.failed:
                state, detail = "ended", ""
            if self._power_count:
                self._level_dbfs = round(10 * math.log10(self._power_sum / self._power_count), 1)
            self._power_sum, self._power_count = 0.0, 0
            heard, dropped = self.interpreter.heard_samples, self.ring.dropped
            status = Status(
                **self._builder.envelope(f"status/{self.name}/"),
                state=state,
                detail=detail,
                live=self._live,
                position=round(heard / SAMPLE_RATE, 3),
                labels={label: rule.on for label, rule in self.next_rulebook.rules.items()},
                active=list(self._builder.active.values()),
                level_dbfs=self._level_dbfs if state in ("listening", "silent") else None,
                lag_s=round(max(0, self.ring.clock - heard) / SAMPLE_RATE, 3),
                dropped_s=round(dropped / SAMPLE_RATE, 3),
            )
            self._dispatcher.put(status)

    def take_dropped_s(self) -> float:
        """The audio lost since this was last called."""
        reported, self._reported_dropped = self._reported_dropped, self.ring.dropped
        return (self._reported_dropped - reported) / SAMPLE_RATE

    def abandon(self, reason: str) -> None:
        """End the open events without the workers, which have crashed or hang."""
        now_s = self.interpreter.heard_samples / SAMPLE_RATE
        with self._dispatcher.lock:
            for onset in list(self._builder.active.values()):
                change = Change(
                    onset.label,
                    onset.onset,
                    onset.detected_at,
                    onset.score,
                    max(now_s, onset.detected_at),
                    reason,
                )
                self._dispatcher.put(self._builder.build(change, now_s))
            self.ended = True
