"""What is asked of each block of live sound before it is scored."""

from typing import NamedTuple

from streamsed.audio.dead_input import DeadInputDetector
from streamsed.audio.steadiness import Steadiness
from streamsed.units import Floats


class Verdict(NamedTuple):
    fault: str = ""  # why the input is dead, if it is
    is_steady: bool = False
    may_be_dead: bool = False


class Screener:
    def __init__(self, silence_s: float) -> None:
        """With a `silence_s` of 0, an input never counts as dead."""
        self._dead_input = DeadInputDetector(silence_s) if silence_s else None
        self._steadiness = Steadiness()

    def push(self, samples: Floats) -> Verdict:
        fault = self._dead_input.push(samples) if self._dead_input else ""
        may_be_dead = self._dead_input is not None and self._dead_input.is_suspect
        return Verdict(fault, self._steadiness.push(samples), may_be_dead)
