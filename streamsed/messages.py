"""The wire format: two ZeroMQ frames, a topic and a JSON object. docs/messages.md specifies it."""

import time
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5556"
MAX_MESSAGE_BYTES = 1 << 20

State = Literal["starting", "listening", "silent", "offline", "ended"]
Reason = Literal[
    "ended",
    "gap",
    "source_lost",
    "end_of_input",
    "disabled",
    "shutdown",
    "error",
    "interrupted",
    "lost",
]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Score = Annotated[float, msgspec.Meta(ge=0, le=1)]
Decibels = Annotated[float, msgspec.Meta(ge=-200, le=100)]


class Envelope(msgspec.Struct, tag_field="type", kw_only=True, frozen=True):
    v: Literal[1] = 1
    source: str
    run: str  # new at each start
    seq: int  # counts from 0 on each topic
    time: str  # when the message was made: ISO 8601, UTC

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Edge(Envelope, kw_only=True, frozen=True):
    id: str  # the same in an onset and its offset
    label: str
    onset: Seconds  # on the source's own clock
    onset_time: str  # the same moment on the wall clock
    detected_at: Seconds  # how far the source had got when the onset was sure
    score: Score  # the highest so far


class Onset(Edge, tag="onset", kw_only=True, frozen=True):
    """A sound has begun."""


class Offset(Edge, tag="offset", kw_only=True, frozen=True):
    """A sound is over, or can no longer be followed."""

    offset: Seconds
    reason: str  # a `Reason`; a subscriber accepts ones that it does not know


class Scores(Envelope, tag="scores", kw_only=True, frozen=True):
    position: Seconds  # the end of the slice
    scores: dict[str, Score]
    tags: dict[str, Score]
    level_dbfs: Decibels
    spectrum: list[Annotated[int, msgspec.Meta(ge=-200, le=100)]] | None = None  # dBFS, low to high


class Status(Envelope, tag="status", kw_only=True, frozen=True):
    state: str  # a `State`; a subscriber accepts ones that it does not know
    detail: str  # why, for a source that is not listening
    live: bool
    position: Seconds
    labels: dict[str, Score]  # each label's threshold
    active: list[Onset]
    level_dbfs: Decibels | None
    lag_s: Seconds
    dropped_s: Seconds
    urgent: list[str] = []  # the labels that mean danger


Message = Onset | Offset | Scores | Status

_decoder = msgspec.json.Decoder(Message)


def offset_of(onset: Onset, offset_s: float, reason: Reason, **changed: Any) -> Offset:
    """The end of an event, made now. It keeps the onset's fields, but for those in `changed`."""
    fields: dict[str, Any] = {**msgspec.structs.asdict(onset), "time": iso_time(time.time())}
    return Offset(**fields | changed, offset=offset_s, reason=reason)


def event_topic(label: str, source: str) -> str:
    return f"event/{label}/{source}/"


def topic_of(message: Message) -> str:
    if isinstance(message, Edge):
        return event_topic(message.label, message.source)
    return f"{message.type}/{message.source}/"


def encode(message: Message) -> bytes:
    return msgspec.json.encode(message)


def decode(payload: bytes) -> Message | None:
    """None for anything that is not a message of this version."""
    try:
        message: Message = _decoder.decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return message


def iso_time(unix_s: float) -> str:
    return (
        datetime.fromtimestamp(unix_s, UTC)
        .isoformat(timespec="milliseconds")
        .replace("+00:00", "Z")
    )
