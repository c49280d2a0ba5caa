"""The synthesisers, by the names that recipes use."""

from collections.abc import Callable

import numpy as np

from streamsed.training.synthesis import (
    acoustic,
    alarms,
    decoys,
    devices,
    doorbells,
    household,
    telephones,
)
from streamsed.training.synthesis.recording import as_recorded
from streamsed.training.synthesis.signals import Random, Signal
from streamsed.units import Floats

SYNTHESISERS: dict[str, Callable[[Random], Signal]] = {
    make.__name__: make
    for make in (
        alarms.smoke_alarm,
        alarms.other_alarm,
        alarms.evacuation_signal,
        alarms.low_battery,
        doorbells.doorbell,
        telephones.phone_ring,
        devices.beep,
        devices.alarm_clock,
        devices.reversing_beeper,
        devices.siren,
        devices.two_tone_siren,
        devices.car_horn,
        acoustic.knock,
        acoustic.glass_break,
        acoustic.scream,
        decoys.notes,
        decoys.ringtone,
        decoys.chirps,
        decoys.whistles,
        decoys.peeps,
        decoys.clinks,
        decoys.thuds,
        decoys.motor,
        decoys.shrill,
        decoys.tree_cricket,
        decoys.whine,
        decoys.steady_noise,
        household.kettle,
        household.wind_chimes,
        household.music_box,
        household.chopping,
        household.sleep_machine,
    )
}


def synthesise(name: str, rng: Random, recorded: bool = False) -> Floats:
    """One example, with a peak of 1."""
    signal = SYNTHESISERS[name](rng)
    if recorded:
        signal = as_recorded(signal, rng)
    return np.asarray(signal / np.abs(signal).max(), np.float32)


def fingerprint(name: str) -> list[float]:
    """Changes when a synthesiser does, so that caches can tell."""
    examples = (synthesise(name, np.random.default_rng(seed), recorded=True) for seed in range(30))
    return [round(float(example.std()), 4) for example in examples]
