"""A triggered AudioMoth recording, whose quiet stretches are stored as their length alone.

Each is a block of 256 samples. The first 32 are +1 or -1, and count the blocks that it stands for,
lowest bit first. Zeros follow.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from streamsed.audio.conditioning import Loss, RawBlock

_BLOCK, _BITS = 256, 32


def is_triggered(name: str, comment: str) -> bool:
    """Whether it may be."""
    is_named_so = re.search(r"[0-9A-F]T( \(\d+\))?\.WAV$", name, re.IGNORECASE)
    return bool(is_named_so or re.search("AudioMoth.*(threshold|trigger)", comment))


def expanded(blocks: Iterable[RawBlock]) -> Iterator[RawBlock | Loss]:
    """Of 16-bit mono."""
    pending, rate = np.empty(0, np.int16), 1
    for samples, rate in blocks:
        pending, first = np.concatenate([pending, samples[:, 0]]), 0
        for start in _markers(pending):
            bits = np.flatnonzero(pending[start : start + _BITS] > 0).tolist()
            yield pending[first:start, None], rate
            yield Loss(sum(1 << bit for bit in bits) * _BLOCK / rate)
            first = start + _BLOCK
        end = max(first, len(pending) - _BLOCK + 1)  # a marker may begin in the rest
        yield pending[first:end, None], rate
        pending = pending[end:]
    yield pending[:, None], rate


def _markers(samples: np.ndarray) -> list[int]:
    ones, zeros = (np.append(0, np.cumsum(each)) for each in (np.abs(samples) == 1, samples == 0))
    starts = np.arange(len(samples) - _BLOCK + 1)
    has_bits = ones[starts + _BITS] - ones[starts] == _BITS
    has_zeros = zeros[starts + _BLOCK] - zeros[starts + _BITS] == _BLOCK - _BITS
    # The top bits are clear: a file holds less than a week.
    is_count = samples[starts + _BITS - 1] + samples[starts + _BITS - 2] == -2
    return [int(start) for start in starts[has_bits & has_zeros & is_count]]
