"""What a home already sounds like, as waveforms: a television, steady noise, or clatter."""

from collections.abc import Callable, Sequence

import numpy as np

from streamsed.model.folder import MUSIC, SPEECH
from streamsed.training.acoustics import at_level, reverberate
from streamsed.training.datasets.recordings import Span
from streamsed.training.soundscapes import Palette, Soundscape, Take, excerpt, pick
from streamsed.training.synthesis.household import sleep_machine
from streamsed.training.synthesis.signals import Random, filtered
from streamsed.units import SAMPLE_RATE, Floats


def television(palette: Palette, duration_s: float, rng: Random) -> Soundscape:
    """Speech without pauses over music, through a loudspeaker and a room."""
    speech = _chain(palette.labelled.get(SPEECH, []), duration_s, 0.1, rng)
    music = _chain(palette.labelled.get(MUSIC, []), duration_s, 0, rng)
    programme = speech.samples + music.samples * 10 ** (rng.uniform(-15, -2) / 20)
    low_hz, high_hz = rng.uniform(80, 300), rng.uniform(4000, 8000)
    played = filtered(programme, lambda hz: 1 / (1 + (low_hz / hz) ** 2 + (hz / high_hz) ** 4))
    samples = _in_a_room(played.astype(np.float32), palette, rng)
    return Soundscape(samples, [], speech.maybes + music.maybes)


def noise(palette: Palette, duration_s: float, rng: Random) -> Soundscape:
    length = round(duration_s * SAMPLE_RATE)
    return Soundscape(np.resize(sleep_machine(rng), length).astype(np.float32), [], [])


def clatter(palette: Palette, duration_s: float, rng: Random) -> Soundscape:
    """Unlabelled sounds, one after another."""
    chain = _chain(palette.unlabelled, duration_s, 0.4, rng)
    return chain._replace(samples=_in_a_room(chain.samples, palette, rng))


MASKERS: dict[str, Callable[[Palette, float, Random], Soundscape]] = {
    make.__name__: make for make in (television, noise, clatter)
}


def _chain(
    takes: Sequence[Take], duration_s: float, longest_pause_s: float, rng: Random
) -> Soundscape:
    samples = np.zeros(round(duration_s * SAMPLE_RATE), np.float32)
    maybes: list[Span] = []
    start = 0
    while takes and start < len(samples):
        recording, whole = pick(takes, rng)
        part = at_level(excerpt(whole, 8, rng), -20)[: len(samples) - start]
        samples[start : start + len(part)] += part
        span_s = start / SAMPLE_RATE, (start + len(part)) / SAMPLE_RATE
        maybes += [Span(label, *span_s) for label in recording.labels + recording.may_contain]
        start += len(part) + round(rng.uniform(0, longest_pause_s) * SAMPLE_RATE)
    return Soundscape(samples, [], maybes)


def _in_a_room(samples: Floats, palette: Palette, rng: Random) -> Floats:
    if not palette.rooms:
        return samples
    return reverberate(samples, palette.rooms[rng.integers(len(palette.rooms))])[: len(samples)]
