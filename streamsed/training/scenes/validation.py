"""Long scenes of held-out clips, on which training is watched and event rules are fitted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamsed.annotations.clips import Clip, Span
from streamsed.annotations.reading import readable_clips
from streamsed.audio.conditioning import Floats
from streamsed.detection.features import LogMel
from streamsed.progress import progress
from streamsed.synthesis.catalogue import fingerprint, synthesise
from streamsed.synthesis.signals import Random
from streamsed.training.cache import cached_folder, file_stamps
from streamsed.training.recipes import SceneTraining
from streamsed.training.scenes.bank import synthetic_clip
from streamsed.training.soundscapes import Palette, Take, compose, pick

_VERSION = 2
_ENOUGH_RECORDINGS = 8


class Truth(msgspec.Struct):
    events: list[Span]
    maybes: list[Span]
    everyday: bool  # nothing in it should raise an alert
    left_out: bool = False  # its sounds are from data sets that were left out whole


class Validation(NamedTuple):
    log_mel: Floats  # [minute, frame, band]
    truths: list[Truth]
    recordings: dict[str, int]  # how many real clips stand behind each label
    synthetic_shares: dict[str, float]  # of the labels that had too few


def validation_scenes(
    clips: Sequence[Clip],
    training: SceneTraining,
    everyday: Sequence[str],
    log_mel: LogMel,
    seed: int,
) -> Validation:
    """Every other minute has events of all labels, and the rest are everyday life.

    A third of them are mixed from the data sets that were left out whole, if there are any.
    """
    recordings = Counter(label for clip in clips for label in clip.labels)
    scarce = [
        entry.label
        for entry in training.synthesised
        if entry.label and recordings[entry.label] < _ENOUGH_RECORDINGS
    ]
    synthetic_counts = {label: max(2 * recordings[label], 20) for label in scarce}

    def build(folder: Path) -> None:
        rng = np.random.default_rng([seed, 1])
        takes = [
            (clips[index], samples)
            for index, samples in readable_clips(clips, "reading validation clips", [])
        ]
        unrelated = [take for take in takes if take[0].data_set in training.left_out]
        takes = [take for take in takes if take[0].data_set not in training.left_out]
        stages = [take for take in takes if take[0].kind != "event"]
        for entry in training.synthesised:
            count = synthetic_counts.get(entry.label, 0)
            made = (synthesise(entry.sound, rng, recorded=True) for _ in range(count))
            takes += [(synthetic_clip(entry), samples) for samples in made]
        left_out_minutes = training.validation_minutes // 3 if unrelated else 0
        features, truths = [], []
        for left_out, palette, minutes in (
            (False, takes, training.validation_minutes - left_out_minutes),
            (True, unrelated + stages, left_out_minutes),
        ):
            for samples, truth in _minutes(Palette(palette), minutes, everyday, rng):
                features.append(log_mel.whole(samples))
                truths.append(msgspec.structs.replace(truth, left_out=left_out))
        np.save(folder / "log_mel.npy", np.stack(features))
        (folder / "truths.json").write_bytes(msgspec.json.encode(truths, enc_hook=float))

    synthesised = [
        (entry.label, fingerprint(entry.sound)) for entry in training.synthesised if entry.label
    ]
    key = [
        _VERSION,
        clips,
        file_stamps(clips),
        synthesised,
        training.validation_minutes,
        training.left_out,
        everyday,
        log_mel.settings,
        seed,
    ]
    folder = cached_folder("validation", key, build)
    truths = msgspec.json.decode((folder / "truths.json").read_bytes(), type=list[Truth])
    shares = {
        label: count / (count + recordings[label]) for label, count in synthetic_counts.items()
    }
    return Validation(np.load(folder / "log_mel.npy", mmap_mode="r"), truths, recordings, shares)


def _minutes(
    palette: Palette, count: int, everyday: Sequence[str], rng: Random
) -> Iterator[tuple[Floats, Truth]]:
    everyday_labels = [label for label in everyday if label in palette.labelled]

    def draw(labels: list[str], labelled_share: float) -> Take:
        if labels and (rng.random() < labelled_share or not palette.unlabelled):
            return pick(palette.labelled[rng.choice(labels)], rng)
        return pick(palette.unlabelled, rng)

    for minute in progress(range(count), "mixing validation scenes"):
        quiet = bool(minute % 2 and (palette.unlabelled or everyday_labels))
        menu = (everyday_labels, 0.25) if quiet else (sorted(palette.labelled), 0.85)
        scape = compose(palette, partial(draw, *menu), rng)
        yield scape.samples, Truth([] if quiet else scape.events, scape.maybes, quiet)
