"""Which audio may wait. Several slices in one step cost far less, and get the same scores."""

import numpy as np

from streamsed.units import SAMPLE_RATE, SILENCE_DBFS, Floats

_RISE = 10 ** (3 / 10)
_MEMORY_S = 1.0
_ALERT_S = 1.5  # after a rise, in which most events are decided
_SILENCE = 10 ** (SILENCE_DBFS / 10)


class Steadiness:
    """Follows the level of a signal and of its slope, which shows a high sound over a rumble."""

    def __init__(self) -> None:
        self._usual_powers = [0.0, 0.0]
        self._since_rise_s = 0.0

    def push(self, samples: Floats) -> bool:
        """Whether neither has risen lately."""
        duration_s = len(samples) / SAMPLE_RATE
        self._since_rise_s += duration_s
        centred = samples - samples.sum() / len(samples)
        for index, signal in enumerate((centred, samples[1:] - samples[:-1])):
            power, usual = float(np.dot(signal, signal)) / len(samples), self._usual_powers[index]
            if power > _RISE * usual + _SILENCE:
                self._since_rise_s = 0.0
            # It falls at once, so that a loud sound does not hide the one after it.
            risen = usual + (power - usual) * min(1, duration_s / _MEMORY_S)
            self._usual_powers[index] = min(power, risen)
        return self._since_rise_s > _ALERT_S
