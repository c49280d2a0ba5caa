"""Finding the sound in a recording as people make them."""

from typing import NamedTuple

import numpy as np

from streamsed.model.features import LogMel
from streamsed.training.acoustics import runs, sounding
from streamsed.units import SAMPLE_RATE, Floats

_PAUSE_S = 1.0  # a longer one parts two repeats
_LONGEST_S = 8.0
_QUIETEST_DBFS = -66
_QUIETEST_STEADY_DBFS = -48


class NamedAudio(NamedTuple):
    name: str
    samples: Floats


class Example(NamedTuple):
    samples: Floats  # with a little before and after
    start_s: float  # in its recording
    end_s: float


def find_examples(samples: Floats, log_mel: LogMel) -> list[Example]:
    """What stands out from the recording's own noise or, for a steady sound, all of it."""
    power = log_mel.whole_power(samples)
    frame_s = log_mel.settings.hop_samples / SAMPLE_RATE
    if len(power) < 3 or power.sum(1).max() < 10 ** (_QUIETEST_DBFS / 10):
        return []
    # Phones begin and end memos with digital silence, which is not the room's noise.
    audible = power[power.sum(1) > 1e-11]
    noise = np.percentile(audible, 25, axis=0)
    excess = np.maximum(power - 12 * noise, 0).sum(1)
    if excess.max() > 1.5 * noise.sum():
        stretches = runs(
            sounding(excess + 1e-14) & (excess > 0.2 * noise.sum()), round(_PAUSE_S / frame_s)
        )
        energies = [excess[start:end].sum() for start, end in stretches]
        # Much weaker stretches are the tap on the record button, or a breath.
        stretches = [
            stretch
            for stretch, energy in zip(stretches, energies, strict=True)
            if energy > 0.08 * max(energies)
        ]
    elif audible.sum(1).mean() > 10 ** (_QUIETEST_STEADY_DBFS / 10):
        stretches = runs(sounding(power.sum(1)), round(_PAUSE_S / frame_s))
    else:
        return []
    examples = []
    for start, end in stretches:
        edges_s = np.linspace(start, end, int((end - start) * frame_s / _LONGEST_S) + 2) * frame_s
        for start_s, end_s in zip(edges_s[:-1].tolist(), edges_s[1:].tolist(), strict=True):
            lead_s = min(start_s, 0.06)
            cut = samples[
                round((start_s - lead_s) * SAMPLE_RATE) : round((end_s + 0.3) * SAMPLE_RATE)
            ]
            examples.append(Example(cut - cut.mean(), start_s, end_s))
    return examples
