"""What an alert says: to a program as JSON, and to a person as a sentence."""

import secrets
from datetime import tzinfo
from typing import Any

import msgspec

from streamsed.config.hours import local_time
from streamsed.messages import LATE_S, Onset, Status, iso_time, unix_time
from streamsed.plumbing.names import spoken

_MAX_SUMMARY_LINES = 8


class Count(msgspec.Struct):
    label: str  # empty for the times that the source could not be heard
    source: str
    count: int
    first_time: str
    last_time: str


class Summary(msgspec.Struct, tag_field="type", tag="summary"):
    """In place of notices that were too old when the receiver came back."""

    v: int = 1
    events: list[Count] = []


class Notice(msgspec.Struct):
    """Its `id` is the same at every attempt."""

    message: Onset | Status | Summary
    id: str
    due: float  # these two are Unix times
    began: float
    repeat: int = 0
    tried: bool = False

    def is_late(self, now: float) -> bool:
        return now - self.due > LATE_S or isinstance(self.message, Summary)

    def fields(self, now: float) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self.message)
        fields |= {"id": self.id, "late": self.is_late(now)}
        return fields | {"repeat": self.repeat} if self.repeat else fields

    def headline(self) -> str:
        message = self.message
        if isinstance(message, Onset):
            return f"{spoken(message.label)} in {message.source}"
        if isinstance(message, Summary):
            return "Alerts that could not be sent in time"
        if message.state == "listening":
            return f"Listening to {message.source} again"
        return f"Cannot hear {message.source}"

    def sentence(self, now: float, zone: tzinfo | None) -> str:
        message = self.message
        if isinstance(message, Summary):
            lines = [_summary_line(count, now, zone) for count in message.events]
            more = len(lines) - _MAX_SUMMARY_LINES
            shown = lines[:_MAX_SUMMARY_LINES] + [f"and {more} more"] * (more > 0)
            return "\n".join([f"{self.headline()}:", *shown])
        text = f"{self.headline()}, {_clock(self.began, now, zone)}"
        if isinstance(message, Status) and message.state != "listening":
            why = message.detail or f"it is {message.state}"
            text = f"{self.headline()} since {_clock(self.began, now, zone)}: {why}"
        elif self.repeat:
            text += ", and still going"
        return text + " (late)" * self.is_late(now)


def new_id() -> str:
    return secrets.token_hex(8)


def add_to_summary(summary: Summary, notice: Notice) -> None:
    message = notice.message
    assert not isinstance(message, Summary)
    if notice.repeat or (isinstance(message, Status) and message.state == "listening"):
        return
    key, began = (getattr(message, "label", ""), message.source), iso_time(notice.began)
    for count in summary.events:
        if (count.label, count.source) == key:
            count.count, count.last_time = count.count + 1, began
            return
    summary.events.append(Count(*key, 1, began, began))


def _summary_line(count: Count, now: float, zone: tzinfo | None) -> str:
    what = f"{spoken(count.label)} in" if count.label else "Could not hear"
    first, last = (_clock(unix_time(t), now, zone) for t in (count.first_time, count.last_time))
    when = first if count.count == 1 else f"{count.count} times from {first} to {last}"
    return f"{what} {count.source}, {when}"


def _clock(unix_s: float, now: float, zone: tzinfo | None) -> str:
    """With the date, unless that is today's."""
    then = local_time(unix_s, zone)
    today = then.date() == local_time(now, zone).date()
    return f"{then:%H:%M}" if today else f"{then.day} {then:%b %H:%M}"
