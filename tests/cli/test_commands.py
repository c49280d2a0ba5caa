import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import streamsed
from testbed import sounds
from testbed.processes import PATIENCE_S, STREAMSED, free_endpoint, json_lines, run, until
from testbed.servers import http_server

ROOT = Path(__file__).parents[2]
FIELDS = ("label", "onset", "offset", "score", "detected_at", "peak_dbfs")


@pytest.mark.parametrize(
    "recording",
    ["synthetic", pytest.param("scoreboard/audio/events-03.opus", marks=sounds.needs_shared)],
)
def test_replay_publishes_exactly_what_detect_prints(processes, tmp_path, recording):
    """The synthetic recording's first event is at 0 s, which a slow joiner would miss."""
    path = sounds.SHARED / recording
    if recording == "synthetic":
        soundfile.write(
            path := tmp_path / "a.wav",
            sounds.scene(14.03, (0, sounds.pulses(3)), (12, sounds.pulses(3))),
            16_000,
        )
    printed = json_lines(run("detect", "--format", "jsonl", path).stdout)
    daemon = processes.daemon("replay", path, "--speed", "0", "--wait-for-subscriber")
    assert daemon.wait(PATIENCE_S) == 0
    assert daemon.watcher.wait(state="ended")["live"] is False
    published = sorted(
        daemon.watcher.all(type="offset"), key=lambda event: (event["onset"], event["label"])
    )
    assert len(printed) >= 2 and list(printed[0]) == ["file", *FIELDS]
    assert [[event[name] for name in FIELDS] for event in published] == [
        [event[name] for name in FIELDS] for event in printed
    ]
    assert {event["id"] for event in daemon.watcher.all(type="onset")} == {
        event["id"] for event in published
    }


def test_a_batch_reports_bad_files_and_goes_on(tmp_path, alarm_wav):
    """One empty or cut-off file must not stop the rest."""
    (tmp_path / "1 empty.wav").touch()
    (tmp_path / "2 text.mp3").write_text("not audio")
    (tmp_path / "3 cut.wav").write_bytes(alarm_wav.read_bytes()[:150_000])
    soundfile.write(tmp_path / "4 short.wav", sounds.hiss(0.2), 16_000)
    soundfile.write(
        tmp_path / "5 six.WAV", np.tile(sounds.alarm_scene()[:, None], 6), 16_000, format="WAV"
    )
    soundfile.write(tmp_path / "6 long.flac", sounds.scene(600, (590, sounds.pulses(3))), 16_000)
    done = run("detect", tmp_path, tmp_path / "missing.wav", "--format", "jsonl", code=1)
    assert [
        (Path(event["file"]).name[0], round(event["onset"])) for event in json_lines(done.stdout)
    ] == [("3", 2), ("5", 2), ("6", 590)]
    assert (done.stderr.count("error:"), done.stderr.count("warning:")) == (3, 1)


@pytest.mark.parametrize(
    ("arguments", "code", "advice"),
    [
        (["detect", "missing.wav"], 1, "check the path"),
        (["replay", "missing.wav"], 1, "check the path"),
        (["detect", "x.wav", "--labels", "dog"], 2, "unknown label 'dog'"),
        (["detect", "x.wav", "--format", "xml"], 2, "--help"),
        (["demo", "--bind", "5556"], 2, "give one like"),
        (["listen", "README.md"], 2, "streamsed replay"),
        (["subscribe", "nonsense"], 2, "give one like"),
        (["dashboard"], 2, "needs a terminal"),
        (["history"], 1, "`streamsed listen` writes it"),
        (["train", "gcaps", "--data", ".", "--out", "x"], 2, "did you mean 'gccaps'"),
        (["demo", "--speed", "nan"], 2, "not a finite number"),
        (["teach", "a", "--record", "--seconds", "nan", "--out", "x"], 2, "not a finite number"),
    ],
)
def test_bad_input_gets_one_line(arguments, code, advice):
    done = run(*arguments, code=code, cwd=ROOT)
    assert done.stderr.count("\n") == 1 and advice in done.stderr and not done.stdout


@pytest.mark.parametrize("command", ["detect", "replay"])
def test_a_closed_pipe_ends_quietly(processes, alarm_wav, command):
    options = ["--speed", "0", "--bind", free_endpoint()] if command == "replay" else []
    process = processes.start([*STREAMSED, command, alarm_wav, *options], stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait(PATIENCE_S) == 0
    assert "error" not in process.log().lower()


@pytest.mark.shipped
def test_the_demo_says_that_it_is_synthesised():
    done = run("demo", "--speed", "0", "--bind", free_endpoint())
    heard = [line["label"] for line in json_lines(done.stdout) if line["type"] == "onset"]
    assert "synthesised" in done.stderr and len(json_lines(done.stdout)) == 14
    assert heard == ["doorbell", "knock", "beep", "glass_break", "beep", "alarm", "smoke_alarm"]


def test_subscribe_and_the_examples_follow_a_daemon(processes, tmp_path):
    daemon, posts = processes.piped_daemon(), []

    def respond(request):
        posts.append(json.loads(request.rfile.read(int(request.headers["Content-Length"]))))
        request.send_response(204)
        request.end_headers()

    with (
        http_server(respond) as url,
        (tmp_path / "ours").open("w") as ours,
        (tmp_path / "plain").open("w") as plain,
    ):
        processes.start([*STREAMSED, "subscribe", daemon.endpoint], stdout=ours)
        processes.start(
            [sys.executable, ROOT / "examples/subscriber.py", daemon.endpoint], stdout=plain
        )
        processes.start(
            [sys.executable, ROOT / "examples/webhook.py", url, "--endpoint", daemon.endpoint],
            env={"no_proxy": "*"},
        )

        def all_heard():
            daemon.feed(sounds.pcm(sounds.alarm_scene()))
            daemon.watcher.next(type="status")
            return posts and (tmp_path / "ours").read_text() and (tmp_path / "plain").read_text()

        until(all_heard)
    assert posts[0]["text"] == "smoke_alarm at hall"
    assert json_lines((tmp_path / "ours").read_text())[0]["label"] == "smoke_alarm"
    assert "smoke_alarm hall" in (tmp_path / "plain").read_text()


def test_a_folders_files_are_known_by_their_content_and_the_others_are_named(tmp_path, alarm_wav):
    for name in ("a.wav", "b.dat", "c", "a.lrv", ".hidden"):
        shutil.copy(alarm_wav, tmp_path / name)
    (tmp_path / "d.bin").write_bytes(random.Random(0).randbytes(100_000))
    done = run("detect", tmp_path, "--format", "jsonl")
    assert {Path(line["file"]).name for line in json_lines(done.stdout)} == {"a.wav", "b.dat", "c"}
    assert "passed over a.lrv" in done.stderr and "d.bin" in done.stderr


def test_tuning_flags_have_a_help_of_their_own():
    short, whole = (run("listen", flag).stdout for flag in ("--help", "--help-all"))
    assert "CPU threads" in whole and "CPU threads" not in short and "--help-all" in short


def test_onnx_runtime_is_told_to_report_nothing(tmp_path, alarm_wav):
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    script = (
        "import os, sys, streamsed\n"
        "assert 'onnxruntime' not in sys.modules and os.environ['ORT_DISABLE_TELEMETRY'] == '1'\n"
        "streamsed.detect(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, alarm_wav], env=environment, check=True)
    assert not list(tmp_path.rglob("*"))  # it would store an id for this machine


def test_version_and_completion():
    assert run("--version").stdout == f"streamsed {streamsed.__version__}\n"
    asking = {
        "_STREAMSED_COMPLETE": "complete_bash",
        "COMP_WORDS": "streamsed de",
        "COMP_CWORD": "1",
    }
    assert run(env=os.environ | asking).stdout.split() == ["demo", "detect", "devices"]
