import librosa
import numpy as np
import pytest

from streamsed.detection.features import FeatureSettings, LogMel, design_filters
from tests.support import sounds


@pytest.mark.parametrize(("frame", "hop"), [(512, 320), (1024, 664)])
def test_streamed_frames_equal_librosas(frame, hop):
    settings, samples = FeatureSettings(frame, hop), sounds.alarm_scene()
    log_mel = LogMel(settings, design_filters(settings))
    streamed = np.concatenate(
        [log_mel.push(part) for part in np.split(samples, [0, 1, 1, 700, 5001, 90_000])]
    )
    power = librosa.feature.melspectrogram(
        y=np.pad(samples, (frame - hop, 0), "edge"),
        sr=16_000,
        n_fft=frame,
        hop_length=hop,
        center=False,
        n_mels=64,
        fmin=50,
        norm=None,
    )
    np.testing.assert_allclose(
        streamed, 10 * np.log10(power.T * 16 / 3 / frame**2 + 1e-10), atol=0.01
    )


def test_bands_sum_to_the_level(home):
    tone = 0.1 * np.sin(np.arange(16_000, dtype=np.float32))
    assert home.log_mel().whole_power(tone)[5:].sum(1) == pytest.approx(0.005, rel=0.01)
