import contextlib
import io
import json
import logging
import math
import signal
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile

from streamsed.audio.sources.base import SourceLostError
from streamsed.audio.sources.choice import open_source
from streamsed.audio.sources.concealment import Concealer
from streamsed.audio.sources.raw import RawFormat
from streamsed.audio.sources.stream import NetworkStream
from streamsed.config.schema import SourceSettings
from streamsed.daemon import capture
from streamsed.errors import UsageError
from streamsed.plumbing.urls import shown_url
from testbed import sounds
from testbed.daemons import make_daemon, running
from testbed.fake_camera import fake_camera
from testbed.processes import PATIENCE_S, free_port, run, until
from testbed.servers import Camera, Certificate, http_server


@pytest.mark.parametrize("codec", ["aac", "pcm_alaw"])
def test_a_frozen_camera_times_out_and_returns_and_disturbs_no_other_source(processes, codec):
    """A camera can stay connected and send nothing, and its URL holds a password."""
    camera = Camera(processes)
    camera.start(codec)
    daemon = processes.piped_daemon(f"garden={camera.url}")
    alarm = {"source": "garden", "label": "smoke_alarm"}
    daemon.watcher.wait(type="onset", **alarm)
    camera.process.send_signal(signal.SIGSTOP)
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    daemon.watcher.wait(source="hall", reason="ended")
    daemon.watcher.wait(reason="source_lost", **alarm)
    daemon.watcher.next(source="garden", state="offline")
    seen = len(daemon.watcher.messages)
    camera.kill()
    camera.start(codec)
    daemon.watcher.wait(seen, type="onset", **alarm)
    camera.process.send_signal(signal.SIGSTOP)
    daemon.terminate()
    assert daemon.wait(PATIENCE_S) == 0
    assert "garden is offline" in daemon.log()
    assert (
        Camera.PASSWORD
        not in daemon.log() + json.dumps(daemon.watcher.messages) + run("history").stdout
    )


@pytest.mark.parametrize(
    "form",
    [
        "rtsp://me:hunter2@{}/a",
        "http://{}/a?pwd2=hunter2",
        "rtsp://{}/user=a_password=hunter2_channel=1",
        "rtsp://me:a hunter2@b@{}/a",
        "http://{}/a?pw=a hunter2@hunter2",
    ],
)
def test_a_password_is_shown_nowhere(processes, form):
    """Errors from FFmpeg quote the whole URL."""
    daemon = processes.daemon("listen", form.format(f"127.0.0.1:{free_port()}"))
    assert daemon.watcher.wait(state="offline")["source"] == "127.0.0.1"
    assert "hunter2" not in daemon.log() + json.dumps(daemon.watcher.messages)


@pytest.mark.parametrize(
    "arguments",
    [
        ["listen", "ftp://me:a@b/hunter2@127.0.0.1/a"],
        ["listen", "me:hunter2@127.0.0.1/a"],
        ["listen", "camera=127.0.0.1/a?pwd2=hunter2"],
        ["listen", "mic", "--mqtt", "mqtt://me:a#hunter2@127.0.0.1"],
        ["detect", "rtsp://127.0.0.1/a hunter2"],
        ["labels", "http://me:a  hunter2@127.0.0.1"],
        ["subscribe", "tcpp://me:a\thunter2@127.0.0.1"],
    ],
)
def test_a_password_is_not_shown_in_a_refusal(arguments):
    done = run(*arguments, code=1 if arguments[0] == "detect" else 2)
    assert "error" in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize(
    "password", ["a#b", "a?b", "a/b", "12#b", "12/b", "a@b/c", "12?a==", "a[b"]
)
def test_a_password_that_could_be_a_host_is_refused_with_how_to_write_it(password):
    with pytest.raises(UsageError, match="write # as %23"):
        NetworkStream(f"rtsp://me:{password}@127.0.0.1/a", None)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://camera:80/a?user=me@home.example", "http://camera:80"),
        ("http://camera/me@home", "http://camera"),
        ("rtsp://me:a@b@[::1]:554/me@home", "rtsp://[::1]:554"),
    ],
)
def test_an_at_sign_after_a_plain_host_is_no_password(url, shown):
    assert shown_url(url) == shown


def first_seconds(stream, seconds):
    stop, parts = threading.Event(), []
    with contextlib.closing(stream.blocks(stop)) as blocks:
        while sum(map(len, parts)) < seconds * 16_000:
            parts.append(next(blocks))
    return np.concatenate(parts)


def sending(body, content_type="audio/wav", pace=None):
    """A responder. `pace` is in bytes a second."""

    def respond(request):
        request.send_response(200)
        request.send_header("Content-Type", content_type)
        request.end_headers()
        started = time.monotonic()
        for start in range(0, len(body), 1600):
            time.sleep(max(0, started + start / (pace or math.inf) - time.monotonic()))
            request.wfile.write(body[start : start + 1600])

    return respond


def encoded(samples, rate=16_000, **settings):
    soundfile.write(file := io.BytesIO(), samples, rate, **{"format": "WAV"} | settings)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["https", "rtsps"])
def test_a_certificate_is_checked_against_an_authority_on_request(
    processes, certificate, tmp_path, kind
):
    with http_server(sending(encoded(sounds.endless_alarm(9))), certificate) as url:
        if kind == "rtsps":
            (camera := Camera(processes)).start(certificate=certificate)
            url = camera.secure_url
            until(lambda: "is publishing" in camera.process.log())
        for settings in ({}, {"ca_file": certificate.authority}):
            assert first_seconds(NetworkStream(url, None, **settings), 1.2).std() > 0.02
        stranger = Certificate(tmp_path / "stranger").authority
        for stream in (
            NetworkStream(url, None, verify_tls=True),
            NetworkStream(url, None, ca_file=stranger),
            NetworkStream(
                url.replace("127.0.0.1", "localhost"), None, ca_file=certificate.authority
            ),
        ):
            with pytest.raises(SourceLostError, match="certificate was refused"):
                first_seconds(stream, 1)


def test_a_changed_certificate_gets_no_password_until_it_is_accepted(certificate, tmp_path):
    requests, respond = [], sending(encoded(sounds.endless_alarm(9)))

    def listen(its_certificate):
        with http_server(lambda r: requests.append(r) or respond(r), its_certificate, port) as url:
            return first_seconds(NetworkStream(url.replace("//", "//me:hunter2@"), None), 1)

    port, other = free_port(), Certificate(tmp_path / "other")
    for _ in range(2):
        listen(certificate)
    assert requests[0].headers["Host"] == f"127.0.0.1:{port}" and len(requests) == 2
    with pytest.raises(SourceLostError, match="certificate has changed") as refusal:
        listen(other)
    assert len(requests) == 2
    Path(str(refusal.value).rpartition("deleting ")[2]).unlink()
    assert listen(other).std() > 0.02


def test_a_camera_that_sends_no_sound_without_its_video():
    with fake_camera(needs_video=True) as url:
        assert first_seconds(NetworkStream(url, None), 1.2).std() > 0.02


def test_lost_packets_are_named_and_filled_in(home):
    with fake_camera(lost_share=0.25) as url:
        daemon, heard = make_daemon(home, yard=NetworkStream(url, None))
        with running(daemon):
            detail = until(lambda: [s.detail for s in heard.of("status") if s.state == "silent"])[0]
    assert "of its packets are lost" in detail and "rate" not in detail
    assert heard.of("onset")[0].label == "smoke_alarm" and heard.of("status")[-1].dropped_s == 0


@pytest.mark.parametrize(
    "stamps_s",
    [
        np.arange(1000) * 0.04,
        np.arange(1000) * 0.02 + np.random.default_rng(0).uniform(0, 0.06, 1000),
    ],
    ids=["a wrong rate", "jitter"],
)
def test_other_odd_stamps_are_no_loss(stamps_s):
    concealer = Concealer()
    for stamp_s in stamps_s:
        concealer.missing_frames(stamp_s, 0.02)
    assert concealer.lost_share < 0.02


def test_raw_pcm_over_http():
    samples = sounds.pulses(30, 1000)
    with http_server(sending(sounds.pcm(samples), "application/octet-stream")) as url:
        source = open_source("esp", SourceSettings(input=url, pcm_format="s16le")).source
        np.testing.assert_allclose(first_seconds(source, 2)[:32_000], samples[:32_000], atol=1e-4)


def test_a_camera_that_offers_only_udp(processes):
    (camera := Camera(processes)).start(transport="udp")
    daemon = processes.daemon("listen", camera.url)
    daemon.watcher.wait(type="onset", label="smoke_alarm")


@pytest.mark.parametrize(
    ("subtype", "content_type", "raw"),
    [
        ("ULAW", "audio/basic", None),
        ("ALAW", "Audio/G.711A", None),
        ("ALAW", "application/octet-stream", RawFormat("alaw", 8000, 1)),
    ],
)
def test_raw_g711_over_http(subtype, content_type, raw):
    tone = sounds.pulses(30, 1000)
    body = encoded(tone[::2], 8000, format="RAW", subtype=subtype)
    with http_server(sending(body, content_type, 8000 if subtype == "ULAW" else None)) as url:
        heard = first_seconds(NetworkStream(url, None, raw=raw), 3)
    np.testing.assert_allclose(heard[:40_000], tone[:40_000], atol=0.01)


def test_a_hole_in_a_stream_keeps_later_times_right(home, tmp_path):
    sounds.encode_with_hole(
        tmp_path / "a", sounds.scene(17, (12, sounds.pulses(3))), "mpegts", "aac", 1, 10
    )
    with http_server(sending((tmp_path / "a").read_bytes())) as url:
        daemon, heard = make_daemon(home, radio=NetworkStream(url, None))
        with running(daemon):
            assert until(lambda: heard.of("onset"))[0].onset == pytest.approx(12, abs=0.4)


def test_a_wrong_rate_is_reported_with_the_setting_that_corrects_it(processes):
    slow = encoded(sounds.endless_alarm(120)[::2])  # it says 16 kHz
    with http_server(sending(slow, pace=16_000)) as url:
        config = f'sources.wrong.input = "{url}"\n'
        config += f'sources.right = {{input = "{url}", actual_sample_rate = 8000}}'
        daemon = processes.daemon("listen", config=config)
        detail = daemon.watcher.wait(source="wrong", state="silent")["detail"]
        assert detail.endswith("not 16000; set actual_sample_rate = 8000")
        daemon.watcher.wait(source="right", type="onset", label="smoke_alarm")
    assert not daemon.watcher.all(source="right", state="silent") and "busy" not in daemon.log()


def test_a_camera_that_sends_only_silence_is_reported(processes):
    with http_server(sending(encoded(np.zeros(120 * sounds.RATE)), pace=32_000)) as url:
        config = f'sources.muted = {{input = "{url}", silence_s = 1}}'
        daemon = processes.daemon("listen", config=config)
        assert "digital silence" in daemon.watcher.wait(state="silent")["detail"]


def test_a_wav_stream_is_heard_within_its_first_three_seconds(monkeypatch):
    monkeypatch.setattr("streamsed.audio.sources.stream._OPEN_TIMEOUT_S", 2 * PATIENCE_S)
    soundfile.write(wav := io.BytesIO(), sounds.hiss(60), 16_000, format="WAV")
    stop, hung_up = threading.Event(), threading.Event()

    def respond(request):
        request.send_response(200)
        request.end_headers()
        request.wfile.write(wav.getvalue()[: 3 * 32_000])
        stop.wait(PATIENCE_S)
        hung_up.set()

    with http_server(respond) as url:
        stream = NetworkStream(url, None)
        stream.jitter_s = 2 * PATIENCE_S
        with contextlib.closing(stream.blocks(stop)) as blocks:
            first, needed_the_end = next(blocks), hung_up.is_set()
            stop.set()
    assert len(first) and not needed_the_end


def test_200_reconnections_leak_nothing_and_log_little(home, monkeypatch, caplog):
    """A server that keeps restarting must fill neither memory nor the journal."""
    monkeypatch.setattr(capture, "FIRST_RETRY_S", 0.001)
    monkeypatch.setattr(capture, "LAST_RETRY_S", 0.002)
    soundfile.write(wav := io.BytesIO(), sounds.hiss(0.5), 16_000, format="WAV")
    process, usage = psutil.Process(), []

    def respond(request):
        usage.append((process.memory_info().rss, process.num_fds(), threading.active_count()))
        request.send_response(200)
        request.end_headers()
        request.wfile.write(wav.getvalue())

    with http_server(respond) as url, caplog.at_level(logging.INFO):
        daemon, heard = make_daemon(home, radio=NetworkStream(url, None))
        with running(daemon):
            until(lambda: len(usage) > 230)
    early, late = (
        list(map(min, zip(*part, strict=True))) for part in (usage[20:30], usage[220:230])
    )
    assert sum(status.state == "listening" for status in heard.of("status")) >= 200
    assert late[0] - early[0] < 8e6 and late[1] <= early[1] + 1 and late[2] <= early[2] + 1
    assert len(caplog.records) < 10
