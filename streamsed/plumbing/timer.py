"""Work that a daemon does now and then, each on a thread of its own."""

import logging
import threading
from collections.abc import Sequence
from typing import Protocol

from streamsed.plumbing.logs import RateLimitedLog
from streamsed.plumbing.output import Failure

log = logging.getLogger(__name__)


class Chore(Protocol):
    name: str
    interval_s: float

    def tick(self) -> None: ...

    def failures(self) -> Sequence[Failure]: ...


class Timer:
    def __init__(self, chore: Chore) -> None:
        self.chore, self._stop = chore, threading.Event()
        threading.Thread(target=self._run, name=chore.name, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _run(self) -> None:
        limited = RateLimitedLog(log)
        while not self._stop.wait(self.chore.interval_s):
            try:
                self.chore.tick()
            except Exception as error:
                limited.write(
                    logging.WARNING, f"{self.chore.name} failed: {error}; detection goes on"
                )
