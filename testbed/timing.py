"""The stage that finds the standard signals, without any network."""

import functools
from pathlib import Path

import numpy as np

from streamsed.detection.frames import Slicer, frames_of
from streamsed.detection.stages.base import Scores
from streamsed.detection.stages.signals.stage import Signals
from streamsed.model.folder import load_model

_COLUMNS = {"smoke_alarm": 0, "co_alarm": 1}


@functools.cache
def _model():
    return load_model(Path(__file__).with_name("home"))


def first_heard(samples, parts=1):
    """When each signal is first recognised, in seconds."""
    spec, slots, heard, start = _model().spec, np.array([0]), {}, 0
    slicer, stage = Slicer(spec), Signals(spec, 1)
    stage.reset(slots)
    for part in np.array_split(samples.astype(np.float32), parts):
        if (cut := slicer.push(part)).shape.scored:
            frames = frames_of([cut], spec, _model().log_mel())
            frames.starts, scores = [start], Scores(_COLUMNS, 1, cut.shape.scored)
            stage.step(slots, frames, scores)
            for index, label in scores.sustained[0]:
                heard.setdefault(label, (start // spec.slice_samples + index + 1) * spec.slice_s)
            start += cut.sample_count
    return heard
