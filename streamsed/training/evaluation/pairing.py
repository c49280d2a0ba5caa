"""Pairing each recording's reference with what a model or a predictions file says of it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from streamsed.audio.files import read_blocks
from streamsed.detection.pipeline import Pipeline
from streamsed.detection.scorer import Reading
from streamsed.errors import StreamsedError, UsageError, some_of
from streamsed.training.datasets.label_files import place_in_video, read_entries, recording_key
from streamsed.training.datasets.reading import readable_recordings, report_skipped
from streamsed.training.datasets.recordings import Recording, Span
from streamsed.training.evaluation.metrics import Annotation, Pair
from streamsed.units import SAMPLE_RATE, Floats

log = logging.getLogger(__name__)


def pairs_from_model(
    pipeline: Pipeline, recordings: Sequence[Recording]
) -> tuple[list[Pair], list[str]]:
    """A pair for each readable recording, and the label that the model tags highest in it."""
    skipped: list[str] = []
    pairs, best_labels = [], []
    for index, samples in readable_recordings(recordings, "listening", skipped):
        heard, best_label = _listen_to(pipeline, samples)
        pairs.append((_reference_of(recordings[index]), heard))
        best_labels.append(best_label)
    report_skipped(skipped)
    if not pairs:
        raise StreamsedError(
            "none of the reference's recordings can be read; say where they are with --audio"
        )
    return pairs, best_labels


def pairs_from_predictions(
    path: Path, reference: Sequence[Recording], chosen: Sequence[Recording]
) -> list[Pair]:
    """A pair for each of `chosen`. The file may speak of any recording of `reference`."""
    named = _read_predictions(path, reference)
    pairs = [(_reference_of(r), named.get(r.path) or Annotation()) for r in chosen]
    if unnamed := [r.path.name for r in chosen if r.path not in named]:
        log.warning(
            "%s names only %d of the %d recordings; the rest count as having no event (%s)",
            path,
            len(chosen) - len(unnamed),
            len(chosen),
            some_of(unnamed, 3),
        )
    _measure_durations(chosen, pairs)
    return pairs


def _reference_of(recording: Recording) -> Annotation:
    place = place_in_video(recording.path.name)
    anywhere = {*recording.may_contain, *recording.labels} - {
        span.label for span in recording.spans
    }
    return Annotation(
        set(recording.labels),
        list(recording.spans),
        [Span(label, 0, np.inf) for label in anywhere],
        duration_s=place[1] - place[0] if place else None,
    )


def _listen_to(pipeline: Pipeline, samples: Floats) -> tuple[Annotation, str]:
    """What the streaming path makes of a recording, and the label that it tags highest."""
    readings: list[Reading] = []
    events = pipeline.run([samples], readings.append)
    detected_at = {
        Span(event.label, event.onset, event.offset): event.detected_at for event in events
    }
    said = Annotation(
        spans=list(detected_at), detected_at=detected_at, duration_s=len(samples) / SAMPLE_RATE
    )
    if not readings:
        return said, ""
    scores = np.concatenate([reading.scores for reading in readings])
    said.scores = {name: scores[:, pipeline.labels.index(name)] for name in pipeline.rulebook.rules}
    said.slice_s = pipeline.model.spec.slice_s
    # The first whole window, or the whole of a shorter recording, and every window after it.
    tags = np.concatenate([reading.tags() for reading in readings])
    highest = tags[min(len(tags), pipeline.model.spec.window_slices) - 1 :].max(0)
    by_label = dict(zip(pipeline.labels, highest.tolist(), strict=True))
    rules = pipeline.rulebook.rules
    with_events = {event.label for event in events}
    said.tags = {
        name
        for name, rule in rules.items()
        if (by_label[name] > rule.tag if rule.tag else name in with_events)
    }
    return said, max(rules, key=by_label.__getitem__, default="")


def _read_predictions(path: Path, recordings: Sequence[Recording]) -> dict[Path, Annotation]:
    """For each recording that the file names, matched by name, or by folder if names repeat."""
    indices: dict[str, list[int]] = defaultdict(list)
    for index, recording in enumerate(recordings):
        indices[recording_key(recording.path.name)].append(index)
    annotations: dict[Path, Annotation] = {}
    entries, strangers = read_entries(path), []
    for entry in entries:
        key = recording_key(entry.file or path.name)
        found = indices.get(key) or indices.get(f"Y{key}") or indices.get(key.removeprefix("Y"), [])
        if not entry.file and len(recordings) == 1:  # one Audacity track against another
            found = [0]
        if len(found) > 1:
            found = [
                index
                for index in found
                if recordings[index].path.parent.name == Path(entry.file).parent.name
            ]
            if len(found) != 1:
                raise entry.row.error(
                    f"several reference recordings are named {key!r}; give its folder too"
                )
        if not found:
            strangers.append(entry)
            continue
        annotation = annotations.setdefault(recordings[found[0]].path, Annotation())
        if entry.label:
            annotation.tags.add(entry.label)
            if entry.times:
                annotation.spans.append(span := Span(entry.label, *entry.times))
                if entry.fields.get("detected_at"):
                    annotation.detected_at[span] = entry.row.seconds(entry.fields["detected_at"])
    if strangers and len(strangers) == len(entries):
        raise UsageError(
            f"{path} names no recording of the reference ({strangers[0].file!r} is its "
            "first); check both files"
        )
    if strangers:
        log.warning(
            "left out %d predictions for recordings that the reference lacks, such as %r",
            len(strangers),
            strangers[0].file,
        )
    return annotations


def _measure_durations(recordings: Sequence[Recording], pairs: Sequence[Pair]) -> None:
    """False alarms per hour need every recording's length. Without one, the others are not read."""
    for recording, (reference, _) in zip(recordings, pairs, strict=True):
        try:
            reference.duration_s = (
                reference.duration_s or sum(map(len, read_blocks(recording.path))) / SAMPLE_RATE
            )
        except StreamsedError:
            return


def keep_labels(annotation: Annotation, labels: set[str]) -> None:
    annotation.tags &= labels
    annotation.spans = [span for span in annotation.spans if span.label in labels]


def rename(annotation: Annotation, name_of: Callable[[str], str]) -> None:
    """Labels that get one name become one."""

    def renamed(span: Span) -> Span:
        return span._replace(label=name_of(span.label))

    annotation.tags = set(map(name_of, sorted(annotation.tags)))
    annotation.spans = list(map(renamed, annotation.spans))
    annotation.maybes = list(map(renamed, annotation.maybes))
    annotation.detected_at = {renamed(span): at for span, at in annotation.detected_at.items()}
    annotation.scores = {name_of(label): each for label, each in annotation.scores.items()}
