"""Cutting recordings with timed labels into the single sounds that scenes are mixed from."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
import soundfile

from streamsed.audio.files import read_file
from streamsed.errors import StreamsedError
from streamsed.training.cache import cached_folder, file_stamps
from streamsed.training.datasets.recordings import Recording, Span
from streamsed.units import SAMPLE_RATE

_MARGIN_S = 0.3  # a label's edges are rough, so what is next to them is no negative
_SHORTEST_PAUSE_S = 1.0


def cut_at_labels(recordings: Sequence[Recording]) -> list[Recording]:
    """Each timed label becomes a recording, and each pause before one an unlabelled recording."""
    return [
        part
        for recording in recordings
        for part in (_excerpts(recording) if recording.spans else [recording])
    ]


def _excerpts(recording: Recording) -> list[Recording]:
    spans, free_from_s = [], 0.0
    for span in sorted(recording.spans, key=lambda span: span.onset):
        if span.onset - _MARGIN_S - free_from_s >= _SHORTEST_PAUSE_S:
            spans.append(Span("", free_from_s, span.onset - _MARGIN_S))
        spans.append(span._replace(offset=max(span.offset, span.onset + _MARGIN_S)))
        free_from_s = max(free_from_s, span.offset + _MARGIN_S)
    try:
        folder = cached_folder(
            "excerpts",
            [recording.path.resolve(), file_stamps([recording]), spans],
            partial(_write, recording.path, spans),
        )
    except StreamsedError:
        return [recording]  # to be counted and named with the other unreadable ones
    return [
        msgspec.structs.replace(
            recording,
            path=folder / f"{number}.wav",
            labels=(span.label,) if span.label else (),
            spans=(),
            sound=span.label or "pause",
            may_contain=recording.may_contain
            + tuple(
                o.label for o in recording.spans if o.onset < span.offset and span.onset < o.offset
            ),
        )
        for number, span in enumerate(spans)
    ]


def _write(recording: Path, spans: Sequence[Span], folder: Path) -> None:
    samples = read_file(recording)
    for number, (_, onset, offset) in enumerate(spans):
        part = samples[round(onset * SAMPLE_RATE) : round(offset * SAMPLE_RATE)]
        soundfile.write(folder / f"{number}.wav", part, SAMPLE_RATE, "FLOAT")
