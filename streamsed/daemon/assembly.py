"""Giving a daemon the outputs that its configuration asks for."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from streamsed.alerts.settings import AlertSettings
from streamsed.daemon.daemon import Daemon
from streamsed.daemon.settings import LayeredSettings
from streamsed.daemon.switches import Switches
from streamsed.detection.model import LOUD, Traits
from streamsed.errors import UsageError, unknown_name
from streamsed.history.database import data_folder
from streamsed.outputs.clips import Clips
from streamsed.outputs.history import History
from streamsed.outputs.home_assistant import slug
from streamsed.outputs.metrics import Metrics
from streamsed.outputs.mqtt import Mqtt
from streamsed.outputs.mqtt_connection import default_node
from streamsed.outputs.publisher import Publisher

log = logging.getLogger(__name__)

_BROKER_WAIT_S = 3


class Assembled(NamedTuple):
    endpoint: str
    may_begin: Callable[[], bool]  # whether those who must hear the first event are there


def add_outputs(daemon: Daemon, wait_for_subscriber: bool) -> Assembled:
    """A replay stores nothing, and serves no metrics."""
    settings, live = daemon.settings, daemon.live
    config = settings.config
    # Bound before the history is touched, so that a second daemon's failure leaves no trace.
    publisher = Publisher(config.zeromq, journal=daemon.journal)
    try:
        if config.history.enabled and live:
            marks = [
                *daemon.source_names,
                *([str(settings.path.resolve())] if settings.path else []),
            ]
            daemon.add_output(History(config.history, daemon.journal, marks))
    finally:
        daemon.add_output(publisher)
    if config.alerts:
        _add_alerts(daemon)
    if config.heartbeat.url is not None and live:
        from streamsed.alerts.heartbeat import Heartbeat

        daemon.add_output(
            Heartbeat(config.heartbeat.url, config.heartbeat.interval_s, daemon.source_names)
        )
    if config.metrics.port and live:
        daemon.add_output(
            Metrics(config.metrics.host, config.metrics.port, daemon.dropped_messages)
        )
    mqtt = _add_mqtt(daemon) if config.mqtt.url else None
    if config.clips.enabled and live:
        daemon.add_output(Clips(config.clips))
    # A replay could be over before its broker answers.
    broker_deadline = time.monotonic() + (0 if live else _BROKER_WAIT_S)

    def may_begin() -> bool:
        broker_ready = mqtt is None or mqtt.connected or time.monotonic() >= broker_deadline
        return broker_ready and (publisher.subscribed.is_set() or not wait_for_subscriber)

    return Assembled(publisher.endpoint, may_begin)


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
    mqtt = Mqtt(settings, daemon.source_names, traits, daemon.journal, switches, daemon.live)
    daemon.add_output(mqtt)
    return mqtt


def _add_alerts(daemon: Daemon) -> None:
    from streamsed.alerts.alert import Alert
    from streamsed.alerts.senders import open_sender

    settings, zone = daemon.settings, daemon.settings.config.zone
    urgent = [label for label, traits in settings.model.spec.traits.items() if traits.urgent]
    for name, alert in settings.config.alerts.items():
        if daemon.live:
            check_alert(name, settings, daemon.source_names)
        else:  # its sources are files
            alert = msgspec.structs.replace(alert, sources=None)
        labels, sender = _labels_of(alert, settings), open_sender(name, alert, zone)
        daemon.add_output(Alert(name, alert, sender, daemon.journal, labels, urgent, zone))


def check_alert(name: str, settings: LayeredSettings, sources: Sequence[str]) -> None:
    """A filter that can match nothing would lose alerts without a word."""
    alert = settings.config.alerts[name]
    for source in alert.sources or ():
        if source not in (known := {*sources, *settings.config.sources}):
            raise UsageError(f"alerts.{name}: {unknown_name('source', source, known)}")
    heard = {
        label
        for source in sources
        if alert.sources is None or source in alert.sources
        for label in settings.rulebook(source).rules
    }
    if unheard := sorted({*(alert.labels or ())} - heard):
        log.warning("alert %s: none of its sources listens for %s", name, ", ".join(unheard))


def _labels_of(alert: AlertSettings, settings: LayeredSettings) -> set[str]:
    """A person is told of speech and music only on request."""
    if alert.labels is not None:
        return set(alert.labels)
    traits, named = settings.model.spec.traits | {LOUD: Traits()}, settings.named_labels()
    return {
        label
        for label, own in traits.items()
        if alert.notify is None or not own.everyday or label in named
    }
