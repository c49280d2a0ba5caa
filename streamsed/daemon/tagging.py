"""A daemon runs its taggers on a thread of their own, so that none can delay or lower an alarm."""

import math
import queue
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsed.audio.ring import Break
from streamsed.daemon.monitored_source import MonitoredSource
from streamsed.detection.frames import Frames
from streamsed.detection.stages.taggers import Taggers
from streamsed.detection.tracker import Tracker
from streamsed.model.folder import Model
from streamsed.model.rules import Rule
from streamsed.plumbing.output import Failure
from streamsed.units import SAMPLE_RATE

OVERDUE_S = 10.0  # live sound that has waited this long is passed over

_MAX_WAITING_SAMPLES = 1 << 24
_RECOVERY_S = 60  # without a loss, after which it counts as keeping up again


class _Piece(NamedTuple):
    source: MonitoredSource
    model: Model
    rules: dict[str, Rule]  # of its taggers' labels that are on
    frames: Frames | None  # of this source alone
    end: Break | None
    heard_s: float  # how far its source had got
    put_s: float

    @property
    def sample_count(self) -> int:
        return self.frames.samples.size if self.frames else 0


@dataclass
class _Followed:
    tracker: Tracker
    rules: dict[str, Rule] | None = None
    next_sample: int = -1


class Tagging:
    """The inference worker calls `put` and `end`."""

    def __init__(self, on_source_end: Callable[[], None]) -> None:
        self._on_source_end = on_source_end
        self._pieces: queue.SimpleQueue[_Piece | MonitoredSource | None] = queue.SimpleQueue()
        self._fed: weakref.WeakSet[MonitoredSource] = weakref.WeakSet()
        self._ending: list[MonitoredSource] = []
        self._followed = weakref.WeakKeyDictionary[MonitoredSource, _Followed]()
        self._stage: Taggers | None = None
        self._samples_in = self._samples_out = 0  # each is written by one thread
        self._busy_since_s, self._lost_s, self._is_closed = math.inf, -math.inf, False

    def put(
        self,
        source: MonitoredSource,
        frames: Frames | None,
        row: int,
        end: Break | None,
        heard_s: float,
    ) -> None:
        """It waits only for a recording."""
        model = source.pipeline.model
        active = source.pipeline.rulebook.active if model.taggers else {}
        rules = {label: active[label] for label in model.taggers if label in active}
        if not rules and source not in self._fed:
            return
        (self._fed.add if rules else self._fed.discard)(source)
        while not source.source.live and self._is_full and not (self._is_closed or self._hangs):
            time.sleep(0.01)
        if self._is_full and frames:
            frames, self._lost_s = None, time.monotonic()
            if rules and not end:
                return
        piece = _Piece(
            source, model, rules, frames and frames.of_source(row), end, heard_s, time.monotonic()
        )
        self._samples_in += piece.sample_count
        self._pieces.put(piece)

    def end(self, source: MonitoredSource) -> None:
        """Once all that it sent has been tagged."""
        if source in self._fed:
            self._ending.append(source)
            self._pieces.put(source)
        else:
            self._let_go(source)

    def watch(self) -> None:
        """To be called every second or so. No source's end waits for a tagger that hangs."""
        while self._hangs and self._ending:
            self._let_go(self._ending.pop())

    def close(self) -> None:
        self._is_closed = True
        self._pieces.put(None)

    def failures(self) -> list[Failure]:
        errors = self._stage.errors() if self._stage else {}
        failures = [Failure(f"the tagger {name}", 0, cause, 0) for name, cause in errors.items()]
        if self._hangs or time.monotonic() - self._lost_s < _RECOVERY_S:
            cause = "it is too slow, so its sounds are missed; use it on fewer sources"
            failures.append(Failure("tagging", 0, cause, 0))
        return failures

    def run(self) -> None:
        while (piece := self._pieces.get()) is not None and not self._is_closed:
            if isinstance(piece, MonitoredSource):
                self._let_go(piece)
                continue
            self._samples_out += piece.sample_count
            self._busy_since_s = time.monotonic()
            if not piece.source.waits and self._busy_since_s - piece.put_s > OVERDUE_S:
                piece, self._lost_s = piece._replace(frames=None), time.monotonic()
            self._tag(piece)
            self._busy_since_s = math.inf

    @property
    def _is_full(self) -> bool:
        return self._samples_in - self._samples_out > _MAX_WAITING_SAMPLES

    @property
    def _hangs(self) -> bool:
        return time.monotonic() - self._busy_since_s > OVERDUE_S

    def _let_go(self, source: MonitoredSource) -> None:
        source.abandon("end_of_input")
        self._on_source_end()

    def _tag(self, piece: _Piece) -> None:
        source, model, rules, frames, end, heard_s, _ = piece
        if self._stage is None or self._stage.taggers != model.taggers:
            self._stage = Taggers(model)
            for each in self._followed.values():
                each.rules = None
        spec, labels, slot = model.spec, [*model.taggers], source.pipeline.slot
        if source not in self._followed:
            tracker = Tracker([""], {}, spec.slice_s, spec.architecture.lookahead_slices)
            self._followed[source] = _Followed(tracker)
        own, changes, latest = self._followed[source], [], {}
        if rules != own.rules:
            changes += own.tracker.set_labels(labels or [""]) + own.tracker.set_rules(rules)
            self._stage.set_labels(slot, rules)
            own.rules = rules
        if frames and rules:
            if frames.starts[0] != own.next_sample:
                changes += own.tracker.flush("gap")
                own.tracker.reset(frames.starts[0] / SAMPLE_RATE)
                self._stage.reset(np.array([slot]))
            own.next_sample = frames.starts[0] + frames.samples.size
            scores = self._stage.scores_of(slot, frames, 0)
            changes += own.tracker.push(scores, scores, heard_s, frames.levels_dbfs[0])
            latest = dict(zip(labels, scores[-1].astype(float).round(3).tolist(), strict=True))
        if end:
            changes += own.tracker.flush(end.reason)
            own.next_sample = -1
        source.publish_tagged(changes, own.tracker.lasted_s(), latest)
