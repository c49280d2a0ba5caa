"""The time, as an argument, so that a simulation can run a month of alerts in a second."""

import time
from typing import NamedTuple


class Now(NamedTuple):
    steady_s: float  # for waiting: it never jumps
    unix_s: float  # for people

    def unix_of(self, steady_s: float) -> float:
        return self.unix_s - (self.steady_s - steady_s)


def now() -> Now:
    return Now(time.monotonic(), time.time())
