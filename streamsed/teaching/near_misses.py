"""Whether a new label tells its own sound from made-up tunes of the same register."""

from collections.abc import Sequence

import numpy as np

from streamsed.model.folder import Model
from streamsed.teaching.guard import hearing
from streamsed.teaching.tunes import pitches_hz
from streamsed.training.synthesis.signals import Random, faded, times
from streamsed.units import SAMPLE_RATE, Floats

_TUNES = 20
_USUAL_HZ = 1000.0


def claimed_share(model: Model, label: str, examples: Sequence[Floats]) -> float:
    rng, is_heard = np.random.default_rng(2), hearing(model, label)
    own_hz = [hz for samples in examples[:5] for hz in pitches_hz(samples)] or [_USUAL_HZ]
    return float(np.mean([is_heard(_tune(own_hz, rng)) for _ in range(_TUNES)]))


def _tune(own_hz: Sequence[float], rng: Random) -> Floats:
    beat_s, decay_s = rng.uniform(0.15, 0.45), rng.choice([0.2, 5])
    time_s = times(beat_s)
    notes = [
        faded(np.sin(2 * np.pi * hz * time_s) * np.exp(-time_s / decay_s), 0.005, 0.02)
        for hz in rng.choice(own_hz, 6) * 2 ** (rng.integers(-4, 5, 6) / 12)
    ]
    tune = 0.05 * np.pad(np.concatenate(notes), SAMPLE_RATE)
    return (tune + rng.normal(0, 0.001, len(tune))).astype(np.float32)
