"""What happens to a sound on its way into a recording."""

import numpy as np

from streamsed.training.synthesis.signals import (
    Random,
    Signal,
    arranged,
    burst,
    convolved,
    log_uniform,
    resonances,
    wander,
)


def as_recorded(signal: Signal, rng: Random) -> Signal:
    """Real clips have been through a case, a room and a recorder before any scene is mixed."""
    if rng.random() < 0.3:
        peaks = [(log_uniform(rng, 400, 5000), log_uniform(rng, 80, 600), 1) for _ in range(4)]
        signal = resonances(signal, peaks, log_uniform(rng, 0.1, 0.6))
    if rng.random() < 0.4:
        signal = convolved(signal, room(rng))[: len(signal) + 8000]
    if rng.random() < 0.35:  # the microphone moves through the room's standing waves
        signal = signal * np.exp(rng.uniform(0.1, 0.5) * wander(rng, len(signal), 3))
    if rng.random() < 0.25:
        overdriven = signal / np.abs(signal).max() * log_uniform(rng, 1, 8)
        bias = rng.uniform(0, 0.4)
        signal = np.tanh(overdriven + bias) - np.tanh(bias)
    return signal


def room(rng: Random, longest_decay_s: float = 0.13) -> Signal:
    """An impulse response: the direct sound, then a tail whose highs die first."""
    decay_s = log_uniform(rng, 0.02, longest_decay_s)
    tail = arranged(
        [(0.004, burst(rng, decay_s, 60, 1500)), (0.004, burst(rng, decay_s * 0.6, 1500, 7000))]
    )
    response: Signal = tail / np.linalg.norm(tail) * log_uniform(rng, 0.3, 3)
    response[0] = 1
    return response
