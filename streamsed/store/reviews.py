"""Reviews, each a JSON file beside a copy of its clip, in a folder that nothing prunes."""

import contextlib
import logging
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from streamsed.errors import StreamsedError
from streamsed.plumbing.files import Stored, read_json, replace_file, write_json

log = logging.getLogger(__name__)

# `harmless` is a right one that teaches nothing.
# The last three are of sound that raised no event. `unnamed` has yet to become `missed`.
Verdict = Literal["right", "harmless", "wrong", "other", "unnamed", "missed", "ordinary"]


class Review(Stored, kw_only=True):
    version: int = 2
    id: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
    source: str
    started: float  # Unix time
    duration_s: float
    verdict: Verdict
    heard: str | None = None  # the label that was raised
    score: float | None = None
    tagger_labels: list[str] = []  # which of its two labels are a tagger's, and so teach nothing
    label: str | None = None  # what it truly was, if that has a label
    title: str | None = None  # a new label's name as it was typed
    start_s: float = 0.0  # these two say where in the clip the sound is
    end_s: float = 0.0

    @property
    def began(self) -> float:
        """When its clip did. An event's clip has some sound from before it."""
        return self.started - self.start_s if self.heard else self.started


class Reviews:
    def __init__(self, clips: Path) -> None:
        self.folder = clips / "reviewed"

    def all(self) -> list[Review]:
        """Oldest first."""
        found = filter(None, (self.get(path.stem) for path in self.folder.glob("[!.]*.json")))
        return sorted(found, key=lambda review: (review.started, review.id))

    def get(self, event: str) -> Review | None:
        try:
            return read_json(self.folder / f"{event}.json", Review)
        except StreamsedError as error:
            log.warning("%s; that review is passed over", error)
            return None

    def audio(self, event: str) -> Path:
        return self.folder / f"{event}.wav"

    def put(self, review: Review, clip: Path | None = None) -> None:
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        audio, is_new = self.audio(review.id), not self.audio(review.id).exists()
        if clip and clip != audio:
            replace_file(audio, clip.read_bytes(), private=True)
        try:
            write_json(self.folder / f"{review.id}.json", review)
        except OSError:
            if is_new:  # a save that fails leaves nothing
                audio.unlink(missing_ok=True)
            raise

    def titles(self) -> dict[str, str]:
        return {each.label: each.title for each in self.all() if each.label and each.title}

    def remove(self, event: str, keep_as: Path | None = None) -> None:
        """With `keep_as`, its audio becomes an ordinary clip again."""
        (self.folder / f"{event}.json").unlink(missing_ok=True)
        if keep_as and not keep_as.exists():
            with contextlib.suppress(FileNotFoundError):
                self.audio(event).rename(keep_as)
        self.audio(event).unlink(missing_ok=True)
