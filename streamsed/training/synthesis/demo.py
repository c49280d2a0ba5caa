"""The demo's scene."""

import numpy as np

from streamsed.training.synthesis.catalogue import synthesise
from streamsed.training.synthesis.decoys import coloured_noise
from streamsed.units import SAMPLE_RATE, Floats

DURATION_S = 32

# (start in s, sound, the seed that picks its make, peak level). The thuds must raise nothing.
SCRIPT = (
    (1.5, "doorbell", 1, 0.2),
    (7.0, "knock", 1, 0.4),
    (11.5, "beep", 4, 0.08),
    (16.5, "thuds", 1, 0.15),
    (20.0, "glass_break", 1, 0.4),
    (24.0, "smoke_alarm", 6, 0.15),
)


def demo_scene() -> Floats:
    scene = 0.002 * coloured_noise(np.random.default_rng(0), DURATION_S, 1.3).astype(np.float32)
    for start_s, sound, seed, peak in SCRIPT:
        start = round(start_s * SAMPLE_RATE)
        samples = synthesise(sound, np.random.default_rng(seed))[: len(scene) - start]
        scene[start : start + len(samples)] += peak * samples
    return scene
