"""Telling an outside monitor that all is well, so that it can speak up when this machine cannot."""

import logging
import math
import time

from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.senders.programs import call
from streamsed.messages import Overview
from streamsed.plumbing.http import check_http_url
from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Item, Output

log = logging.getLogger(__name__)

_RETRY_S = 10


class Heartbeat(Output):
    """The overview drives it, so it stops when the daemon hangs."""

    name = "heartbeat"
    takes = (Overview,)

    def __init__(self, url: str, interval_s: float) -> None:
        self._url, self._interval_s = check_http_url("heartbeat.url", url), interval_s
        self._is_healthy = False
        self._due_at = -math.inf
        self._log = RateLimitedLog(log)

    def send(self, item: Item) -> None:
        assert isinstance(item, Overview)
        self._is_healthy = not item.problems

    def tick(self) -> None:
        if not self._is_healthy or (now := time.monotonic()) < self._due_at:
            return
        self._due_at = now + self._interval_s - 0.5  # one comes about once a second
        try:
            call(self._url)
        except DeliveryError as error:
            self._due_at = min(self._due_at, now + _RETRY_S)
            self._log.write(logging.WARNING, f"the heartbeat did not get through: {error}")
