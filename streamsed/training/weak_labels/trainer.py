"""From recordings to an ensemble, by the paper's procedure."""

from collections.abc import Sequence

import numpy as np

from streamsed.config.schema import SENSITIVITIES
from streamsed.errors import StreamsedError
from streamsed.model.features import LogMel
from streamsed.model.folder import Label
from streamsed.model.negatives import Sample
from streamsed.training.datasets.reading import report_skipped
from streamsed.training.datasets.recordings import Recording, labels_of
from streamsed.training.recipes import Recipe, WeakLabelTraining
from streamsed.training.run import Run
from streamsed.training.saving import Trained
from streamsed.training.weak_labels.loop import best_epochs, fit
from streamsed.training.weak_labels.windows import Windows

_NEGATIVE_WINDOWS = 200


def train_on_recordings(
    recipe: Recipe,
    training: WeakLabelTraining,
    kept: Sequence[Recording],
    held: Sequence[Recording],
    log_mel: LogMel,
    run: Run,
    identity: str,
) -> Trained | None:
    """Only the leading process returns a result."""
    with run.one_per_machine_first():
        windows, validation = (
            Windows(
                [recording for recording in recordings if recording.kind != "room"],
                log_mel,
                recipe.architecture.frames_per_slice,
            )
            for recordings in (kept, held)
        )
    if run.leads:
        report_skipped(windows.skipped + validation.skipped, run.folder / "skipped.txt")
    if not len(windows) or not len(validation):
        raise StreamsedError(
            f"none of the {'validation' if len(windows) else 'training'} recordings can be "
            "read; say where they are with --audio"
        )
    present = set().union(*windows.labels)
    names = [label for label in labels_of(kept) if label in present]
    if not names:
        raise StreamsedError(
            "none of the labelled recordings can be read; say where they are with --audio"
        )
    members = fit(recipe, training, names, windows, validation, run, identity)
    if not run.leads:
        return None
    epochs = best_epochs(run.history[: recipe.epochs], training.best_epochs)
    summary = (
        f"Trained on {len(windows)} windows with recording labels alone, and validated on "
        f"{len(validation)}. "
        f"Predictions are averaged over epochs {', '.join(map(str, epochs))}. "
        "Every sensitivity has the recipe's rule."
    )
    sample = range(0, len(windows), max(1, len(windows) // _NEGATIVE_WINDOWS))
    rules = dict.fromkeys(SENSITIVITIES, training.rule)
    labels = [Label(name, rules, traits=recipe.label(name).traits) for name in names]
    slices = windows.frames // recipe.architecture.frames_per_slice
    kinds = [names.index(min(present)) if present else -1 for present in windows.labels]
    samples = (Sample(windows.read([index])[0], np.full(slices, kinds[index])) for index in sample)
    return Trained(members, labels, summary, samples)
