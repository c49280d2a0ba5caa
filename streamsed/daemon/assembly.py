"""Giving a daemon the outputs that its configuration asks for."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from streamsed.alerts import clock
from streamsed.alerts.engine import Engine, Recipient, State
from streamsed.alerts.health_news import Problem
from streamsed.alerts.heartbeat import Heartbeat
from streamsed.alerts.matching import check_sources, resolve_alert, unheard_labels
from streamsed.alerts.output import Alerts
from streamsed.alerts.planning import Alert
from streamsed.alerts.senders.choice import open_senders
from streamsed.alerts.storage import Saver, catch_up, migrate, read_state
from streamsed.alerts.wording import PageUrls
from streamsed.config.paths import data_folder
from streamsed.daemon.daemon import Daemon
from streamsed.daemon.switches import Switches
from streamsed.errors import UsageError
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
    endpoint: str
    may_begin: Callable[[], bool]  # whether those who must hear the first event are there
    clips: Clips | None
    learning: Learning | None


def add_outputs(
    daemon: Daemon, wait_for_subscriber: bool, urls: PageUrls, source_arguments: Sequence[str] = ()
) -> Assembled:
    """A replay stores only what its page needs, and has no metrics.

    `source_arguments` name the sources that were given on the command line.
    """
    settings, live = daemon.settings, daemon.live
    config = settings.config
    # Bound before the history is touched, so that a second daemon's failure leaves no trace.
    publisher = Publisher(config.zeromq, journal=daemon.journal)
    try:
        identity = _add_history(daemon, source_arguments) if live else None
    finally:
        daemon.add_output(publisher)
    if live:
        _warn_of_high_thresholds(daemon)
    _add_alerts(daemon, identity, urls)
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
        daemon.add_output(learning := Learning(settings.learnt, daemon.control.set_model))
    # A replay could be over before its broker answers.
    broker_deadline = time.monotonic() + (0 if live else _BROKER_WAIT_S)

    def may_begin() -> bool:
        broker_ready = mqtt is None or mqtt.connected or time.monotonic() >= broker_deadline
        return broker_ready and (publisher.subscribed.is_set() or not wait_for_subscriber)

    return Assembled(publisher.endpoint, may_begin, clips, learning)


def _add_history(daemon: Daemon, source_arguments: Sequence[str]) -> Identity:
    """A daemon is known by its command line: the file, the sources' names, and any --notify."""
    settings, config = daemon.settings, daemon.settings.config
    paths = [str(settings.path.resolve())] if settings.path else []
    flagged = [alert.notify for name, alert in config.alerts.items() if name.startswith("--")]
    daemon.identity = identity = Identity(
        config.history.file.parent, [paths, sorted(source_arguments), flagged]
    )
    if config.history.enabled:
        in_revision_2 = json.dumps(sorted([*daemon.source_names, *paths]))
        daemon.add_output(History(config.history, daemon.journal, identity, [in_revision_2]))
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
    assert daemon.control.alerts
    mqtt = Mqtt(
        settings,
        daemon.source_names,
        traits,
        daemon.journal,
        switches,
        daemon.control.alerts.acknowledge,
        daemon.live,
    )
    daemon.add_output(mqtt)
    return mqtt


def _add_alerts(daemon: Daemon, identity: Identity | None, urls: PageUrls) -> None:
    """Incidents are followed even if no alert is configured."""
    settings, urgent = daemon.settings, daemon.settings.model.spec.urgent
    alerts = []
    for name, own in settings.config.alerts.items():
        if not daemon.live:  # its sources are files
            own = msgspec.structs.replace(own, sources=None)
        alerts.append(alert := resolve_alert(name, own, settings))
        if daemon.live:
            _check(alert, daemon)
    senders = [(a, sender) for a in alerts for sender in open_senders(a.name, a.settings)]
    state, saver = State(), None
    if identity:
        path = identity.folder / f"alerts-{identity.name}.json"
        state, saver = read_state(path), Saver(path)
        for alert in alerts:
            migrate(state, daemon.journal, alert, urgent)
    engine = Engine(
        daemon.journal.run,
        {source: settings.site(source) for source in daemon.source_names},
        urgent,
        [Recipient(alert, each.name, each.deadline_s + 2, each.quota) for alert, each in senders],
        state,
        clock.now(),
    )
    catch_up(engine, state, daemon.journal)
    everyday = {label for label, traits in settings.model.spec.traits.items() if traits.everyday}
    output = Alerts(engine, senders, lambda: daemon.problems, daemon.publish, urls, saver, everyday)
    output.titles, daemon.control.alerts = settings.model.spec.titles, output
    daemon.add_output(output)


def _check(alert: Alert, daemon: Daemon) -> None:
    """One that can match nothing is a problem, and no reason to leave the others unsent."""
    check_sources(alert, daemon.settings, daemon.source_names)
    try:
        if unheard := unheard_labels(alert, daemon.settings, daemon.source_names):
            log.warning(
                "alert %s: none of its sources listens for %s", alert.name, ", ".join(unheard)
            )
    except UsageError as error:
        log.error("%s", error)
        sentence = f"Alert {alert.name} can never be sent: no source listens for its labels."
        daemon.health.lasting.append(Problem(f"unmatched {alert.name}", sentence, 0.0))
