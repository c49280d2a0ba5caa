"""Telling an outside monitor that all is well, so that it can speak up when this machine cannot."""

import logging
import math
import time
from collections.abc import Sequence

from streamsed.messages import Status
from streamsed.plumbing.http import DeliveryError, HttpTarget
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Item, Output

log = logging.getLogger(__name__)

_RETRY_S = 10
_MOST_LAG_S = 9  # beyond this the workers are stuck, though audio arrives


class Heartbeat(Output):
    """Status messages drive it, so it stops when the daemon hangs."""

    name = "heartbeat"
    takes = (Status,)

    def __init__(self, url: str, interval_s: float, sources: Sequence[str]) -> None:
        self._target, self._interval_s = HttpTarget("heartbeat.url", url), interval_s
        self._deaf = set(sources)
        self._due_at = -math.inf
        self._log = RateLimitedLog(log)

    def send(self, item: Item) -> None:
        assert isinstance(item, Status)
        if item.state == "listening" and item.lag_s < _MOST_LAG_S:
            self._deaf.discard(item.source)
        else:
            self._deaf.add(item.source)

    def tick(self) -> None:
        if self._deaf or (now := time.monotonic()) < self._due_at:
            return
        self._due_at = now + self._interval_s - 0.5  # a status comes about once a second
        try:
            self._target.request()
        except DeliveryError as error:
            self._due_at = min(self._due_at, now + _RETRY_S)
            self._log.write(logging.WARNING, f"the heartbeat did not get through: {error}")
