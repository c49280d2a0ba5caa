"""The outputs that come, go and change with a daemon's configuration."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from streamsed.alerts.heartbeat import Heartbeat
from streamsed.daemon.switches import Switches
from streamsed.detection.settings import LayeredSettings
from streamsed.outputs.dispatch import Dispatcher
from streamsed.outputs.metrics import Metrics
from streamsed.outputs.mqtt.connection import default_node
from streamsed.outputs.mqtt.output import Mqtt
from streamsed.plumbing.output import Output
from streamsed.store.clips import Clips
from streamsed.store.identity import Identity, living_daemons

if TYPE_CHECKING:
    from streamsed.daemon.daemon import Daemon


class _Wanted(NamedTuple):
    made_from: object  # the output is made anew when this changes
    open: Callable[[], Output]


class Opened(NamedTuple):
    made_from: object
    output: Output


class Outputs:
    """A replay has no heartbeat and no metrics, and stores only the clips that its page needs."""

    def __init__(self, daemon: "Daemon", dispatcher: Dispatcher) -> None:
        self._daemon, self._dispatcher = daemon, dispatcher
        self._opened: dict[str, Opened] = {}

    def get(self, name: str) -> Output | None:
        return opened.output if (opened := self._opened.get(name)) else None

    def prepare(self, settings: LayeredSettings, undo: contextlib.ExitStack) -> dict[str, Opened]:
        """Refuses what cannot be opened. Nothing is sent or connected before `commit`."""
        prepared = {}
        for name, wanted in self._wanted(settings).items():
            if name in self._opened and self._opened[name].made_from == wanted.made_from:
                prepared[name] = self._opened[name]
            else:
                prepared[name] = Opened(wanted.made_from, wanted.open())
                undo.callback(prepared[name].output.close)
        return prepared

    def commit(self, prepared: dict[str, Opened]) -> None:
        for name, opened in self._opened.items():
            if prepared.get(name) is not opened:
                self._dispatcher.remove(opened.output)
        for name, opened in prepared.items():
            if self._opened.get(name) is not opened:
                self._dispatcher.add(opened.output)
        self._opened = prepared

    def _wanted(self, settings: LayeredSettings) -> dict[str, _Wanted]:
        config, live, wanted = settings.config, self._daemon.live, {}
        if (url := config.heartbeat.url) is not None and live:
            heartbeat = partial(Heartbeat, url, config.heartbeat.interval_s)
            wanted[Heartbeat.name] = _Wanted(config.heartbeat, heartbeat)
        if (port := config.metrics.port) and live:
            metrics = partial(Metrics, config.metrics.host, port, self._dispatcher.dropped_messages)
            wanted[Metrics.name] = _Wanted(config.metrics, metrics)
        if config.mqtt.url:
            wanted[Mqtt.name] = _Wanted(config.mqtt, partial(self._open_mqtt, settings))
        has_page = config.web.bind is not None
        if (config.clips.enabled and (live or has_page)) or (settings.keeps_clips and has_page):
            wanted[Clips.name] = _Wanted(config.clips, partial(Clips, config.clips, has_page))
        return wanted

    def _open_mqtt(self, settings: LayeredSettings) -> Mqtt:
        daemon, own, identity = self._daemon, settings.config.mqtt, self._daemon.identity
        node = node_of(settings, identity)
        return Mqtt(
            # A replay is a device of its own, so that it sets off no real automation.
            msgspec.structs.replace(own, node=node if daemon.live else f"{node}_replay"),
            [*daemon.given_sources, *settings.sources],
            lambda: daemon.settings.traits,
            daemon.journal,
            Switches(daemon) if own.control and identity else None,
            daemon.alerts.acknowledge,
            daemon.live,
            self._page_with_clips,
        )

    def _page_with_clips(self) -> str | None:
        urls = self._daemon.alerts.context.urls
        return (urls.public or urls.local) if self.get(Clips.name) else None


def node_of(settings: LayeredSettings, identity: Identity | None) -> str:
    """The default is worked out once and then kept, so that Home Assistant's entities stay."""
    config = settings.config
    if config.mqtt.node or identity is None:
        return config.mqtt.node or default_node(config.zeromq.bind)
    own = identity.record
    taken = {other.node for other in living_daemons() if other.id != own.id}
    wishes = own.node, default_node(config.zeromq.bind), default_node(own.id)
    identity.note(node=next(node for node in wishes if node and node not in taken))
    return identity.record.node
