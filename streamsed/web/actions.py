"""What the page's buttons do. A mistake raises an error whose text the page shows."""

import contextlib
import secrets
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import msgspec
import soundfile

from streamsed.daemon.daemon import Daemon
from streamsed.errors import UsageError
from streamsed.model.folder import LOUD, Traits
from streamsed.plumbing.names import MAX_NAME_LENGTH, label_for
from streamsed.store.clip_folder import own_clips
from streamsed.store.clips import Clips, append_to_wav
from streamsed.store.reviews import Review, Verdict
from streamsed.teaching.background import Learning
from streamsed.teaching.examples import find_examples
from streamsed.units import SAMPLE_RATE, Floats
from streamsed.web.answering import BY_THE_PAGE
from streamsed.web.timeline import Entry, Timeline

ORDINARY_S = 600

Form = Mapping[str, str]


@dataclass
class Actions:
    timeline: Timeline
    daemon: Daemon
    learning: Learning
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def clips(self) -> Clips | None:
        """None while they are off."""
        clips = self.daemon.outputs.get(Clips.name)
        return clips if isinstance(clips, Clips) else None

    def known_labels(self) -> list[str]:
        reviewed = {review.label for review in self.timeline.reviews.all() if review.label}
        return sorted({*self.daemon.settings.model.spec.names, *reviewed} - {LOUD})

    def titles(self) -> dict[str, str]:
        return self.timeline.reviews.titles() | self.daemon.settings.model.spec.titles

    def stored(self) -> tuple[int, float]:
        """How many clips are on the disk, and their MB."""
        sizes = []
        for clip in (
            *own_clips(self.daemon.settings.config.clips.path),
            *self.timeline.reviews.folder.glob("*.wav"),
        ):
            with contextlib.suppress(FileNotFoundError):
                sizes.append(clip.stat().st_size)
        return len(sizes), sum(sizes) / 1e6

    def delete_all(self, _: Form) -> None:
        for review in self.timeline.reviews.all():
            self.timeline.reviews.remove(review.id)
        for clip in own_clips(self.daemon.settings.config.clips.path):
            clip.unlink(missing_ok=True)

    def review(self, entry: Entry, form: Form) -> None:
        event, choice = entry.event, form.get("verdict")
        if not event.label:
            self._name_missed(entry, form)
            return
        if choice not in ("right", "harmless", "wrong", "other"):
            raise UsageError("Say whether it was right or wrong.")
        label, title = None if choice == "wrong" else event.label, None
        if choice == "other":
            label, title = self._label(form)
        verdict: Verdict = "right" if label == event.label else "other" if label else "wrong"
        verdict = "harmless" if choice == "harmless" else verdict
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
            title=title,
            start_s=start_s,
            end_s=start_s + event.duration_s,
        )
        if verdict == "harmless":  # an answer, whether or not the review can be saved
            self.daemon.alerts.acknowledge(event.id, BY_THE_PAGE)
        self.timeline.reviews.put(self._marked(review), entry.audio)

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
        with self.daemon.changing() as settings:
            if settings.config.clips.enabled or not (identity := self.daemon.identity):
                raise UsageError(
                    "Clips are switched on in the configuration; change clips.enabled."
                )
            wanted = form.get("clips") == "on"
            self.daemon.apply(
                replace(settings, keeps_clips=wanted), lambda: identity.keep(keeps_clips=wanted)
            )

    def keep_missed(self, form: Form) -> str:
        """Returns the id of what it kept. The last sound that raised nothing is marked."""
        clips, source, samples = self._latest(form)
        length_s = len(samples) / SAMPLE_RATE
        found = find_examples(samples, self.daemon.settings.model.log_mel())
        began_s = clips.position_s(source) - length_s
        traits = self.daemon.settings.model.spec.traits
        for label, onset_s, offset_s in self.timeline.raised(source):
            if not traits.get(label, Traits()).everyday:
                first_s, last_s = onset_s - began_s, offset_s - began_s
                found = [each for each in found if each.end_s < first_s or each.start_s > last_s]
        start_s, end_s = (found[-1].start_s, found[-1].end_s) if found else (0.0, length_s)
        return self._keep(source, samples, "unnamed", start_s, min(end_s, length_s))

    def record_ordinary(self, form: Form) -> None:
        clips, source, samples = self._latest(form)
        with self._lock:  # against a second tap
            if source not in clips.recordings():
                kept = self._keep(source, samples[-1:], "ordinary", 0, 0)
                clips.record(source, self.timeline.reviews.audio(kept), ORDINARY_S)

    def stop_ordinary(self, form: Form) -> None:
        if (clips := self.clips) and (recording := clips.recordings().get(form.get("source", ""))):
            clips.stop_recording(recording[0])

    def reset(self, _: Form) -> None:
        self.learning.go_back(to_base=True)

    def learn(self, _: Form) -> None:
        reviews = self.timeline.reviews
        has_clips = any(reviews.audio(review.id).exists() for review in reviews.all())
        if not has_clips and not self.learning.models.in_force().current.folder:
            raise UsageError(
                "None of your reviews has its sound, so there is nothing to learn from. "
                "Switch clips on, and review the events that come after that."
            )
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
        label, title = self._label(form)
        named = msgspec.structs.replace(
            entry.review, verdict="missed", label=label, title=title, start_s=start_s, end_s=end_s
        )
        self.timeline.reviews.put(self._marked(named))

    def _marked(self, review: Review) -> Review:
        theirs = self.daemon.settings.model.taggers.keys() & {review.heard, review.label}
        return msgspec.structs.replace(review, tagger_labels=sorted(theirs))

    def _label(self, form: Form) -> tuple[str, str | None]:
        """A new name wins over one from the list. "Dog bark" is the known `dog_bark`."""
        typed = " ".join((form.get("new_label", "").strip() or form.get("label", "")).split())
        if not typed:
            raise UsageError("Choose what it was, or type a new name.")
        if (
            len(typed) > MAX_NAME_LENGTH
            or not typed.isprintable()
            or not any(map(str.isalnum, typed))
        ):
            raise UsageError(
                f"A name needs a letter or a digit, and can have up to {MAX_NAME_LENGTH}."
            )
        if (label := label_for(typed)) == LOUD:
            raise UsageError(f"{LOUD!r} stands for any loud sound; choose another name.")
        known = {label_for(name): name for name in self.known_labels()}
        return (known[label], None) if label in known else (label, typed)

    def _start_in_clip_s(self, entry: Entry) -> float:
        """A clip has less before its event if the source had only just begun."""
        settings, event = self.daemon.settings.config.clips, entry.event
        if entry.review:
            return entry.review.start_s
        if not entry.audio or event.reason != "ended":
            return settings.pre_roll_s
        length_s = float(soundfile.info(bytes(entry.audio)).duration)
        if length_s >= settings.max_length_s:
            return settings.pre_roll_s
        return min(settings.pre_roll_s, max(0.0, length_s - event.duration_s - 1))

    def source(self, name: str) -> str:
        if name not in self.daemon.sources:
            raise UsageError("This daemon does not listen to that source.")
        return name

    def _latest(self, form: Form) -> tuple[Clips, str, Floats]:
        source = self.source(form.get("source", ""))
        if (clips := self.clips) is None:
            raise UsageError("Clips are off, so no sound is kept. Switch them on first.")
        status = self.timeline.statuses.get(source)
        samples = clips.latest(source)
        if len(samples) < SAMPLE_RATE // 2 or (status and status.state == "offline"):
            raise UsageError(f"Nothing has been heard from {source} just now.")
        return clips, source, samples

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
        try:
            append_to_wav(self.timeline.reviews.audio(review.id), samples, new=True)
        except (OSError, soundfile.SoundFileError):
            self.timeline.reviews.remove(review.id)
            raise
        return review.id
