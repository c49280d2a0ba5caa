"""Making a daemon: its identity, its alerts, and the outputs that it keeps from start to end."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamsed.alerts import clock
from streamsed.alerts.engine import Engine, State
from streamsed.alerts.matching import (
    context_of,
    open_recipients,
    resolve_alert,
    unheard_labels,
)
from streamsed.alerts.migrations import from_the_history
from streamsed.alerts.service import Alerts
from streamsed.alerts.storage import Saver, catch_up, read_state
from streamsed.alerts.wording import PageUrls
from streamsed.audio.sources.choice import NamedSource
from streamsed.daemon.daemon import Daemon
from streamsed.daemon.outputs import node_of
from streamsed.daemon.switches import take_over_switches
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import UsageError
from streamsed.outputs.dispatch import Dispatcher
from streamsed.outputs.mqtt.output import Mqtt
from streamsed.outputs.zeromq.publisher import Publisher
from streamsed.store.history import History
from streamsed.store.identity import Identity
from streamsed.teaching.background import Learning

log = logging.getLogger(__name__)

_BROKER_WAIT_S = 3


class Assembled(NamedTuple):
    daemon: Daemon
    endpoint: str
    may_begin: Callable[[], bool]  # whether those who must hear the first event are there
    learning: Learning | None


def identify(settings: LayeredSettings) -> Identity:
    """Of a live daemon. Refuses a second one with the same configuration."""
    sources = sorted(settings.sources)
    command_line = sources if settings.flags.sources else [], [*(settings.flags.notify or ())]
    identity = Identity(settings.config.name, settings.path, sources, command_line)
    if settings.config.mqtt.url:
        take_over_switches(identity, node_of(settings, identity))
    return identity


def assemble(
    settings: LayeredSettings,
    recordings: Sequence[NamedSource],
    identity: Identity | None,
    dispatcher: Dispatcher,
    wait_for_subscriber: bool,
    urls: PageUrls,
) -> Assembled:
    """A live daemon has an identity, and a replay has recordings."""
    config, names = settings.config, [*(named.name for named in recordings), *settings.sources]
    # Bound before the history is touched, so that a second daemon's failure leaves no trace.
    publisher = Publisher(config.zeromq, journal=dispatcher.journal)
    try:
        if identity and config.history.enabled:
            paths = [str(settings.path.resolve())] if settings.path else []
            in_revision_2 = json.dumps(sorted([*names, *paths]))
            feed_names = [identity.record.id, in_revision_2]
            dispatcher.add(History(config.history, dispatcher.journal, feed_names))
    finally:
        dispatcher.add(publisher)
    if identity:
        identity.note(endpoint=publisher.endpoint)
        record = identity.record
        settings = replace(settings, switches=record.switches, keeps_clips=record.keeps_clips)
    alerts = open_alerts(settings, names, dispatcher, urls, identity)
    daemon, learning = Daemon(settings, recordings, alerts, dispatcher, identity), None
    if identity:
        publisher.drills = alerts
        _warn_of_high_thresholds(daemon)
        _warn_of_unheard_labels(daemon)
    if identity or config.web.bind is not None:
        learning = Learning(
            settings.learnt, daemon.use_model, lambda: daemon.settings.config.timezone
        )
        daemon.add_chore(learning)
    # A replay could be over before its broker answers.
    broker_deadline = time.monotonic() + (0 if identity else _BROKER_WAIT_S)

    def may_begin() -> bool:
        mqtt = daemon.outputs.get(Mqtt.name)
        awaits_broker = isinstance(mqtt, Mqtt) and not mqtt.connected
        if awaits_broker and time.monotonic() < broker_deadline:
            return False
        return publisher.subscribed.is_set() or not wait_for_subscriber

    return Assembled(daemon, publisher.endpoint, may_begin, learning)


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
        earlier = settings.config.history.file.with_name(f"alerts-{identity.record.id}.json")
        path = identity.take_over(earlier, "alerts.json")
        state, saver = read_state(path, sites), Saver(path)
        for alert, _ in recipients:
            from_the_history(state, journal, alert, spec.urgent)
    engine = Engine(journal.run, sites, spec, recipients, state, clock.now())
    catch_up(engine, state, journal)
    return Alerts(engine, dispatcher.put, dispatcher.lock, context_of(settings, urls), saver)


def _warn_of_high_thresholds(daemon: Daemon) -> None:
    """A threshold that suited an earlier model can leave this one all but deaf."""
    for label in daemon.settings.model.spec.labels:
        books = daemon.rulebooks.values()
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


def _warn_of_unheard_labels(daemon: Daemon) -> None:
    """An alert that can match nothing is a problem, and no reason to leave the others unsent."""
    for name, own in daemon.settings.config.alerts.items():
        try:
            alert = resolve_alert(name, own, daemon.settings)
            if own.enabled and (unheard := unheard_labels(alert, daemon.rulebooks)):
                log.warning(
                    "alert %s: none of its sources listens for %s", name, ", ".join(unheard)
                )
        except UsageError as error:
            log.error("%s", error)
