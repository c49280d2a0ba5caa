"""Recognising the standard alarm signals by their timing alone, whatever the network says.

Groups of pulses of one pitch and level, a cycle apart, are an alarm.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from streamsed.detection.pulse_groups import PAST_FRAMES, PAST_ROWS, PIEZO_HZ, Group, find_groups
from streamsed.detection.tones import PITCHES_HZ, ROW_FRAMES, ROW_S, ToneMeter, to_db, tone_powers
from streamsed.model.folder import CO_ALARM, SMOKE_ALARM
from streamsed.units import SAMPLE_RATE, Floats

_SILENT_DB = -110.0
_MAX_GROUPS = 400
_LEVELS_APART_DB = 8.0
_UNEVEN_CYCLE_S = 0.3
_SOUNDING_DB = 6.0  # within this of its pulses' level, a recognised signal sounds
_DYING_AWAY_S = 0.75
_SPEAKING_CYCLE_S = 7.5  # some smoke alarms speak in a longer rest
_CYCLE_ACROSS_GAP_S = 20.0


class _Signal(NamedTuple):
    label: str
    shortest_cycle_s: float
    longest_cycle_s: float
    longest_rest_s: float


# By their pulses.
_SIGNALS = {3: _Signal(SMOKE_ALARM, 3.4, 4.7, 2.0), 4: _Signal(CO_ALARM, 5.0, 6.7, 6.0)}


class Sounding(NamedTuple):
    """A moment at which a recognised signal sounds."""

    label: str
    sample: int  # of those pushed
    lasted_s: float
    longest_rest_s: float


class _Chain(NamedTuple):
    """Groups that follow each other."""

    last: Group
    heard_s: float
    began_s: float
    margins: tuple[float, ...]  # of the last three
    cycle_s: float | None = None
    is_clear: bool = False

    @property
    def is_alarm(self) -> bool:
        return self.is_clear or (len(self.margins) == 3 and sum(self.margins) >= 0)


class Patterns:
    """Its result does not depend on how the samples are cut."""

    def __init__(self) -> None:
        self._meter = ToneMeter()
        self.reset()

    def reset(self) -> None:
        self._meter.reset()
        self._rows_db: Floats = np.full((PAST_ROWS, len(PITCHES_HZ)), _SILENT_DB, np.float32)
        self._frames: Floats = np.zeros((PAST_FRAMES, len(PITCHES_HZ)), np.float32)
        self._chains: deque[_Chain] = deque(maxlen=_MAX_GROUPS)
        self._bursts: deque[_Chain] = deque()  # the newest, which have yet to die away
        self._alarms: dict[_Signal, _Chain] = {}
        self._rows = 0
        self._skipped_s, self._gap_at_s = 0.0, -np.inf

    def skip(self, duration_s: float) -> None:
        """Audio was lost. The groups before it still count."""
        self._skipped_s += duration_s
        self._gap_at_s = self._rows * ROW_S + self._skipped_s

    def push(self, samples: Floats, spectra: Floats | None = None) -> list[Sounding]:
        """`spectra` are those of the samples, from a model that `has_same_frames`."""
        frames = self._meter.push(samples) if spectra is None else tone_powers(spectra)
        count = len(frames) // ROW_FRAMES
        if not count:
            return []
        new_db = to_db(frames.reshape(count, ROW_FRAMES, -1).sum(1) / ROW_FRAMES)
        rows_db = np.concatenate([self._rows_db, new_db])
        frames = np.concatenate([self._frames, frames])
        self._rows_db, self._frames = rows_db[count:], frames[-PAST_FRAMES:]
        groups, first_row = find_groups(rows_db, frames), self._rows
        self._rows += count
        soundings = []
        for row in range(count) if groups or self._alarms or self._bursts else ():
            now_s = (first_row + row + 1) * ROW_S + self._skipped_s
            for group in groups:
                if group.row == row:
                    self._follow(group, now_s)
            self._drop_long_bursts(new_db[row], now_s)
            later_samples = round((count - 1 - row) * ROW_S * SAMPLE_RATE)
            sample = len(samples) - 1 - self._meter.pending_samples - later_samples
            for signal, chain in list(self._alarms.items()):
                is_loud = new_db[row, chain.last.channel] > chain.last.level_db - _SOUNDING_DB
                if now_s - chain.heard_s > _SPEAKING_CYCLE_S:
                    del self._alarms[signal]
                elif is_loud or chain.heard_s == now_s:
                    lasted_s = now_s - chain.began_s
                    soundings.append(
                        Sounding(signal.label, sample, lasted_s, signal.longest_rest_s)
                    )
        return soundings

    def _follow(self, group: Group, now_s: float) -> None:
        while self._chains and now_s - self._chains[0].heard_s > _CYCLE_ACROSS_GAP_S:
            self._chains.popleft()
        chains = [_Chain(group, now_s, now_s - group.lasted_s, (group.margin,))]
        for earlier in self._chains:
            if self._leads_to(earlier, group, now_s):
                margins = (*earlier.margins[-2:], group.margin)
                cycle_s = now_s - earlier.heard_s if earlier.heard_s > self._gap_at_s else None
                is_clear = earlier.last.is_clear and group.is_clear
                chains.append(_Chain(group, now_s, earlier.began_s, margins, cycle_s, is_clear))
        best = max(
            chains, key=lambda chain: (chain.is_alarm, len(chain.margins), sum(chain.margins))
        )
        self._chains.append(best)
        if group.pulses == 4:
            self._bursts.append(best)
        if best.is_alarm:
            self._alarms[_SIGNALS[group.pulses]] = best

    def _drop_long_bursts(self, row_db: Floats, now_s: float) -> None:
        """One that still sounds is a telephone's ring, and begins no chain."""
        while self._bursts and now_s - self._bursts[0].heard_s > _DYING_AWAY_S:
            chain = self._bursts.popleft()
            if row_db[chain.last.channel] > chain.last.level_db - 2 and chain in self._chains:
                self._chains.remove(chain)

    def _leads_to(self, chain: _Chain, group: Group, now_s: float) -> bool:
        signal, last, apart_s = _SIGNALS[group.pulses], chain.last, now_s - chain.heard_s
        pitch_hz = PITCHES_HZ[group.channel]
        if (
            last.pulses != group.pulses
            or apart_s < signal.shortest_cycle_s
            or abs(PITCHES_HZ[last.channel] - pitch_hz) > max(25, 0.02 * pitch_hz)
            or abs(last.level_db - group.level_db) > _LEVELS_APART_DB
        ):
            return False
        if chain.heard_s <= self._gap_at_s:
            return True
        if group.pulses == 3 and pitch_hz >= PIEZO_HZ:
            return apart_s <= _SPEAKING_CYCLE_S
        is_even = chain.cycle_s is None or abs(apart_s - chain.cycle_s) <= _UNEVEN_CYCLE_S
        return is_even and apart_s <= signal.longest_cycle_s
