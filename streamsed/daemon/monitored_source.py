"""All that the daemon keeps for one source, and the messages that it makes of it."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import msgspec
import numpy as np

from streamsed.alerts.service import Alerts
from streamsed.audio.ring import Ring
from streamsed.audio.sources.choice import NamedSource
from streamsed.daemon.capture import Capture
from streamsed.daemon.health import MOST_LAG_S
from streamsed.detection.message_builder import MessageBuilder
from streamsed.detection.pipeline import Pipeline, Update
from streamsed.detection.scorer import Reading
from streamsed.detection.tracker import Change
from streamsed.messages import Offset, Onset, Reason, Scores, State, Status
from streamsed.model.folder import LOUD
from streamsed.outputs.dispatch import Dispatcher
from streamsed.plumbing.output import Audio
from streamsed.units import SAMPLE_RATE, Floats

RING_S = 10
_SPECTRUM_BANDS = 32  # with one column for each slice, too coarse to follow speech
_MAX_SCORES_AT_ONCE = 4
_FLAT_DBFS = -90.0  # the last bit of 16
_STALE_S = 3.0, 6.0  # without audio, beyond which it is not heard: by how late its audio may be


class MonitoredSource:
    """Capture writes `ring`, the feature worker reads it, and the inference worker publishes."""

    def __init__(
        self,
        named: NamedSource,
        pipeline: Pipeline,
        alerts: Alerts,
        dispatcher: Dispatcher,
        on_ready: Callable[["MonitoredSource"], None],
        on_state: Callable[["MonitoredSource"], None],
    ) -> None:
        self.name, self._live, self._dispatcher = named.name, named.source.live, dispatcher
        self.pipeline, model = pipeline, pipeline.model
        self._alerts = alerts
        self._may_die = named.source.live and named.silence_s > 0
        self._is_flat = False
        self._stale_s = min(max(named.source.jitter_s, _STALE_S[0]), _STALE_S[1])
        self.waits = named.source.waits
        self._slice_s = model.spec.slice_s
        capacity = max(RING_S * SAMPLE_RATE, 4 * model.spec.slice_samples)
        self.ring = Ring(
            capacity, model.spec.slice_samples, named.source.waits, lambda: on_ready(self)
        )
        self.capture = Capture(
            named.name, named.source, self.ring, named.silence_s, lambda: on_state(self)
        )
        self.ended = False
        self.source, self.stop = named.source, threading.Event()
        self._lasted_s: Mapping[str, float] = {}
        self._tagged_lasted_s: Mapping[str, float] = {}
        self._tagged_scores: dict[str, float] = {}  # the latest
        self._builder = MessageBuilder(named.name, dispatcher.journal.run)
        self._power_sum, self._power_count = 0.0, 0
        self._level_dbfs: float | None = None
        self._last_clock = 0
        self._reported = {"dropped": 0, "missed": 0}

    def publish_audio(self, samples: Floats) -> None:
        """Those that the pipeline is about to score."""
        with self._dispatcher.lock:
            self._dispatcher.put(Audio(self.name, self.pipeline.heard_samples, samples))

    def publish(self, update: Update) -> None:
        for reading in update.readings:
            self._publish_scores(reading)
        self._publish_changes(update.changes)
        self._lasted_s = update.lasted_s

    def publish_tagged(
        self, changes: Sequence[Change], lasted_s: Mapping[str, float], scores: dict[str, float]
    ) -> None:
        """From the taggers' thread."""
        self._publish_changes(changes)
        self._tagged_lasted_s, self._tagged_scores = lasted_s, scores

    def _publish_changes(self, changes: Sequence[Change]) -> None:
        for change in changes:
            with self._dispatcher.lock:
                if not self.ended:
                    self._put(self._builder.build(change, self.ring.clock / SAMPLE_RATE))

    @property
    def _urgent(self) -> list[str]:
        return self.pipeline.model.spec.urgent

    @property
    def _may_be_dead(self) -> bool:
        return self._may_die and (self._is_flat or self.capture.may_be_dead)

    def _put(self, message: Onset | Offset | Status) -> None:
        self._dispatcher.put(message)
        if isinstance(message, Offset):
            # A dead input is quiet too, which is no sign that a danger is over.
            if message.reason == "ended" and message.label in self._urgent and self._may_be_dead:
                message = msgspec.structs.replace(message, reason="source_lost")
            elif message.reason == "end_of_input" and not self._live:  # nothing is left to hear
                message = msgspec.structs.replace(message, reason="ended")
        self._alerts.push(message)

    def _publish_scores(self, reading: Reading) -> None:
        levels = reading.levels_dbfs.tolist()
        self._is_flat = levels[-1] < _FLAT_DBFS
        with self._dispatcher.lock:
            self._power_sum += sum(10 ** (level / 10) for level in levels)
            self._power_count += len(levels)
            self.capture.is_watched = self._dispatcher.wants_scores(self.name)
            if self.capture.is_watched:
                tags = reading.tags()
                for index in range(len(levels))[-_MAX_SCORES_AT_ONCE:]:
                    self._dispatcher.put(self._scores(reading, tags, index))

    def _scores(self, reading: Reading, all_tags: Floats, index: int) -> Scores:
        count, bands = len(reading.scores), reading.log_mel.shape[1]
        loudest = reading.log_mel.reshape(count, -1, bands)[index].max(0)
        spectrum = np.maximum.reduceat(
            loudest, np.arange(0, bands, max(1, bands // _SPECTRUM_BANDS))
        )
        scores, tags = (
            dict(zip(reading.labels, row[index].astype(float).round(3).tolist(), strict=True))
            | self._tagged_scores
            for row in (reading.scores, all_tags)
        )
        if LOUD not in self.pipeline.rulebook.rules:
            del scores[LOUD], tags[LOUD]
        return Scores(
            **self._builder.envelope(f"scores/{self.name}/"),
            position=round(reading.end_s - (count - 1 - index) * self._slice_s, 3),
            scores=scores,
            tags=tags,
            level_dbfs=round(float(reading.levels_dbfs[index]), 1),
            spectrum=spectrum.astype(int).tolist(),
        )

    @property
    def state(self) -> tuple[State, str]:
        if self.ended and not self.capture.failed:
            return "ended", ""
        is_stale = self._live and self.capture.waited_s > self._stale_s and self.lag_s < 1
        if is_stale and self.capture.state[0] == "listening":
            return "offline", "no audio arrives from it"
        return self.capture.state

    def deafness(self, workers_stuck_s: float) -> str:
        """Why it is not heard, if it is not."""
        state, detail = self.state
        if state != "listening":
            plain = "its input has ended" if state == "ended" else f"it is {state}"
            return detail.rstrip(".") or plain
        # A pipe may run ahead, and loses nothing by that.
        is_behind = workers_stuck_s > MOST_LAG_S or not self.waits
        return "the machine cannot keep up" if is_behind and self.lag_s > MOST_LAG_S else ""

    @property
    def lag_s(self) -> float:
        return max(0, self.ring.clock - self.pipeline.heard_samples) / SAMPLE_RATE

    @property
    def switched_off(self) -> list[str]:
        """Its alarm labels that are, or else its urgent ones if all of those are."""
        rulebook, kinds = self.pipeline.rulebook, self.pipeline.model.spec.alarm_kinds
        urgent = [label for label in self._urgent if label in rulebook.rules]
        off = [label for label in urgent if rulebook.paused.get(label) == "switched_off"]
        return [label for label in off if label in kinds] or (off if off == urgent else [])

    def publish_status(self) -> None:
        """Its caller holds the dispatcher's lock."""
        overview = self._alerts.overview
        state, detail = self.state
        if self._power_count:
            self._level_dbfs = round(10 * math.log10(self._power_sum / self._power_count), 1)
        self._power_sum, self._power_count = 0.0, 0
        heard, dropped = self.pipeline.heard_samples, self.ring.dropped + self.ring.missed
        rulebook = self.pipeline.rulebook
        status = Status(
            **self._builder.envelope(f"status/{self.name}/"),
            state=state,
            detail=detail,
            live=self._live,
            position=round(heard / SAMPLE_RATE, 3),
            labels={label: rule.on for label, rule in rulebook.rules.items()},
            active=list(self._builder.active.values()),
            level_dbfs=self._level_dbfs if state in ("listening", "silent") else None,
            lag_s=round(self.lag_s, 3),
            dropped_s=round(dropped / SAMPLE_RATE, 3),
            urgent=self._urgent,
            paused=dict(rulebook.paused),
            lasted_s={
                k: s
                for k, s in {**self._lasted_s, **self._tagged_lasted_s}.items()
                if k in self._builder.active
            },
            problems=overview.problems,
            incidents=[each for each in overview.incidents if each.source == self.name],
            snoozed={
                label: snooze.left_s
                for snooze in overview.snoozes
                for label in snooze.labels
                if self.name in snooze.sources and label in rulebook.rules
            },
            may_be_dead=self._may_be_dead,
        )
        self._put(status)

    def has_stalled(self) -> bool:
        """Whether audio waits in the ring, and none has joined it since this was last called."""
        before, self._last_clock = self._last_clock, self.ring.clock
        return before == self._last_clock and self.lag_s >= self._slice_s

    def take_lost_s(self, counter: Literal["dropped", "missed"]) -> float:
        """What one of the ring's counters has gained since this was last called."""
        before, self._reported[counter] = self._reported[counter], getattr(self.ring, counter)
        return (self._reported[counter] - before) / SAMPLE_RATE

    def abandon(self, reason: Reason) -> None:
        """End the open events without the workers, which have crashed or hang."""
        now_s = self.pipeline.heard_samples / SAMPLE_RATE
        with self._dispatcher.lock:
            for offset in self._builder.abandon(now_s, reason):
                self._put(offset)
            self.ended = True
