"""From whatever a source delivers to clean 16 kHz mono."""

import numpy as np
import numpy.typing as npt
import soxr

from streamsed.errors import UsageError

SAMPLE_RATE = 16_000
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
MAX_CHANNELS = 64
SILENCE_DBFS = -120.0

Floats = npt.NDArray[np.float32]

# Float files may pass full scale; beyond +40 dB a sample is damage, and would overflow when
# squared.
_MAX_AMPLITUDE = 100.0


def level_dbfs(samples: Floats) -> Floats:
    """The RMS level along the last axis, without DC. A full-scale square wave is 0 dBFS."""
    count = samples.shape[-1]
    centred = samples - samples.sum(-1, keepdims=True) / count
    level: Floats = 10 * np.log10(np.vecdot(centred, centred) / count + 10 ** (SILENCE_DBFS / 10))
    return level


def as_finite_floats(samples: npt.ArrayLike) -> Floats:
    """Integers scaled to ±1, and NaN and infinity as silence."""
    array = np.asarray(samples)
    if array.dtype.kind in "iu" and array.dtype.itemsize <= 4:
        half_range = 2 ** (8 * array.dtype.itemsize - 1)
        scaled = array.astype(np.float32)
        scaled *= 1 / half_range
        return scaled - np.float32(1) if array.dtype.kind == "u" else scaled
    if array.dtype.kind != "f":
        raise UsageError(f"samples must be floats, int16 or int32, not {array.dtype}")
    if array.size and not np.abs(array).max() <= _MAX_AMPLITUDE:
        array = np.nan_to_num(array, posinf=0, neginf=0).clip(-_MAX_AMPLITUDE, _MAX_AMPLITUDE)
    return array.astype(np.float32, copy=False)


class Downmix:
    """Averages the channels that carry sound, with inverted ones turned back.

    Weights change on a fixed grid of blocks, so that chunk sizes do not matter.
    """

    _BLOCK_S = 0.02
    _MEMORY = 0.995  # per block: about 4 s
    _SILENT_RATIO = 1e-3
    _INVERTED_CORRELATION = -0.5

    def __init__(self, sample_rate: int, channels: int) -> None:
        self._block = round(sample_rate * self._BLOCK_S)
        self._pending: Floats = np.empty((0, channels), np.float32)
        self._covariance = np.zeros((channels, channels))
        self._weights: Floats | None = None

    def push(self, samples: Floats) -> Floats:
        joined = np.concatenate([self._pending, samples])
        whole = len(joined) - len(joined) % self._block
        self._pending = joined[whole:]
        mixed = np.empty(whole, np.float32)
        for start in range(0, whole, self._block):
            mixed[start : start + self._block] = self._mix(joined[start : start + self._block])
        return mixed

    def flush(self) -> Floats:
        rest, self._pending = self._pending, self._pending[:0]
        return self._mix(rest) if len(rest) else np.empty(0, np.float32)

    def _mix(self, block: Floats) -> Floats:
        centred = block - block.mean(0)
        self._covariance = self._MEMORY * self._covariance + centred.T @ centred
        power = self._covariance.diagonal()
        loudest = power.argmax()
        correlation = self._covariance[loudest] / np.sqrt(power * power[loudest] + 1e-30)
        signs = np.where(correlation < self._INVERTED_CORRELATION, -1, 1)
        signs *= power >= self._SILENT_RATIO * power[loudest]
        weights = (signs / np.abs(signs).sum()).astype(np.float32)
        previous = weights if self._weights is None else self._weights
        if weights @ previous < 0:  # another channel is now the loudest: keep the polarity
            weights = -weights
        self._weights = weights
        mixed: Floats = block @ weights
        if not np.array_equal(weights, previous):  # a sudden change would click
            mixed += block @ (previous - weights) * np.linspace(1, 0, len(block), dtype=np.float32)
        return mixed


class Conditioner:
    """Takes [sample] or [sample, channel] at one rate, and gives mono at `SAMPLE_RATE`."""

    def __init__(self, sample_rate: int, channels: int, channel: int | None = None) -> None:
        """`channel` picks one channel, counted from 1, in place of the mix."""
        if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
            raise UsageError(
                f"a sample rate of {sample_rate} Hz is outside {MIN_SAMPLE_RATE} to "
                f"{MAX_SAMPLE_RATE} Hz; resample the audio"
            )
        if not 1 <= channels <= MAX_CHANNELS:
            raise UsageError(
                f"{channels} channels are outside 1 to {MAX_CHANNELS}; "
                "arrays must be shaped (samples, channels)"
            )
        if channel is not None and not 1 <= channel <= channels:
            raise UsageError(f"there is no channel {channel}; choose from 1 to {channels}")
        self.sample_rate, self.channels = sample_rate, channels
        self._column = (channel or 1) - 1
        self._downmix = Downmix(sample_rate, channels) if channels > 1 and not channel else None
        self._resampler = None
        if sample_rate != SAMPLE_RATE:
            self._resampler = soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1, dtype="float32")
        self._first_sample: np.float32 | None = None

    def push(self, samples: npt.ArrayLike) -> Floats:
        block = as_finite_floats(samples).reshape(-1, self.channels)
        return self._resample(
            self._downmix.push(block) if self._downmix else block[:, self._column]
        )

    def flush(self) -> Floats:
        rest = self._downmix.flush() if self._downmix else np.empty(0, np.float32)
        return self._resample(rest, last=True)

    def _resample(self, mono: Floats, last: bool = False) -> Floats:
        if self._first_sample is None and len(mono):
            self._first_sample = mono[0]
        if self._resampler is None or self._first_sample is None:
            return mono
        # The filter takes the signal to start from zero, and would ring on a DC offset.
        resampled: Floats = self._resampler.resample_chunk(mono - self._first_sample, last=last)
        return resampled + self._first_sample
