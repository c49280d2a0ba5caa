"""The synthesisers, by the names that recipes use."""

from collections.abc import Callable

import numpy as np

from streamsed.audio.conditioning import Floats
from streamsed.synthesis import acoustic, decoys, devices
from streamsed.synthesis.signals import Random, Signal

SYNTHESISERS: dict[str, Callable[[Random], Signal]] = {
    make.__name__: make
    for make in (
        devices.smoke_alarm,
        devices.beep,
        devices.doorbell,
        devices.siren,
        devices.car_horn,
        acoustic.knock,
        acoustic.glass_break,
        acoustic.scream,
        decoys.notes,
        decoys.chirps,
        decoys.clinks,
        decoys.thuds,
        decoys.motor,
        decoys.steady_noise,
    )
}


def synthesise(name: str, rng: Random) -> Floats:
    """One example, with a peak of 1."""
    signal = SYNTHESISERS[name](rng)
    return np.asarray(signal / np.abs(signal).max(), np.float32)
