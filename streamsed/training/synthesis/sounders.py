"""The standard alarm signals, and the sounders and bells that play them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsed.training.synthesis.signals import (
    Random,
    Signal,
    arranged,
    burst,
    convolved,
    faded,
    harmonics,
    log_uniform,
    normalised,
    resonances,
    struck,
    timbre,
    times,
)


class Step(NamedTuple):
    """A tone or a sweep, and the rest after it."""

    from_hz: float
    to_hz: float
    length_s: float
    rest_s: float = 0.0


def _pulses(hz: float, count: int, length_s: float, rest_s: float) -> tuple[Step, ...]:
    return (*[Step(hz, hz, length_s, length_s)] * (count - 1), Step(hz, hz, length_s, rest_s))


# One cycle of each, from sounder makers' tone tables.
STANDARD_SIGNALS: dict[str, tuple[Step, ...]] = {
    "ISO 8201": _pulses(3100, 3, 0.5, 1.5),
    "ISO 8201 for sleepers": _pulses(520, 3, 0.5, 1.5),
    "ISO 8201 at 970 Hz": _pulses(970, 3, 0.5, 1.5),
    "steady piezo": (Step(2850, 2850, 1),),
    "fast piezo": _pulses(4100, 1, 0.12, 0.08),
    "carbon monoxide": _pulses(3200, 4, 0.1, 5),
    "BS 5839 steady": (Step(970, 970, 1),),
    "BS 5839 pulsed": _pulses(950, 1, 1, 1),
    "BS 5839 two-tone": (Step(800, 800, 0.25), Step(1000, 1000, 0.25)),
    "BS 5839 slow sweep": (Step(800, 1000, 1),),
    "BS 5839 fast sweep": (Step(800, 970, 0.143),),
    "DIN 33404": (Step(1200, 500, 1),),
    "NEN 2575": (Step(500, 1200, 3.5, 0.5),),
    "NF S 32-001": (Step(560, 560, 0.1), Step(440, 440, 0.4)),
    "Swedish fast": _pulses(500, 1, 0.15, 0.1),
    "Swedish slow": _pulses(500, 1, 0.15, 0.6),
    "AS 2220 alert": _pulses(420, 1, 0.6, 0.65),
    "AS 2220 evacuation": (Step(500, 1200, 3.75, 0.25),),
}


def sounder(rng: Random, cycle: Sequence[Step], duration_s: float) -> Signal:
    """A cycle over and over, on a device whose pitch and pace are some per cent off."""
    pitch, pace = rng.normal(1, 0.04), rng.normal(1, 0.05)
    sweeps: list[Signal] = []
    gates: list[Signal] = []
    for step in cycle:
        count = len(times(step.length_s * pace))
        sweeps += [np.linspace(step.from_hz, step.to_hz, count) * pitch]
        gates += [np.ones(count, np.float32)]
        if step.rest_s:
            gates[-1] = faded(gates[-1], log_uniform(rng, 1e-4, 0.02), log_uniform(rng, 1e-4, 0.02))
            gates += [np.zeros_like(times(step.rest_s * pace))]
            sweeps += [gates[-1]]
    count = len(times(duration_s))
    overtones = timbre(rng, log_uniform(rng, 0.4, 4), rng.random() < 0.7, 16)
    tone = harmonics(np.resize(np.concatenate(sweeps), count), overtones)
    tone = tone * np.resize(np.concatenate(gates), count)
    if rng.random() < 0.5:  # a small horn favours the overtones
        tone = resonances(tone, [(rng.uniform(900, 3500), rng.uniform(300, 1000), 1)], 0.15)
    return tone


def hammered_bell(rng: Random, duration_s: float, root_hz: float) -> Signal:
    """A gong that is struck many times a second, and then rings out."""
    decay_s = log_uniform(rng, 0.08, 0.8)
    ratios = [1, *rng.uniform(1.3, 7, rng.integers(3, 10))]
    modes = [(root_hz * ratio, log_uniform(rng, 0.15, 1), decay_s / ratio**0.5) for ratio in ratios]
    starts = np.arange(0, duration_s, 1 / log_uniform(rng, 8, 60))
    # The hammer never hits twice alike, or only the modes at multiples of its rate would ring.
    hits = arranged(
        (start + rng.normal(0, 0.001), np.array([rng.uniform(0.6, 1)])) for start in starts
    )
    ring = normalised(convolved(hits, struck(rng, modes, 1.5)))
    rattle = normalised(convolved(hits, burst(rng, log_uniform(rng, 0.002, 0.01), 800, 6000)))
    return arranged([(0, ring), (0, log_uniform(rng, 0.03, 0.6) * rattle)])
