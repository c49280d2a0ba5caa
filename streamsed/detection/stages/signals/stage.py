"""The stage that raises the standard signals. It comes last, so that nothing can lower them."""

from collections import defaultdict

from streamsed.detection.frames import Cutter, Frames
from streamsed.detection.stages.base import Scores, Slots
from streamsed.detection.stages.signals.chains import Chains
from streamsed.detection.stages.signals.groups import Group
from streamsed.detection.stages.signals.pulse_groups import GroupFinder
from streamsed.detection.stages.signals.tones import FRAME_SAMPLES, HOP_SAMPLES, ROW_SAMPLES
from streamsed.model.features import power_spectra
from streamsed.model.folder import ALARM, Spec
from streamsed.units import SAMPLE_RATE, Floats


class Signals:
    def __init__(self, spec: Spec, slots: int) -> None:
        self._slice_samples = spec.slice_samples
        frames = spec.features.frame_samples, spec.features.hop_samples
        self._shares_spectra = frames == (FRAME_SAMPLES, HOP_SAMPLES)
        self._shares_spectra &= not spec.slice_samples % ROW_SAMPLES
        self._finder = GroupFinder(slots)
        self._chains: dict[int, Chains] = {}  # of the slots that have lately had a group
        self._cutters: dict[int, Cutter] = defaultdict(
            lambda: Cutter(FRAME_SAMPLES - HOP_SAMPLES, ROW_SAMPLES)
        )

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        if self._shares_spectra:
            rows_db, groups = self._finder.push(slots, frames.spectra)
            for row, slot in enumerate(slots.tolist() if groups or self._chains else ()):
                own = groups.get(row, [])
                self._follow(slot, rows_db[row], own, frames.starts[row], 0, scores, row)
            return
        for row, slot in enumerate(slots.tolist()):
            early_samples = len(self._cutters[slot].rest)
            samples = self._cutters[slot].push(frames.samples[row])
            if len(samples) > ROW_SAMPLES:
                spectra = power_spectra(samples[None], FRAME_SAMPLES, HOP_SAMPLES)
                rows_db, groups = self._finder.push(slots[row : row + 1], spectra)
                own = groups.get(0, [])
                self._follow(slot, rows_db[0], own, frames.starts[row], early_samples, scores, row)

    def _follow(
        self,
        slot: int,
        rows_db: Floats,
        groups: list[Group],
        start: int,
        early_samples: int,
        scores: Scores,
        row: int,
    ) -> None:
        """The first of `rows_db` begins `early_samples` before the slices do, at `start`."""
        if not groups and slot not in self._chains:
            return
        chains = self._chains.get(slot) or self._chains.setdefault(slot, Chains())
        first_end = ROW_SAMPLES - early_samples
        ends = range(first_end, first_end + len(rows_db) * ROW_SAMPLES, ROW_SAMPLES)
        times_s = [(start + end) / SAMPLE_RATE for end in ends]
        soundings, explained = chains.push(rows_db, groups, times_s)
        slices = [(end - 1) // self._slice_samples for end in ends] if explained else []
        for label, rows in explained.items():
            if label in scores:
                own = scores[label][row]
                for each in rows:
                    own[slices[each]] = 0
        for label, at, sound in soundings:
            for name in (label, ALARM):
                if name in scores:
                    scores[name][row, slices[at]] = 1
                    scores.sustained[row][slices[at], name] = sound
        if chains.is_idle:
            del self._chains[slot]

    def skip(self, slots: Slots, seconds: float) -> None:
        for slot in slots.tolist():
            if slot in self._chains:
                self._chains[slot].skip(seconds)

    def reset(self, slots: Slots) -> None:
        self._finder.reset(slots)
        for slot in slots.tolist():
            self._chains.pop(slot, None)
            self._cutters.pop(slot, None)
