"""What waits to be sent."""

import secrets
from typing import Literal

import msgspec

from streamsed.messages import Incident, Onset, Status, iso_time

# `first` also stands for an incident that has got worse, or is announced afresh. A drill that a
# real alarm ends is `withdrawn`.
Kind = Literal[
    "first",
    "escalation",
    "repeat",
    "lost",
    "ended",
    "acknowledged",
    "withdrawn",
    "health",
    "summary",
    "test",
]


class Count(msgspec.Struct):
    label: str  # empty for the times that the source could not be heard
    source: str
    count: int
    first_time: str
    last_time: str


class Summary(msgspec.Struct, tag_field="type", tag="summary"):
    """In place of lesser notices that could not be sent in time."""

    v: int = 1
    events: list[Count] = []


class HealthNews(msgspec.Struct, tag_field="type", tag="health", kw_only=True):
    """Of any problem but a deaf source, which has its status."""

    v: int = 1
    time: str
    problem: str
    resolved: bool


class Notice(msgspec.Struct):
    """Its `id` is the same at every attempt."""

    kind: Kind
    message: Onset | Incident | Status | HealthNews | Summary
    id: str
    due_s: float  # on the steady clock
    began: float  # Unix time
    is_urgent: bool = False
    repeat: int = 0
    incident: str = ""  # the id of the one that it is about
    key: str = ""  # which acknowledges that
    asks_answer: bool = False
    is_for_second: bool = False  # for a person who is told only if nobody answers
    sounds_again: bool = False  # in a later incident, so it must not be said to have stopped
    attempts: int = 0
    failing_since_s: float | None = None
    was_refused: bool = False

    @property
    def is_of_a_drill(self) -> bool:
        return isinstance(self.message, Incident) and self.message.drill


def new_id() -> str:
    return secrets.token_hex(8)


def add_to_summary(summary: Summary, notice: Notice) -> None:
    """Only sounds and deafness are counted. The rest is news of them, and out of date."""
    message = notice.message
    if isinstance(message, Onset | Incident) and notice.kind in ("first", "escalation"):
        key = message.label, message.source
    elif isinstance(message, Status) and message.state != "listening":
        key = "", message.source
    else:
        return
    began = iso_time(notice.began)
    for count in summary.events:
        if (count.label, count.source) == key:
            count.count, count.last_time = count.count + 1, began
            return
    summary.events.append(Count(*key, 1, began, began))
