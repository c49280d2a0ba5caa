"""Finding out whether examples are playings of one tune, and which notes it has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsed.config.schema import Sensitivity
from streamsed.detection.tunes import BIN_HZ, FRAME_S, NoteMeter, Tune
from streamsed.training.acoustics import at_level, reverberate
from streamsed.training.synthesis.decoys import coloured_noise
from streamsed.training.synthesis.recording import room
from streamsed.training.synthesis.signals import Random
from streamsed.units import SAMPLE_RATE, Floats

MATCHES: dict[Sensitivity, float] = {"low": 0.85, "normal": 0.77, "high": 0.69}

_LONGEST_S, _MOST_NOTES, _MOST_PARTIALS = 4.0, 10, 2
_NOTE_FRAMES = 4  # what begins within this is one note
_WEAKEST_NOTE_DB, _WEAKEST_PARTIAL_DB = 24.0, 14.0
_RELIABLE = 0.7
_TAKES = 24
_MOST_CANDIDATES = 6
_LEAD_S = 0.3


class FoundTune(NamedTuple):
    notes: Floats
    found: int  # of the examples
    recall: float  # over takes in other rooms and noise


def find_tune(examples: Sequence[Floats], rng: Random) -> FoundTune | None:
    """None unless two or more notes come, in one order, in nearly all of the examples."""
    heard = [_onsets(samples) for samples in examples]
    candidates = [_notes(*each) for each in heard[:_MOST_CANDIDATES]]
    best, best_matches = None, [0.0]
    for notes in filter(_is_a_tune, candidates):
        matches = [float(Tune(notes).push(onsets).max()) for onsets, _ in heard]
        if np.mean(matches) > np.mean(best_matches):
            best, best_matches = notes, matches
    if best is None or np.median(np.sort(best_matches)[:-1]) < MATCHES["high"]:
        return None
    playings = [each for each, match in zip(examples, best_matches, strict=True) if match > 0.5]
    takes = [_onsets(_take(playings[take % len(playings)], rng))[0] for take in range(2 * _TAKES)]
    evidence = np.mean([_best_partials(best, onsets) for onsets in takes[:_TAKES]], 0)
    notes = _weighted(best[evidence >= _RELIABLE])
    if not _is_a_tune(notes):
        return None
    found, kept = (
        sum(Tune(notes).push(onsets).max() >= MATCHES["normal"] for onsets in each)
        for each in ([onsets for onsets, _ in heard], takes[_TAKES:])
    )
    if 2 * found <= len(examples):
        return None
    return FoundTune(notes, int(found), float(kept / _TAKES))


def best_match(notes: Floats, samples: Floats) -> float:
    return float(Tune(notes).push(_onsets(samples)[0]).max())


def pitches_hz(samples: Floats) -> list[float]:
    """Of its notes' loudest partials."""
    notes = _notes(*_onsets(samples))
    return [float(hz) for hz in notes[np.unique(notes[:, 0], return_index=True)[1], 1]]


def _onsets(samples: Floats) -> tuple[Floats, Floats]:
    """With room for the tune's slack after it."""
    lead = round(_LEAD_S * SAMPLE_RATE)
    return NoteMeter().push(np.pad(samples, (lead, 2 * lead)))


def _is_a_tune(notes: Floats) -> bool:
    return len(np.unique(notes[:, 0])) >= 2


def _best_partials(notes: Floats, onsets: Floats) -> Floats:
    partials = Tune(notes).partials(onsets)
    best: Floats = partials[(partials @ notes[:, 2]).argmax()]
    return best


def _notes(onsets: Floats, levels_db: Floats) -> Floats:
    """The first notes, each with its loudest partials."""
    near = np.maximum(onsets, np.maximum(np.roll(onsets, 1, 1), np.roll(onsets, -1, 1)))
    lasting = np.minimum(onsets[2:], np.minimum(near[1:-1], near[:-2])) > 0.8
    frames, bins = lasting.nonzero()
    later_db = np.maximum(levels_db[2:], np.roll(levels_db, -4, 0)[: len(lasting)])[frames, bins]
    is_loud = later_db > later_db.max(initial=-np.inf) - _WEAKEST_NOTE_DB
    partials: list[tuple[int, int, float]] = []
    latest: dict[int, int] = {}  # by bin: the frame in which it last began
    for frame, at, level_db in zip(frames[is_loud], bins[is_loud], later_db[is_loud], strict=True):
        if all(frame - latest.get(at + by, -99) > _NOTE_FRAMES for by in (-1, 0, 1)):
            partials.append((frame, at, level_db))
        latest[at] = frame
    rows, first = [], partials[0][0] if partials else 0
    for _ in range(_MOST_NOTES):
        if not partials or (start_s := (partials[0][0] - first) * FRAME_S) > _LONGEST_S:
            break
        count = sum(frame - partials[0][0] <= _NOTE_FRAMES for frame, _, _ in partials)
        own, partials = sorted(partials[:count], key=lambda each: -each[2]), partials[count:]
        for _, at, level_db in own[:_MOST_PARTIALS]:
            if level_db > own[0][2] - _WEAKEST_PARTIAL_DB:
                rows.append((start_s, at * BIN_HZ, 1.0))
    return _weighted(np.array(rows, np.float32).reshape(-1, 3))


def _weighted(notes: Floats) -> Floats:
    """Each note counts the same, and the first is at 0 s."""
    _, note, partials = np.unique(notes[:, 0], return_inverse=True, return_counts=True)
    columns = notes[:, 0] - notes[:, 0].min(initial=np.inf), notes[:, 1], 1 / partials[note]
    return np.stack(columns, 1).astype(np.float32)


def _take(samples: Floats, rng: Random) -> Floats:
    """In another room, over noise."""
    wet = reverberate(samples, room(rng).astype(np.float32))[: len(samples)]
    sound = np.pad(at_level(wet, rng.uniform(-45, -25)), (round(_LEAD_S * SAMPLE_RATE), 0))
    noise = coloured_noise(rng, len(sound) / SAMPLE_RATE + 0.1, 1)[: len(sound)]
    return (sound + noise * 10 ** (-55 / 20)).astype(np.float32)
