"""The shipped model on alarms that are made here, without its synthesiser, and on what is none."""

import numpy as np
import pytest

import streamsed
from streamsed.detection.repetition import Lasting
from streamsed.training.synthesis.catalogue import synthesise
from testbed import sounds

pytestmark = pytest.mark.shipped

ALARMS = {"alarm", "smoke_alarm"}


def heard(samples, cuts=()):
    detector = streamsed.Detector(device="cpu")
    messages = [m for part in np.split(samples, cuts) for m in detector.push(part)]
    return [m for m in messages + detector.flush() if m.type == "offset"]


def tone(seconds, from_hz, to_hz=None):
    pitch_hz = np.linspace(from_hz, to_hz or from_hz, round(seconds * sounds.RATE))
    phase = 2 * np.pi * np.cumsum(pitch_hz) / sounds.RATE
    return (0.05 * (np.sin(phase) + 0.3 * np.sin(3 * phase) * (from_hz < 2000))).astype(np.float32)


def rest(seconds):
    return np.zeros(round(seconds * sounds.RATE), np.float32)


def looped(seconds, *parts):
    return np.resize(np.concatenate(parts), round(seconds * sounds.RATE))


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
    assert alarm.detected_at < 4 + 12 and alarm.onset < 4 + 3 and alarm.offset > 34 - 6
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


@pytest.mark.parametrize("count", [3, 5])
def test_a_microwaves_beeps_are_no_alarm(count):
    events = heard(sounds.scene(20, (3, looped(count, tone(0.45, 2050), rest(0.55)))))
    assert {event.label for event in events} == {"beep"}


@pytest.mark.parametrize("shift_ms", range(0, 160, 20))
def test_a_sounds_place_in_a_slice_does_not_matter(shift_ms):
    samples = sounds.scene(8, (2 + shift_ms / 1000, looped(3, tone(0.5, 3150), rest(0.5))))
    assert [event.label for event in heard(samples)] == ["smoke_alarm"]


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


def test_a_sound_that_never_repeats_is_no_alarm_however_sure_the_network(home):
    rng = np.random.default_rng(0)
    tune = np.concatenate([tone(0.32, rng.uniform(400, 3500)) for _ in range(50)])
    for samples, is_alarm in ((tune, False), (looped(16, tune[:20_480]), True)):
        log_mel = home.log_mel().whole(sounds.scene(16, (0, samples)))[:792]
        sure, is_new = np.full(99, 0.99, np.float32), np.ones((99, log_mel.shape[1]), bool)
        scores = Lasting(home.spec.slice_s).push(sure, log_mel, is_new)
        assert (scores.max() > 0.5) == is_alarm


def whine(seconds):
    return 0.02 * tone(seconds, 3000)


def cricket(seconds):
    song = synthesise("tree_cricket", np.random.default_rng(100))
    return np.resize(0.02 * song / np.abs(song).max(), seconds * sounds.RATE).astype(np.float32)


def ring(seconds):
    return looped(seconds, tone(0.03, 1200), tone(0.03, 1500))


@pytest.mark.parametrize(
    "sound",
    [
        whine(40),
        cricket(40),
        looped(40, ring(2), rest(4)),
        looped(40, ring(0.4), rest(0.2), ring(0.4), rest(2)),
    ],
    ids=["whine", "cricket", "single ring", "double ring"],
)
def test_a_whine_a_cricket_and_a_telephone_raise_nothing_urgent(sound):
    quiet = 0.1 * sounds.hiss(40) + sound
    assert not {event.label for event in heard(quiet)} & {*ALARMS, "co_alarm"}


@pytest.mark.parametrize(
    ("network_score", "unevenness_db", "is_alarm"),
    [(0.6, 0, True), (0.6, 7, False), (0.9, 7, True)],
)
def test_the_less_sure_the_network_the_more_exactly_an_alarm_must_repeat(
    network_score, unevenness_db, is_alarm
):
    log_mel = np.full((800, 64), -70, np.float32)
    heights_db = np.random.default_rng(0).uniform(-1, 1, 400).repeat(2) * unevenness_db + 15
    log_mel[:, 40] += heights_db * (np.arange(800) % 20 < 10)
    scores = np.full(100, network_score, np.float32)
    heard_scores = Lasting(0.16).push(scores, log_mel, np.ones((100, 64), bool))
    assert (heard_scores.max() > Lasting.rule("normal", 1).on) == is_alarm


def test_a_telephone_is_phone_ring():
    events = heard(sounds.scene(20, (2, looped(18, ring(2), rest(4)))))
    assert "phone_ring" in {event.label for event in events}


def test_a_sounder_over_a_whine_is_a_new_event():
    samples = 0.1 * sounds.scene(55, (30, 10 * looped(20, *SIGNALS["two tones"]))) + whine(55)
    onsets = [event.onset for event in heard(samples) if event.label == "alarm"]
    assert onsets == [pytest.approx(30, abs=3)]
