"""`streamsed check`: trying each part of a configuration for real."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import tzinfo
from functools import partial
from typing import NamedTuple

import numpy as np

from streamsed.alerts.notices import Notice, new_id
from streamsed.alerts.senders import open_sender
from streamsed.audio.conditioning import level_dbfs
from streamsed.audio.dead_input import DeadInputDetector
from streamsed.audio.sources.base import record
from streamsed.audio.sources.choice import open_source
from streamsed.config.schema import AlertSettings, MqttSettings, SourceSettings
from streamsed.daemon.assembly import check_alert
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import StreamsedError
from streamsed.messages import Onset, iso_time
from streamsed.outputs.mqtt.connection import MqttConnection
from streamsed.plumbing.http import HttpTarget

_LISTENING_S = 3
_BROKER_TIMEOUT_S = 10


class Outcome(NamedTuple):
    part: str
    works: bool
    detail: str


def try_everything(
    settings: LayeredSettings, sources: Mapping[str, SourceSettings]
) -> Iterator[Outcome]:
    config = settings.config
    trials = {f"source {name}": partial(_try_source, name, own) for name, own in sources.items()}
    if config.mqtt.url:
        trials["MQTT broker"] = partial(_try_broker, config.mqtt)
    for name in config.alerts:
        trials[f"alert {name}"] = partial(_try_alert, name, settings, list(sources))
    deaf = False
    with ThreadPoolExecutor(16) as pool:
        for outcome in pool.map(_outcome, trials, trials.values()):
            deaf |= outcome.part.startswith("source") and not outcome.works
            yield outcome
    if config.heartbeat.url is not None:
        yield _outcome("heartbeat", partial(_try_heartbeat, config.heartbeat.url, deaf))


def _outcome(part: str, trial: Callable[[], str]) -> Outcome:
    try:
        return Outcome(part, True, trial())
    except StreamsedError as error:
        return Outcome(part, False, str(error))


def _try_source(name: str, settings: SourceSettings) -> str:
    if settings.input.strip() == "-":
        return "not tried, since it is standard input"
    samples = np.concatenate(list(record(open_source(name, settings).source, _LISTENING_S)))
    if settings.silence_s and (fault := DeadInputDetector(_LISTENING_S - 0.5).push(samples)):
        raise StreamsedError(fault)
    return f"heard {_LISTENING_S} s at {level_dbfs(samples):.0f} dBFS"


def _try_broker(settings: MqttSettings) -> str:
    """Without a will or a message, which would disturb a daemon that is running."""
    problems: list[str] = []
    connection = MqttConnection(settings, problems.append)
    connection.start()
    deadline = time.monotonic() + _BROKER_TIMEOUT_S
    while not (connection.connected or problems) and time.monotonic() < deadline:
        time.sleep(0.02)
    connected = connection.connected
    connection.close()
    if not connected:
        raise StreamsedError(problems[0] if problems else "it does not answer; check its address")
    return f"connected to {connection.address}"


def _try_alert(name: str, settings: LayeredSettings, sources: list[str]) -> str:
    check_alert(name, settings, sources)
    alert, traits = settings.config.alerts[name], settings.model.spec.traits
    # As loud as the loudest that it will send, so that Do Not Disturb is tried too.
    urgent = any(traits[label].urgent for label in alert.labels or traits if label in traits)
    send_test(name, alert, settings.config.zone, urgent)
    return "a test was taken" + (
        ", as urgent; see that it got through Do Not Disturb" if urgent and alert.notify else ""
    )


def send_test(name: str, alert: AlertSettings, zone: tzinfo | None, urgent: bool) -> None:
    now = time.time()
    onset = Onset(
        source="streamsed check",
        run=new_id(),
        seq=0,
        time=iso_time(now),
        id=new_id(),
        label="test",
        onset=0.0,
        onset_time=iso_time(now),
        detected_at=0.0,
        score=1.0,
    )
    open_sender(name, alert, zone)(Notice(onset, onset.id, now, now), urgent)


def _try_heartbeat(url: str, deaf: bool) -> str:
    if deaf:
        raise StreamsedError("not sent, since it would say that every source is listening")
    HttpTarget("heartbeat.url", url).request()
    return "one was taken"
