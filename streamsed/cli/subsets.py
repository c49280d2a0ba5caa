"""Narrowing a data set by the flags of `train` and `evaluate`."""

import msgspec

from streamsed.detection.rulebook import check_labels
from streamsed.errors import UsageError, unknown_name
from streamsed.plumbing.names import split_labels, split_list
from streamsed.training.datasets.recordings import Recording, labels_of


def in_folds(recordings: list[Recording], folds: str | None) -> list[Recording]:
    if folds is None:
        return recordings
    known = {str(recording.fold) for recording in recordings if recording.fold is not None}
    for fold in split_list(folds):
        if fold not in known:
            raise UsageError(
                unknown_name("fold", fold, known)
                if known
                else "this data has no folds; leave the flag out"
            )
    return [recording for recording in recordings if str(recording.fold) in split_list(folds)]


def mapped(recordings: list[Recording], mapping: list[str]) -> list[Recording]:
    """With labels renamed, as each THEIRS=OURS says."""
    known = labels_of(recordings)
    names: dict[str, str] = {}
    for entry in mapping:
        theirs, _, ours = (part.strip() for part in entry.rpartition("="))
        if not theirs or not ours:
            raise UsageError(
                f"--map {entry!r} is not of the form THEIRS=OURS, such as Dog=dog_bark"
            )
        check_labels(chosen := split_labels(theirs, known), known)
        names |= dict.fromkeys(chosen, ours)

    def renamed(labels: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names.get(label, label) for label in labels))

    return [
        msgspec.structs.replace(
            recording,
            labels=renamed(recording.labels),
            may_contain=renamed(recording.may_contain),
            spans=tuple(s._replace(label=names.get(s.label, s.label)) for s in recording.spans),
        )
        for recording in recordings
    ]


def with_labels(recordings: list[Recording], labels: str | None) -> list[Recording]:
    """Without other labels, and without the recordings that have only those."""
    if labels is None:
        return recordings
    known = labels_of(recordings)
    wanted = split_labels(labels, known)
    check_labels(wanted, known)
    return [
        msgspec.structs.replace(
            recording,
            labels=tuple(label for label in recording.labels if label in wanted),
            spans=tuple(span for span in recording.spans if span.label in wanted),
        )
        for recording in recordings
        if not recording.labels or set(recording.labels) & set(wanted)
    ]
