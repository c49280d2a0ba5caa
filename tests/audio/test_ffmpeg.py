import av
import numpy as np
import pytest

from streamsed.audio.ffmpeg import frame_samples

SAMPLE_TYPES = {"u8": np.uint8, "s16": np.int16, "s32": np.int32, "flt": "f4", "dbl": "f8"}


@pytest.mark.parametrize("name", SAMPLE_TYPES)
@pytest.mark.parametrize("is_planar", [False, True])
@pytest.mark.parametrize(("layout", "channels"), [("mono", 1), ("stereo", 2), ("7.1", 8)])
def test_a_frame_of_any_format_gives_its_samples(name, is_planar, layout, channels):
    samples = np.random.default_rng(0).integers(0, 200, (77, channels)).astype(SAMPLE_TYPES[name])
    stored = np.ascontiguousarray(samples.T) if is_planar else samples.reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(stored, name + "p" * is_planar, layout)
    frame.sample_rate = 8000
    read, rate = frame_samples(frame)
    del frame
    assert rate == 8000
    np.testing.assert_array_equal(read, samples, strict=True)
