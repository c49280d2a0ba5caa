"""Giving each output its own thread and queue, so that none can hold up detection or another."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from streamsed.messages import Edge, Incident, Offset, Onset
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Audio, Item, Output, Removed
from streamsed.store.journal import Journal

log = logging.getLogger(__name__)

_MAX_WAITING = 4096
_MAX_WAITING_EVENTS = 16_384
_MAX_WAITING_AUDIO_SAMPLES = 1 << 23
_CLOSING_S, _LAST_CLOSING_S = 0.65, 0.3


class OutputQueue:
    """When the output falls behind, scores and status go first, and events only much later."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.dropped = 0
        self._waiting: deque[Item] = deque()
        self._dropped_onsets: set[str] = set()
        self._audio_in = self._audio_out = 0  # each is written by one thread
        self._wake = threading.Event()
        self._closing = False
        self._log = RateLimitedLog(log)
        self._thread = threading.Thread(target=self._run, name=output.name, daemon=True)
        self._thread.start()

    def put(self, item: Item) -> None:
        """Never blocks. Callers take turns."""
        if not isinstance(item, self.output.takes):
            return
        if self._admits(item):
            self._waiting.append(item)
            if not self._wake.is_set():
                self._wake.set()
        else:
            self.dropped += 1
            self._log.write(
                logging.WARNING,
                f"{self.output.name} cannot keep up, and has missed {self.dropped} messages",
            )

    def _admits(self, item: Item) -> bool:
        if isinstance(item, Audio):
            fits = self._audio_in - self._audio_out < _MAX_WAITING_AUDIO_SAMPLES
            self._audio_in += len(item.samples) if fits else 0
            return fits
        if isinstance(item, Incident | Removed):
            return len(self._waiting) < _MAX_WAITING_EVENTS
        if not isinstance(item, Edge):
            return len(self._waiting) < _MAX_WAITING
        # An event is dropped whole: its offset shares the fate of its onset.
        if item.type == "onset" and len(self._waiting) >= _MAX_WAITING_EVENTS:
            self._dropped_onsets.add(item.id)
        admitted = item.id not in self._dropped_onsets
        if item.type == "offset":
            self._dropped_onsets.discard(item.id)
        return admitted

    def finish(self) -> None:
        self._closing = True
        self._wake.set()

    def join(self, timeout_s: float) -> bool:
        self._thread.join(max(0.0, timeout_s))
        return not self._thread.is_alive()

    def _run(self) -> None:
        self._attempt(self.output.start)
        closing = False
        while not closing:
            self._wake.wait(self.output.tick_s)
            self._wake.clear()
            closing = self._closing
            for _ in range(len(self._waiting)):
                item = self._waiting.popleft()
                self._audio_out += len(item.samples) if isinstance(item, Audio) else 0
                self._attempt(self.output.send, item)
            self._attempt(self.output.tick)
        self._attempt(self.output.close)

    def _attempt(self, action: Callable[..., None], *arguments: Item) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._log.write(
                logging.WARNING, f"{self.output.name} failed: {error}; detection goes on"
            )


class Dispatcher:
    """Hands items to every output. Its lock keeps a status in step with the events around it."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.queues: list[OutputQueue] = []
        self.lock = threading.RLock()

    def add(self, output: Output) -> None:
        with self.lock:
            self.queues = [*self.queues, OutputQueue(output)]

    def remove(self, output: Output) -> None:
        """It gets what was put so far, and is then closed."""
        with self.lock:
            (removed,) = [each for each in self.queues if each.output is output]
            self.queues = [each for each in self.queues if each is not removed]
        removed.finish()
        removed.join(_CLOSING_S)

    def dropped_messages(self) -> int:
        return sum(output_queue.dropped for output_queue in self.queues)

    def put(self, item: Item) -> None:
        if isinstance(item, Onset | Offset):
            self.journal.append(item)
        for output_queue in self.queues:
            output_queue.put(item)

    def close(self, is_hurried: Callable[[], bool] = lambda: True) -> None:
        for closes_last, patience_s in ((False, _CLOSING_S), (True, _LAST_CLOSING_S)):
            closing = [each for each in self.queues if each.output.closes_last == closes_last]
            deadline = time.monotonic() + patience_s
            for output_queue in closing:
                output_queue.finish()
            for output_queue in closing:
                # When the input simply ends, a slow reader of the results still gets them all.
                while (
                    not output_queue.join(deadline - time.monotonic())
                    and output_queue.output.patient
                    and not is_hurried()
                ):
                    deadline = time.monotonic() + 0.1

    def wants_scores(self, source: str) -> bool:
        return any(output_queue.output.wants_scores(source) for output_queue in self.queues)
