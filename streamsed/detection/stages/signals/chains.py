"""Groups of pulses of one pitch and level, a cycle apart, are an alarm."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from streamsed.detection.stages.signals.groups import PIEZO_HZ, Group
from streamsed.detection.stages.signals.tones import PITCHES_HZ
from streamsed.detection.tracker import Sustained
from streamsed.model.folder import BEEP, CO_ALARM, LOW_BATTERY, SMOKE_ALARM
from streamsed.units import Floats

_MAX_GROUPS = 400
_LEVELS_APART_DB = 8.0
_UNEVEN_CYCLE_S = 0.3
_SOUNDING_DB = 6.0  # within this of its pulses' level, a recognised signal sounds
_DYING_AWAY_S = 0.55
_CYCLE_ACROSS_GAP_S = 20.0
_SHORTEST_ALARM_S = 5.0
_SLOW_CYCLES_S = (25.0, 70.0)  # of a carbon monoxide alarm that saves its battery
_SLOW_FROM_THE_START_S = 50.0  # a UPS beeps four times every half minute


class _Signal(NamedTuple):
    label: str
    cycles_s: tuple[float, float]  # of the standard
    piezo_cycles_s: tuple[float, float]  # some makes rest less, and some speak in a longer rest
    longest_rest_s: float
    longest_cycle_s: float


_SMOKE = _Signal(SMOKE_ALARM, (3.4, 4.7), (3.4, 7.5), 2.0, 7.5)
_CO = _Signal(CO_ALARM, (5.0, 6.7), (1.4, 10.5), _SLOW_CYCLES_S[1], _SLOW_CYCLES_S[1])
_SIGNALS = {3: _SMOKE, 4: _CO}  # by their pulses


class Sounding(NamedTuple):
    """A row in which a recognised signal sounds."""

    label: str
    row: int
    sound: Sustained


class _Chain(NamedTuple):
    """Groups that follow each other."""

    last: Group
    heard_s: float
    began_s: float
    margins: tuple[float, ...]  # of the last three
    cycle_s: float | None = None
    is_sure: bool = False

    @property
    def is_alarm(self) -> bool:
        is_signal = self.is_sure or (len(self.margins) == 3 and sum(self.margins) >= 0)
        return is_signal and self.heard_s - self.began_s >= _SHORTEST_ALARM_S


class Chains:
    """One source's."""

    def __init__(self) -> None:
        self._chains: deque[_Chain] = deque(maxlen=_MAX_GROUPS)
        self._bursts: deque[_Chain] = deque()  # the newest, which have yet to die away
        self._alarms: dict[_Signal, _Chain] = {}
        self._now_s = self._gap_at_s = self._burst_at_s = -math.inf

    @property
    def is_idle(self) -> bool:
        return not (self._chains or self._alarms)

    def skip(self, duration_s: float) -> None:
        self._gap_at_s = self._now_s + duration_s

    def push(
        self, rows_db: Floats, groups: Sequence[Group], times_s: Sequence[float]
    ) -> tuple[list[Sounding], dict[str, list[int]]]:
        """Where a signal sounds, and the rows in which it explains what other labels hear."""
        soundings, explained, by_row = [], defaultdict(list), defaultdict(list)
        for group in groups:
            by_row[group.row].append(group)
        is_busy = groups or self._alarms or self._bursts or self._is_bursting(times_s[0])
        for row, now_s in enumerate(times_s if is_busy else ()):
            for group in by_row.get(row, ()):
                self._follow(group, now_s)
            if self._bursts:
                self._drop_long_bursts(rows_db[row], now_s)
            # The network cannot count pulses, and carbon monoxide must never be called smoke.
            if _CO in self._alarms or self._is_bursting(now_s):
                explained[SMOKE_ALARM].append(row)
            if self._alarms:
                explained[BEEP].append(row)
                explained[LOW_BATTERY].append(row)
                soundings += self._soundings(rows_db, row, now_s)
        self._now_s = times_s[-1]
        self._forget(self._now_s)
        return soundings, explained

    def _is_bursting(self, now_s: float) -> bool:
        return now_s - self._burst_at_s <= _CO.piezo_cycles_s[1]

    def _soundings(self, rows_db: Floats, row: int, now_s: float) -> list[Sounding]:
        soundings = []
        for signal, chain in list(self._alarms.items()):
            since_s, last = now_s - chain.heard_s, chain.last
            if since_s > signal.longest_cycle_s:
                del self._alarms[signal]
            elif since_s == 0 or (
                since_s <= signal.piezo_cycles_s[1]
                and rows_db.item(row, last.channel) > last.level_db - _SOUNDING_DB
            ):
                sound = Sustained(now_s - chain.began_s, signal.longest_rest_s)
                soundings.append(Sounding(signal.label, row, sound))
        return soundings

    def _forget(self, now_s: float) -> None:
        while self._chains and now_s - self._chains[0].heard_s > _SLOW_CYCLES_S[1]:
            self._chains.popleft()

    def _follow(self, group: Group, now_s: float) -> None:
        chains = [_Chain(group, now_s, now_s - group.lasted_s, (group.margin,))]
        for earlier in reversed(self._chains):
            if group.pulses == 3 and now_s - earlier.heard_s > _CYCLE_ACROSS_GAP_S:
                break
            if earlier.last.pulses == group.pulses and self._leads_to(earlier, group, now_s):
                margins = (*earlier.margins[-2:], group.margin)
                cycle_s = now_s - earlier.heard_s if earlier.heard_s > self._gap_at_s else None
                is_sure = earlier.last.is_clear and group.is_clear
                is_sure |= earlier.is_alarm and group.is_distinct
                chains.append(_Chain(group, now_s, earlier.began_s, margins, cycle_s, is_sure))
        best = max(
            reversed(chains), key=lambda each: (each.is_alarm, len(each.margins), sum(each.margins))
        )
        self._chains.append(best)
        if group.pulses == 4:
            self._bursts.append(best)
            if len(best.margins) > 1 and group.is_distinct and sum(best.margins) >= 0:
                self._burst_at_s = now_s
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
        pitch_hz = PITCHES_HZ.item(group.channel)
        if (
            apart_s < signal.piezo_cycles_s[0]
            or abs(PITCHES_HZ.item(last.channel) - pitch_hz) > max(25, 0.02 * pitch_hz)
            or abs(last.level_db - group.level_db) > _LEVELS_APART_DB
        ):
            return False
        if chain.heard_s <= self._gap_at_s and apart_s <= _CYCLE_ACROSS_GAP_S:
            return apart_s >= signal.cycles_s[0]
        if signal is _CO and _SLOW_CYCLES_S[0] <= apart_s <= _SLOW_CYCLES_S[1]:
            are_clear = all(
                each.is_clear and each.is_distinct and each.is_alone for each in (last, group)
            )
            return chain.is_alarm or (are_clear and apart_s >= _SLOW_FROM_THE_START_S)
        if pitch_hz >= PIEZO_HZ and last.is_distinct and group.is_distinct:
            return apart_s <= signal.piezo_cycles_s[1]
        is_even = chain.cycle_s is None or abs(apart_s - chain.cycle_s) <= _UNEVEN_CYCLE_S
        return is_even and signal.cycles_s[0] <= apart_s <= signal.cycles_s[1]
