"""The fixed-size buffer between a capture thread and the feature worker."""

import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamsed.messages import Reason
from streamsed.units import Floats

_MAX_BREAKS = 64
_GRANULES_AT_ONCE = 4


class Break(NamedTuple):
    """The audio before and after do not join."""

    reason: Reason
    resume_sample: int  # on the source's clock


class Ring:
    """One thread writes and one reads. Positions are sample counts.

    When it is full, a live source loses its oldest audio, and the reader meets a `Break`. Any other
    source waits. Audio is read in whole `granule`s, except just before a break.
    """

    def __init__(
        self, capacity: int, granule: int, waits: bool, on_ready: Callable[[], None]
    ) -> None:
        self._samples = np.zeros(capacity, np.float32)
        self._granule, self._waits, self._on_ready = granule, waits, on_ready
        self._lock = threading.Lock()
        self._drained = threading.Condition(self._lock)
        self._written = self._read = 0
        self._skipped = self._read_skipped = 0  # time that passed without audio, up to each end
        self._breaks: deque[tuple[int, Break]] = deque()
        self._closed = False
        self.dropped = 0  # audio that was lost because the reader fell behind
        self.missed = 0  # and audio that never got here

    @property
    def clock(self) -> int:
        """How far the source has got."""
        return self._written + self._skipped

    def write(self, samples: Floats, may_wait: bool = False) -> None:
        """With `may_wait`, the reader is called only once a few granules are in."""
        enough = self._granule * (_GRANULES_AT_ONCE if may_wait else 1)
        capacity = len(self._samples)
        piece = capacity // 2
        for first in range(0, len(samples), piece):
            part = samples[first : first + piece]
            with self._lock:
                while (
                    self._waits
                    and not self._closed
                    and self._written + len(part) - self._read > capacity
                ):
                    self._drained.wait()
                if self._closed:
                    return
                if (excess := self._written + len(part) - self._read - capacity) > 0:
                    self._drop_to(self._read + excess)
                start = self._written % capacity
                head = min(len(part), capacity - start)
                self._samples[start : start + head] = part[:head]
                if head < len(part):
                    self._samples[: len(part) - head] = part[head:]
                self._written += len(part)
                ready = self._written - self._read >= enough
            if ready:
                self._on_ready()

    def interrupt(self, reason: Reason, skipped: int = 0) -> None:
        """Mark a break after what was written, during which `skipped` samples' time went by."""
        with self._lock:
            if self._closed:
                return
            self._skipped += skipped
            self.missed += skipped if reason == "gap" else 0
            self._append(reason)
        self._on_ready()

    def close(self, reason: Reason, keep: int | None = None) -> None:
        """End the stream. With `keep`, no more than that is still read."""
        with self._lock:
            if keep is not None and self._written - self._read > keep:
                self._written = self._read + keep
                self._breaks = deque(entry for entry in self._breaks if entry[0] < self._written)
            elif self._closed:
                return
            self._closed = True
            self._append(reason)
            self._drained.notify_all()
        self._on_ready()

    @property
    def finished(self) -> bool:
        with self._lock:
            return self._closed and not self._breaks

    def read(self, most: int) -> Floats | Break | None:
        """What comes next, if it is complete. Calls `on_ready` again if there is more."""
        with self._lock:
            item: Floats | Break | None = None
            if self._breaks and self._breaks[0][0] == self._read:
                item = self._breaks.popleft()[1]
                self._read_skipped = item.resume_sample - self._read
            else:
                count = min(
                    most, (self._breaks[0][0] if self._breaks else self._written) - self._read
                )
                if count >= self._granule or not self._breaks:
                    count -= count % self._granule
                if count:
                    item = self._copy(count)
                    self._read += count
                    if self._waits:
                        self._drained.notify()
            more = self._breaks or self._written - self._read >= self._granule
        if more:
            self._on_ready()
        return item

    def _copy(self, count: int) -> Floats:
        start = self._read % len(self._samples)
        head = self._samples[start : start + count]
        if len(head) == count:
            return head.copy()
        return np.concatenate([head, self._samples[: count - len(head)]])

    def _append(self, reason: Reason) -> None:
        if self._breaks and self._breaks[-1][0] == self._written:
            reason = self._breaks.pop()[1].reason
        elif len(self._breaks) >= _MAX_BREAKS:
            self._drop_to(self._breaks[1][0])
        self._breaks.append((self._written, Break(reason, self.clock)))

    def _drop_to(self, position: int) -> None:
        # The clock at `position` follows from the last break before it or, failing one, from the
        # reader's.
        resume = position + self._read_skipped
        while self._breaks and self._breaks[0][0] <= position:
            at, passed = self._breaks.popleft()
            resume = passed.resume_sample + position - at
        self.dropped += position - self._read
        self._read = position
        self._breaks.appendleft((position, Break("gap", resume)))
