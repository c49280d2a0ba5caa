"""Showing the dashboard until it is told to stop, or `q` is pressed."""

import contextlib
import logging
import os
import select
import termios
import threading
import time
import tty
from collections import deque
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live

from streamsed.client.dashboard.state import DashboardState
from streamsed.client.dashboard.view import render
from streamsed.client.subscriber import Subscriber
from streamsed.messages import Page
from streamsed.plumbing.urls import redacted

TOPICS = ("daemon/", "event/", "status/", "scores/")

_FRAME_S = 0.16


def show(subscriber: Subscriber, state: DashboardState, stop: threading.Event) -> None:
    console = Console()
    coloured = not console.no_color and console.color_system in ("256", "truecolor")
    screen = Live(
        console=console,
        screen=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with contextlib.closing(subscriber), _held_log(state), _keyboard() as quit_pressed, screen:
        while not stop.is_set() and not quit_pressed():
            began = time.monotonic()
            _catch_up(subscriber, state)
            screen.update(render(state, *console.size, began, coloured), refresh=True)
            stop.wait(max(_FRAME_S / 2, began + _FRAME_S - time.monotonic()))
        _catch_up(subscriber, state)


def _catch_up(subscriber: Subscriber, state: DashboardState) -> None:
    for endpoint, message in subscriber.receive(0):
        if not isinstance(message, Page):
            state.update(endpoint, message, time.monotonic())


@contextlib.contextmanager
def _held_log(state: DashboardState) -> Iterator[None]:
    """Log lines show in the header, and are written out once the screen is given back."""
    records: deque[logging.LogRecord] = deque(maxlen=100)

    def hold(record: logging.LogRecord) -> bool:
        records.append(record)
        state.notice = redacted(record.getMessage())
        return False

    handlers = list(logging.getLogger("streamsed").handlers)
    for handler in handlers:
        handler.addFilter(hold)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(hold)
            for record in list(records):
                handler.handle(record)


@contextlib.contextmanager
def _keyboard() -> Iterator[Callable[[], bool]]:
    """Reads the terminal itself, since standard input may be carrying audio."""
    try:
        terminal = os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        yield lambda: False
        return
    settings = termios.tcgetattr(terminal)
    tty.setcbreak(terminal)
    try:
        yield (
            lambda: (
                bool(select.select([terminal], [], [], 0)[0])
                and b"q" in os.read(terminal, 64).lower()
            )
        )
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(terminal, termios.TCSANOW, settings)
        os.close(terminal)
