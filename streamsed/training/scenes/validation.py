"""Long scenes of held-out recordings, on which training is watched and event rules are fitted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamsed.annotations.reading import readable_recordings
from streamsed.annotations.recordings import Recording, Span
from streamsed.audio.conditioning import Floats
from streamsed.detection.features import LogMel
from streamsed.progress import progress
from streamsed.synthesis.catalogue import fingerprint, synthesise
from streamsed.synthesis.signals import Random
from streamsed.training.cache import cached_folder, file_stamps
from streamsed.training.recipes import SceneTraining
from streamsed.training.scenes.bank import synthetic_recording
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
    recordings: dict[str, int]  # how many real recordings stand behind each label


def validation_scenes(
    recordings: Sequence[Recording],
    training: SceneTraining,
    everyday: Sequence[str],
    log_mel: LogMel,
    seed: int,
) -> Validation:
    """Every other minute has events of all labels, and the rest are everyday life.

    A third of them are mixed from the data sets that were left out whole, if there are any.
    """
    real_counts = Counter(label for recording in recordings for label in recording.labels)
    scarce = [
        entry.label
        for entry in training.synthesised
        if entry.label and real_counts[entry.label] < _ENOUGH_RECORDINGS
    ]
    synthetic_counts = {label: max(2 * real_counts[label], 20) for label in scarce}

    def build(folder: Path) -> None:
        rng = np.random.default_rng([seed, 1])
        takes = [
            (recordings[index], samples)
            for index, samples in readable_recordings(
                recordings, "reading validation recordings", []
            )
        ]
        unrelated = [take for take in takes if take[0].data_set in training.left_out]
        takes = [take for take in takes if take[0].data_set not in training.left_out]
        stages = [take for take in takes if take[0].kind != "event"]
        for entry in training.synthesised:
            count = synthetic_counts.get(entry.label, 0)
            made = (synthesise(entry.sound, rng, recorded=True) for _ in range(count))
            takes += [(synthetic_recording(entry), samples) for samples in made]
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
        recordings,
        file_stamps(recordings),
        synthesised,
        training.validation_minutes,
        training.left_out,
        everyday,
        log_mel.settings,
        seed,
    ]
    folder = cached_folder("validation", key, build)
    truths = msgspec.json.decode((folder / "truths.json").read_bytes(), type=list[Truth])
    return Validation(np.load(folder / "log_mel.npy", mmap_mode="r"), truths, real_counts)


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
