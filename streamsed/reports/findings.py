"""What a report is made from, whichever way it was gathered."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from streamsed.store.queries import Listening

Origin = Literal[
    "detected", "near miss", "accepted by the user", "added by the user", "renamed by the user"
]


class Row(NamedTuple):
    id: str  # begins with a letter, so that a spreadsheet leaves it alone
    started: float  # Unix time
    duration_s: float
    label: str
    source: str
    score: float | None
    peak_dbfs: float | None
    file: str = ""  # without the folders above the one that was given
    onset: float | None = None  # within that file
    origin: Origin = "detected"

    @property
    def ended(self) -> float:
        return self.started + self.duration_s

    def renamed(self, label: str) -> "Row":
        """The score was another label's."""
        return self._replace(label=label, score=None, origin="renamed by the user")

    @property
    def clip(self) -> str:
        """Where its clip is within the report, if it has one."""
        return f"clips/{self.id}.wav"


class FileNote(NamedTuple):
    file: str
    started: float | None  # None if it was left out
    duration_s: float
    note: str  # where its time comes from, or why it was left out
    sha256: str = ""


@dataclass
class Findings:
    rows: list[Row] = field(default_factory=list)
    near_misses: list[Row] = field(default_factory=list)
    recorded: list[Listening] = field(default_factory=list)
    files: list[FileNote] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # sentences, for the report's top
    left_out: int = 0  # rows that the user marked as wrong
    clips: set[str] = field(default_factory=set)  # the ids that have one
    titles: dict[str, str] = field(default_factory=dict)  # of labels, as they were typed
    paths: dict[str, bytes] = field(default_factory=dict)  # each file's full one, never shown
