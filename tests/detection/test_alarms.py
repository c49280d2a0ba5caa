"""The shipped model on alarms that are made here, without its synthesiser, and on what is none."""

import numpy as np
import pytest

import streamsed
from testbed import beepers, sounds
from testbed.beepers import looped, rest, tone

pytestmark = pytest.mark.shipped

ALARMS = {"alarm", "smoke_alarm", "co_alarm"}
SENTENCE = beepers.voice(7)


def heard(samples, cuts=()):
    detector = streamsed.Detector(device="cpu")
    messages = [m for part in np.split(samples, cuts) for m in detector.push(part)]
    return [m for m in messages + detector.flush() if m.type == "offset"]


def labels_of(events):
    return [event.label for event in events]


SIGNALS = {
    "three pulses": [*[tone(0.5, 3150), rest(0.5)] * 3, rest(1)],
    "for sleepers": [*[tone(0.5, 520), rest(0.5)] * 3, rest(1)],
    "carbon monoxide": [*[tone(0.1, 3200), rest(0.1)] * 4, rest(4.9)],
    "steady": [tone(1, 970)],
    "two tones": [tone(0.25, 800), tone(0.25, 1000)],
    "falling sweep": [tone(1, 1200, 500)],
    "slow whoop": [tone(3.5, 500, 1200), rest(0.5)],
}


@pytest.mark.parametrize("name", SIGNALS)
def test_a_standard_signal_is_one_alarm_within_12_s(name):
    events = heard(sounds.scene(40, (4, looped(30, *SIGNALS[name]))))
    (alarm,) = [event for event in events if event.label == "alarm"]
    assert 4 + 5 <= alarm.detected_at < 4 + 12 and alarm.onset < 4 + 3 and alarm.offset > 34 - 6
    assert sum(event.label == "smoke_alarm" for event in events) <= 1


def test_a_tone_that_sounded_before_the_start_is_one_event_for_ten_minutes():
    events = heard(sounds.scene(600, (0, looped(600, tone(1, 3000)))))
    lasting = [event for event in events if event.label in ALARMS]
    assert "alarm" in {event.label for event in lasting}
    assert all(event.onset < 3 and event.reason == "end_of_input" for event in lasting)


def test_an_alarm_does_not_depend_on_chunks():
    samples = sounds.scene(16, (2, looped(12, *SIGNALS["two tones"])))
    whole, cut = (
        [(e.label, e.onset, e.offset, e.detected_at) for e in heard(samples, cuts)]
        for cuts in ((), range(777, len(samples), 3001))
    )
    assert whole == cut and "alarm" in {event[0] for event in whole}


@pytest.mark.parametrize("hz", [2050, 3150])
@pytest.mark.parametrize("name", beepers.appliances(2000))
def test_what_stops_within_seconds_is_a_beep_and_no_alarm(name, hz):
    sound = beepers.appliances(hz)[name]
    labels = {*labels_of(heard(sounds.scene(len(sound) / sounds.RATE + 12, (3, sound))))}
    assert "beep" in labels and not labels & ALARMS


@pytest.mark.parametrize("shift_ms", range(0, 160, 20))
def test_a_sounds_place_in_a_slice_does_not_matter(shift_ms):
    start_s = 2 + shift_ms / 1000
    events = heard(sounds.scene(16, (start_s, looped(12, tone(0.5, 3150), rest(0.5)))))
    onsets = [event.onset for event in events if event.label == "smoke_alarm"]
    assert onsets == [pytest.approx(start_s, abs=0.5)]


@pytest.mark.parametrize("name", beepers.carbon_monoxide(3200, SENTENCE))
def test_carbon_monoxide_is_one_event_and_never_smoke(name):
    sound = beepers.carbon_monoxide(3200, SENTENCE)[name]
    length_s = len(sound) / sounds.RATE
    events = heard(sounds.scene(length_s + 5, (3, sound)))
    (alarm,) = [event for event in events if event.label in {"co_alarm", "smoke_alarm"}]
    assert alarm.label == "co_alarm" and alarm.onset == pytest.approx(3, abs=1)
    assert alarm.detected_at < 3 + 20 and alarm.offset > 3 + length_s - 7.5


@pytest.mark.parametrize("name", beepers.speaking_alarms(3150, SENTENCE))
def test_an_alarm_that_speaks_is_one_event_within_20_s(name):
    sound = beepers.speaking_alarms(3150, SENTENCE)[name]
    events = heard(sounds.scene(len(sound) / sounds.RATE + 5, (3, sound)))
    (alarm,) = [event for event in events if event.label == "alarm"]
    assert alarm.detected_at < 3 + 20 and alarm.onset < 3 + 3


@pytest.mark.parametrize("later_hz", [900, 3150])
def test_beeps_then_talk_and_another_short_sound_are_no_alarm(later_hz):
    placed = (2, beepers.beeps(5, 2000, 0.5, 0.5)), (8, 0.5 * beepers.voice(4))
    assert not {*labels_of(heard(sounds.scene(20, *placed, (14, tone(1.5, later_hz)))))} & ALARMS


def test_a_kettle_is_no_smoke_alarm():
    rng, elapsed = np.random.default_rng(0), np.arange(20 * sounds.RATE) / sounds.RATE
    wavering = np.interp(elapsed, np.arange(41) / 2, rng.normal(0, 12, 41))
    pitch_hz = 3200 - 450 * np.exp(-elapsed / 3) + wavering
    whistle = 0.1 * np.sin(2 * np.pi * pitch_hz.cumsum() / sounds.RATE) * np.minimum(elapsed / 3, 1)
    assert "smoke_alarm" not in labels_of(heard(sounds.scene(25, (2, whistle))))


def test_a_double_chirp_is_a_low_battery_and_no_alarm():
    chirps = beepers.every(30, 3, beepers.beeps(2, 3200, 0.08, 0.3))
    labels = labels_of(heard(sounds.scene(70, (5, chirps))))
    assert labels.count("low_battery") == 1 and not {*labels} & ALARMS


@pytest.mark.parametrize(
    ("starts_s", "pitches_hz", "expected"),
    [
        ((5, 37, 69, 101), [3200] * 4, [69]),
        ((5, 64, 123), [3900] * 3, [123]),
        ((5, 37), [3200] * 2, []),
        ((5, 37, 85), [3200] * 3, []),
        ((5, 37, 69), [3200, 4200, 2500], []),
    ],
)
def test_a_low_battery_is_reported_at_its_third_even_chirp(starts_s, pitches_hz, expected):
    chirps = [(start_s, tone(0.08, hz)) for start_s, hz in zip(starts_s, pitches_hz, strict=True)]
    events = heard(sounds.scene(starts_s[-1] + 4, *chirps))
    found = [event.detected_at for event in events if event.label == "low_battery"]
    assert found == [pytest.approx(start_s + 1, abs=1) for start_s in expected]


def test_a_tune_is_no_alarm():
    rng = np.random.default_rng(0)
    tune = np.concatenate([tone(0.32, rng.uniform(400, 3500)) for _ in range(50)])
    assert not {*labels_of(heard(sounds.scene(16, (0, tune))))} & ALARMS


def whine(seconds):
    return 0.02 * tone(seconds, 3000)


def ring(seconds):
    return looped(seconds, tone(0.03, 1200), tone(0.03, 1500))


@pytest.mark.parametrize(
    "sound",
    [
        whine(40),
        beepers.cricket(40),
        looped(40, ring(2), rest(4)),
        looped(40, ring(0.4), rest(0.2), ring(0.4), rest(2)),
    ],
    ids=["whine", "cricket", "single ring", "double ring"],
)
def test_a_whine_a_cricket_and_a_telephone_raise_nothing_urgent(sound):
    quiet = 0.1 * sounds.hiss(40) + sound
    assert not {event.label for event in heard(quiet)} & ALARMS


def test_at_most_2_of_30_crickets_raise_an_alarm():
    rng = np.random.default_rng(0)
    songs = (0.1 * sounds.scene(25, (2, 10 * beepers.any_cricket(23, rng))) for _ in range(30))
    assert sum(bool({*labels_of(heard(song))} & ALARMS) for song in songs) <= 2


def test_a_telephone_is_phone_ring():
    events = heard(sounds.scene(20, (2, looped(18, ring(2), rest(4)))))
    assert "phone_ring" in {event.label for event in events}


def test_a_sounder_over_a_whine_is_a_new_alarm_and_no_smoke_alarm():
    samples = 0.1 * sounds.scene(55, (30, 10 * looped(20, *SIGNALS["two tones"]))) + whine(55)
    alarms = [(event.label, event.onset) for event in heard(samples) if event.label in ALARMS]
    assert alarms == [("alarm", pytest.approx(30, abs=3))]
