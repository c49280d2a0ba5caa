"""What `listen`, `replay` and `demo` share: a daemon, its outputs, its signals and its screen."""

import contextlib
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial

import msgspec
import typer
import zmq

from streamsed.audio.portaudio import PORTAUDIO
from streamsed.cli.settings import Chosen
from streamsed.daemon.config import Config, read_config
from streamsed.daemon.daemon import Daemon
from streamsed.daemon.sources import NamedSource
from streamsed.errors import StreamsedError
from streamsed.outputs.clips import Clips
from streamsed.outputs.history import History
from streamsed.outputs.metrics import Metrics
from streamsed.outputs.mqtt import Mqtt, default_node
from streamsed.outputs.printer import Printer
from streamsed.outputs.publisher import Publisher, ZeroMqSettings

log = logging.getLogger(__name__)

_OWN_DASHBOARD = "inproc://dashboard"
_BROKER_WAIT_S = 3


def serve(
    chosen: Chosen,
    sources: Sequence[NamedSource],
    wait_for_subscriber: bool = False,
    notice: str = "",
) -> None:
    config, live = chosen.config, sources[0].source.live
    daemon = Daemon(
        chosen.model,
        config.compute,
        sources,
        {named.name: chosen.rulebook(named.name) for named in sources},
    )
    # Each thread that waits for the interpreter's lock wakes this often. At the default 5 ms,
    # hundreds of capture threads do little else.
    sys.setswitchinterval(max(sys.getswitchinterval(), len(sources) / 1000))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: daemon.stop())
    on_terminal = sys.stdout.isatty()
    signal.signal(
        signal.SIGHUP,
        lambda *_: daemon.call_soon(partial(_on_hangup, daemon, chosen, sources, on_terminal)),
    )
    failed = False
    try:
        publisher, mqtt = _add_outputs(daemon, config, sources)
        notice = notice or (
            f"{'waiting for a subscriber' if wait_for_subscriber else 'publishing'} on "
            f"{publisher.endpoint}"
        )
        # A replay could be over before its broker answers.
        broker_deadline = time.monotonic() + (0 if live else _BROKER_WAIT_S)

        def may_begin() -> bool:
            broker_ready = mqtt is None or mqtt.connected or time.monotonic() >= broker_deadline
            return broker_ready and (publisher.subscribed.is_set() or not wait_for_subscriber)

        if not on_terminal:
            log.info("%s", notice)
            daemon.add_output(Printer(daemon.stop))
        with (
            _own_dashboard(daemon, notice, recap=not live)
            if on_terminal
            else contextlib.nullcontext()
        ):
            daemon.run(may_begin)
    except StreamsedError as error:
        daemon.close_outputs()
        if not daemon.lingers:
            raise
        log.error("%s", error)
        failed = True
    code = int(failed or bool(daemon.failed_sources))
    if daemon.lingers or PORTAUDIO.hangs:  # their clean-up at exit would hang
        os._exit(code)
    raise typer.Exit(code)


def _add_outputs(
    daemon: Daemon, config: Config, sources: Sequence[NamedSource]
) -> tuple[Publisher, Mqtt | None]:
    live = sources[0].source.live
    publisher = Publisher(config.zeromq)
    daemon.add_output(publisher)
    if config.metrics.port and live:
        daemon.add_output(
            Metrics(config.metrics.host, config.metrics.port, daemon.dropped_messages)
        )
    mqtt = None
    if config.mqtt.url:
        node = config.mqtt.node or default_node(config.zeromq.bind)
        # A replay is a device of its own, so that it sets off no real automation.
        settings = msgspec.structs.replace(config.mqtt, node=node if live else f"{node}_replay")
        mqtt = Mqtt(settings, [named.name for named in sources], live)
        daemon.add_output(mqtt)
    if config.history.enabled and live:
        daemon.add_output(History(config.history, daemon.run_id))
    if config.clips.enabled and live:
        daemon.add_output(Clips(config.clips))
    return publisher, mqtt


def _on_hangup(
    daemon: Daemon, chosen: Chosen, sources: Sequence[NamedSource], on_terminal: bool
) -> None:
    if on_terminal and not sys.stdout.isatty():  # the window was closed
        daemon.stop()
        return
    if chosen.path is None:
        log.warning("there is nothing to reload; start with --config FILE")
        return
    try:
        config = read_config(chosen.path, sections=())
        rulebooks = {
            name: chosen.rulebook(name, config)
            for name in (*config.sources, *(named.name for named in sources))
        }
    except StreamsedError as error:
        log.error("the old rules stay: %s", error)
        return
    daemon.set_rules(rulebooks)
    log.info("reloaded the rules from %s; other settings need a restart", chosen.path)


@contextlib.contextmanager
def _own_dashboard(daemon: Daemon, notice: str, recap: bool) -> Iterator[None]:
    """It has a socket to itself, so it needs no key and is not the awaited subscriber."""
    from streamsed.dashboard.screen import TOPICS, show
    from streamsed.dashboard.state import DashboardState
    from streamsed.outputs.subscriber import Subscriber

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
    if recap:  # the screen vanishes when a recording ends
        for event in reversed(state.recent):
            print(
                f"{event.source}  {event.onset:7.2f} to {event.offset:7.2f} s  "
                f"{event.label} ({event.score:.2f})",
                flush=True,
            )
