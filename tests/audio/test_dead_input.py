import numpy as np
import pytest
import soxr

from streamsed.audio.conditioning import Conditioner
from streamsed.audio.dead_input import DeadInputDetector
from streamsed.audio.files import read_file
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.synthesis.decoys import coloured_noise
from testbed import sounds


def causes(samples, rate=16_000):
    """After each second of 16-bit samples, whose unit is the last bit."""
    conditioner, detector = Conditioner(rate, 1), DeadInputDetector(after_s=8)
    seconds = np.round(samples).astype(np.int16).reshape(-1, rate)
    return [detector.push(conditioner.push(second)) for second in seconds]


def hum(elapsed, hz, harmonics):
    return sum(300 * np.sin(2 * np.pi * hz * n * elapsed) / n for n in range(1, harmonics + 1))


DEAD = {
    "zeros": lambda elapsed, rng: 0 * elapsed,
    "stuck": lambda elapsed, rng: 0 * elapsed - 9000,
    "last bit": lambda elapsed, rng: 40 + rng.integers(0, 2, len(elapsed)),
    "loop": lambda elapsed, rng: np.resize(rng.normal(0, 3000, 1024), len(elapsed)),
    "hum": lambda elapsed, rng: hum(elapsed, 50, 1),
    "buzz": lambda elapsed, rng: hum(elapsed + 2e-4 * np.sin(elapsed / 3), 60, 30),
}


@pytest.mark.parametrize("rate", [8000, 12_000, 16_000, 24_000, 44_100, 48_000])
@pytest.mark.parametrize("fault", DEAD)
def test_a_dead_input_is_noticed_and_so_is_its_recovery(rate, fault):
    rng = np.random.default_rng(0)
    live, dead = 60 + rng.normal(0, 30, 3 * rate), DEAD[fault](np.arange(15 * rate) / rate, rng)
    found = causes(np.concatenate([live, dead, live]), rate)
    assert not any(found[:10]) and all(found[16:18]) and not found[19]


def test_short_silences_do_not_add_up():
    """A noise gate closes between sounds."""
    sound = np.random.default_rng(0).normal(0, 30, 16_000)
    assert not any(causes(np.tile(np.pad(sound, (0, 7 * 16_000)), 5)))


@pytest.mark.parametrize("rate", [8000, 16_000, 48_000])
@pytest.mark.parametrize("exponent", [0, 1, 2])
@pytest.mark.parametrize("humming", [False, True])
def test_a_quiet_room_is_alive(rate, exponent, humming):
    room = soxr.resample(coloured_noise(np.random.default_rng(0), 20, exponent), 16_000, rate)
    room = 1.5 * room + humming * hum(np.arange(len(room)) / rate, 50, 5)  # at -87 dBFS
    assert not any(causes(room, rate))


@sounds.needs_shared
def test_real_backgrounds_are_alive_however_quiet():
    backgrounds = [r for r in read_dataset(sounds.SHARED / "audio") if r.kind == "background"]
    for recording in [r for r in backgrounds if r.data_set == "ambience"]:
        samples = np.resize(read_file(recording.path), 12 * 16_000)
        assert not any(causes(samples / samples.std() * 3)), recording.path  # at -81 dBFS
