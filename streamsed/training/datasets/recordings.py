"""What every kind of data set is read into."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np


class Span(NamedTuple):
    label: str
    onset: float
    offset: float


class Recording(msgspec.Struct, frozen=True):
    path: Path
    labels: tuple[str, ...] = ()
    spans: tuple[Span, ...] = ()  # where the labels have times
    split: str = "train"  # or "validation" or "test"
    fold: int | None = None
    group: str = ""  # recordings cut from one recording share it, and stay on one side of a split
    kind: str = "event"  # or "background" or "room"
    sound: str = ""  # a finer class than the label, which unlabelled recordings have too
    may_contain: tuple[str, ...] = ()

    @property
    def category(self) -> str:
        return self.labels[0] if self.labels else self.sound

    @property
    def data_set(self) -> str:
        return self.path.parent.name


def labels_of(recordings: Iterable[Recording]) -> list[str]:
    return sorted({label for recording in recordings for label in recording.labels})


def hold_out(
    recordings: Sequence[Recording], share: float, seed: int, spared: Collection[str] = ()
) -> tuple[list[Recording], list[Recording]]:
    """Split by group into (kept, held out), with about `share` of each category held out.

    Nothing of the `spared` categories is held out.
    """
    rng = np.random.default_rng(seed)
    sizes: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for recording in recordings:
        sizes[recording.category][_group(recording)] += 1
    held: set[str] = set()
    needed = {group for category in spared for group in sizes.pop(category, {})}
    for _, groups in sorted(sizes.items()):
        total = sum(groups.values())
        count = sum(size for group, size in groups.items() if group in held)
        for group in rng.permutation(sorted(groups)).tolist():
            most = max(1.5 * share * total, 1 if total > 2 else 0)
            free = group not in held and group not in needed
            if free and count < share * total and count + groups[group] <= most:
                held.add(group)
                count += groups[group]
    return (
        [recording for recording in recordings if _group(recording) not in held],
        [recording for recording in recordings if _group(recording) in held],
    )


def _group(recording: Recording) -> str:
    return recording.group or str(recording.path)
