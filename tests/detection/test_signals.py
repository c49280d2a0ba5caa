"""The standard signals, found by their timing, and what only resembles them."""

import numpy as np
import pytest

import streamsed
from streamsed.errors import StreamsedError
from streamsed.training.acoustics import reverberate, telephone
from streamsed.training.synthesis.recording import room
from testbed import sounds
from testbed.beepers import looped, rest, tone
from testbed.timing import first_heard


def three_pulses(hz, tempo=1.0):
    return looped(12 * tempo, *[tone(0.5 * tempo, hz), rest(0.5 * tempo)] * 3, rest(tempo))


def four_pulses(hz, tempo=1.0):
    return looped(17 * tempo, *[tone(0.1 * tempo, hz), rest(0.1 * tempo)] * 4, rest(4.9 * tempo))


CONDITIONS = {
    "faint": lambda signal: 0.15 * signal,
    "loud": lambda signal: 14 * signal,
    "echoing": lambda signal: reverberate(
        signal, room(np.random.default_rng(1)).astype(np.float32)
    ),
    "clipped": lambda signal: 80 * signal,
    "linked": lambda signal: (
        signal + 0.5 * np.roll(signal, 9000) * np.cos(np.arange(len(signal)) / 25)
    ),
}


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize(("hz", "tempo"), [(520, 0.9), (2900, 1.1), (3400, 1.0)])
def test_each_signal_is_found_in_time_and_not_as_the_other(condition, hz, tempo):
    for label, signal, due_s in (("smoke_alarm", three_pulses, 8), ("co_alarm", four_pulses, 12.6)):
        samples = sounds.scene(24, (3, CONDITIONS[condition](signal(hz, tempo)))).clip(-1, 1)
        for channel in (samples, telephone(samples)):
            heard = first_heard(channel)
            assert list(heard) == [label] and heard[label] <= 3 + due_s * tempo


@pytest.mark.parametrize(
    "sound",
    [
        looped(3, tone(0.5, 2050), rest(0.5)),
        looped(20, tone(0.5, 2050), rest(0.5)),
        looped(20, *[tone(0.06, 2050), rest(0.06)] * 4, rest(0.5)),
        looped(20, tone(0.4, 1300), rest(0.2), tone(0.4, 1300), rest(2)),
        looped(20, tone(2, 1300), rest(4)),
    ],
    ids=["microwave", "reversing lorry", "alarm clock", "double ring", "single ring"],
)
def test_other_beeping_is_neither(sound):
    assert not first_heard(sounds.scene(25, (3, sound)))


def test_it_does_not_depend_on_chunks():
    samples = sounds.scene(22, (2, four_pulses(3200)))
    assert first_heard(samples, 313) == first_heard(samples) != {}


def test_any_model_with_a_smoke_alarm_raises_carbon_monoxide_as_one_event():
    detector = streamsed.Detector(device="cpu", labels=["co_alarm", "alarm"])
    messages = detector.push(sounds.scene(40, (2, looped(30, four_pulses(3200)[:91_200]))))
    offsets = [m for m in messages + detector.flush() if m.type == "offset"]
    assert sorted(m.label for m in offsets) == ["alarm", "co_alarm"]
    assert all(m.onset == pytest.approx(2, abs=1) and m.offset > 28 for m in offsets)


def test_floats_at_the_scale_of_integers_are_refused():
    with pytest.raises(StreamsedError, match="divide them by 32768"):
        streamsed.Detector(device="cpu").push(32_767 * sounds.alarm_scene())


@pytest.mark.parametrize("period_s", np.arange(0.8, 1.25, 0.05))
@pytest.mark.parametrize("hz", [1100, 3100])
def test_even_beeping_is_no_smoke_alarm_at_any_tempo(period_s, hz):
    beeping = looped(14, tone(period_s / 2, hz), rest(period_s / 2))
    assert not first_heard(sounds.scene(17, (2, 4 * beeping)))
