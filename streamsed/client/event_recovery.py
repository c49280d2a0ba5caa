"""Making up for the events that a subscriber missed."""

from streamsed import messages
from streamsed.messages import Message, Offset, Onset, Status

_MAX_OPEN_EVENTS = 100_000


class EventRecovery:
    """Makes one daemon's messages hold one offset for every onset, whatever was missed."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._open: dict[str, dict[str, Onset]] = {}  # by source, then id
        self._positions: dict[str, tuple[str, float]] = {}  # by source: its run, and how far it got

    def push(self, message: Message) -> list[Message]:
        if isinstance(message, messages.Scores | messages.Incident | messages.Overview):
            return [message]
        known = self._open.get(message.source, {})
        recovered: list[Message] = [
            self._lose(onset) for onset in list(known.values()) if _outdated(onset, message)
        ]
        if isinstance(message, Status):
            self._positions[message.source] = message.run, message.position
            recovered += [
                onset
                for onset in message.active
                if onset.source == message.source and self._begin(onset)
            ]
            return [*recovered, message]
        if isinstance(message, Onset):
            return [*recovered, message] if self._begin(message) else recovered
        if message.id in known:
            del known[message.id]
            return [*recovered, message]
        return [*recovered, messages.onset_of(message), message]

    def flush(self) -> list[Message]:
        """The daemon is gone: end all that is open."""
        offsets: list[Message] = [
            self._lose(onset) for known in self._open.values() for onset in list(known.values())
        ]
        self.reset()
        return offsets

    def _begin(self, onset: Onset) -> bool:
        known = self._open.setdefault(onset.source, {})
        if onset.id in known or len(known) + len(self._open) > _MAX_OPEN_EVENTS:
            return False
        known[onset.id] = onset
        return True

    def _lose(self, onset: Onset) -> Offset:
        del self._open[onset.source][onset.id]
        run, position = self._positions.get(onset.source, ("", 0.0))
        offset_s = max(onset.detected_at, position if run == onset.run else 0.0)
        return messages.offset_of(onset, offset_s, "lost")


def _outdated(onset: Onset, news: Onset | Offset | Status) -> bool:
    if onset.run != news.run:
        return True
    if isinstance(news, Status):
        return all(onset.id != active.id for active in news.active)
    return onset.label == news.label and onset.id != news.id
