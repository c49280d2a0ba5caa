"""Adding a tune to a model as a label, and moving its threshold."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from streamsed.detection.tunes import Tune
from streamsed.errors import UsageError
from streamsed.model.folder import Label, Model, Traits
from streamsed.model.rules import Rule
from streamsed.teaching.report import Report
from streamsed.teaching.storage import write_taught
from streamsed.teaching.tunes import MATCHES, FoundTune, best_match, find_tune
from streamsed.units import SAMPLE_RATE, Floats

_LOWEST, _HIGHEST, _MARGIN = 0.62, 0.9, 0.04
_LONGEST_PART_S = 60


def tune_label(name: str, notes: Floats, traits: Traits) -> Label:
    """Its score is high only as the notes end, so the onset is dated back."""
    length_s = round(Tune(notes).length_s, 2)
    rules = {
        key: Rule(on=on, off=on, gap_s=length_s + 1, onset_shift_s=-length_s)
        for key, on in MATCHES.items()
    }
    return Label(name, rules, taught=True, traits=traits, evidence="tune")


def teach_tune(
    model: Model,
    label: Label,
    tune: FoundTune,
    examples: Sequence[Floats],
    unwanted: Sequence[Floats],
    mistaken_for: Sequence[str],
    out: Path,
) -> Report:
    own = model.spec.names[: model.spec.outputs]
    weights: dict[str, np.ndarray] = {
        "notes": tune.notes,
        "length_s": np.array([np.median(list(map(len, examples))) / SAMPLE_RATE], np.float32),
        "mistaken_for": np.flatnonzero([name in mistaken_for for name in own]),
    }
    label, firing = _adjusted(label, [tune.notes], [], unwanted)
    write_taught(model, label, weights, None, out, lambda _: None)
    return Report(len(examples), tune.found, tune.recall, 0, None, firing, None, _count(tune.notes))


def refine_tune(
    model: Model, label: Label, examples: Sequence[Floats], unwanted: Sequence[Floats], out: Path
) -> Report:
    """Examples of another tune add that to the label."""
    tunes, added = model.tunes_of(label.name), {}
    if others := [samples for samples in examples if _match(tunes, samples) < _LOWEST]:
        if (tune := find_tune(others * 2, np.random.default_rng(0))) is None:
            raise UsageError(
                f"{label.name} is a tune, and these examples are no tune; record them closer, "
                "or teach them as a label of their own"
            )
        added = {f"notes/{len(tunes)}": tune.notes}
        tunes.append(tune.notes)
    label, firing = _adjusted(label, tunes, examples, unwanted)
    write_taught(model, label, added, None, out, lambda _: None)
    found = sum(_match(tunes, samples) >= label.rules["normal"].on for samples in examples)
    recall = found / len(examples) if examples else 1.0
    return Report(len(examples), found, recall, 0, None, firing, None, _count(tunes[-1]))


def _match(tunes: Sequence[Floats], samples: Floats) -> float:
    return max(best_match(notes, samples) for notes in tunes)


def _adjusted(
    label: Label, tunes: Sequence[Floats], examples: Sequence[Floats], unwanted: Sequence[Floats]
) -> tuple[Label, float | None]:
    """With its threshold between the two, and the share of `unwanted` that still raises it.

    What matches almost wholly is the tune itself, and moves nothing.
    """
    step = _LONGEST_PART_S * SAMPLE_RATE
    parts = [each[first : first + step] for each in unwanted for first in range(0, len(each), step)]
    false = [_match(tunes, part) for part in parts]
    before = label.rules["normal"].on
    on = min([before, *(_match(tunes, samples) - _MARGIN for samples in examples)])
    on = max([on, _LOWEST, *(match + _MARGIN for match in false if match + _MARGIN < _HIGHEST)])
    rules = {}
    for key, rule in label.rules.items():
        own = round(min(rule.on + on - before, 0.99), 3)
        rules[key] = msgspec.structs.replace(rule, on=own, off=own)
    firing = float(np.mean(np.array(false) >= on)) if false else None
    return msgspec.structs.replace(label, rules=rules), firing


def _count(notes: Floats) -> int:
    return len(np.unique(notes[:, 0]))
