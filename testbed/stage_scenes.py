"""A seeded scene that gives every stage something to hear."""

import numpy as np

from testbed import sounds
from testbed.beepers import beeps, every, looped, rest, tone


def busy_scene():
    three_pulses = every(4, 2, beeps(3, 3200, 0.5, 0.5))
    return sounds.scene(
        76,
        (1, every(26, 3, tone(0.2, 3900))),
        (3, looped(10, tone(0.3, 3200), rest(0.2))),
        (15, sounds.tune((700, 1320, 1100, 880))),
        (18, sounds.hiss(1, 0.1, seed=1)),
        (21, every(5.7, 1, tone(0.6, 4600))),
        (31, three_pulses),
        (56, every(5.7, 3, beeps(4, 2900, 0.1, 0.1))),
        (46, np.concatenate([tone(0.4, 700), tone(0.6, 560)])),
    )
