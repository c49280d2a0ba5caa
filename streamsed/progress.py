"""Progress on stderr: a bar on a terminal, an occasional line in a log."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_LOG_INTERVAL_S = 30


def progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    if not log.isEnabledFor(logging.INFO):
        yield from items
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(
            console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
        ) as bar:
            yield from bar.track(items, description=description)
    else:
        logged_at = time.monotonic()
        for done, item in enumerate(items):
            if time.monotonic() - logged_at > _LOG_INTERVAL_S:
                log.info("%s: %d of %d", description, done, len(items))
                logged_at = time.monotonic()
            yield item
