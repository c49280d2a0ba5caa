"""What `listen`, `replay` and `demo` share: the daemon's signals, log and screen."""

import contextlib
import ctypes
import functools
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import typer
import zmq

from streamsed.alerts.wording import PageUrls
from streamsed.audio.sources.choice import NamedSource
from streamsed.audio.sources.portaudio import PORTAUDIO
from streamsed.config.schema import ZeroMqSettings
from streamsed.daemon.assembly import assemble, identify
from streamsed.daemon.daemon import Daemon
from streamsed.detection.message_builder import new_run_id
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import StreamsedError, exit_code
from streamsed.outputs.dispatch import Dispatcher
from streamsed.outputs.printer import Printer
from streamsed.outputs.zeromq.publisher import Publisher
from streamsed.plumbing.logs import QueuedLog
from streamsed.store.identity import Identity
from streamsed.store.journal import Journal

if TYPE_CHECKING:
    from streamsed.web.server import Page

log = logging.getLogger(__name__)

_OWN_DASHBOARD = "inproc://dashboard"
_LAST_LINES_S = 0.3


def serve(
    settings: LayeredSettings,
    recordings: Sequence[NamedSource] = (),
    wait_for_subscriber: bool = False,
    notice: str = "",
) -> None:
    """Without `recordings`, it listens to the configuration's sources."""
    identity = None if recordings else identify(settings)
    with contextlib.ExitStack() as opened:
        page = None
        if settings.config.web.bind is not None:
            from streamsed.web.server import Page, replay_settings

            page = Page(settings, identity)
            if identity:
                settings = replace(settings, phones=page.devices.names("microphones"))
            else:
                settings = opened.enter_context(replay_settings(settings))
        code, hangs = _run(settings, recordings, identity, page, wait_for_subscriber, notice)
    if hangs:
        os._exit(code)
    raise typer.Exit(code)


def _run(
    settings: LayeredSettings,
    recordings: Sequence[NamedSource],
    identity: Identity | None,
    page: "Page | None",
    wait_for_subscriber: bool,
    notice: str,
) -> tuple[int, bool]:
    """The exit code, and whether the clean-up of a normal exit would hang."""
    on_terminal = sys.stdout.isatty()
    dispatcher, daemon = Dispatcher(Journal(new_run_id())), None
    queued_log = QueuedLog(logging.getLogger("streamsed"))
    try:
        urls = page.urls if page else PageUrls()
        assembled = assemble(settings, recordings, identity, dispatcher, wait_for_subscriber, urls)
        _handle_signals(daemon := assembled.daemon, on_terminal)
        doing = "waiting for a subscriber" if wait_for_subscriber else "publishing"
        notice = notice or f"{doing} on {assembled.endpoint}"
        with contextlib.ExitStack() as screens:
            if assembled.learning:
                screens.callback(assembled.learning.close)
            if page and assembled.learning:
                screens.enter_context(page.serving(daemon, assembled.learning))
                page.announce()
                notice = f"the review page is at {page.address.shown}; {notice}"
            if on_terminal:
                screens.enter_context(_own_dashboard(daemon, notice))
            else:
                log.info("%s", notice)
                daemon.add_output(Printer(functools.cache(lambda: _lose_stdout(assembled.daemon))))
            _return_freed_memory()
            daemon.run(assembled.may_begin, stay=bool(page) and not daemon.live)
        code = int(bool(daemon.failed_sources))
    except StreamsedError as error:
        dispatcher.close()
        log.error("%s", error)
        code = exit_code(error)
    finally:
        log_blocked = not queued_log.finish(_LAST_LINES_S)
    return code, log_blocked or bool(daemon and daemon.lingers) or PORTAUDIO.hangs


def _lose_stdout(daemon: Daemon) -> None:
    config = daemon.settings.config
    if not daemon.live:
        daemon.stop()
    elif config.alerts or config.mqtt.url or config.web.bind is not None:
        log.warning("standard output is closed; listening and alerts go on")
    else:
        daemon.fail("standard output is closed; to listen without it, send it to /dev/null")


def _return_freed_memory() -> None:
    """Loading the network frees twice the size of its weights, which glibc would keep for good."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _handle_signals(daemon: Daemon, on_terminal: bool) -> None:
    def on_hangup() -> None:
        if on_terminal and not sys.stdout.isatty():  # the window was closed
            daemon.stop()
            return
        try:
            daemon.reload()
        except StreamsedError as error:
            log.error("the old settings stay: %s", error)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: daemon.stop())
    signal.signal(signal.SIGHUP, lambda *_: daemon.call_soon(on_hangup))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])


@contextlib.contextmanager
def _own_dashboard(daemon: Daemon, notice: str) -> Iterator[None]:
    """It has a socket to itself, so it needs no key and is not the awaited subscriber."""
    from streamsed.client.dashboard.screen import TOPICS, show
    from streamsed.client.dashboard.state import DashboardState
    from streamsed.client.subscriber import Subscriber

    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
    publisher = Publisher(ZeroMqSettings(_OWN_DASHBOARD), context)
    subscriber = Subscriber([_OWN_DASHBOARD], TOPICS, context=context)
    publisher.tick()
    daemon.add_output(publisher)
    state, stop = DashboardState([]), threading.Event()
    state.notice = notice

    def watch() -> None:
        with contextlib.suppress(OSError):  # the terminal is gone
            show(subscriber, state, stop)
        daemon.stop()

    thread = daemon.start_thread("dashboard", watch)
    try:
        yield
    finally:
        stop.set()
        thread.join(0.4)
    if not daemon.live:  # the screen vanishes when a recording ends
        for event in reversed(state.recent):
            print(
                f"{event.source}  {event.onset:7.2f} to {event.offset:7.2f} s  "
                f"{event.label} ({event.score:.2f})",
                flush=True,
            )
