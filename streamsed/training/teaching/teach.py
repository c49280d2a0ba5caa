"""`streamsed teach`: a model and a few recordings in, a model with one more label out."""

import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import safetensors.numpy

from streamsed.audio.conditioning import Floats
from streamsed.detection import model as folders
from streamsed.detection.model import Label, Model
from streamsed.detection.rules import Rule, Sensitivity
from streamsed.detection.taught import sigmoid, to_logits
from streamsed.errors import StreamsedError, UsageError
from streamsed.messages import check_name
from streamsed.training.teaching.examples import Recording, find_examples
from streamsed.training.teaching.fitting import Fitted, fit, set_aside
from streamsed.training.teaching.lessons import NO_EXAMPLE, Lesson, Studio, joined
from streamsed.training.teaching.negatives import Negatives, read_negatives
from streamsed.training.teaching.trunk import Trunk

log = logging.getLogger(__name__)

_TAKES, _REFUSED_TAKES = 500, 200
_THRESHOLDS: dict[Sensitivity, float] = {"low": 0.9, "normal": 0.7, "high": 0.4}
_FALSE_ALARMS_PER_HOUR = 2.5  # among the negatives, which are sounds back to back
_UNFAMILIAR = 2.0  # the trunk was trained on those; new sounds fool a head this much more often
_NOTHING_IN_COMMON = 0.15  # the share of takes found, below which there is no sound to learn
_POOR_RECALL, _POOR_FALSE_ALARMS_PER_HOUR = 0.7, 8.0


class Report(NamedTuple):
    examples: int
    found: int  # each when it was left out
    recall: float  # over their takes in other rooms and noise
    false_alarms_per_hour: float
    refused_takes_firing: float | None
    resembles: str | None

    @property
    def poor(self) -> bool:
        return (
            self.recall < _POOR_RECALL or self.false_alarms_per_hour > _POOR_FALSE_ALARMS_PER_HOUR
        )


def check_request(model: Model, name: str, refine: bool, out: Path) -> None:
    check_name("label", name)
    taken = {label.casefold(): label for label in [*model.spec.names, folders.LOUD]}.get(
        name.casefold()
    )
    if refine and name not in model.spec.names:
        raise UsageError(
            f"the model has no label {name!r} to refine; "
            "see `streamsed labels`, or leave out --refine"
        )
    if taken and not refine:
        raise UsageError(
            f"the label {taken!r} is taken; choose another name"
            + ", or correct it with --refine" * (taken != folders.LOUD)
        )
    if len(model.spec.labels) >= folders.MAX_LABELS and not refine:
        raise UsageError(f"a model takes up to {folders.MAX_LABELS} labels; teach another model")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UsageError(f"{out} exists; give a new folder with --out")
    if out.resolve().is_relative_to(model.folder.resolve()):
        raise UsageError(f"{out} is inside the model that is being taught; give another --out")


def teach(
    model: Model,
    name: str,
    recordings: Sequence[Recording],
    refused: Sequence[Recording],
    out: Path,
    room_tone: Floats | None = None,
) -> Report:
    """Add the label `name`, or refine it if the model has it."""
    trunk, negatives, rng = Trunk(model), read_negatives(model), np.random.default_rng(0)
    existing = next((label for label in model.spec.labels if label.name == name), None)
    column = (
        model.spec.names.index(name) if name in model.spec.names[: model.spec.outputs] else None
    )
    sounds = _sounds(recordings, trunk)
    if existing is None and len({group for group, _ in sounds}) < 2:
        raise UsageError("one example is too few to learn from; give at least two, and best five")
    studio = Studio(trunk, negatives, room_tone, rng)
    with folders.reading_model(model.folder):
        taught_before = bool(model.taught)
        stored = (
            safetensors.numpy.load_file(model.folder / folders.LESSONS_FILE)
            if taught_before
            else {}
        )
        lessons = (
            [Lesson(*(stored[f"{name}/{field}"] for field in Lesson._fields))]
            if existing and existing.taught
            else []
        )
    if sounds:
        lessons.append(
            studio.lesson(sounds, min(_TAKES, 100 * len(sounds)) if existing else _TAKES)
        )
    lessons += [studio.as_recorded(recording.samples) for recording in refused]
    if decoys := [
        (NO_EXAMPLE, found.samples)
        for recording in refused
        for found in find_examples(recording.samples, trunk.log_mel)
    ]:
        lessons.append(studio.lesson(decoys, _REFUSED_TAKES))
    if room_tone is not None:
        lessons.append(studio.as_recorded(room_tone))
    lesson = joined(lessons)
    usable = (
        ~set_aside(lesson, negatives) if column is None else np.ones(len(negatives.points), bool)
    )
    fitted = fit(lesson, negatives, usable, column, rng)
    if column is None:
        fitted = _calibrated(fitted, lesson, negatives, usable)
    label = existing or Label(
        name,
        {sensitivity: _rule(on, model.spec.slice_s) for sensitivity, on in _THRESHOLDS.items()},
    )
    if column is not None:  # the label's own sounds are no false alarms
        usable = negatives.logits[:, column] < 0
    report = _report(model, fitted, lesson, negatives, usable, label.rules["normal"].on, column)
    if existing is None and report.recall < _NOTHING_IN_COMMON:
        raise StreamsedError(
            "the examples have too little in common: none is recognised from the others. "
            "Check that each holds the same sound, and record it closer and with less noise"
        )
    label = msgspec.structs.replace(
        label, taught=True, experimental=label.experimental if column is not None else report.poor
    )
    compact = lesson._replace(
        points=lesson.points.astype(np.float16), logits=lesson.logits.astype(np.float16)
    )
    stored |= {f"{name}/{field}": rows for field, rows in compact._asdict().items()}
    _write(model, label, _unprojected(fitted, negatives, name), stored, out)
    return report


def _sounds(recordings: Sequence[Recording], trunk: Trunk) -> list[tuple[int, Floats]]:
    """(example, samples). Repeats within a file are left out together if there are files enough."""
    sounds: list[tuple[int, Floats]] = []
    for number, recording in enumerate(recordings):
        examples = find_examples(recording.samples, trunk.log_mel)
        if not examples:
            raise UsageError(
                f"{recording.name} is silent, or nothing stands out in it; "
                "record it closer, or leave it out"
            )
        shown = ", ".join(
            f"{example.start_s:.1f} to {example.end_s:.1f} s" for example in examples[:8]
        )
        log.info(
            "%s: found the sound at %s%s",
            recording.name,
            shown,
            f" and {len(examples) - 8} more" if len(examples) > 8 else "",
        )
        for example in examples[:: -(-len(examples) // 20)]:
            sounds.append((number if len(recordings) >= 3 else len(sounds), example.samples))
    return sounds


def _peaks(logits: Floats, keys: np.ndarray) -> tuple[np.ndarray, Floats]:
    """The highest logit of each take or scene."""
    unique, index = np.unique(keys, return_inverse=True)
    peaks = np.full(len(unique), -np.inf, np.float32)
    np.maximum.at(peaks, index, logits)
    return unique, peaks


def _calibrated(fitted: Fitted, lesson: Lesson, negatives: Negatives, usable: np.ndarray) -> Fitted:
    """Shift the head so that the normal threshold lies above nearly all negatives, and higher where
    the examples allow.
    """
    false_peaks = np.sort(_peaks(fitted.negative_logits[usable], negatives.scenes[usable])[1])[::-1]
    threshold = float(
        false_peaks[
            min(len(false_peaks) - 1, int(_FALSE_ALARMS_PER_HOUR * negatives.hours * usable.mean()))
        ]
    )
    weakest = np.quantile(
        _peaks(fitted.lesson_logits[lesson.targets > 0], lesson.takes[lesson.targets > 0])[1], 0.05
    )
    threshold += max(0.0, float(weakest) - threshold) / 2
    shift = float(to_logits(np.array([_THRESHOLDS["normal"]], np.float32))[0]) - threshold
    output = fitted.output.copy()
    output[-1] += shift
    return Fitted(
        fitted.hidden, output, fitted.lesson_logits + shift, fitted.negative_logits + shift
    )


def _rule(on: float, slice_s: float) -> Rule:
    # The head's mean over three slices makes it late at both ends.
    return Rule(
        on=on,
        off=0.3,
        gap_s=1.6,
        onset_shift_s=round(-slice_s, 3),
        offset_shift_s=round(-2 * slice_s, 3),
    )


def _report(
    model: Model,
    fitted: Fitted,
    lesson: Lesson,
    negatives: Negatives,
    usable: np.ndarray,
    on: float,
    column: int | None,
) -> Report:
    def firing(rows: np.ndarray) -> np.ndarray:
        fired: np.ndarray = sigmoid(_peaks(fitted.lesson_logits[rows], lesson.takes[rows])[1]) >= on
        return fired

    sound = lesson.targets > 0
    recalls = [
        firing(sound & (lesson.groups == group)).mean() for group in np.unique(lesson.groups[sound])
    ]
    false_alarms = (
        sigmoid(_peaks(fitted.negative_logits[usable], negatives.scenes[usable])[1]) >= on
    ).sum()
    scores = sigmoid(lesson.logits[sound].astype(np.float32)).sum(0) / max(1, sound.sum())
    resembles = (
        model.spec.names[scores.argmax()]
        if scores.max() > 0.3 and scores.argmax() != column
        else None
    )
    return Report(
        len(recalls),
        int(sum(recall >= 0.5 for recall in recalls)),
        float(np.mean(recalls)) if recalls else 1.0,
        float(_UNFAMILIAR * false_alarms / (negatives.hours * usable.mean())),
        float(firing(lesson.refused).mean()) if lesson.refused.any() else None,
        resembles,
    )


def _unprojected(fitted: Fitted, negatives: Negatives, name: str) -> dict[str, np.ndarray]:
    """The head on its raw inputs, so that detection needs no projection."""
    weights = negatives.basis @ fitted.hidden[:-1]
    return {
        f"{name}/hidden": np.vstack([weights, fitted.hidden[-1] - negatives.mean @ weights]),
        f"{name}/output": fitted.output,
    }


def _write(
    model: Model,
    label: Label,
    head: dict[str, np.ndarray],
    lessons: dict[str, np.ndarray],
    out: Path,
) -> None:
    """The folder appears whole, or not at all."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".teach-", dir=out.parent) as scratch:
        (draft := Path(scratch) / "model").mkdir()
        for name in (folders.WEIGHTS_FILE, folders.GRAPH_FILE, folders.NEGATIVES_FILE):
            shutil.copyfile(model.folder / name, draft / name)
        (draft / folders.TAUGHT_FILE).write_bytes(safetensors.numpy.save(model.taught | head))
        (draft / folders.LESSONS_FILE).write_bytes(safetensors.numpy.save(lessons))
        card = model.folder / folders.CARD_FILE
        note = (
            f"This copy was taught `{label.name}` from its user's recordings. "
            "Figures below do not cover that.\n\n"
        )
        (draft / folders.CARD_FILE).write_bytes(
            note.encode() + (card.read_bytes() if card.exists() else b"")
        )
        labels = {known.name: known for known in model.spec.labels} | {label.name: label}
        folders.write_spec(
            msgspec.structs.replace(model.spec, labels=tuple(labels.values())), draft
        )
        draft.replace(out)
