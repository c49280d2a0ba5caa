"""`streamsed learn`: every review taught to the base model, one label after another."""

import logging
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock, Timeout

from streamsed.audio.files import read_file
from streamsed.config.hours import local_time
from streamsed.config.schema import Compute
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.errors import StreamsedError, UsageError
from streamsed.model.folder import LOUD, Model, Traits, load_model
from streamsed.model.learnt import Learnt, LearntModels, Outcome
from streamsed.plumbing.names import spoken
from streamsed.store.reviews import Review, Reviews, Verdict
from streamsed.teaching.examples import NamedAudio, find_examples
from streamsed.teaching.guard import WouldDeafenError
from streamsed.teaching.teach import Home, check_request, teach
from streamsed.units import SAMPLE_RATE, Floats

log = logging.getLogger(__name__)

_MARGIN_S, _CLOCK_SLACK_S = 0.4, 3.0
_MOST_CLIPS = 40  # of each verdict for one label; the newest count
_MOST_DOUBTED = 3


class _Clip(NamedTuple):
    review: Review
    samples: Floats
    description: str

    @property
    def marked(self) -> NamedAudio:
        first, end = (
            round(max(0, at_s) * SAMPLE_RATE)
            for at_s in (self.review.start_s - _MARGIN_S, self.review.end_s + _MARGIN_S)
        )
        return NamedAudio(self.description, self.samples[first:end])


def learn(
    models: LearntModels,
    use: bool,
    zone: tzinfo | None = None,
    on_step: Callable[[str], object] = log.info,
) -> Learnt:
    """With `use`, the result becomes the model of every daemon that runs this base model."""
    clips = list(_clips(Reviews(models.clips), models.base, zone))
    if not any(clip.review.verdict != "ordinary" for clip in clips) and not (
        models.state().current.folder
    ):
        raise UsageError(
            "there is no reviewed clip to learn from; on the page, switch clips on, and review "
            "some events"
        )
    models.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(models.folder / "lock").acquire(0)
    except Timeout:
        raise StreamsedError(
            "these reviews are being learnt already; wait for that to end"
        ) from None
    with lock, tempfile.TemporaryDirectory(prefix=".learn-", dir=models.folder) as scratch:
        model, notes = _taught(models.base, clips, Path(scratch), on_step)
        judged = [clip for clip in clips if clip.review.verdict != "ordinary"]
        learnt = Learnt(
            "" if model is models.base else secrets.token_hex(8),
            time.time(),
            [name for name in model.spec.names if name not in models.base.spec.names],
            notes,
            list(_outcomes(models.model(), model, judged)),
        )
        if use:
            if learnt.folder:
                model.folder.rename(models.folder / learnt.folder)
            models.use(learnt)
    return learnt


def _clips(reviews: Reviews, base: Model, zone: tzinfo | None) -> Iterator[_Clip]:
    titles = reviews.titles() | base.spec.titles
    for review in reviews.all():
        if review.tagger_labels:  # a tagger cannot be taught, so only our side of it counts
            heard, label = (
                None if each in review.tagger_labels else each
                for each in (review.heard, review.label)
            )
            verdict: Verdict = "wrong" if heard else "missed" if label else "harmless"
            review = msgspec.structs.replace(review, heard=heard, label=label, verdict=verdict)
        if review.verdict not in ("unnamed", "harmless") and reviews.audio(review.id).exists():
            review = msgspec.structs.replace(review, title=titles.get(review.label or ""))
            try:
                samples = read_file(reviews.audio(review.id))
                yield _Clip(review, samples, _described(review, titles, zone))
            except StreamsedError as error:
                log.warning("%s", error)


def _taught(
    model: Model, clips: Sequence[_Clip], scratch: Path, on_step: Callable[[str], object]
) -> tuple[Model, list[str]]:
    corrections = [clip.review for clip in clips if clip.review.verdict != "right"]
    named = {name for review in corrections for name in (review.heard, review.label) if name}
    titles = {clip.review.label: clip.review.title for clip in clips}
    notes = []
    names = [
        name
        for name in named - {LOUD}
        if name in model.spec.names or any(clip.review.label == name for clip in clips)
    ]
    # New labels first, since a tune takes its sound from the others without a correction.
    names.sort(key=lambda name: (name in model.spec.names, name))
    for number, name in enumerate(names):
        title = titles.get(name) or spoken(name)
        on_step(f"step {number + 1} of {len(names) + 1}: {title}")
        truths = {review.label for review in corrections if name in (review.heard, review.label)}
        if name not in _tunes(model) and truths <= _tunes(model):
            continue
        try:
            notes += _teach_label(model, name, title, clips, scratch / str(number))
            model = load_model(scratch / str(number))
        except WouldDeafenError as error:
            notes.append(f"{error}.")
        except StreamsedError as error:
            notes.append(f"{title} was not learnt: {error}.")
    on_step(f"step {len(names) + 1} of {len(names) + 1}: trying the result")
    return model, notes


def _tunes(model: Model) -> set[str]:
    return {label.name for label in model.spec.labels if label.evidence == "tune"}


def _teach_label(
    model: Model, name: str, title: str, clips: Sequence[_Clip], out: Path
) -> list[str]:
    """One mistaken review must not block the others, so the most label-like are doubted in turn."""
    check_request(model, name, name in model.spec.names, out)
    tunes = _tunes(model)
    true = [clip for clip in clips if clip.review.label == name][-_MOST_CLIPS:]
    false = [c for c in clips if c.review.heard == name and c.review.label not in (name, *tunes)]
    false = false[-_MOST_CLIPS:]
    false.sort(key=lambda clip: clip.review.score or 0)
    examples = [c.marked for c in true if find_examples(c.marked.samples, model.log_mel())]
    if not examples and not false:
        raise UsageError("nothing stands out in its clips; mark a louder example")
    raised = _raising(model)
    home = Home(
        ordinary=list(_ordinary(clips)),
        confirmed=[clip.samples for clip in true],
        mistaken_for=[label for clip in true for label in _unwanted(model, clip, raised(clip))],
    )
    traits = Traits(title=next((c.review.title for c in true if c.review.title), msgspec.UNSET))
    doubted: list[str] = []
    while True:
        try:
            report = teach(
                model, name, examples, [clip.marked for clip in false], out, home, traits
            )
            break
        except WouldDeafenError:
            if not false or len(false) + len(examples) == 1 or len(doubted) == _MOST_DOUBTED:
                raise
            doubted.append(false.pop().description)
    notes = [f"Passed over, since other sounds would go unheard too: {text}." for text in doubted]
    if report.poor and name not in model.spec.names:
        notes.append(f"{title} is heard poorly so far; review more of it.")
    if not report.is_distinctive:
        notes.append(f"{title} is not distinctive: other tunes of its pitch raise it too.")
    return notes


def _ordinary(clips: Sequence[_Clip]) -> Iterator[Floats]:
    """Without the stretches in which something was marked meanwhile."""
    marked_s = sorted(
        (
            review.began + review.start_s - _CLOCK_SLACK_S,
            review.began + review.end_s + _CLOCK_SLACK_S,
        )
        for review in (clip.review for clip in clips)
        if review.label
    )
    for review, samples, _ in (clip for clip in clips if clip.review.verdict == "ordinary"):
        first = 0
        for times_s in marked_s:
            start, end = (round((at_s - review.started) * SAMPLE_RATE) for at_s in times_s)
            if first < start < len(samples):
                yield samples[first:start]
            if start < len(samples):
                first = max(first, end)
        if first < len(samples):
            yield samples[first:]


def _outcomes(before: Model, after: Model, clips: Sequence[_Clip]) -> Iterator[Outcome]:
    raised_before, raised_after = _raising(before), _raising(after)
    for clip in clips:
        review, both = clip.review, [raised_before(clip), raised_after(clip)]
        was_right, is_right = (
            (review.label is None or review.label in labels)
            and _unwanted(after, clip, labels).isdisjoint(labels)
            for labels in both
        )
        yield Outcome(review.id, clip.description, both[0], both[1], was_right, is_right)


def _unwanted(model: Model, clip: _Clip, raised: list[str]) -> set[str]:
    """What its sound should not raise. Whoever named a missed one meant that name alone."""
    review, traits = clip.review, model.spec.traits
    if review.heard:
        return {review.heard} - {review.label}
    return {label for label in raised if not traits[label].everyday} - {review.label}


def _raising(model: Model) -> Callable[[_Clip], list[str]]:
    pipeline = open_pipeline(model, Compute(device="cpu"), resolve(model.spec))
    return lambda clip: sorted(
        {
            event.label
            for event in pipeline.run([clip.samples])
            if event.onset < clip.review.end_s + _MARGIN_S and event.offset > clip.review.start_s
        }
    )


def _described(review: Review, titles: Mapping[str, str], zone: tzinfo | None) -> str:
    heard, label = (titles.get(name or "", name) for name in (review.heard, review.label))
    said = {"other": f"that was {label}", "missed": f"missed {label}"}
    what = f"{heard}, " * bool(heard) + said.get(review.verdict, review.verdict)
    return f"{local_time(review.started, zone):%Y-%m-%d %H:%M} in {review.source} ({what})"
