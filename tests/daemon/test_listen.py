"""`listen` in a process of its own, on a virtual microphone and on a pipe."""

import io
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from datetime import datetime
from pathlib import Path

import pytest
import soundfile
import soxr

from testbed import sounds
from testbed.processes import PATIENCE_S, free_endpoint, free_port, run, until

ALARM = {"label": "smoke_alarm"}


def microphone_daemon(processes, pulse, *arguments):
    daemon = processes.daemon("listen", *arguments, env=pulse.environment)
    daemon.watcher.wait(state="listening")
    return daemon


def test_a_played_recording_reaches_a_plain_subscriber(processes, pulse, tmp_path):
    # A loud burst marks the recording's place on the source's clock.
    marked = sounds.scene(10, (1, sounds.hiss(0.3, 0.3)), (4, sounds.pulses(3)))
    soundfile.write(tmp_path / "marked.wav", marked, 16_000)
    pulse.start()
    daemon = microphone_daemon(processes, pulse, "--labels", "smoke_alarm,loud")
    pulse.play(tmp_path / "marked.wav")
    offset, onset = (
        daemon.watcher.wait(type="offset", **ALARM),
        daemon.watcher.wait(type="onset", **ALARM),
    )
    marker_s = daemon.watcher.wait(type="onset", label="loud")["onset"]
    assert (offset["onset"] - marker_s, offset["offset"] - marker_s) == pytest.approx(
        (3, 6), abs=0.75
    )
    assert (offset["id"], offset["reason"], onset["v"], onset["seq"], offset["seq"]) == (
        onset["id"],
        "ended",
        1,
        0,
        1,
    )
    assert {"event/smoke_alarm/mic/", "status/mic/"} <= set(daemon.watcher.topics)
    daemon.send_signal(signal.SIGINT)
    assert daemon.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_sound_server_closes_the_event_and_is_picked_up_again(
    processes, pulse, tmp_path, fault
):
    """A microphone that is pulled out raises no error by itself."""
    soundfile.write(tmp_path / "long.wav", sounds.endless_alarm(60), 16_000)
    pulse.start()
    daemon = microphone_daemon(processes, pulse)
    pulse.play(tmp_path / "long.wav")
    daemon.watcher.wait(type="onset", **ALARM)
    pulse.process.send_signal(fault)
    daemon.watcher.wait(reason="source_lost", **ALARM)
    daemon.watcher.wait(state="offline")
    seen = len(daemon.watcher.messages)
    pulse.kill()
    pulse.start()
    pulse.play(tmp_path / "long.wav")
    daemon.watcher.wait(seen, type="onset", **ALARM)
    pulse.process.send_signal(fault)
    daemon.terminate()
    assert daemon.wait(PATIENCE_S) == 0


def test_a_named_microphone_is_waited_for(processes, pulse):
    """A USB card can appear after the daemon has started."""
    daemon = processes.daemon("listen", "mic:pulse", env=pulse.environment)
    assert "plug" in daemon.watcher.wait(state="offline")["detail"]
    pulse.start()
    daemon.watcher.wait(state="listening")
    assert "pulse" in run("devices", env=pulse.environment).stdout


def test_without_a_microphone_plain_listen_says_what_to_do(pulse):
    if os.path.exists("/dev/snd"):
        pytest.skip("this machine has a sound card")
    done = run("listen", "--bind", free_endpoint(), code=1, env=pulse.environment)
    assert done.stderr.count("\n") == 1 and "plug one in" in done.stderr


def test_without_portaudio_listen_names_the_package(tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    done = run("listen", "mic", code=1, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.stderr.count("\n") == 1 and "libportaudio2" in done.stderr


def test_times_are_right_after_a_suspension(processes, pulse, alarm_wav):
    """The sound server drops audio meanwhile, and sets no flag."""
    pulse.start()
    daemon = microphone_daemon(processes, pulse)

    def clock_origin():
        status = daemon.watcher.next(type="status")
        return (
            datetime.fromisoformat(status["time"]).timestamp()
            - status["position"]
            - status["lag_s"]
        )

    before = clock_origin()
    daemon.send_signal(signal.SIGSTOP)
    time.sleep(5)  # the length of the suspension, and no wait for anything
    daemon.send_signal(signal.SIGCONT)
    pulse.play(alarm_wav)
    daemon.watcher.wait(type="offset", **ALARM)
    assert clock_origin() == pytest.approx(before, abs=1)


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (lambda d: d.terminate(), "shutdown"),
        (lambda d: d.send_signal(signal.SIGINT), "shutdown"),
        (lambda d: d.stdin.close(), "end_of_input"),
    ],
    ids=["SIGTERM", "Ctrl-C", "end of file"],
)
def test_every_way_out_closes_the_open_event(processes, end, reason):
    """An onset without an offset would leave a sensor on for ever."""
    daemon, alarm = processes.piped_daemon("--labels", "smoke_alarm"), sounds.endless_alarm(1)
    # Fed without a pause, since a stalled pipe would end the event as `source_lost`.
    onset = until(lambda: daemon.feed(sounds.pcm(alarm)) or daemon.watcher.all(type="onset"))[0]
    end(daemon)
    assert daemon.wait(PATIENCE_S) == 0
    assert daemon.watcher.wait(state="ended")["active"] == []
    (offset,) = daemon.watcher.all(type="offset")
    assert offset["id"] == onset["id"] and offset["reason"] == reason


def test_a_stalled_pipe_is_reported_and_keeps_its_alignment(processes):
    daemon = processes.piped_daemon("--channels", "2", "--sample-rate", "16000")
    data = sounds.pcm(sounds.alarm_scene().repeat(2))
    daemon.feed(data[:4001])
    daemon.watcher.wait(state="offline")
    daemon.feed(data[4001:])
    daemon.watcher.wait(type="offset", reason="ended", **ALARM)


def test_sighup_reloads_rules_and_refuses_bad_ones(processes, tmp_path):
    daemon = processes.piped_daemon(config="[rules.smoke_alarm]\nenabled = false\n")
    assert "smoke_alarm" not in daemon.watcher.wait(type="status")["labels"]
    (tmp_path / "config.toml").write_text(
        '[sources.hall]\nlabels = ["smoke_alarm"]\nrules.smoke_alarm.on = 0.6\n'
    )
    daemon.send_signal(signal.SIGHUP)
    daemon.watcher.wait(labels={"smoke_alarm": 0.6, "co_alarm": 0.5})
    (tmp_path / "config.toml").write_text("[rules.smoke_alram]\non = 0.9\n")
    daemon.send_signal(signal.SIGHUP)
    until(
        lambda: (
            "the old settings stay: unknown label 'smoke_alram'; did you mean 'smoke_alarm'?"
            in daemon.log()
        )
    )
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    daemon.watcher.wait(type="offset", **ALARM)
    status = daemon.watcher.next(type="status")
    assert (status["labels"], status["dropped_s"]) == ({"smoke_alarm": 0.6, "co_alarm": 0.5}, 0)


def test_a_threshold_from_another_model_is_warned_of(processes):
    daemon = processes.piped_daemon(config="rules.doorbell.on = 0.9999")
    assert "rules.doorbell.on is 0.9999, so it may be missed" in daemon.log()


def test_sighup_names_what_needs_a_restart_and_does_not_kill_a_starting_daemon(processes, tmp_path):
    daemon = processes.daemon("listen", "hall=-", config="", stdin=subprocess.PIPE)
    until(lambda: re.search(r"SigBlk:\t\w+[13]\n", Path(f"/proc/{daemon.pid}/status").read_text()))
    daemon.send_signal(signal.SIGHUP)
    until(lambda: "reloaded" in daemon.log())
    (tmp_path / "config.toml").write_text(
        'sensitivity = "low"\nthreads = 2\nweb.url = "https://hunter2"'
    )
    daemon.send_signal(signal.SIGHUP)
    until(lambda: "apply the changes to threads, web.url\n" in daemon.log())
    assert "hunter2" not in daemon.log()


def test_g711_on_a_pipe(processes):
    samples = soxr.resample(sounds.alarm_scene(), 16_000, 8000)
    soundfile.write(raw := io.BytesIO(), samples, 8000, "ULAW", format="RAW")
    daemon = processes.piped_daemon("--pcm-format", "mulaw")
    daemon.feed(raw.getvalue())
    assert daemon.watcher.wait(type="onset", **ALARM)["onset"] == pytest.approx(2, abs=0.3)


def test_systemd_and_prometheus_are_told(processes):
    address, port = f"streamsed-test-{os.getpid()}", free_port()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{address}")
        systemd.settimeout(PATIENCE_S)
        environment = os.environ | {"NOTIFY_SOCKET": f"@{address}", "WATCHDOG_USEC": "4000000"}
        daemon = processes.piped_daemon(config=f"metrics.port = {port}", env=environment)
        assert b"READY=1" in list(iter(lambda: systemd.recv(100), b"WATCHDOG=1"))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def metrics():
            return direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()

        counted = 'streamsed_events_total{label="smoke_alarm",source="hall"}'
        until(lambda: f"{counted} 0.0" in metrics() and "streamsed_healthy 0.0" in metrics())
        daemon.feed(sounds.pcm(sounds.alarm_scene()))
        until(lambda: f"{counted} 1.0" in metrics())
        until(
            lambda: (
                daemon.feed(sounds.pcm(sounds.hiss(0.1))) or "streamsed_healthy 1.0" in metrics()
            )
        )
        systemd.recv(100)
        daemon.terminate()
        assert b"READY=1" not in list(iter(lambda: systemd.recv(100), b"STOPPING=1"))
