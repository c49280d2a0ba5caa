import logging
import re
import threading
import time
from datetime import datetime

import numpy as np
import pytest

import streamsed
from streamsed.audio.conditioning import Loss
from streamsed.audio.pace import LossDetector, RateMeter, wrong_rate
from streamsed.audio.sources.base import SourceLostError
from streamsed.audio.sources.playback import Playback
from streamsed.daemon import capture
from streamsed.daemon import daemon as daemon_module
from streamsed.detection.frames import Slicer
from streamsed.detection.message_builder import MessageBuilder
from streamsed.detection.tracker import Change
from streamsed.messages import Envelope
from streamsed.model.engines.onnx import OnnxEngine
from streamsed.plumbing.logs import QueuedLog
from streamsed.plumbing.output import Output
from testbed import sounds
from testbed.daemons import Scripted, make_daemon, running
from testbed.processes import until


def recording(samples):
    return Playback(lambda: [samples], 0, 2560)


def test_many_sources_in_one_batch_each_get_their_own_events(home):
    scenes = {f"s{n}": sounds.scene(14, (n / 3, sounds.pulses(3)), seed=n) for n in range(24)}
    daemon, heard = make_daemon(
        home, **{name: recording(samples) for name, samples in scenes.items()}
    )
    daemon.run()
    detector = streamsed.Detector()
    for name, samples in scenes.items():
        alone = [
            (m.label, m.onset, m.offset)
            for m in detector.push(samples) + detector.flush()
            if m.type == "offset"
        ]
        assert (
            alone
            and [(m.label, m.onset, m.offset) for m in heard.of("offset") if m.source == name]
            == alone
        )


def test_a_reconnection_does_not_repeat_a_knock(home):
    """Audio left in a buffer must not be heard twice."""

    def first(_stop):
        yield sounds.scene(3, (1, sounds.pulses(0.5, 250, 2)))
        raise SourceLostError("gone")

    def second(_stop):
        yield sounds.hiss(12)

    daemon, heard = make_daemon(home, door=Scripted(first, second))
    daemon.run()
    assert [(m.type, m.label) for m in heard.items if m.type in ("onset", "offset")] == [
        ("onset", "knock"),
        ("offset", "knock"),
    ]
    states = [status.state for status in heard.of("status")]
    assert "listening" in states[states.index("offline") :]


def test_an_overflow_ends_the_event_and_listening_goes_on(home):
    def connection(_stop):
        yield from (sounds.endless_alarm(2.4), Loss(), sounds.endless_alarm(2.4))

    daemon, heard = make_daemon(home, hall=Scripted(connection))
    daemon.run()
    assert [offset.reason for offset in heard.of("offset")] == ["gap", "end_of_input"]


@pytest.mark.parametrize("pitches_hz", [(3200,), (3200, 3000)])
def test_an_overflow_every_six_seconds_does_not_hide_an_alarm(home, pitches_hz):
    sounder = np.resize(
        np.concatenate([sounds.pulses(0.25, hz, 1) for hz in pitches_hz]), 40 * 16_000
    )
    scene = sounds.scene(42, (2, sounder))

    def connection(_stop):
        for part in np.split(scene, 7):
            yield from (part[:-1600], Loss(0.1))

    daemon, heard = make_daemon(home, hall=Scripted(connection))
    daemon.run()
    assert min(onset.detected_at for onset in heard.of("onset") if onset.label == "alarm") < 15


def test_an_unexpected_error_in_one_source_stops_no_other(home):
    def broken(_stop):
        yield sounds.hiss(1)
        raise KeyError("rtsp://me:hunter2@camera")

    def mended(_stop):
        yield sounds.alarm_scene()

    daemon, heard = make_daemon(home, yard=Scripted(broken, mended), hall=Scripted(mended))
    daemon.run()
    assert {offset.source for offset in heard.of("offset")} == {"yard", "hall"}
    problems = {problem for status in heard.of("status") for problem in status.problems}
    assert "Cannot hear yard: reading it failed (KeyError); please report this." in problems


def test_a_dead_input_is_reported_and_detection_goes_on(home):
    def connection(_stop):
        yield from (sounds.hiss(1), np.zeros(48_000, np.float32), sounds.alarm_scene())

    daemon, heard = make_daemon(home, hall=Scripted(connection), silence_s=2)
    daemon.run()
    states = [status.state for status in heard.of("status")]
    assert "listening" in states[states.index("silent") :]
    assert heard.of("onset")[0].onset == pytest.approx(6, abs=0.3)


@pytest.mark.parametrize(
    ("pace", "burst_s", "advice"),
    [
        (1, 0.02, None),
        (1.05, 5, None),
        (0.5, 0.02, "set rate = 8000"),
        (3, 2, "set rate = 48000"),
        (0.25, 1, "25% of its audio arrives"),
        (0.75, 0.02, "75% of its audio arrives; check its connection for lost packets$"),
    ],
)
def test_a_steadily_wrong_rate_is_named_but_bursts_and_outages_are_not(pace, burst_s, advice):
    meter, ratios = RateMeter(0), []
    meter.push(8, 0)  # a server's backlog
    for now_s in np.arange(burst_s, 60, burst_s):
        if not 30 < now_s < 32:
            ratios += [meter.push(pace * burst_s / 4, now_s) for _ in range(4)]
    assert any(ratios) == bool(advice)
    assert not advice or re.search(advice, wrong_rate(ratios[-1], 16_000, "rate"))


def test_the_flags_outlast_a_reload(home, tmp_path):
    (path := tmp_path / "c.toml").write_text("rules.knock.on = 0.7")
    daemon, _ = make_daemon(
        home, config=path, labels="knock,beep", hall=Scripted(), yard=Scripted()
    )
    path.write_text("rules.knock.on = 0.8\nsources.hall.rules.knock.gap_s = 9")
    daemon.reload()
    hall, yard = daemon.rulebooks["hall"].rules, daemon.rulebooks["yard"].rules
    assert (set(hall), hall["knock"].on, hall["knock"].gap_s) == ({"knock", "beep"}, 0.8, 9)
    assert yard["knock"].on == 0.8 and yard["knock"].gap_s < 9


def test_a_blocked_log_holds_up_nobody_and_counts_what_it_loses():
    logger, released, lines = logging.Logger("test"), threading.Event(), []
    logger.addHandler(handler := logging.Handler())
    handler.emit = lambda record: released.wait() and lines.append(record.getMessage())
    queued = QueuedLog(logger)
    for number in range(5000):
        logger.warning("%d", number)
    released.set()
    assert queued.finish(60) and len(lines) + queued.dropped == 5000 > 4 * len(lines)
    assert any("lines were lost" in line for line in lines)


def test_an_overloaded_daemon_drops_the_oldest_audio_says_so_and_recovers(
    home, monkeypatch, caplog
):
    released, step = threading.Event(), OnnxEngine.step

    def connection(stop):
        yield sounds.hiss(100)
        released.set()
        until(lambda: heard.of("status")[-1].position >= 99)
        yield sounds.alarm_scene()[: 7 * sounds.RATE]  # all of it would overflow the buffer again
        stop.wait()

    daemon, heard = make_daemon(home, hall=Scripted(connection, waits=False))
    monkeypatch.setattr(OnnxEngine, "step", lambda *arguments: released.wait() and step(*arguments))
    with running(daemon):
        assert until(lambda: heard.of("onset"))[0].onset == pytest.approx(102, abs=0.3)
    assert heard.of("status")[-1].dropped_s > 50
    assert "dropped" in caplog.text


def test_audio_that_never_arrives_is_logged_with_both_of_its_causes(home, caplog):
    def connection(stop):
        yield from (sounds.hiss(1), Loss(3), sounds.hiss(1))
        stop.wait()

    daemon, _ = make_daemon(home, hall=Scripted(connection))
    with running(daemon):
        until(lambda: "3.0 s of audio from hall never arrived" in caplog.text)
    assert "the connection is poor or the machine is too busy" in caplog.text


@pytest.mark.parametrize(
    ("part", "method", "name"),
    [(Slicer, "push", "feature"), (OnnxEngine, "step", "inference")],
)
def test_a_crashed_worker_ends_the_daemon_and_its_events(home, monkeypatch, part, method, name):
    def connection(_stop):
        yield sounds.endless_alarm(2.4)
        until(lambda: heard.of("onset"))
        monkeypatch.setattr(part, method, lambda *_: 1 / 0)
        yield sounds.endless_alarm(2)
        _stop.wait()  # so that the end of the input cannot be what crashes it

    daemon, heard = make_daemon(home, hall=Scripted(connection))
    with pytest.raises(streamsed.StreamsedError, match=f"{name} worker crashed"):
        daemon.run()
    assert [offset.reason for offset in heard.of("offset")] == ["error"]


def test_a_hung_worker_ends_the_daemon(home, monkeypatch):
    daemon, _ = make_daemon(home, hall=recording(sounds.hiss(5)))
    released, step = threading.Event(), OnnxEngine.step
    monkeypatch.setattr(daemon_module, "STUCK_S", 0.5)
    monkeypatch.setattr(OnnxEngine, "step", lambda *arguments: released.wait() and step(*arguments))
    with pytest.raises(streamsed.StreamsedError, match="hangs"):
        daemon.run()
    released.set()


def test_broken_and_stalled_outputs_disturb_nothing(home, caplog):
    released = threading.Event()
    stalled, broken = Output(), Output()
    stalled.takes = broken.takes = (Envelope,)
    stalled.send = lambda _: released.wait()
    daemon, heard = make_daemon(home, stalled, broken, hall=recording(sounds.alarm_scene()))
    daemon.run()
    released.set()
    assert len(heard.of("offset")) == 1
    assert "detection goes on" in caplog.text


def test_retries_back_off_and_log_once(home, caplog):
    waits = []

    def refused(_stop):
        raise SourceLostError("refused")

    class Stop(threading.Event):
        def wait(self, timeout):
            waits.append(timeout)
            if len(waits) == 9:
                self.set()

    daemon, _ = make_daemon(home, hall=Scripted(*[refused] * 9, waits=False))
    with caplog.at_level(logging.INFO):
        daemon.sources["hall"].capture.run(Stop())
    daemon._dispatcher.close()
    assert waits == [
        0.25,
        0.5,
        1,
        2,
        4,
        8,
        capture.LAST_RETRY_S,
        capture.LAST_RETRY_S,
        capture.LAST_RETRY_S,
    ]
    assert len(caplog.records) == 1


@pytest.mark.parametrize("pace", [0.999, 1.001])
def test_a_drifting_clock_is_no_loss_but_a_silent_loss_is(pace):
    """Three hours of a card that is 0.1% off."""
    losses, blocks = LossDetector(jitter_s=0.6, now_s=0), 135_000
    assert not any(losses.push(0.08, 0.08 * pace * n) for n in range(blocks))
    lost_s = sum(losses.push(0.08, 0.08 * pace * n + 2.3) for n in range(blocks, blocks + 50))
    assert lost_s == pytest.approx(2.3, abs=0.02)


def test_a_stepped_wall_clock_moves_later_onsets_and_no_duration(monkeypatch):
    """NTP may set the clock in the middle of an event."""
    builder, now = MessageBuilder("hall", "run"), [1000.0]
    monkeypatch.setattr(time, "time", lambda: now[0])
    first = builder.build(Change("knock", 10, 10.5, 0.9), captured_s=10.5)
    now[0] += 3600 + 2
    ended = builder.build(Change("knock", 10, 10.5, 0.9, 11, "ended"), captured_s=12.5)
    second = builder.build(Change("knock", 12, 12.5, 0.9), captured_s=12.5)
    assert (ended.offset - ended.onset, ended.onset_time) == (1, first.onset_time)
    assert [datetime.fromisoformat(m.onset_time).timestamp() for m in (first, second)] == [
        999.5,
        4601.5,
    ]


def test_hours_change_the_daemon_only_when_they_begin_or_end(home, tmp_path, monkeypatch):
    (path := tmp_path / "c.toml").write_text(
        'timezone = "UTC"\nrules.knock.hours = ["19:00-07:00"]'
    )
    now = [datetime.fromisoformat("2026-01-02T18:56Z").timestamp()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    daemon, _ = make_daemon(home, config=path, hall=Scripted())
    applied, apply = [], daemon.apply
    monkeypatch.setattr(daemon, "apply", lambda new: applied.append(now[0]) or apply(new))
    for _ in range(6):
        now[0] += 60
        daemon._follow_hours()
    daemon._dispatcher.close()
    assert applied == [datetime.fromisoformat("2026-01-02T19:00Z").timestamp()]
    assert not daemon.rulebooks["hall"].paused


def test_a_sound_under_way_is_reported_when_its_hours_begin(home, tmp_path, monkeypatch):
    (path := tmp_path / "c.toml").write_text(
        'timezone = "Asia/Tokyo"\nlabels = ["smoke_alarm"]\n'
        'rules.co_alarm.enabled = false\nrules.smoke_alarm.hours = ["19:00-07:00"]'
    )
    now = [datetime.fromisoformat("2026-01-02T18:59+09:00").timestamp()]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def connection(_stop):
        for paused in ({"smoke_alarm": "outside_hours"}, {}, {"smoke_alarm": "outside_hours"}):
            until(
                lambda paused=paused: heard.of("status") and heard.of("status")[-1].paused == paused
            )
            position = heard.of("status")[-1].position
            yield sounds.endless_alarm(4)
            until(lambda position=position: heard.of("status")[-1].position >= position + 4)
            now[0] += 7 * 3600

    daemon, heard = make_daemon(home, config=path, cot=Scripted(connection))
    daemon.run()
    (offset,) = heard.of("offset")
    assert (round(offset.onset), round(offset.offset), offset.reason) == (4, 8, "disabled")
