"""`streamsed teach`: a model and a few recordings in, a model with one more label out."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamsed.config.schema import Sensitivity
from streamsed.errors import StreamsedError, UsageError
from streamsed.model.folder import ALARM, LOUD, MAX_LABELS, Label, Model, Traits, load_model
from streamsed.model.negatives import ORDINARY, OTHER_MAKE, Negatives, read_negatives
from streamsed.model.rules import Rule
from streamsed.model.trunk import Trunk
from streamsed.plumbing.names import check_name, spoken
from streamsed.plumbing.progress import progress
from streamsed.teaching.examples import NamedAudio, find_examples
from streamsed.teaching.fitting import Fitted, calibrated, fit, set_aside
from streamsed.teaching.guard import WouldDeafenError, check_hearing, check_stored, other_makes
from streamsed.teaching.lessons import NO_EXAMPLE, Lesson, TakeMaker, joined
from streamsed.teaching.near_misses import claimed_share
from streamsed.teaching.report import Report, assess, resembling_label
from streamsed.teaching.storage import read_lesson, write_taught
from streamsed.teaching.tune_labels import refine_tune, teach_tune, tune_label
from streamsed.teaching.tunes import find_tune
from streamsed.training.synthesis.signals import Random
from streamsed.units import SAMPLE_RATE, Floats

log = logging.getLogger(__name__)

_TAKES, _REFUSED_TAKES = 500, 200
_TAKES_PER_ADDED_EXAMPLE = 100
_KEPT_MAKES = 250
_MOST_ORDINARY_MINUTES, _ORDINARY_SCENE_SLICES = 120, 25
_THRESHOLDS: dict[Sensitivity, float] = {"low": 0.9, "normal": 0.7, "high": 0.4}
_NOTHING_IN_COMMON = 0.15  # the share of takes found, below which there is no sound to learn


class Home(NamedTuple):
    """What else is known of where the model will listen."""

    room_tone: Floats | None = None
    ordinary: Sequence[Floats] = ()  # recordings of its life, without the sound
    confirmed: Sequence[Floats] = ()  # clips that the label must go on hearing
    mistaken_for: Sequence[str] = ()  # the labels that its sound has raised


def check_request(model: Model, name: str, refine: bool, out: Path) -> None:
    check_name("label", name)
    taken = {label.casefold(): label for label in [*model.spec.names, LOUD]}.get(name.casefold())
    if any(label.name == name and label.evidence == "pattern" for label in model.spec.labels):
        raise UsageError(f"{name} is found by its timing alone, and cannot be taught or corrected")
    if refine and name not in model.spec.names:
        raise UsageError(
            f"the model has no label {name!r} to refine; "
            "see `streamsed labels`, or leave out --refine"
        )
    if taken and not refine:
        raise UsageError(
            f"the label {taken!r} is taken; choose another name"
            + ("" if taken == LOUD else ", or correct it with --refine")
        )
    if len(model.spec.labels) >= MAX_LABELS and not refine:
        raise UsageError(f"a model takes up to {MAX_LABELS} labels; teach another model")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UsageError(f"{out} exists; give a new folder with --out")
    if out.resolve().is_relative_to(model.folder.resolve()):
        raise UsageError(f"{out} is inside the model that is being taught; give another --out")


def teach(
    model: Model,
    name: str,
    recordings: Sequence[NamedAudio],
    refused: Sequence[NamedAudio],
    out: Path,
    home: Home,
    traits: Traits | None = None,
) -> Report:
    """Add the label `name`, or refine it if the model has it."""
    trunk, rng = Trunk(model), np.random.default_rng(0)
    known = next((label for label in model.spec.labels if label.name == name), None)
    sounds = _sounds(recordings, trunk)
    if not known and len({example for example, _ in sounds}) < 2:
        raise UsageError("one example is too few to learn from; give at least two, and best five")
    if not sounds and (name == ALARM or (known and known.evidence == "lasting")):
        raise WouldDeafenError(
            f"{spoken(name)} cannot be taught to pass over a sound that goes on, since a real "
            "alarm may sound the same. Acknowledge or snooze it when it comes"
        )
    examples = [samples for _, samples in sounds]
    if known and known.evidence == "tune":
        return refine_tune(model, known, examples, [each.samples for each in refused], out)
    if not known and (tune := find_tune(examples, rng)):
        label = tune_label(name, tune.notes, traits or Traits())
        unwanted = [*(each.samples for each in refused), *home.ordinary]
        report = teach_tune(model, label, tune, examples, unwanted, home.mistaken_for, out)
    else:
        label = known or _new_label(name, model.spec.slice_s, traits or Traits())
        report = _teach_head(trunk, model, label, sounds, refused, out, home)
    if known:
        return report
    return report._replace(near_misses_claimed=claimed_share(load_model(out), name, examples))


def _teach_head(
    trunk: Trunk,
    model: Model,
    label: Label,
    sounds: Sequence[tuple[int, Floats]],
    refused: Sequence[NamedAudio],
    out: Path,
    home: Home,
) -> Report:
    negatives, rng, name = read_negatives(model), np.random.default_rng(0), label.name
    known = label if name in model.spec.names else None
    take_maker = TakeMaker(trunk, negatives, home.room_tone, rng)
    lessons = [read_lesson(model, name)] if known and known.taught else []
    if sounds:
        takes = min(_TAKES, _TAKES_PER_ADDED_EXAMPLE * len(sounds)) if known else _TAKES
        lessons.append(take_maker.lesson(sounds, takes))
    # A false alarm must not take the real ones of nearly its pitch with it.
    spread = 0.01 if known and known.traits.urgent else 0.04
    lesson = joined(lessons + _counterexamples(refused, home.room_tone, take_maker, trunk, spread))
    negatives = _with_ordinary(negatives, home.ordinary, trunk)

    on = label.rules["normal"].on
    shipped = model.spec.names[: model.spec.outputs]
    if name in shipped:
        if makes := [(NO_EXAMPLE, make) for make in other_makes(label, rng, _KEPT_MAKES)]:
            kept = take_maker.lesson(makes, len(makes))
            negatives = negatives.extended(kept.points, kept.logits, kept.takes, OTHER_MAKE)
        fitted, usable = _correction(lesson, negatives, shipped.index(name), rng)
        check_stored(fitted, negatives, label, shipped.index(name))
    else:
        fitted, usable = _own_head(lesson, negatives, on, rng)
    report = assess(fitted, lesson, negatives, usable, on, resembling_label(lesson, shipped, name))
    if not known and report.recall < _NOTHING_IN_COMMON:
        raise StreamsedError(
            "the examples have too little in common: none is recognised from the others. "
            "Check that each holds the same sound, and record it closer and with less noise"
        )

    experimental = label.experimental if name in shipped else report.poor
    label = msgspec.structs.replace(label, taught=True, experimental=experimental, accuracy={})
    weights = {"hidden": negatives.unproject(fitted.hidden), "output": fitted.output}

    def check(taught: Model) -> None:
        if known:
            check_hearing(model, taught, label, home.confirmed)

    write_taught(model, label, weights, lesson, out, check)
    return report


def _with_ordinary(negatives: Negatives, recordings: Sequence[Floats], trunk: Trunk) -> Negatives:
    """A minute at a time, so that memory stays small."""
    minute, slices = 60 * SAMPLE_RATE, 0
    parts = [
        samples[start : start + minute]
        for samples in recordings
        for start in range(0, len(samples) - SAMPLE_RATE, minute)
    ][-_MOST_ORDINARY_MINUTES:]
    for part in progress(parts, "hearing the home"):
        activations = trunk.run(part)
        scenes = np.arange(len(activations.inputs)) // _ORDINARY_SCENE_SLICES
        points = negatives.project(activations.inputs)
        negatives = negatives.extended(points, activations.logits, scenes, ORDINARY)
        slices += len(scenes)
    return negatives._replace(ordinary_hours=slices * trunk.spec.slice_s / 3600)


def _own_head(
    lesson: Lesson, negatives: Negatives, on: float, rng: Random
) -> tuple[Fitted, np.ndarray]:
    """A head that scores alone, and the negatives that are not its sound."""
    usable = ~set_aside(lesson, negatives)
    fitted = fit(lesson, negatives, usable, None, rng)
    return calibrated(fitted, lesson, negatives, usable, on), usable


def _correction(
    lesson: Lesson, negatives: Negatives, column: int, rng: Random
) -> tuple[Fitted, np.ndarray]:
    """A head that is added to one of the network's labels, and the negatives that are not it."""
    fitted = fit(lesson, negatives, np.ones(len(negatives.points), bool), column, rng)
    return fitted, (negatives.logits[:, column] < 0) | (negatives.kinds == ORDINARY)


def _new_label(name: str, slice_s: float, traits: Traits) -> Label:
    # The head's mean over three slices makes it late at both ends.
    shifts = {"onset_shift_s": round(-slice_s, 3), "offset_shift_s": round(-2 * slice_s, 3)}
    rules = {key: Rule(on=on, off=0.3, gap_s=1.6, **shifts) for key, on in _THRESHOLDS.items()}
    return Label(name, rules, traits=traits)


def _counterexamples(
    refused: Sequence[NamedAudio],
    room_tone: Floats | None,
    take_maker: TakeMaker,
    trunk: Trunk,
    pitch_spread: float,
) -> list[Lesson]:
    lessons = [take_maker.as_recorded(recording.samples) for recording in refused]
    decoys = [
        (NO_EXAMPLE, found.samples)
        for recording in refused
        for found in find_examples(recording.samples, trunk.log_mel)
    ]
    if decoys:
        lessons.append(take_maker.lesson(decoys, _REFUSED_TAKES, pitch_spread))
    if room_tone is not None:
        lessons.append(take_maker.as_recorded(room_tone))
    return lessons


def _sounds(recordings: Sequence[NamedAudio], trunk: Trunk) -> list[tuple[int, Floats]]:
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
