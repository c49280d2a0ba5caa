"""Recording examples at the terminal, for `teach --record` and `setup`."""

import sys
from functools import partial

import numpy as np

from streamsed.audio.sources.base import Source, record
from streamsed.errors import StreamsedError
from streamsed.model.folder import Model
from streamsed.teaching.examples import NamedAudio, find_examples
from streamsed.units import Floats

_EXAMPLES = 5
_ROOM_TONE_S = 5.0
_MOST_FAILURES = 10

_say = partial(print, file=sys.stderr, flush=True)


def record_after_enter(source: Source, prompt: str, duration_s: float) -> Floats:
    _say(prompt)
    if not sys.stdin.readline():
        raise StreamsedError("recording waits for Enter, and its input has ended; use a terminal")
    parts: list[Floats] = []
    for block in record(source, duration_s):
        if not parts:
            _say(f"  recording for {duration_s:g} s...")
        parts.append(block)
    return np.concatenate(parts)


def record_examples(
    name: str, model: Model, source: Source, duration_s: float
) -> tuple[Floats, list[NamedAudio]]:
    """The room alone, and the examples."""
    prompt = "First the room alone. Press Enter, and keep quiet."
    room_tone = record_after_enter(source, prompt, min(duration_s, _ROOM_TONE_S))
    loud_enough = 1.5 * np.quantile(np.abs(room_tone), 0.9999)
    examples: list[NamedAudio] = []
    for _ in range(_EXAMPLES + _MOST_FAILURES):
        number = len(examples) + 1
        prompt = f"Example {number} of {_EXAMPLES}. Press Enter, then make the sound of {name}."
        samples = record_after_enter(source, prompt, duration_s)
        if find_examples(samples, model.log_mel()) and np.abs(samples).max() > loud_enough:
            examples.append(NamedAudio(f"example {number}", samples))
        else:
            _say("  Nothing stood out from the room. Try again, closer.")
        if len(examples) == _EXAMPLES:
            return room_tone, examples
    raise StreamsedError("too few examples stood out from the room; move the microphone closer")
