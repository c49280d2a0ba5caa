"""Long scenes of held-out recordings, on which training is watched and event rules are fitted."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamsed.plumbing.progress import progress
from streamsed.training.cache import cached_folder, file_stamps
from streamsed.training.datasets.reading import readable_recordings
from streamsed.training.datasets.recordings import Recording, Span
from streamsed.training.maskers import MASKERS
from streamsed.training.recipes import SceneTraining
from streamsed.training.scenes.bank import synthetic_recording
from streamsed.training.soundscapes import Palette, Soundscape, Take, compose, pick
from streamsed.training.synthesis.catalogue import fingerprint, synthesise
from streamsed.training.synthesis.signals import Random
from streamsed.units import SAMPLE_RATE, Floats

_VERSION = 4
_ENOUGH_RECORDINGS = 8
_FULL_SCALE = 32_767


class Truth(msgspec.Struct):
    events: list[Span]
    maybes: list[Span]
    everyday: bool  # nothing in it should raise an alert
    unrelated: bool = False  # its labelled sounds are from data sets that training never saw
    half: int = 0  # the two halves share no sound, so that one can check a fit to the other
    masker: str = ""  # what goes on throughout it


class Validation(NamedTuple):
    pcm: np.ndarray  # [minute, sample], in 16 bits
    truths: list[Truth]
    recordings: dict[str, int]  # how many real recordings stand behind each label

    def minutes(self) -> Iterator[Floats]:
        return (minute / np.float32(_FULL_SCALE) for minute in self.pcm)


def validation_scenes(
    held: Sequence[Recording],
    unrelated: Sequence[Recording],
    training: SceneTraining,
    everyday: Sequence[str],
    seed: int,
) -> Validation:
    recordings = [*held, *unrelated]

    def build(folder: Path) -> None:
        shape = training.validation_minutes, 60 * SAMPLE_RATE
        truths: list[Truth] = []
        pcm = np.lib.format.open_memmap(folder / "pcm.npy", "w+", np.int16, shape)
        for samples, truth in validation_minutes(held, unrelated, training, everyday, seed):
            pcm[len(truths)] = np.round(samples * _FULL_SCALE)
            truths.append(truth)
        pcm.flush()
        (folder / "truths.json").write_bytes(msgspec.json.encode(truths, enc_hook=float))

    synthesised = [
        (entry.label, fingerprint(entry.sound)) for entry in training.synthesised if entry.label
    ]
    key = [
        _VERSION,
        held,
        unrelated,
        file_stamps(recordings),
        synthesised,
        training.validation_minutes,
        everyday,
        seed,
    ]
    folder = cached_folder("validation", key, build)
    truths = msgspec.json.decode((folder / "truths.json").read_bytes(), type=list[Truth])
    counts = Counter(label for recording in recordings for label in recording.labels)
    return Validation(np.load(folder / "pcm.npy", mmap_mode="r"), truths, counts)


def validation_minutes(
    held: Sequence[Recording],
    unrelated: Sequence[Recording],
    training: SceneTraining,
    everyday: Sequence[str],
    seed: int,
) -> Iterator[tuple[Floats, Truth]]:
    """Every other minute has events of all labels, and the rest are everyday life.

    Two thirds of the events are from the unrelated recordings, if there are any. Half of the
    minutes have a masker, which in everyday life is all that sounds.
    """
    rng = np.random.default_rng([seed, 1])
    takes, strangers = _read(held), _read(unrelated)
    counts = Counter(label for recording, _ in takes + strangers for label in recording.labels)
    stages = [take for take in takes + strangers if take[0].kind != "event"]
    made = [
        (synthetic_recording(entry), synthesise(entry.sound, rng, recorded=True))
        for entry in training.synthesised
        if entry.label and counts[entry.label] < _ENOUGH_RECORDINGS
        for _ in range(20)
    ]
    halves = []
    for own, foreign in zip(
        _halves(takes, lambda recording: recording.group or str(recording.path)),
        _halves(strangers, lambda recording: recording.data_set),
        strict=True,
    ):
        both = Palette(own + foreign + stages)
        halves.append((Palette(own + made + stages), Palette(foreign + stages), both))
    for minute in progress(range(training.validation_minutes), "mixing validation scenes"):
        half = minute // 2 % 2
        related, strange, both = halves[half]
        everyday_labels = [label for label in everyday if label in both.labelled]
        kind = list(MASKERS)[minute // 24 % len(MASKERS)] if minute // 12 % 2 else ""
        masker = MASKERS[kind](both, 60, rng) if kind else None
        if masker is None or not masker.samples.any():  # the data has nothing to make it of
            kind, masker = "", None
        if minute % 2 and (both.unlabelled or everyday_labels or masker):
            draw = partial(_draw, both, everyday_labels, 0.25, rng)
            scape = _masked(both, draw, masker, 0, rng) if masker else compose(both, draw, rng)
            yield scape.samples, Truth([], scape.maybes, True, False, half, kind)
            continue
        is_unrelated = bool(strange.labelled) and (minute // 4 % 3 < 2 or not related.labelled)
        palette = strange if is_unrelated else related
        draw = partial(_draw, palette, sorted(palette.labelled), 0.85, rng)
        scape = _masked(palette, draw, masker, 60, rng) if masker else compose(palette, draw, rng)
        yield scape.samples, Truth(scape.events, scape.maybes, False, is_unrelated, half, kind)


def _masked(
    palette: Palette, draw: Callable[[], Take], masker: Soundscape, most: int, rng: Random
) -> Soundscape:
    return compose(
        palette, draw, rng, snr_db=(2, 13), background_dbfs=(-70, -50), most=most, masker=masker
    )


def _read(recordings: Sequence[Recording]) -> list[Take]:
    readable = readable_recordings(recordings, "reading validation recordings", [])
    return [(recordings[index], samples) for index, samples in readable]


def _halves(takes: list[Take], origin: Callable[[Recording], str]) -> list[list[Take]]:
    """The events, in two halves with about as much of each class. One origin stays together.

    With too few origins to part, both halves are the whole.
    """
    events = [take for take in takes if take[0].kind == "event"]
    by_origin = defaultdict(list)
    for take in events:
        by_origin[origin(take[0])].append(take)
    totals = Counter(recording.category for recording, _ in events)
    halves: list[list[Take]] = [[], []]
    surplus: dict[str, float] = defaultdict(float)  # the first half's lead, as a share of a class
    for members in sorted(by_origin.values(), key=len, reverse=True):
        lead = sum(surplus[r.category] / totals[r.category] for r, _ in members)
        half = int(lead > 0) if lead else int(len(halves[0]) > len(halves[1]))
        halves[half] += members
        for recording, _ in members:
            surplus[recording.category] += (-1 if half else 1) / totals[recording.category]
    return halves if len(by_origin) >= _ENOUGH_RECORDINGS else [events, events]


def _draw(palette: Palette, labels: list[str], labelled_share: float, rng: Random) -> Take:
    if labels and (rng.random() < labelled_share or not palette.unlabelled):
        return pick(palette.labelled[rng.choice(labels)], rng)
    return pick(palette.unlabelled, rng)
