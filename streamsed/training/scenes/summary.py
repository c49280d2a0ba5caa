"""The validation figures in a trained model's card."""

from collections.abc import Mapping
from statistics import mean, median

import numpy as np

from streamsed.config.schema import Sensitivity
from streamsed.training.recipes import LabelSettings
from streamsed.training.scenes.calibration import Fit, count
from streamsed.training.scenes.validation import Validation
from streamsed.units import Floats


def validation_tables(
    fits: Mapping[Sensitivity, Mapping[str, Fit]],
    scores: Floats,
    validation: Validation,
    tables: Mapping[str, LabelSettings],
    slice_s: float,
) -> str:
    """Markdown. The scenes' sounds are too short for a label that must last or recur."""
    lines = [
        "The rules were fitted on scenes of held-out recordings, so these figures flatter them.\n",
        "| Held out | Sensitivity | Macro F1 | False alerts an hour | Median delay |",
        "| --- | --- | --- | --- | --- |",
    ]
    left_out = np.array([truth.unrelated for truth in validation.truths])
    by_part = {}
    for part, chosen in (("Recordings", ~left_out), ("Whole data sets", left_out)):
        truths = [truth for truth, taken in zip(validation.truths, chosen, strict=True) if taken]
        hours = max(1, sum(truth.everyday for truth in truths)) / 60
        for sensitivity, fitted in fits.items() if truths else ():
            counts = by_part[part, sensitivity] = {
                label: count(fitted[label].rule, label, scores[chosen, :, column], truths, slice_s)
                for column, label in enumerate(tables)
            }
            judged = [
                c for name, c in counts.items() if c.events and tables[name].evidence == "sound"
            ]
            false = sum(c.false_everyday for name, c in counts.items() if not tables[name].everyday)
            delay_s = median([delay for c in judged for delay in c.delays_s] or [0])
            lines.append(
                f"| {part} | {sensitivity} | {mean([c.f1 for c in judged] or [0]):.3f} | "
                f"{false / hours:.1f} | {delay_s:.2f} s |"
            )
    lines += [
        "",
        "| Label | Real recordings | Events | Found | False | F1 | Found in whole data sets |",
        "| --- | --- | --- | --- | --- | --- | --- |",
    ]
    for label, (_, own) in fits["normal"].items():
        if tables[label].evidence == "sound":
            other = by_part.get(("Whole data sets", "normal"), {}).get(label)
            lines.append(
                f"| {label} | {validation.recordings.get(label, 0)} | {own.events} | {own.found} | "
                f"{own.false} | {own.f1:.2f} | "
                + (f"{other.found} of {other.events} |" if other and other.events else "|")
            )
    return "\n".join(lines)
