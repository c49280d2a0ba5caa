from pathlib import Path

import av
import numpy as np
import pytest

RATE = 16_000
SHARED = Path(__file__).parents[2] / "shared"
# The last pulse ends at 4.5 s, but that no other follows is known only from 5 s on.
ALARM_ONSET_S, ALARM_OFFSET_S = 2.0, 5.0

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="no ../shared beside the checkout")


def hiss(seconds, level=0.002, seed=0):
    return (level * np.random.default_rng(seed).standard_normal(round(seconds * RATE))).astype(
        np.float32
    )


def pulses(seconds, pitch_hz=3200, period_s=1.0):
    """By default a smoke alarm, made without the synthesiser that the model was trained on."""
    elapsed = np.arange(round(seconds * RATE)) / RATE
    tone = np.sin(2 * np.pi * pitch_hz * elapsed) + 0.1 * np.sin(4 * np.pi * pitch_hz * elapsed)
    gate = np.convolve(elapsed % period_s < period_s / 2, np.ones(80) / 80)[: len(elapsed)]
    return (0.1 * tone * gate).astype(np.float32)


def scene(seconds, *placed, seed=0):
    """Hiss with each (start in s, samples) added."""
    mix = hiss(seconds, seed=seed)
    for start_s, samples in placed:
        start = round(start_s * RATE)
        mix[start : start + len(samples)] += samples[: len(mix) - start]
    return mix


def alarm_scene():
    """Long enough for its event to end."""
    return scene(12, (ALARM_ONSET_S, pulses(3)))


def endless_alarm(seconds):
    return scene(seconds, (0, pulses(seconds)))


def pcm(samples):
    return (samples * 32767).astype("<i2").tobytes()


def audio_frame(samples, start=0):
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = RATE, start
    return frame


def encode(path, samples, container, codec, with_video=False):
    with av.open(str(path), "w", format=container) as output:
        if with_video:
            video = output.add_stream("mpeg4", rate=1, width=32, height=32)
        stream = output.add_stream(codec, rate=48_000, layout="stereo")
        output.mux([*stream.encode(audio_frame(samples)), *stream.encode(None)])
        if with_video:
            picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            output.mux([*video.encode(picture), *video.encode(None)])


def encode_with_hole(path, samples, container, codec, from_s, to_s):
    """Without the packets of that stretch, as after a network's outage."""
    with av.open(str(path), "w", format=container) as output:
        stream = output.add_stream(codec, rate=48_000, layout="mono")
        packets = [*stream.encode(audio_frame(samples)), *stream.encode(None)]
        output.mux([p for p in packets if not from_s <= p.pts * p.time_base < to_s])


def tune(pitches=(880, 1320, 1100, 1760)):
    return np.concatenate([pulses(0.5, pitch, 0.5)[:4800] for pitch in pitches])
