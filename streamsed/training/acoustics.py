"""What rooms and cheap microphones do to a waveform, and where in it the sound is."""

from typing import cast

import av
import numpy as np
import numpy.typing as npt
import soxr

from streamsed.training.synthesis.signals import convolved
from streamsed.units import SAMPLE_RATE, Floats

Flags = npt.NDArray[np.bool_]

ENERGY_HOP = 320
ENERGY_HOP_S = ENERGY_HOP / SAMPLE_RATE


def change_speed(samples: Floats, factor: float) -> Floats:
    faster: Floats = soxr.resample(samples, round(SAMPLE_RATE * factor), SAMPLE_RATE, "LQ")
    return faster


def reverberate(samples: Floats, response: Floats) -> Floats:
    """Put a sound in a room without delaying it. The result is longer by the room's tail."""
    direct = int(np.argmax(np.abs(response) > 0.5 * np.abs(response).max()))
    response = response[max(0, direct - 8) : direct + 2 * SAMPLE_RATE]
    return convolved(samples, response / np.linalg.norm(response)).astype(np.float32)


def telephone(samples: Floats) -> Floats:
    """Through 8 kHz mu-law, as many cameras send it."""
    narrow = np.clip(soxr.resample(samples, SAMPLE_RATE, 8000), -1, 1)
    codes = np.round(127 * np.sign(narrow) * np.log1p(255 * np.abs(narrow)) / np.log(256))
    decoded = np.sign(codes) * np.expm1(np.abs(codes) / 127 * np.log(256)) / 255
    wide: Floats = soxr.resample(decoded.astype(np.float32), 8000, SAMPLE_RATE)
    return wide


def compressed(samples: Floats, codec: str, bit_rate: int) -> Floats:
    """Through one of FFmpeg's lossy codecs and back, without its delay."""
    encoder = cast(av.AudioCodecContext, av.CodecContext.create(codec, "w"))
    encoder.sample_rate, encoder.layout, encoder.bit_rate = SAMPLE_RATE, "mono", bit_rate
    encoder.format = "fltp" if codec == "aac" else "flt"
    encoder.options = {"compression_level": "0", "aac_coder": "fast"}
    peak = np.abs(samples).max() + 1e-12
    scaled = (samples / peak / 2).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(scaled[None], encoder.format.name, "mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    packets = encoder.encode(frame) + encoder.encode(None)
    decoder = cast(av.AudioCodecContext, av.CodecContext.create(codec, "r"))
    decoder.extradata = encoder.extradata
    frames = [frame for packet in packets for frame in decoder.decode(packet)]
    decoded = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(np.float32)
    decoded = soxr.resample(decoded, frames[0].sample_rate, SAMPLE_RATE, "LQ")
    delay = encoder.frame_size if codec == "aac" else 0  # Opus's decoder drops its own
    aligned: Floats = np.pad(decoded[delay:], (0, 2048))[: len(samples)]
    return aligned * float(peak / (np.abs(aligned).max() + 1e-12))


def frame_power(samples: Floats, hop: int = ENERGY_HOP) -> Floats:
    """The power of each hop, without DC."""
    padded = np.pad(samples, (0, -len(samples) % hop), "edge")
    power: Floats = padded.reshape(-1, hop).var(1) + 1e-14
    return power


def sounding(power: Floats) -> Flags:
    """The frames of a recording that hold its sound: near its peak, and clear of its own noise."""
    smooth = np.convolve(power, np.ones(3) / 3)[1:-1]
    peak, noise = smooth.max(), np.percentile(smooth, 10)
    flags: Flags = smooth >= max(peak / 100, min(4 * noise, peak / 16))
    return flags


def runs(flags: Flags, bridge: int = 0) -> list[tuple[int, int]]:
    """(start, end) of each run of True, joining those that are at most `bridge` apart."""
    where = np.flatnonzero(flags)
    if not len(where):
        return []
    breaks = np.flatnonzero(np.diff(where) > bridge + 1)
    starts, ends = where[np.r_[0, breaks + 1]], where[np.r_[breaks, -1]] + 1
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def at_level(samples: Floats, level_dbfs: float) -> Floats:
    """Scale a recording so that its sounding part has this RMS level."""
    power = frame_power(samples)
    return samples * float(10 ** (level_dbfs / 20) / np.sqrt(power[sounding(power)].mean()))
