"""Giving a daemon the outputs that its configuration asks for."""

import logging
import time
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import msgspec

from streamsed.config.paths import data_folder
from streamsed.config.schema import AlertSettings
from streamsed.daemon.daemon import Daemon
from streamsed.daemon.switches import Switches
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import UsageError, unknown_name
from streamsed.outputs.metrics import Metrics
from streamsed.outputs.mqtt.connection import default_node
from streamsed.outputs.mqtt.output import Mqtt
from streamsed.outputs.mqtt.topics import slug
from streamsed.outputs.zeromq.publisher import Publisher
from streamsed.store.clips import Clips
from streamsed.store.history import History
from streamsed.teaching.background import Learning

log = logging.getLogger(__name__)

_BROKER_WAIT_S = 3


class Assembled(NamedTuple):
    endpoint: str
    may_begin: Callable[[], bool]  # whether those who must hear the first event are there
    clips: Clips | None
    learning: Learning | None


def add_outputs(
    daemon: Daemon, wait_for_subscriber: bool, page_url: str | None = None
) -> Assembled:
    """A replay stores only what its page needs, and has no metrics. Alerts link to `page_url`."""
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
    if live:
        _warn_of_high_thresholds(daemon)
    if config.alerts:
        _add_alerts(daemon, page_url)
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
    clips = learning = None
    has_page = config.web.bind is not None
    if (config.clips.enabled and live) or has_page:
        daemon.add_output(clips := Clips(config.clips, has_page))
    if live or has_page:
        daemon.add_output(learning := Learning(settings.learnt, daemon.control))
    # A replay could be over before its broker answers.
    broker_deadline = time.monotonic() + (0 if live else _BROKER_WAIT_S)

    def may_begin() -> bool:
        broker_ready = mqtt is None or mqtt.connected or time.monotonic() >= broker_deadline
        return broker_ready and (publisher.subscribed.is_set() or not wait_for_subscriber)

    return Assembled(publisher.endpoint, may_begin, clips, learning)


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
    mqtt = Mqtt(settings, daemon.source_names, traits, daemon.journal, switches, daemon.live)
    daemon.add_output(mqtt)
    return mqtt


def _add_alerts(daemon: Daemon, page_url: str | None) -> None:
    from streamsed.alerts.alert import Alert
    from streamsed.alerts.senders import open_sender

    settings, zone = daemon.settings, daemon.settings.config.zone
    urgent = [label for label, traits in settings.model.spec.traits.items() if traits.urgent]
    for name, alert in settings.config.alerts.items():
        if daemon.live:
            check_alert(name, settings, daemon.source_names)
        else:  # its sources are files
            alert = msgspec.structs.replace(alert, sources=None)
        labels, sender = _labels_of(alert, settings), open_sender(name, alert, zone, page_url)
        daemon.add_output(
            Alert(
                name,
                alert,
                sender,
                daemon.journal,
                labels,
                urgent,
                zone,
                daemon.control.acknowledged,
            )
        )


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


class _AllBut:
    """Also the labels that are yet to be learnt."""

    def __init__(self, unwanted: Container[object]) -> None:
        self._unwanted = unwanted

    def __contains__(self, label: object) -> bool:
        return label not in self._unwanted


def _labels_of(alert: AlertSettings, settings: LayeredSettings) -> Container[str]:
    """A person is told of speech and music only on request."""
    if alert.labels is not None:
        return alert.labels
    everyday = {label for label, traits in settings.model.spec.traits.items() if traits.everyday}
    return _AllBut(everyday - settings.named_labels() if alert.notify else ())
