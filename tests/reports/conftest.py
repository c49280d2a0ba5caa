import numpy as np
import pytest
import soundfile

from testbed import sounds


@pytest.fixture
def night(tmp_path):
    """Three files in a row across midnight, with an alarm over each join, and one much later."""
    (folder := tmp_path / "=hall <i>").mkdir()
    samples = sounds.scene(
        120, (10, sounds.pulses(3)), (38, sounds.pulses(4)), (70, sounds.pulses(45))
    )
    names = "20260302_235930", "20260303_000010", "20260303_000050"
    for name, part in zip(names, np.split(samples, 3), strict=True):
        soundfile.write(folder / f"REC_{name}.wav", part, 16_000)
    soundfile.write(folder / "REC_20260306_120000.wav", sounds.alarm_scene(), 16_000)
    return folder
