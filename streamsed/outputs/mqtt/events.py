"""Onsets for Home Assistant's event entities, read from the journal so that none is missed."""

import json
import math
import time
from collections.abc import Callable, Mapping
from functools import partial

from streamsed.messages import LATE_S, Offset, Onset, unix_time
from streamsed.outputs.mqtt.connection import MqttConnection
from streamsed.store.journal import Journal, Reader

_SETTLING_S = 3  # for Home Assistant to subscribe, after it says that it is there
_MAYBE_MISSED_S = 3600  # how far back it gets events, if it was not seen to leave


def details(edge: Onset | Offset, page: str | None) -> dict[str, object]:
    fields = {name: getattr(edge, name) for name in ("id", "score", "onset_time", "peak_dbfs")}
    return fields | ({"link": f"{page}/events/{edge.id}"} if page else {})


def _age_s(edge: Onset | Offset) -> float:
    return time.time() - unix_time(edge.time)


class EventSender:
    """Its place moves when the broker has confirmed a message, and back when one may be lost."""

    def __init__(
        self,
        connection: MqttConnection,
        journal: Journal,
        topics: Mapping[str, str],
        page: Callable[[], str | None],
    ) -> None:
        """`topics` are by source."""
        self._connection, self._topics, self._page = connection, topics, page
        self._reader = Reader(journal, "MQTT")
        # Home Assistant's session is clean, so the broker keeps nothing for it. It says when it
        # comes, but until then nothing tells whether it is there. This is what it may have missed.
        self._missed = Reader(journal, "Home Assistant")
        self._missed_from: int | None = min(self._missed.position, self._reader.position)
        self._was_seen_to_leave = self._missed_from < self._reader.position
        self._sent, self._was_connected = self._reader.position, False
        self._hold_until = -math.inf

    def connected(self) -> None:
        self._sent = self._reader.position
        if self._was_connected and not self._was_seen_to_leave:  # it may follow us to the broker
            self._missed_from = self._sent
        self._was_connected = True

    def home_assistant_left(self, just_now: bool) -> None:
        if self._missed_from is None or (just_now and not self._was_seen_to_leave):
            self._missed_from = self._reader.position
        self._was_seen_to_leave, self._missed.position = True, self._missed_from

    def home_assistant_came(self) -> None:
        position = self._sent if self._missed_from is None else self._missed_from
        while not self._was_seen_to_leave and (entries := self._reader.read(position)):
            if not (old := [at for at, message in entries if _age_s(message) > _MAYBE_MISSED_S]):
                break
            position = old[-1]
        if position < self._sent:
            self._sent, self._hold_until = position, time.monotonic() + _SETTLING_S
        self._missed_from, self._was_seen_to_leave = None, False
        self._missed.position = self._reader.position

    def tick(self) -> None:
        start = self._sent
        may_send = self._connection.connected and time.monotonic() >= self._hold_until
        while may_send and (entries := self._reader.read(self._sent)):
            for position, message in entries:
                if not self._publish(message):
                    break
                self._sent = position
            if self._sent != entries[-1].position:
                break
        if self._sent != start:
            self._connection.when_received(partial(self._confirm, self._sent))

    def _confirm(self, position: int) -> None:
        self._reader.position = max(self._reader.position, position)
        if not self._was_seen_to_leave:
            self._missed.position = self._reader.position

    def _publish(self, message: Onset | Offset) -> bool:
        if not isinstance(message, Onset) or message.source not in self._topics:
            return True
        late = _age_s(message) > LATE_S
        payload = {"event_type": message.label, **details(message, self._page()), "late": late}
        # Never retained, or it would fire again at every restart.
        return self._connection.publish(self._topics[message.source], json.dumps(payload))
