import numpy as np
import pytest

from streamsed.audio.steadiness import Steadiness
from testbed import sounds
from testbed.daemons import Scripted, make_daemon, running
from testbed.processes import until


@pytest.mark.parametrize("rumble", [0, 0.1])
def test_only_steady_sound_may_wait(rumble):
    samples = sounds.scene(16, (8, 0.05 * sounds.pulses(0.4)))
    samples = samples + rumble * np.sin(np.arange(len(samples)) * 2 * np.pi * 50 / 16_000)
    steadiness = Steadiness()
    may_wait = [steadiness.push(block) for block in samples.reshape(-1, 2560)]
    assert all(may_wait[25:50]) and not any(may_wait[50:59]) and all(may_wait[70:])


def test_audio_that_waits_is_scored_when_no_more_comes(home):
    def steady(stop):
        yield sounds.hiss(8)
        yield sounds.hiss(8)
        until(lambda: any(status.position == 16 for status in heard.of("status")))
        yield sounds.hiss(0.32)
        stop.wait()

    daemon, heard = make_daemon(home, hall=Scripted(steady))
    with running(daemon):
        until(lambda: any(status.position == 16.32 for status in heard.of("status")))
