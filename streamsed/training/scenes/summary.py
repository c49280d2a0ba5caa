"""The validation figures in a trained model's card."""

from collections.abc import Mapping
from statistics import mean, median

from streamsed.config.schema import Sensitivity
from streamsed.training.recipes import LabelSettings
from streamsed.training.scenes.calibration import Fit
from streamsed.training.scenes.validation import Validation


def validation_tables(
    fits: Mapping[Sensitivity, Mapping[str, Fit]],
    validation: Validation,
    tables: Mapping[str, LabelSettings],
) -> str:
    """Markdown. The scenes' sounds are too short for a label that must last or recur."""
    judged = [name for name, table in tables.items() if table.evidence == "sound"]
    hours = max(1, sum(truth.everyday for truth in validation.truths)) / 60
    lines = [
        "The rules were fitted on scenes of held-out recordings, so these figures flatter them.\n",
        "| Sensitivity | Macro F1 | False alerts an hour | Median delay |",
        "| --- | --- | --- | --- |",
    ]
    for sensitivity, fitted in fits.items():
        present = [fitted[name].counts for name in judged if fitted[name].counts.events]
        f1 = mean([counts.f1 for counts in present] or [0])
        false = sum(
            fit.counts.false_everyday for name, fit in fitted.items() if not tables[name].everyday
        )
        delay_s = median([delay_s for counts in present for delay_s in counts.delays_s] or [0])
        lines.append(f"| {sensitivity} | {f1:.3f} | {false / hours:.1f} | {delay_s:.2f} s |")
    lines += ["", "| Label | Real recordings | Events | Found | False | F1 |", "| --- " * 6 + "|"]
    for name in judged:
        counts, recordings = fits["normal"][name].counts, validation.recordings.get(name, 0)
        lines.append(
            f"| {name} | {recordings} | {counts.events} | {counts.found} | {counts.false} | "
            f"{counts.f1:.2f} |"
        )
    return "\n".join(lines)
