"""Making a daemon, with the alerts and the outputs that its configuration asks for."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamsed.alerts import clock
from streamsed.alerts.engine import Engine, State
from streamsed.alerts.heartbeat import Heartbeat
from streamsed.alerts.matching import open_recipients, resolve_alert, unheard_labels
from streamsed.alerts.migrations import from_the_history
from streamsed.alerts.service import Alerts
from streamsed.alerts.storage import Saver, catch_up, read_state, state_file
from streamsed.alerts.wording import PageUrls
from streamsed.audio.sources.choice import NamedSource
from streamsed.config.paths import data_folder
from streamsed.daemon.daemon import Daemon
from streamsed.daemon.switches import Switches
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import UsageError
from streamsed.outputs.dispatch import Dispatcher
from streamsed.outputs.metrics import Metrics
from streamsed.outputs.mqtt.connection import default_node
from streamsed.outputs.mqtt.output import Mqtt
from streamsed.outputs.mqtt.topics import slug
from streamsed.outputs.zeromq.publisher import Publisher
from streamsed.store.clips import Clips
from streamsed.store.history import History
from streamsed.store.identity import Identity
from streamsed.teaching.background import Learning

log = logging.getLogger(__name__)

_BROKER_WAIT_S = 3


class Assembled(NamedTuple):
    daemon: Daemon
    identity: Identity | None  # held for as long as the daemon lives
    endpoint: str
    may_begin: Callable[[], bool]  # whether those who must hear the first event are there
    clips: Clips | None
    learning: Learning | None


def assemble(
    settings: LayeredSettings,
    sources: Sequence[NamedSource],
    dispatcher: Dispatcher,
    wait_for_subscriber: bool,
    urls: PageUrls,
    source_arguments: Sequence[str] = (),
) -> Assembled:
    """A replay stores only what its page needs, and has no metrics.

    `source_arguments` name the sources that were given on the command line.
    """
    config, names = settings.config, [named.name for named in sources]
    live = all(named.source.live for named in sources)
    # Bound before the history is touched, so that a second daemon's failure leaves no trace.
    publisher = Publisher(config.zeromq, journal=dispatcher.journal)
    try:
        identity = _add_history(settings, names, dispatcher, source_arguments) if live else None
    finally:
        dispatcher.add(publisher)
    alerts = open_alerts(settings, names, dispatcher, urls, identity)
    daemon = Daemon(settings, sources, alerts, dispatcher)
    if live:
        _warn_of_high_thresholds(daemon)
        _warn_of_unheard_labels(daemon)
    if config.heartbeat.url is not None and live:
        daemon.add_output(Heartbeat(config.heartbeat.url, config.heartbeat.interval_s))
    if config.metrics.port and live:
        daemon.add_output(
            Metrics(config.metrics.host, config.metrics.port, daemon.dropped_messages)
        )
    mqtt = _add_mqtt(daemon) if config.mqtt.url else None
    clips = learning = None
    has_page = config.web.bind is not None
    if (config.clips.enabled and live) or has_page:
        daemon.add_output(clips := Clips(config.clips, has_page))
    if live or has_page:
        learning = Learning(settings.learnt, daemon.control.set_model, settings.config.timezone)
        daemon.add_output(learning)
    # A replay could be over before its broker answers.
    broker_deadline = time.monotonic() + (0 if live else _BROKER_WAIT_S)

    def may_begin() -> bool:
        broker_ready = mqtt is None or mqtt.connected or time.monotonic() >= broker_deadline
        return broker_ready and (publisher.subscribed.is_set() or not wait_for_subscriber)

    return Assembled(daemon, identity, publisher.endpoint, may_begin, clips, learning)


def _add_history(
    settings: LayeredSettings,
    sources: Sequence[str],
    dispatcher: Dispatcher,
    source_arguments: Sequence[str],
) -> Identity:
    """A daemon is known by its command line: the file, the sources' names, and any --notify."""
    config = settings.config
    paths = [str(settings.path.resolve())] if settings.path else []
    flagged = [alert.notify for name, alert in config.alerts.items() if name.startswith("--")]
    identity = Identity(config.history.file.parent, [paths, sorted(source_arguments), flagged])
    if config.history.enabled:
        in_revision_2 = json.dumps(sorted([*sources, *paths]))
        dispatcher.add(History(config.history, dispatcher.journal, identity, [in_revision_2]))
    return identity


def _warn_of_high_thresholds(daemon: Daemon) -> None:
    """A threshold that suited an earlier model can leave this one all but deaf."""
    for label in daemon.settings.model.spec.labels:
        books = daemon.control.rulebooks.values()
        on = max(
            (book.rules[label.name].on for book in books if label.name in book.rules), default=0
        )
        if on > label.rules["low"].on:
            log.warning(
                "rules.%s.on is %g, so it may be missed; this model's low sensitivity has %g",
                label.name,
                on,
                label.rules["low"].on,
            )


def _add_mqtt(daemon: Daemon) -> Mqtt:
    config = daemon.settings.config
    node = config.mqtt.node or default_node(config.zeromq.bind)
    # A replay is a device of its own, so that it sets off no real automation.
    settings = msgspec.structs.replace(config.mqtt, node=node if daemon.live else f"{node}_replay")
    switches = None
    if settings.control and daemon.live:
        switches = Switches(data_folder() / f"switches-{slug(node)}.json", daemon.control)
    named = daemon.settings.named_labels()
    traits = {
        label: msgspec.structs.replace(own, prominent=own.prominent or label in named)
        for label, own in daemon.settings.model.spec.traits.items()
    }
    mqtt = Mqtt(
        settings,
        daemon.source_names,
        traits,
        daemon.journal,
        switches,
        daemon.alerts.acknowledge,
        daemon.live,
    )
    daemon.add_output(mqtt)
    return mqtt


def open_alerts(
    settings: LayeredSettings,
    sources: Sequence[str],
    dispatcher: Dispatcher,
    urls: PageUrls,
    identity: Identity | None = None,
) -> Alerts:
    """Incidents are followed even if no alert is configured. Only a live daemon has an identity."""
    spec, journal = settings.model.spec, dispatcher.journal
    recipients = open_recipients(settings, sources if identity else None)
    sites = {source: settings.site(source) for source in sources}
    state, saver = State(), None
    if identity:
        state, saver = read_state(identity, sites), Saver(state_file(identity))
        # Without a file it is "/", which no rename can take away.
        state.config_file = str((settings.path or Path("/")).resolve())
        for alert, _ in recipients:
            from_the_history(state, journal, alert, spec.urgent)
    engine = Engine(journal.run, sites, spec, recipients, state, clock.now())
    catch_up(engine, state, journal)
    return Alerts(engine, dispatcher.put, dispatcher.lock, urls, saver)


def _warn_of_unheard_labels(daemon: Daemon) -> None:
    """An alert that can match nothing is a problem, and no reason to leave the others unsent."""
    for name, own in daemon.settings.config.alerts.items():
        try:
            alert = resolve_alert(name, own, daemon.settings)
            if unheard := unheard_labels(alert, daemon.control.rulebooks):
                log.warning(
                    "alert %s: none of its sources listens for %s", name, ", ".join(unheard)
                )
        except UsageError as error:
            log.error("%s", error)
