"""The wire format: two ZeroMQ frames, a topic and a JSON object. docs/messages.md specifies it."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5556"
LATE_S = 10  # what was held up for longer is marked `late`
PAGE_CREDIT = 600  # entries, after which a request for the journal must be renewed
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
Pause = Literal["switched_off", "outside_hours"]
IncidentStage = Literal["sounding", "ended", "acknowledged"]
DrillOutcome = Literal["acknowledged", "unanswered", "stopped", "real_alarm"]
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
    peak_dbfs: Decibels | None  # the level of the loudest slice so far
    late: bool = False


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


class Incident(Envelope, tag="incident", kw_only=True, frozen=True):
    """One happening, whichever microphones and labels heard it. Its `source` is the loudest."""

    id: str
    state: str  # an `IncidentStage`: what this message has to tell
    label: str  # the most specific
    labels: list[str]
    sources: list[str]  # loudest first
    site: str
    urgent: bool
    onset_time: str
    event: str  # the id of its loudest
    sounding: bool
    cut_off: bool  # it ended because its audio was lost
    acknowledged_by: str | None
    snoozed: bool
    late: bool = False
    question: str = ""  # changes with what is shown. An answer that names it covers just that
    seen_by: str | None = None  # a second person, whose answer counts only once it has stopped
    drill: bool = False  # it is a test, and nothing was heard

    @property
    def has_stopped(self) -> bool:
        return not (self.sounding or self.cut_off)


class Snooze(msgspec.Struct, frozen=True):
    labels: list[str]  # the one that was snoozed, and then any that it covers too
    sources: list[str]
    left_s: Seconds
    by: str


class Drill(msgspec.Struct):
    """How a drill went. Its tables are by person, and their times count from its start."""

    id: str  # its incident's
    time: str
    outcome: str = "running"  # or a `DrillOutcome`
    delivered_s: dict[str, float] = {}
    failures: dict[str, str] = {}  # why it has not reached them
    answered_s: dict[str, float] = {}


class Overview(Envelope, tag="daemon", kw_only=True, frozen=True):
    """The status of a whole daemon, which every display only draws. Its `source` is empty."""

    problems: list[str]  # none while it is healthy
    incidents: list[Incident]  # those that sound or await an answer, the most pressing first
    recent: list[Incident]  # others that have ended in the last minutes, the newest first
    snoozes: list[Snooze]
    name: str = ""
    drill: Drill | None = None  # the last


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
    urgent: list[str]  # the labels that mean danger
    paused: dict[str, str]  # the labels that can raise nothing just now, each with its `Pause`
    lasted_s: dict[str, Seconds]  # by label: how long each active event has been heard for
    problems: list[str]  # the daemon's; none while it is healthy
    incidents: list[Incident]  # the open ones of which this source is the loudest
    snoozed: dict[str, Seconds]  # by label: for how much longer it raises no alert
    may_be_dead: bool = False  # its last seconds were as from a dead input

    @property
    def is_audible(self) -> bool:
        """Whether a sound would be heard just now. A dead input takes a while to be `silent`."""
        return self.state == "listening" and not self.may_be_dead


class Page(msgspec.Struct, tag_field="type", tag="page", kw_only=True, frozen=True):
    """A stretch of the daemon's journal, for the one subscriber that asked."""

    v: Literal[1] = 1
    feed: str  # which journal the positions belong to
    run: str
    after: int
    through: int
    pruned_through: int
    caught_up: bool
    active: list[Onset]  # for a subscriber that begins now
    entries: list[tuple[int, Onset | Offset]]


Message = Onset | Offset | Incident | Scores | Status | Overview

_decoder = msgspec.json.Decoder(Message | Page)


def offset_of(onset: Onset, offset_s: float, reason: Reason, **changed: Any) -> Offset:
    """The end of an event, made now. It keeps the onset's fields, but for those in `changed`."""
    fields: dict[str, Any] = {**msgspec.structs.asdict(onset), "time": iso_time(time.time())}
    return Offset(**fields | changed, offset=offset_s, reason=reason)


def onset_of(offset: Offset) -> Onset:
    """For a subscriber that missed the real one."""
    return Onset(**{name: getattr(offset, name) for name in Onset.__struct_fields__})


def with_carbon_monoxide(labels: Iterable[str]) -> list[str]:
    """Whoever asks for the smoke alarm would not want to sleep through this one."""
    labels = list(labels)
    is_missing = "smoke_alarm" in labels and "co_alarm" not in labels
    return [*labels, "co_alarm"] if is_missing else labels


def event_topic(label: str, source: str) -> str:
    return f"event/{label}/{source}/"


def topic_of(message: Message) -> str:
    if isinstance(message, Edge):
        return event_topic(message.label, message.source)
    if isinstance(message, Incident):
        return f"incident/{message.label}/"
    if isinstance(message, Overview):
        return "daemon/"
    return f"{message.type}/{message.source}/"


def encode(message: Message | Page) -> bytes:
    return msgspec.json.encode(message)


def decode(payload: bytes) -> Message | Page | None:
    """None for anything that is not a message of this version."""
    try:
        message: Message | Page = _decoder.decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return message


def unix_time(iso: str) -> float:
    return datetime.fromisoformat(iso).timestamp()


def iso_time(unix_s: float) -> str:
    return (
        datetime.fromtimestamp(unix_s, UTC)
        .isoformat(timespec="milliseconds")
        .replace("+00:00", "Z")
    )
