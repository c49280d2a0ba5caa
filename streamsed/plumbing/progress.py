"""Progress on stderr: a bar on a terminal, an occasional line in a log."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_LOG_INTERVAL_S = 30


def progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    with meter(len(items), description) as advance:
        for item in items:
            yield item
            advance(1)


@contextlib.contextmanager
def meter(total: float, description: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that any thread may call with how much more is done."""
    if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(
            console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
        ) as bar:
            yield partial(bar.advance, bar.add_task(description, total=total))
        return
    done, logged_at, lock = 0.0, time.monotonic(), threading.Lock()

    def advance(amount: float) -> None:
        nonlocal done, logged_at
        with lock:
            done += amount
            if time.monotonic() - logged_at > _LOG_INTERVAL_S:
                log.info("%s: %d of %d", description, done, total)
                logged_at = time.monotonic()

    yield advance
