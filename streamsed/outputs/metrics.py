"""Prometheus metrics. Off unless a port is configured."""

from collections.abc import Callable

from streamsed.errors import StreamsedError
from streamsed.messages import Onset, Overview, Status
from streamsed.plumbing.output import Item, Output, Removed


class Metrics(Output):
    name = "metrics"
    takes = (Onset, Overview, Status, Removed)

    def __init__(self, host: str, port: int, dropped_messages: Callable[[], int]) -> None:
        from prometheus_client import (
            CollectorRegistry,
            Counter,
            Gauge,
            ProcessCollector,
            start_http_server,
        )

        registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"streamsed_{name}", text, ["source"], registry=registry)

        self._up = gauge("source_up", "1 while the source is listening")
        self._lag = gauge("lag_seconds", "Audio captured but not yet scored")
        self._level = gauge("level_dbfs", "The level over the last second")
        self._active = gauge("active_events", "Events that have begun and not ended")
        self._events = Counter("streamsed_events", "Onsets", ["source", "label"], registry=registry)
        self._dropped = Counter(
            "streamsed_dropped_audio_seconds", "Audio lost", ["source"], registry=registry
        )
        self._healthy = Gauge("streamsed_healthy", "1 while there is no problem", registry=registry)
        self._dropped_s: dict[str, float] = {}
        Gauge(
            "streamsed_dropped_messages", "Messages that slow outputs missed", registry=registry
        ).set_function(dropped_messages)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise StreamsedError(
                f"cannot serve metrics on {host}:{port} ({error.strerror}); change metrics.port"
            ) from error

    def send(self, item: Item) -> None:
        if isinstance(item, Onset):
            self._events.labels(item.source, item.label).inc()
        elif isinstance(item, Removed) and item.source in self._dropped_s:
            del self._dropped_s[item.source]
            for gauge in (self._up, self._lag, self._level, self._active):
                gauge.remove(item.source)
        elif isinstance(item, Overview):
            self._healthy.set(not item.problems)
        elif isinstance(item, Status):
            for label in item.labels:  # a series that began at 1 would show no increase
                self._events.labels(item.source, label)
            self._up.labels(item.source).set(item.state == "listening")
            self._lag.labels(item.source).set(item.lag_s)
            self._level.labels(item.source).set(
                float("nan") if item.level_dbfs is None else item.level_dbfs
            )
            self._active.labels(item.source).set(len(item.active))
            self._dropped.labels(item.source).inc(
                item.dropped_s - self._dropped_s.get(item.source, 0)
            )
            self._dropped_s[item.source] = item.dropped_s

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
