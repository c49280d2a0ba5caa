"""A clip as a picture, for those who cannot hear it."""

import av
import numpy as np

from streamsed.model.features import LogMel
from streamsed.units import Floats

_MAX_COLUMNS = 900
_LEAST_RANGE_DB = 35
_COLOURS = np.array([(12, 10, 40), (70, 25, 120), (190, 55, 100), (250, 150, 40), (255, 250, 190)])


def spectrogram_png(samples: Floats, log_mel: LogMel) -> bytes:
    """Time runs to the right, and pitch upwards."""
    levels = log_mel.whole(np.pad(samples, (0, log_mel.settings.frame_samples)))
    step = -(-len(levels) // _MAX_COLUMNS)
    levels = np.maximum.reduceat(levels, np.arange(0, len(levels), step))
    floor = np.quantile(levels, 0.3)
    shades = (levels.T[::-1] - floor) / max(_LEAST_RANGE_DB, levels.max() - floor)
    stops = np.linspace(0, 1, len(_COLOURS))
    pixels = np.stack([np.interp(shades, stops, channel) for channel in _COLOURS.T], 2)
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels, np.uint8), "rgb24")
    encoder = av.CodecContext.create("png", "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, "rgb24"
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))
