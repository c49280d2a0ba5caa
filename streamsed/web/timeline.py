"""Events as the page shows them: from the history and from memory, with their clips and reviews."""

import contextlib
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

import msgspec
import soundfile

from streamsed.errors import StreamsedError
from streamsed.messages import Edge, Offset, Status, iso_time, unix_time
from streamsed.plumbing.output import Item, Output, Removed
from streamsed.store.clips import clip_name
from streamsed.store.queries import Filter, Record, read_event, read_newest
from streamsed.store.reviews import Review, Reviews

_MAX_RECENT = 1000
_CLIP_CLOSING_S = 0.5


class Entry(NamedTuple):
    event: Record  # its label is empty if nothing was raised
    review: Review | None
    audio: Path | None


class Timeline(Output):
    """As an output it only keeps the latest messages. Any thread may read it."""

    name = "review page"
    takes = (Edge, Status, Removed)

    def __init__(self, history: Path | None, clips: Path, reviews: Reviews) -> None:
        self._history, self._clips, self.reviews = history, clips, reviews
        self.statuses: dict[str, Status] = {}
        self._recent: dict[str, Record] = {}
        self._onsets_s: dict[str, float] = {}
        self._just_ended: deque[tuple[float, Record]] = deque()

    def send(self, item: Item) -> None:
        if isinstance(item, Status):
            self.statuses[item.source] = item
            for onset in item.active:
                self._keep(onset, onset.onset + item.lasted_s.get(onset.label, 0))
        elif isinstance(item, Removed):
            self.statuses.pop(item.source, None)
        elif isinstance(item, Edge):
            self._keep(item, item.offset if isinstance(item, Offset) else item.detected_at)
            if isinstance(item, Offset):
                self._just_ended.append((time.monotonic(), self._recent[item.id]))

    def tick(self) -> None:
        """A review that was made while its event sounded gets the rest of it."""
        while self._just_ended and time.monotonic() - self._just_ended[0][0] > _CLIP_CLOSING_S:
            event = self._just_ended.popleft()[1]
            if (review := self.reviews.get(event.id)) and review.duration_s < event.duration_s:
                end_s, clip = review.start_s + event.duration_s, self.clip_path(event)
                whole = msgspec.structs.replace(review, duration_s=event.duration_s, end_s=end_s)
                self.reviews.put(whole, clip if clip.exists() else None)

    def _keep(self, edge: Edge, until_s: float) -> None:
        self._onsets_s[edge.id] = edge.onset
        self._recent[edge.id] = Record(
            edge.id,
            edge.source,
            edge.label,
            unix_time(edge.onset_time),
            max(0, until_s - edge.onset),
            edge.score,
            edge.reason if isinstance(edge, Offset) else None,
            edge.peak_dbfs,
        )
        if len(self._recent) > _MAX_RECENT:
            oldest = next(iter(self._recent))
            del self._recent[oldest], self._onsets_s[oldest]

    def raised(self, source: str) -> list[tuple[str, float, float]]:
        """Its recent events' labels, onsets and offsets, on its own clock."""
        onsets_s = self._onsets_s.copy()
        return [
            (event.label, onsets_s[event.id], onsets_s[event.id] + event.duration_s)
            for event in self._recent.copy().values()
            if event.source == source and event.id in onsets_s
        ]

    def newest(self, wanted: Filter, most: int) -> tuple[int, list[Record]]:
        """How many events there are, and the last of them."""
        count, stored = 0, list[Record]()
        with contextlib.suppress(StreamsedError):  # the history's own output reports that
            if self._history:
                count, stored = read_newest(self._history, wanted, most)
        recent = filter(wanted.admits, self._recent.copy().values())
        events = {event.id: event for event in (*stored, *recent)}
        for review in self.reviews.all() if wanted.labels else ():  # also by the name it was given
            event = self.of_review(review).event
            if review.label != review.heard and wanted.admits(
                event._replace(label=review.label or "")
            ):
                count, events[event.id] = count + (0 if wanted.admits(event) else 1), event
        ordered = sorted(events.values(), key=lambda event: (event.started, event.id), reverse=True)
        return max(count, len(events)), ordered[:most]

    def entry(self, event: Record) -> Entry:
        return self._entry(event, self.reviews.get(event.id))

    def get(self, event_id: str) -> Entry | None:
        event, review = self._recent.get(event_id), self.reviews.get(event_id)
        with contextlib.suppress(StreamsedError):
            event = event or (read_event(self._history, event_id) if self._history else None)
        if event:
            return self._entry(event, review)
        return self.of_review(review) if review else None

    def of_review(self, review: Review) -> Entry:
        """A review outlasts its event in the history."""
        duration_s = review.duration_s
        if review.verdict == "ordinary":  # it may have been stopped at any time
            with contextlib.suppress(soundfile.SoundFileError):
                duration_s = soundfile.info(bytes(self.reviews.audio(review.id))).duration
        event = Record(
            review.id,
            review.source,
            review.heard or "",
            review.started,
            duration_s,
            review.score or 0.0,
            "ended",
            None,
        )
        return self._entry(event, review)

    def clip_path(self, event: Record) -> Path:
        """Any program can write to the history, so a name there must not lead out of the folder."""
        name = clip_name(iso_time(event.started), event.source, event.label, event.id)
        return self._clips / name.replace("/", "_")

    def _entry(self, event: Record, review: Review | None) -> Entry:
        paths = [self.clip_path(event), *([self.reviews.audio(review.id)] if review else [])]
        audio = next((path for path in paths if path.is_file() and not path.is_symlink()), None)
        return Entry(event, review, audio)
