"""What the page's buttons do. A mistake raises an error whose text the page shows."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import soundfile

from streamsed.daemon.control import Control
from streamsed.errors import UsageError
from streamsed.model.folder import LOUD
from streamsed.plumbing.names import check_name
from streamsed.store.clips import Clips, append_to_wav
from streamsed.store.reviews import Review, Verdict
from streamsed.teaching.background import Learning
from streamsed.teaching.examples import find_examples
from streamsed.units import SAMPLE_RATE, Floats
from streamsed.web.preferences import Preferences
from streamsed.web.timeline import Entry, Timeline

ORDINARY_S = 600

Form = Mapping[str, str]


@dataclass
class Actions:
    timeline: Timeline
    control: Control
    clips: Clips
    learning: Learning
    preferences: Preferences

    def known_labels(self) -> list[str]:
        reviewed = {review.label for review in self.timeline.reviews.all() if review.label}
        return sorted({*self.control.settings.model.spec.names, *reviewed} - {LOUD})

    def review(self, entry: Entry, form: Form) -> None:
        event, choice = entry.event, form.get("verdict")
        if not event.label:
            self._name_missed(entry, form)
            return
        if choice not in ("right", "wrong", "other"):
            raise UsageError("Say whether it was right or wrong.")
        label = {"right": event.label, "wrong": None}.get(choice, "")
        label = self._label(form) if label == "" else label
        verdict: Verdict = "right" if label == event.label else "other" if label else "wrong"
        start_s = self._start_in_clip_s(entry)
        review = Review(
            id=event.id,
            source=event.source,
            started=event.started,
            duration_s=event.duration_s,
            verdict=verdict,
            heard=event.label,
            score=event.score,
            label=label,
            start_s=start_s,
            end_s=start_s + event.duration_s,
        )
        self.timeline.reviews.put(review, entry.audio)

    def undo(self, entry: Entry, _: Form) -> None:
        if entry.event.label:
            self.timeline.reviews.remove(entry.event.id, self.timeline.clip_path(entry.event))
        elif entry.review and entry.review.verdict == "missed":
            unnamed = msgspec.structs.replace(entry.review, verdict="unnamed", label=None)
            self.timeline.reviews.put(unnamed)

    def delete(self, entry: Entry, _: Form) -> None:
        self.timeline.reviews.remove(entry.event.id)
        self.timeline.clip_path(entry.event).unlink(missing_ok=True)

    def switch_clips(self, form: Form) -> None:
        settings = self.control.settings.config.clips
        if settings.enabled:
            raise UsageError("Clips are switched on in the configuration; change clips.enabled.")
        self.preferences.set_clips(settings.path, wanted := form.get("clips") == "on")
        self.clips.enabled = wanted

    def keep_missed(self, form: Form) -> str:
        """Returns the id of what it kept. The last sound that stands out is marked."""
        source, samples = self._latest(form)
        length_s = len(samples) / SAMPLE_RATE
        found = find_examples(samples, self.control.settings.model.log_mel())
        start_s, end_s = (found[-1].start_s, found[-1].end_s) if found else (0.0, length_s)
        return self._keep(source, samples, "unnamed", start_s, min(end_s, length_s))

    def record_ordinary(self, form: Form) -> None:
        source, samples = self._latest(form)
        kept = self._keep(source, samples[-1:], "ordinary", 0, ORDINARY_S)
        self.clips.record(source, self.timeline.reviews.audio(kept), ORDINARY_S)

    def learn(self, _: Form) -> None:
        self.learning.start()

    def go_back(self, _: Form) -> None:
        self.learning.go_back()

    def _name_missed(self, entry: Entry, form: Form) -> None:
        if not entry.review or entry.review.verdict == "ordinary":
            raise UsageError("Ordinary sound takes no name.")
        try:
            start_s, end_s = sorted(float(form.get(name, "")) for name in ("start_s", "end_s"))
        except ValueError:
            start_s = end_s = 0.0
        if not 0 <= start_s < end_s <= entry.review.duration_s + 0.1:
            raise UsageError("Mark where the sound starts and ends, with the two sliders.")
        named = msgspec.structs.replace(
            entry.review, verdict="missed", label=self._label(form), start_s=start_s, end_s=end_s
        )
        self.timeline.reviews.put(named)

    def _label(self, form: Form) -> str:
        """A new name wins over one from the list. "Dog bark" is the known `dog_bark`."""
        typed = "_".join((form.get("new_label", "").strip() or form.get("label", "")).split())
        if not typed:
            raise UsageError("Choose what it was, or type a new name.")
        if typed.casefold() == LOUD:
            raise UsageError(f"{LOUD!r} stands for any loud sound; choose another name.")
        known = {"_".join(label.casefold().split()): label for label in self.known_labels()}
        return known.get(typed.casefold()) or check_name("label", typed.lower())

    def _start_in_clip_s(self, entry: Entry) -> float:
        """A clip has less before its event if the source had only just begun."""
        settings, event = self.control.settings.config.clips, entry.event
        if entry.review:
            return entry.review.start_s
        if not entry.audio or event.reason != "ended":
            return settings.pre_roll_s
        length_s = float(soundfile.info(bytes(entry.audio)).duration)
        if length_s >= settings.max_length_s:
            return settings.pre_roll_s
        return min(settings.pre_roll_s, max(0.0, length_s - event.duration_s - 1))

    def source(self, name: str) -> str:
        if name not in self.control.sources:
            raise UsageError("This daemon does not listen to that source.")
        return name

    def _latest(self, form: Form) -> tuple[str, Floats]:
        source = self.source(form.get("source", ""))
        if not self.clips.enabled:
            raise UsageError("Clips are off, so no sound is kept. Switch them on first.")
        status = self.timeline.statuses.get(source)
        samples = self.clips.latest(source)
        if len(samples) < SAMPLE_RATE // 2 or (status and status.state == "offline"):
            raise UsageError(f"Nothing has been heard from {source} just now.")
        return source, samples

    def _keep(
        self, source: str, samples: Floats, verdict: Verdict, start_s: float, end_s: float
    ) -> str:
        length_s = len(samples) / SAMPLE_RATE
        review = Review(
            id=secrets.token_hex(8),
            source=source,
            started=time.time() - length_s,
            duration_s=max(length_s, end_s),
            verdict=verdict,
            start_s=start_s,
            end_s=end_s,
        )
        self.timeline.reviews.put(review)
        append_to_wav(self.timeline.reviews.audio(review.id), samples, new=True)
        return review.id
