import contextlib
import io
import json
import logging
import signal
import threading

import psutil
import pytest
import soundfile

from streamsed.audio.network import NetworkStream
from streamsed.daemon import capture
from tests.support import sounds
from tests.support.daemons import make_daemon, running
from tests.support.processes import PATIENCE_S, free_port, run, until
from tests.support.servers import Camera, http_server


@pytest.mark.parametrize("codec", ["aac", "pcm_alaw"])
def test_a_frozen_camera_times_out_and_returns_and_disturbs_no_other_source(processes, codec):
    """Field reports 5 and 10."""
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
        "http://{}/a?user=me&password=hunter2",
    ],
)
def test_a_password_is_shown_nowhere(processes, form):
    """Field report 10."""
    daemon = processes.daemon("listen", form.format(f"127.0.0.1:{free_port()}"))
    assert daemon.watcher.wait(state="offline")["source"] == "127.0.0.1"
    assert "hunter2" not in daemon.log() + json.dumps(daemon.watcher.messages)


def test_a_password_is_not_shown_in_a_refusal():
    for address in ("ftp://me:a@b/hunter2@127.0.0.1/a", "me:hunter2@127.0.0.1/a"):
        assert "hunter2" not in run("listen", address, code=2).stderr


def test_a_wav_stream_is_heard_within_its_first_three_seconds(monkeypatch):
    monkeypatch.setattr("streamsed.audio.network._OPEN_TIMEOUT_S", 2 * PATIENCE_S)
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
    """Field report 6."""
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
