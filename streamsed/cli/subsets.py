"""Narrowing a data set by the flags of `train` and `evaluate`."""

import msgspec

from streamsed.annotations.clips import Clip, labels_of
from streamsed.cli.options import split_labels, split_list
from streamsed.detection.selection import check_labels
from streamsed.errors import UsageError, unknown_name


def in_folds(clips: list[Clip], folds: str | None) -> list[Clip]:
    if folds is None:
        return clips
    known = {str(clip.fold) for clip in clips if clip.fold is not None}
    for fold in split_list(folds):
        if fold not in known:
            raise UsageError(
                unknown_name("fold", fold, known)
                if known
                else "this data has no folds; leave the flag out"
            )
    return [clip for clip in clips if str(clip.fold) in split_list(folds)]


def with_labels(clips: list[Clip], labels: str | None) -> list[Clip]:
    """Without other labels, and without the clips that have only those."""
    if labels is None:
        return clips
    known = labels_of(clips)
    wanted = split_labels(labels, known)
    check_labels(wanted, known)
    return [
        msgspec.structs.replace(
            clip,
            labels=tuple(label for label in clip.labels if label in wanted),
            spans=tuple(span for span in clip.spans if span.label in wanted),
        )
        for clip in clips
        if not clip.labels or set(clip.labels) & set(wanted)
    ]
