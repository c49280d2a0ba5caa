"""From whatever a source delivers to clean 16 kHz mono."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import soxr

from streamsed.errors import UsageError
from streamsed.units import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, SAMPLE_RATE, SILENCE_DBFS, Floats

MAX_CHANNELS = 64

RawBlock = tuple[np.ndarray, int]  # samples [sample, channel], and their rate

# Float files may pass full scale; beyond +40 dB a sample is damage, and would overflow when
# squared.
_MAX_AMPLITUDE = 100.0


class Loss(NamedTuple):
    """Samples are missing here."""

    seconds: float = 0.0  # 0 where the source cannot say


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
    _AT_ONCE = 128  # blocks, which bounds the memory that a long push takes
    _MEMORY = 0.995  # per block: about 4 s
    _SILENT_RATIO = 1e-3
    _INVERTED_CORRELATION = -0.5

    def __init__(self, sample_rate: int, channels: int) -> None:
        self._block = round(sample_rate * self._BLOCK_S)
        self._channels = channels
        self.reset()

    def reset(self) -> None:
        self._pending: Floats = np.empty((0, self._channels), np.float32)
        self._covariance = np.zeros((self._channels, self._channels))
        self._weights: Floats | None = None  # the last block's, before `_polarity`
        self._polarity = np.float32(1)
        self._have_differed = False

    def push(self, samples: Floats) -> Floats:
        joined = np.concatenate([self._pending, samples])
        whole = len(joined) - len(joined) % self._block
        self._pending = joined[whole:]
        blocks = joined[:whole].reshape(-1, self._block, joined.shape[1])
        alike = 0  # a mono microphone often comes as the same sound twice, which needs no mixing
        if not self._have_differed:
            differ = (blocks[..., 1:] != blocks[..., :1]).any((1, 2))
            self._have_differed = bool(differ.any())
            alike = int(differ.argmax()) if self._have_differed else len(blocks)
        parts = (blocks[at : at + self._AT_ONCE] for at in range(alike, len(blocks), self._AT_ONCE))
        return np.concatenate([blocks[:alike, :, 0].ravel(), *map(self._mix, parts)])

    def flush(self) -> Floats:
        rest = self._mix(self._pending[None]) if len(self._pending) else np.empty(0, np.float32)
        self.reset()
        return rest

    def _mix(self, blocks: Floats) -> Floats:
        """[block, sample, channel] to [sample]."""
        by_channel = np.ascontiguousarray(blocks.swapaxes(1, 2))
        weights = self._weigh(by_channel)
        weights = np.vstack([weights[0] if self._weights is None else self._weights, weights])
        # When another channel becomes the loudest, the mix keeps its polarity.
        turns = np.where(np.vecdot(weights[1:], weights[:-1]) < 0, -1, 1)
        polarities = np.cumprod([self._polarity, *turns], dtype=np.float32)
        self._weights, self._polarity = weights[-1], polarities[-1]
        weights = weights * polarities[:, None]
        mixed: Floats = (weights[1:, None] @ by_channel)[:, 0]
        for index in np.flatnonzero(np.diff(weights, axis=0).any(1)):  # a jump would click
            fade = np.linspace(1, 0, blocks.shape[1], dtype=np.float32)
            mixed[index] += (weights[index] - weights[index + 1]) @ by_channel[index] * fade
        return mixed.ravel()

    def _weigh(self, blocks: Floats) -> Floats:
        """[block, channel, sample] to weights [block, channel], signed as the loudest channel."""
        centred = blocks - blocks.mean(2, keepdims=True)
        covariances = (centred @ centred.swapaxes(1, 2)).astype(np.float64)
        for covariance in covariances:
            covariance += self._MEMORY * self._covariance
            self._covariance = covariance
        power = covariances.diagonal(0, 1, 2)
        loudest = power.max(1, keepdims=True)
        with_loudest = covariances[np.arange(len(power)), power.argmax(1)]
        correlation = with_loudest / np.sqrt(power * loudest + 1e-30)
        signs = np.where(correlation < self._INVERTED_CORRELATION, -1, 1)
        signs *= power >= self._SILENT_RATIO * loudest
        weights: Floats = (signs / np.abs(signs).sum(1, keepdims=True)).astype(np.float32)
        return weights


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
        self.reset()

    def reset(self) -> None:
        self._first_sample: np.float32 | None = None
        if self._downmix:
            self._downmix.reset()
        if self._resampler:
            self._resampler.clear()

    def push(self, samples: npt.ArrayLike) -> Floats:
        block = as_finite_floats(samples).reshape(-1, self.channels)
        return self._resample(
            self._downmix.push(block) if self._downmix else block[:, self._column]
        )

    def flush(self) -> Floats:
        rest = self._downmix.flush() if self._downmix else np.empty(0, np.float32)
        rest = self._resample(rest, last=True)
        self.reset()
        return rest

    def _resample(self, mono: Floats, last: bool = False) -> Floats:
        if self._first_sample is None and len(mono):
            self._first_sample = mono[0]
        if self._resampler is None or self._first_sample is None:
            return mono
        # The filter takes the signal to start from zero, and would ring on a DC offset.
        resampled: Floats = self._resampler.resample_chunk(mono - self._first_sample, last=last)
        return resampled + self._first_sample


class Gatherer:
    """Conditions small packets together, at a fraction of the cost, and gives whole blocks."""

    def __init__(self, block_samples: int, channel: int | None) -> None:
        self._block_samples, self._channel = block_samples, channel
        self._conditioner: Conditioner | None = None
        self._packets: list[np.ndarray] = []
        self._ready: Floats = np.empty(0, np.float32)
        self.needed_s = block_samples / SAMPLE_RATE  # until the next block is worth trying

    def condition(self, packets: Iterable[RawBlock | Loss]) -> Iterator[Floats | Loss]:
        """Their rate and channels may change midway, as a broadcast's do."""
        form = None
        for packet in packets:
            if isinstance(packet, Loss):
                yield from self._flush()
                yield packet
                continue
            samples, rate = packet
            channels = samples.shape[1]
            if form != (rate, channels, samples.dtype):
                form = rate, channels, samples.dtype
                yield from self._flush()
            self._conditioner = self._conditioner or Conditioner(rate, channels, self._channel)
            self._packets.append(samples)
            self.needed_s -= len(samples) / rate
            if self.needed_s < 1 / SAMPLE_RATE:
                yield from self._take(self._conditioned(self._conditioner), self._block_samples)
        yield from self._flush()

    def _flush(self) -> Iterator[Floats]:
        if conditioner := self._conditioner:
            self._conditioner = None
            yield from self._take([*self._conditioned(conditioner), conditioner.flush()], 1)

    def _conditioned(self, conditioner: Conditioner) -> list[Floats]:
        packets, self._packets = self._packets, []
        return [conditioner.push(np.concatenate(packets))] if packets else []

    def _take(self, parts: list[Floats], multiple_samples: int) -> Iterator[Floats]:
        ready = np.concatenate([self._ready, *parts])
        whole = len(ready) - len(ready) % multiple_samples
        self._ready = ready[whole:]
        self.needed_s = (self._block_samples - len(self._ready)) / SAMPLE_RATE
        if whole:
            yield ready[:whole]
