"""Onsets for Home Assistant's event entities, read from the journal so that none is missed."""

import json
import math
import time
from collections.abc import Mapping
from functools import partial

from streamsed.messages import LATE_S, Offset, Onset, unix_time
from streamsed.outputs.mqtt.connection import MqttConnection
from streamsed.store.journal import Reader

_SETTLING_S = 3  # for Home Assistant to subscribe, after it says that it is there
_RECONNECTING_S = 60  # for it to follow us to a broker that has restarted


def details(edge: Onset | Offset) -> dict[str, object]:
    fields = ("id", "score", "onset_time", "peak_dbfs")
    return {name: getattr(edge, name) for name in fields}


class EventSender:
    """Its place moves when the broker has confirmed a message, and back when one may be lost."""

    def __init__(
        self, connection: MqttConnection, reader: Reader, topics: Mapping[str, str]
    ) -> None:
        """`topics` are by source."""
        self._connection, self._reader, self._topics = connection, reader, topics
        self._sent, self._was_connected = reader.position, False
        self._missed_from = 0  # what Home Assistant may not have got
        self._missed_until = self._hold_until = -math.inf

    def connected(self) -> None:
        self._sent = self._reader.position
        if self._was_connected and time.monotonic() > self._missed_until:
            self._missed_from, self._missed_until = self._sent, time.monotonic() + _RECONNECTING_S
        self._was_connected = True

    def home_assistant_left(self) -> None:
        """Its session is clean, so the broker keeps nothing for it."""
        if time.monotonic() > self._missed_until:
            self._missed_from = self._reader.position
        self._missed_until = math.inf

    def home_assistant_came(self) -> None:
        if self._missed_from < self._sent and time.monotonic() < self._missed_until:
            self._sent = self._missed_from
            self._hold_until = time.monotonic() + _SETTLING_S
        self._missed_until = -math.inf

    def tick(self) -> None:
        start, may_send = (
            self._sent,
            self._connection.connected and time.monotonic() >= self._hold_until,
        )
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

    def _publish(self, message: Onset | Offset) -> bool:
        if not isinstance(message, Onset) or message.source not in self._topics:
            return True
        late = time.time() - unix_time(message.time) > LATE_S
        payload = {"event_type": message.label, **details(message), "late": late}
        # Never retained, or it would fire again at every restart.
        return self._connection.publish(self._topics[message.source], json.dumps(payload))
