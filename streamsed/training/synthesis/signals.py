"""Building blocks for synthesised sounds, all at 16 kHz."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from streamsed.units import SAMPLE_RATE

Signal = npt.NDArray[np.floating]
Random = np.random.Generator

_Option = TypeVar("_Option")

_NYQUIST_HZ = SAMPLE_RATE / 2


def times(duration_s: float) -> Signal:
    return np.arange(max(2, round(duration_s * SAMPLE_RATE)), dtype=np.float32) / SAMPLE_RATE


def log_uniform(rng: Random, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def choose(rng: Random, chances: Mapping[_Option, float]) -> _Option:
    weights = np.array(list(chances.values()))
    return list(chances)[rng.choice(len(weights), p=weights / weights.sum())]


def normalised(signal: Signal) -> Signal:
    """At an RMS of 1."""
    scaled: Signal = signal / (np.sqrt(np.mean(signal * signal)) + 1e-12)
    return scaled


def wander(rng: Random, count: int, rate_hz: float) -> Signal:
    """A random curve of about unit size that turns `rate_hz` times a second."""
    points = rng.standard_normal(int(count / SAMPLE_RATE * rate_hz) + 2)
    return np.interp(np.arange(count) * rate_hz / SAMPLE_RATE, np.arange(len(points)), points)


def harmonics(pitch_hz: Signal, amplitudes: Iterable[float]) -> Signal:
    """A tone that follows a pitch curve, without the harmonics that would alias."""
    phase = (2 * np.pi * (np.cumsum(pitch_hz, dtype=np.float64) / SAMPLE_RATE % 1)).astype(
        np.float32
    )
    tone = np.zeros(len(phase), np.float32)
    for number, amplitude in enumerate(amplitudes, 1):
        audible = pitch_hz * number < _NYQUIST_HZ
        if not audible.any():
            break
        tone += float(amplitude) * np.sin(number * phase + number * number) * audible
    return tone


def timbre(rng: Random, slope: float, odd: bool = False, count: int = 24) -> Signal:
    """Harmonic amplitudes that fall as 1 / n ** slope, unevenly."""
    numbers = np.arange(1, count + 1)
    amplitudes: Signal = numbers**-slope * 10 ** rng.normal(0, 0.2, count)
    if odd:
        amplitudes[1::2] *= log_uniform(rng, 0.01, 0.4)
    return amplitudes


def faded(signal: Signal, attack_s: float, release_s: float) -> Signal:
    elapsed = np.arange(len(signal), dtype=np.float32) / SAMPLE_RATE
    shaped: Signal = (
        signal * np.minimum(1, elapsed / attack_s) * np.minimum(1, elapsed[::-1] / release_s)
    )
    return shaped


def struck(rng: Random, modes: Iterable[tuple[float, float, float]], duration_s: float) -> Signal:
    """A sum of decaying modes, each (frequency in Hz, amplitude, time constant in s)."""
    elapsed = times(duration_s)
    ring = np.zeros(len(elapsed), np.float32)
    for frequency_hz, amplitude, decay_s in modes:
        if frequency_hz < _NYQUIST_HZ:
            span = elapsed[: int(8 * decay_s * SAMPLE_RATE) + 1]
            wave = np.sin(float(2 * np.pi * frequency_hz) * span + rng.uniform(0, 6.3))
            ring[: len(span)] += float(amplitude) * wave * np.exp(-span / float(decay_s))
    return faded(ring, 0.0007, min(0.05, duration_s / 4))


def filtered(signal: Signal, gain: Callable[[Signal], np.ndarray]) -> Signal:
    """Apply a real or complex gain that is given as a function of frequency in Hz."""
    size = 1 << len(signal).bit_length()
    frequencies = np.fft.rfftfreq(size, 1 / SAMPLE_RATE) + 1
    return np.fft.irfft(np.fft.rfft(signal, size) * gain(frequencies))[: len(signal)]


def convolved(signal: Signal, response: Signal) -> Signal:
    """The result is longer by the response's tail."""
    length = len(signal) + len(response) - 1
    size = -(-length // 8192) * 8192  # a size with large prime factors is slow
    return np.fft.irfft(np.fft.rfft(signal, size) * np.fft.rfft(response, size))[:length]


def band_noise(rng: Random, duration_s: float, low_hz: float, high_hz: float) -> Signal:
    noise = rng.standard_normal(len(times(duration_s)))
    return normalised(
        filtered(noise, lambda hz: 1 / (1 + (low_hz / hz) ** 2) / (1 + (hz / high_hz) ** 2))
    )


def burst(rng: Random, decay_s: float, low_hz: float, high_hz: float) -> Signal:
    shaped: Signal = band_noise(rng, 7 * decay_s, low_hz, high_hz) * np.exp(
        -times(7 * decay_s) / decay_s
    )
    return shaped


def resonances(signal: Signal, peaks: Sequence[tuple[float, float, float]], floor: float) -> Signal:
    """Filter by peaks of (centre in Hz, width in Hz, gain) over a flat `floor`."""

    def gain(hz: Signal) -> Signal:
        curves = [height / (1 + ((hz - centre) / width) ** 2) for centre, width, height in peaks]
        total: Signal = floor + np.sum(curves, axis=0)
        return total

    return filtered(signal, gain)


def arranged(parts: Iterable[tuple[float, Signal]]) -> Signal:
    """Mix parts that are each (start in s, signal)."""
    placed = [(round(max(0, start_s) * SAMPLE_RATE), part) for start_s, part in parts]
    mix = np.zeros(max(start + len(part) for start, part in placed), np.float32)
    for start, part in placed:
        mix[start : start + len(part)] += part
    return mix
