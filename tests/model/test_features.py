import librosa
import numpy as np
import pytest

from streamsed.detection.frames import Slicer, frames_of
from streamsed.model.features import FeatureSettings, LogMel, design_filters
from testbed import sounds


@pytest.mark.parametrize(("frame", "hop"), [(512, 320), (1024, 664)])
def test_frames_equal_librosas(frame, hop):
    settings, samples = FeatureSettings(frame, hop), sounds.alarm_scene()
    log_mel = LogMel(settings, design_filters(settings))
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
        log_mel.whole(samples), 10 * np.log10(power.T * 16 / 3 / frame**2 + 1e-10), atol=0.01
    )


def test_uneven_chunks_give_the_whole_signals_frames(home):
    signals = [sounds.alarm_scene()[start:][:102_400] for start in (0, 9000, 20_000)]
    cuts = [[0, 1, 1, 700, 5001, 90_000], [0, 1, 2560, 5120, 7000, 91_000], [5, 6, 7, 8, 5120, 9e4]]
    for signal, at in zip(signals, cuts, strict=True):
        slicer = Slicer(home.spec)
        pieces = [slicer.push(chunk) for chunk in np.split(signal, np.int32(at))]
        made = [
            frames_of([cut] * 2, home.spec, home.log_mel()) for cut in pieces if cut.shape.scored
        ]
        log_mel = np.concatenate([frames.log_mel[1] for frames in made])
        np.testing.assert_allclose(log_mel, home.log_mel().whole(signal), atol=0.01)
        levels = np.concatenate([frames.levels_dbfs[1] for frames in made])
        np.testing.assert_allclose(levels, 20 * np.log10(signal.reshape(40, -1).std(1)), atol=0.01)


def test_bands_sum_to_the_level(home):
    tone = 0.1 * np.sin(np.arange(16_000, dtype=np.float32))
    assert home.log_mel().whole_power(tone)[5:].sum(1) == pytest.approx(0.005, rel=0.01)
