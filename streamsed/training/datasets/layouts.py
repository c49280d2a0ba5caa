"""Recognising a data set by its layout, and matching its labels to its audio."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from streamsed.audio.files import find_audio_files
from streamsed.errors import StreamsedError, UsageError, some_of, unknown_name
from streamsed.plumbing.tables import plain
from streamsed.training.datasets.label_files import (
    Entry,
    commonest_spellings,
    read_entries,
    recording_key,
    require_entries,
)
from streamsed.training.datasets.recordings import Recording, Span, labels_of

log = logging.getLogger(__name__)

# Where a data set keeps its table, as published.
_TABLES = (
    "clips.csv",
    "meta/esc50.csv",
    "esc50.csv",
    "metadata/UrbanSound8K.csv",
    "UrbanSound8K.csv",
)
_SPLITS = {"": "train", "train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("validation", "valid", "val", "dev"), "validation")
_KINDS = ("event", "background", "room")
_UNLABELLED_FOLDERS = {"_other": "event", "_background": "background", "_rooms": "room"}


def read_dataset(path: Path, audio: Path | None = None) -> list[Recording]:
    """Read a label file or a folder. `audio` is where the recordings are, if not beside the labels.

    Recordings whose audio is missing are listed too.
    """
    if not path.exists():
        raise UsageError(f"{path} does not exist; give a label file or a folder of recordings")
    if path.is_file():
        return _from_entries(require_entries(path), path, audio)
    for name in _TABLES:
        if (path / name).is_file():
            return read_dataset(path / name, audio or path)
    recordings = _from_folder(path)
    if not any(recording.labels for recording in recordings):
        raise UsageError(
            f"{path} has no labelled recordings; "
            "give a label file, or put the recordings in one folder per class, "
            "or an Audacity label track beside each"
        )
    return _in_one_case(recordings)


def _track_of(recording: Path) -> Path | None:
    suffixes = ".txt", ".TXT", f"{recording.suffix}.txt", ".Table.1.selections.txt"
    tracks = map(recording.with_suffix, suffixes)
    return next((track for track in tracks if track.is_file()), None)


def _from_folder(root: Path) -> list[Recording]:
    """A recording is labelled by the Audacity track beside it, or else by its folder."""
    files = find_audio_files(root)
    tracked = {
        file: _recording(file, read_entries(track)) for file in files if (track := _track_of(file))
    }
    # Where most have a track, folders are days or places, unless they are named like labels.
    labels = {label.casefold() for label in labels_of(tracked.values())}
    by_class = 2 * len(tracked) <= len(files)
    recordings, unlabelled = [], []
    for file in files:
        folders, split = file.relative_to(root).parts[:-1], "train"
        if len(folders) > (file not in tracked) and folders[0].casefold() in _SPLITS:
            split, folders = _SPLITS[folders[0].casefold()], folders[1:]
        name = plain(folders[0]) if folders else ""
        is_class = name and (by_class or name.casefold() in labels)
        if name in _UNLABELLED_FOLDERS:
            kind = _UNLABELLED_FOLDERS[name]
            recordings.append(Recording(file, split=split, kind=kind, sound=folders[-1]))
        elif file in tracked and (tracked[file].labels or not is_class):
            recordings.append(msgspec.structs.replace(tracked[file], split=split))
        elif is_class:
            recordings.append(Recording(file, (name,), split=split, sound=name))
        else:
            unlabelled.append(str(file.relative_to(root)))
    if recordings and unlabelled:
        log.warning(
            "left out %s, with neither a label track nor a class's folder", some_of(unlabelled)
        )
    return recordings


def _in_one_case(recordings: list[Recording]) -> list[Recording]:
    spelling = commonest_spellings(label for recording in recordings for label in recording.labels)
    return [
        msgspec.structs.replace(
            recording,
            labels=tuple(spelling[label.casefold()] for label in recording.labels),
            spans=tuple(
                span._replace(label=spelling[span.label.casefold()]) for span in recording.spans
            ),
        )
        for recording in recordings
    ]


def _from_entries(entries: list[Entry], table: Path, audio: Path | None) -> list[Recording]:
    root = audio or table.parent
    if audio is None and root.name in ("meta", "metadata"):
        root = root.parent
    by_file: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_file[entry.file or table.name].append(entry)
    finder = _AudioFinder(root)
    return [_recording(finder.find(file, rows[0]), rows) for file, rows in by_file.items()]


def _recording(path: Path, entries: Sequence[Entry]) -> Recording:
    fields = entries[0].fields if entries else {}
    split, kind = fields.get("split", "").casefold(), fields.get("kind", "").casefold() or "event"
    fold = fields.get("fold", "").removesuffix(".0").removesuffix(",0")
    if split not in _SPLITS:
        raise entries[0].row.error(unknown_name("split", split, ("train", "validation", "test")))
    if kind not in _KINDS:
        raise entries[0].row.error(unknown_name("kind", kind, _KINDS))
    if fold and not fold.isdecimal():
        raise entries[0].row.error(f"{fold!r} is not a fold; write a whole number")
    certain = [
        entry
        for entry in entries
        if entry.label and entry.fields.get("status", "").casefold() != "maybe"
    ]
    labels = tuple(dict.fromkeys(entry.label for entry in certain))
    doubtful = dict.fromkeys(
        entry.label for entry in entries if entry.label and entry.label not in labels
    )
    return Recording(
        path,
        labels,
        tuple(Span(entry.label, *entry.times) for entry in certain if entry.times),
        _SPLITS[split],
        int(fold) if fold else None,
        fields.get("group", ""),
        kind,
        fields.get("sound") or (labels[0] if labels else ""),
        (*fields.get("may_contain", "").split(), *doubtful),
    )


class _AudioFinder:
    """Finds a row's recording by its path or else, anywhere below the root, by its name."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_key: dict[str, list[Path]] | None = None

    def find(self, file: str, entry: Entry) -> Path:
        stated = self._root / file.replace("\\", "/")
        if entry.file and os.path.isfile(stated):
            return stated
        if self._by_key is None:
            self._by_key = defaultdict(list)
            for path in find_audio_files(self._root):
                self._by_key[recording_key(path.name)].append(path)
        key = recording_key(file)
        # DCASE's download script prefixes a Y; copies of ESC-50 may lack the class number.
        for candidate in (key, f"Y{key}", key.removesuffix(f"-{entry.fields.get('target')}")):
            found = self._by_key.get(candidate, [])
            if len({path.parent for path in found}) > 1:
                raise StreamsedError(
                    f"{entry.row.path}, line {entry.row.line}: "
                    f"{file!r} could be {found[0]} or {found[1]}; give its path"
                )
            if found:
                return found[0]
        return stated
