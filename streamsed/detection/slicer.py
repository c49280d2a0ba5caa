"""Cutting streams of samples into the whole slices that an engine takes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsed.audio.conditioning import level_dbfs
from streamsed.model.folder import Model
from streamsed.units import Floats


class Block(NamedTuple):
    log_mel: Floats  # [frame, band]
    valid: Floats  # [frame], 0 for the padding that drains a network's look-ahead
    levels_dbfs: Floats  # [slice], without that padding
    sample_count: int  # how much real audio it stands for
    samples: Floats  # of the same slices as the levels
    spectra: Floats  # likewise, as power [frame, bin]


class Slicer:
    def __init__(self, model: Model) -> None:
        self._spec = model.spec
        self._slice_samples = model.spec.slice_samples
        self._log_mel = model.log_mel()
        self.reset()

    def reset(self) -> None:
        self._pending: Floats | None = None  # the next frame's lead, and what is short of a slice

    def push(self, samples: Floats) -> Block:
        return self._blocks(self._cut(samples)[None])[0]

    @staticmethod
    def push_together(pushes: Sequence[tuple["Slicer", Floats]]) -> list[Block]:
        """The same as pushing each, for slicers of one model, but with far fewer calls."""
        cuts = [slicer._cut(samples) for slicer, samples in pushes]
        by_length = defaultdict(list)
        for cut in cuts:
            by_length[len(cut)].append(cut)
        blocks = {
            length: iter(pushes[0][0]._blocks(np.array(group)))
            for length, group in by_length.items()
        }
        return [next(blocks[len(cut)]) for cut in cuts]

    def flush(self) -> Block:
        """The last, incomplete slice and the look-ahead."""
        if self._pending is None:
            return self.push(np.empty(0, np.float32))
        rest = self._pending[self._log_mel.lead_samples :]
        # Mirrored, since a sudden silence would sound like the end of a bang.
        filler = np.pad(rest, (0, -len(rest) % self._slice_samples), "reflect")[len(rest) :]
        block = self.push(filler)
        architecture = self._spec.architecture
        padding = architecture.lookahead_slices * architecture.frames_per_slice
        self.reset()
        return Block(
            np.pad(block.log_mel, ((0, padding), (0, 0))),
            np.pad(block.valid, (0, padding)),
            block.levels_dbfs,
            len(rest),
            block.samples,
            block.spectra,
        )

    def _cut(self, samples: Floats) -> Floats:
        """The slices that `samples` complete, with their lead."""
        if self._pending is None:
            joined = self._log_mel.with_lead(samples)
        else:
            joined = np.concatenate([self._pending, samples], dtype=np.float32)
        lead = self._log_mel.lead_samples
        whole = (len(joined) - lead) // self._slice_samples * self._slice_samples
        if len(samples):
            self._pending = joined[whole:]
        return joined[: lead + whole]

    def _blocks(self, cuts: Floats) -> list[Block]:
        spectra = self._log_mel.spectra(cuts)
        log_mel = self._log_mel.to_db(self._log_mel.power(spectra))
        samples = cuts[:, self._log_mel.lead_samples :]
        levels = level_dbfs(samples.reshape(len(cuts), -1, self._slice_samples))
        valid = np.ones(log_mel.shape[1], np.float32)
        return [
            Block(log_mel[row], valid, levels[row], samples.shape[1], samples[row], spectra[row])
            for row in range(len(cuts))
        ]
