"""`streamsed check`: trying each part of a configuration for real."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from streamsed.alerts import clock
from streamsed.alerts.drills import imagined_onset
from streamsed.alerts.matching import check_sources, resolve_alert, unheard_labels
from streamsed.alerts.notices import Notice, new_id
from streamsed.alerts.senders.base import Sender
from streamsed.alerts.senders.choice import open_senders
from streamsed.alerts.senders.programs import call
from streamsed.alerts.wording import Context, letter_of
from streamsed.audio.conditioning import level_dbfs
from streamsed.audio.dead_input import DeadInputDetector
from streamsed.audio.sources import browser
from streamsed.audio.sources.base import record
from streamsed.audio.sources.choice import open_source
from streamsed.config.schema import AlertSettings, MqttSettings, SourceSettings
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import StreamsedError
from streamsed.messages import Incident, Onset
from streamsed.outputs.mqtt.connection import MqttConnection, default_node
from streamsed.outputs.mqtt.topics import device_prefix, slug
from streamsed.plumbing.http import check_http_url

_LISTENING_S = 3
_BROKER_TIMEOUT_S, _ECHO_TIMEOUT_S = 10, 4


class Outcome(NamedTuple):
    part: str
    works: bool
    detail: str


def try_everything(settings: LayeredSettings) -> Iterator[Outcome]:
    config, sources = settings.config, settings.sources
    trials = {f"source {name}": partial(_try_source, name, own) for name, own in sources.items()}
    if config.mqtt.url:
        trials["MQTT broker"] = partial(
            _try_broker, config.mqtt, config.mqtt.node or default_node(config.zeromq.bind)
        )
    for name in config.alerts:
        trials[f"alert {name}"] = partial(_try_alert, name, settings, list(sources))
    failed = False
    with ThreadPoolExecutor(16) as pool:
        for outcome in pool.map(_outcome, trials, trials.values()):
            failed |= not outcome.works
            yield outcome
    if config.heartbeat.url is not None:
        yield _outcome("heartbeat", partial(_try_heartbeat, config.heartbeat.url, failed))


def _outcome(part: str, trial: Callable[[], str]) -> Outcome:
    try:
        return Outcome(part, True, trial())
    except StreamsedError as error:
        return Outcome(part, False, str(error))


def _try_source(name: str, settings: SourceSettings) -> str:
    if settings.input.strip() == "-":
        return "not tried, since it is standard input"
    if settings.input.strip() == browser.INPUT:
        return "not tried, since a phone sends only to a running daemon"
    samples = np.concatenate(list(record(open_source(name, settings).source, _LISTENING_S)))
    if settings.silence_s and (fault := DeadInputDetector(_LISTENING_S - 0.5).push(samples)):
        raise StreamsedError(fault)
    return f"heard {_LISTENING_S} s at {level_dbfs(samples):.0f} dBFS"


def _try_broker(settings: MqttSettings, node: str) -> str:
    """A broker may admit a client and drop all that it publishes, so a message must come back."""
    problems: list[str] = []
    connection, token = MqttConnection(settings, problems.append), new_id()
    # Neither is retained, and neither means anything to Home Assistant or a running daemon.
    topics = {
        f"{settings.topic_prefix}/{slug(node)}/check",
        f"{settings.discovery_prefix}/sensor/{device_prefix(node)}check/check",
    }
    connection.start(subscriptions=list(topics))
    deadline = time.monotonic() + _BROKER_TIMEOUT_S
    while topics and not problems and time.monotonic() < deadline:
        if connection.connected:
            deadline = min(deadline, time.monotonic() + _ECHO_TIMEOUT_S)
        for topic in topics:
            connection.publish(topic, token)
        time.sleep(0.2)
        topics -= {news.topic for news in connection.news.copy() if news}
    connected = connection.connected
    connection.close()
    if not connected:
        cause = problems[0] if problems else "it does not answer; check its address"
        raise StreamsedError(f"at {connection.address}, {cause}")
    if topics:
        prefixes = " and ".join(sorted(f"{topic.partition('/')[0]}/#" for topic in topics))
        raise StreamsedError(f"it drops what we publish; let this user read and write {prefixes}")
    return f"{connection.address} passed a message on"


def _try_alert(name: str, settings: LayeredSettings, sources: list[str]) -> str:
    alert = resolve_alert(name, settings.config.alerts[name], settings)
    check_sources(alert, settings, sources)
    if not alert.settings.enabled:
        return "not tried, since it is paused"
    unheard = unheard_labels(alert, {source: settings.rulebook(source) for source in sources})
    # As loud as the loudest that it will send, so that Do Not Disturb is tried too.
    urgent = any(label in alert.labels for label in settings.model.spec.urgent)
    notes = ["a test was taken"]
    if urgent and alert.settings.notify:
        notes = ["a test was taken, as urgent; see that it got through Do Not Disturb"]
    senders = send_test(name, alert.settings, settings.config.name, urgent)
    try:
        for sender in senders if urgent else ():
            sender.try_replies()
    except StreamsedError as error:
        alerts = settings.config.alerts.values()
        if any(each.until_acknowledged or each.unacknowledged_after_s for each in alerts):
            raise
        notes.append(str(error))
    if unheard:
        notes.append(f"none of its sources listens for {', '.join(unheard)}")
    return "; ".join(notes)


def send_test(name: str, alert: AlertSettings, home: str, urgent: bool) -> list[Sender]:
    """To each recipient, in the form that the alert sends. `home` is the daemon's name."""
    now, source = clock.now(), "streamsed check"
    onset = imagined_onset("test", source, now)
    message: Onset | Incident = onset
    if alert.sends_incidents:
        message = Incident(
            **{
                name: getattr(onset, name)
                for name in ("source", "run", "seq", "time", "onset_time")
            },
            id=new_id(),
            state="sounding",
            label=onset.label,
            labels=[onset.label],
            sources=[source],
            site="home",
            urgent=urgent,
            event=onset.id,
            sounding=True,
            cut_off=False,
            acknowledged_by=None,
            snoozed=False,
        )
    notice = Notice("test", message, message.id, now.steady_s, now.unix_s, urgent)
    senders = open_senders(name, alert)
    for sender in senders:
        sender.send(letter_of(notice, 0, now.unix_s, None, Context(name=home)))
    return senders


def _try_heartbeat(url: str, others_failed: bool) -> str:
    if others_failed:
        raise StreamsedError("not sent, since it would say that all is well")
    call(check_http_url("heartbeat.url", url))
    return "one was taken"
