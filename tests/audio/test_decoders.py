"""Streams in child processes, and packets that are gathered into blocks."""

import signal

import numpy as np
import psutil
import pytest

from streamsed.audio.conditioning import Conditioner, Gatherer, Loss
from streamsed.audio.pace import Napper
from testbed import sounds
from testbed.fake_camera import fake_camera
from testbed.processes import until


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("fault", [signal.SIGSEGV, signal.SIGSTOP], ids=["crash", "hang"])
def test_a_failing_decoder_costs_only_its_own_sources_a_reconnection(processes, fault):
    with fake_camera() as url:
        daemon = processes.daemon("listen", *(f"{name}={url}" for name in "abcd"))
        for name in "abcd":
            daemon.watcher.wait(source=name, type="onset")
        seen = len(daemon.watcher.messages)
        psutil.Process(daemon.pid).children()[0].send_signal(fault)

        def lost():
            return {status["source"] for status in daemon.watcher.all(seen, state="offline")}

        until(lambda: len(lost()) == 2)
        for name in lost():
            # A hung decoder's sources are offline before it is known why.
            cause = "its decoder crashed or hung, and is started again; if this recurs, report it"
            offline = daemon.watcher.wait(seen, source=name, state="offline", detail=cause)
            daemon.watcher.wait(daemon.watcher.messages.index(offline), source=name, type="onset")
        assert len(lost()) == 2
        decoders = psutil.Process(daemon.pid).children()
        assert len(decoders) == 3, "the two suspects are now apart"
        daemon.kill()
        until(lambda: all(map(has_ended, decoders)))


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16_000, 1), (44_100, 2), (48_000, 2)])
def test_gathered_packets_give_the_same_samples_in_whole_blocks(rate, channels):
    samples = sounds.hiss(3 * channels * rate / 16_000, 0.1).reshape(-1, channels)
    conditioner = Conditioner(rate, channels)
    expected = np.concatenate([conditioner.push(samples), conditioner.flush()])
    packets = [(part, rate) for part in np.array_split(samples, 140)]
    blocks = list(Gatherer(2560, None).condition([*packets, Loss(1.0), *packets]))
    loss = [isinstance(block, Loss) for block in blocks].index(True)
    for part in (blocks[:loss], blocks[loss + 1 :]):
        assert [len(block) for block in part[:-1]] == [2560] * (len(part) - 1) and len(part) > 16
        np.testing.assert_allclose(np.concatenate(part), expected, atol=1e-6)


@pytest.mark.parametrize("backlog_s", [0, 8])
@pytest.mark.parametrize("pace", [0.999, 1.001])
@pytest.mark.parametrize(("streams", "tick_s"), [(1, 0), (6, 0.08), (100, 0.32)])
def test_naps_delay_no_block_beyond_the_next_tick(backlog_s, pace, streams, tick_s):
    """Not in the burst with which a server begins, and not when its clock drifts."""
    rng, napper, now_s, slept_s = np.random.default_rng(0), Napper(), 0.0, 0.0
    for number in range(1, 2000):
        arrival_s = max(0, number * 0.16 * pace - backlog_s) + rng.exponential(0.004)
        assert now_s < arrival_s + 0.03 + tick_s
        now_s = max(now_s, arrival_s)
        nap_s = napper.nap_s(0.16, 0.16, now_s, streams)
        now_s, slept_s = now_s + nap_s, slept_s + nap_s
    assert slept_s > 0.7 * now_s
