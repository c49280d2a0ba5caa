"""Cutting a stream of samples into the whole slices that an engine takes."""

from typing import NamedTuple

import numpy as np

from streamsed.audio.conditioning import Floats, level_dbfs
from streamsed.detection.model import Model


class Block(NamedTuple):
    log_mel: Floats  # [frame, band]
    valid: Floats  # [frame], 0 for the padding that drains a network's look-ahead
    levels_dbfs: Floats  # [slice], without that padding
    sample_count: int  # how much real audio it stands for


class Slicer:
    def __init__(self, model: Model) -> None:
        self._spec = model.spec
        self._slice_samples = model.spec.slice_samples
        self._log_mel = model.log_mel()
        self.reset()

    def reset(self) -> None:
        self._log_mel.reset()
        self._pending: Floats = np.empty(0, np.float32)
        self._started = False

    def push(self, samples: Floats) -> Block:
        joined = np.concatenate([self._pending, samples]) if len(self._pending) else samples
        whole = len(joined) - len(joined) % self._slice_samples
        self._pending = joined[whole:].copy()  # the caller may reuse its buffer
        self._started |= len(joined) > 0
        log_mel = self._log_mel.push(joined[:whole])
        levels = level_dbfs(joined[:whole].reshape(-1, self._slice_samples))
        return Block(log_mel, np.ones(len(log_mel), np.float32), levels, whole)

    def flush(self) -> Block:
        """The last, incomplete slice and the look-ahead. Afterwards it is as new."""
        rest = self._pending
        # Mirrored, since a sudden silence would sound like the end of a bang.
        filler = (
            np.pad(rest, (0, self._slice_samples - len(rest)), "reflect")[len(rest) :]
            if len(rest)
            else rest
        )
        block = self.push(filler)
        architecture = self._spec.architecture
        padding = architecture.lookahead_slices * architecture.frames_per_slice * self._started
        self.reset()
        return Block(
            np.pad(block.log_mel, ((0, padding), (0, 0))),
            np.pad(block.valid, (0, padding)),
            block.levels_dbfs,
            len(rest),
        )
