"""Giving a daemon the outputs that its configuration asks for."""

import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from streamsed.daemon.daemon import Daemon
from streamsed.outputs.clips import Clips
from streamsed.outputs.history import History
from streamsed.outputs.metrics import Metrics
from streamsed.outputs.mqtt import Mqtt, default_node
from streamsed.outputs.publisher import Publisher

_BROKER_WAIT_S = 3


class Assembled(NamedTuple):
    endpoint: str
    may_begin: Callable[[], bool]  # whether those who must hear the first event are there


def add_outputs(daemon: Daemon, wait_for_subscriber: bool) -> Assembled:
    """A replay stores nothing, and serves no metrics."""
    config, live = daemon.settings.config, daemon.live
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
        mqtt = Mqtt(settings, daemon.source_names, daemon.settings.model.spec.traits, live)
        daemon.add_output(mqtt)
    if config.history.enabled and live:
        daemon.add_output(History(config.history, daemon.run_id))
    if config.clips.enabled and live:
        daemon.add_output(Clips(config.clips))
    # A replay could be over before its broker answers.
    broker_deadline = time.monotonic() + (0 if live else _BROKER_WAIT_S)

    def may_begin() -> bool:
        broker_ready = mqtt is None or mqtt.connected or time.monotonic() >= broker_deadline
        return broker_ready and (publisher.subscribed.is_set() or not wait_for_subscriber)

    return Assembled(publisher.endpoint, may_begin)
