import subprocess

import soundfile

from streamsed.config.loading import read_config
from testbed import sounds
from testbed.processes import PATIENCE_S, STREAMSED, run, until


def typed(*steps):
    return "".join(f"{line}\n" for step in steps for line in step)


def test_a_newcomer_gets_tested_alerts_and_a_configuration(
    processes, pulse, ntfy, receiver, tmp_path
):
    pulse.start()
    ntfy.start()
    soundfile.write(tmp_path / "room.wav", sounds.hiss(120), sounds.RATE)
    soundfile.write(tmp_path / "alarm.wav", sounds.endless_alarm(15), sounds.RATE)
    pulse.play(tmp_path / "room.wav")
    for name in ("systemctl", "loginctl"):  # so that no service of this machine is touched
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"')
        (tmp_path / name).chmod(0o755)
    out, server = tmp_path / "new.toml", f"http://{ntfy.address}"
    setup = processes.start(
        [*STREAMSED, "setup", "--out", out],
        stdin=subprocess.PIPE,
        stdout=None,
        env=pulse.environment
        | {"no_proxy": "*", "PATH": f"{tmp_path}:{pulse.environment['PATH']}"},
    )
    answers = typed(
        ["Garden flat"],
        ["99", "1", "a/b", "Küche", "y", "1", "KÜCHE", "hall", "n"],
        ["smok", "Smoke alarm, knock", "y"],
        ["y", "hunter2", "hunter22", "hunter33", "hunter22", "hunter22", "y", "y"],
        ["y", "Anna", "3", "nosuch://hunter2", "1", server, "", "y", "y"],
        ["y", "anna", "Mrs Patel", "y", "2", f"{server}/theirs", "", "y", "n"],
        [receiver.url, "y"],
    )
    setup.stdin.write(answers.encode())
    setup.stdin.flush()
    until(lambda: "Sound it" in setup.log(), setup.log)
    pulse.play(tmp_path / "alarm.wav")
    assert setup.wait(PATIENCE_S) == 0, setup.log()
    log, config = setup.log(), read_config(out)
    assert "Heard: Smoke alarm" in log and "hunter2" not in log and "at least 8" in log
    assert config.labels == ("smoke_alarm", "knock", "alarm") and [*config.sources] == [
        "Küche",
        "hall",
    ]
    anna, neighbour = config.alerts.values()
    for topic in (anna.notify.rpartition("/")[2], "theirs"):
        assert [(m["title"], m["priority"]) for m in ntfy.messages(topic)] == [
            ("Garden flat: Test", 5)
        ]
    assert anna.until_acknowledged and neighbour.notify.endswith("/theirs?upstream=yes")
    assert (neighbour.name, neighbour.unacknowledged_after_s, neighbour.deaf_after_s) == (
        "Mrs Patel",
        120,
        60,
    )
    for step in (
        "Keep alerting",
        "Instant delivery",
        "critical alerts",
        "upstream-base-url",
        "mute the",
    ):
        assert step in log
    assert config.heartbeat.url == receiver.url and len(receiver.requests) == 1
    assert config.clips.enabled and out.stat().st_mode & 0o077 == 0
    assert (config.web.bind, config.web.password) == ("0.0.0.0:8556", "hunter22")
    assert config.web.url in log and "\u2588" in log
    assert f"systemctl --user enable --now {tmp_path}/streamsed.service" in log
    assert str(out) in (tmp_path / "streamsed.service").read_text()


def test_run_again_it_edits(tmp_path):
    text = (
        '# mine\nrules.knock.enabled = false\n[sources.hall]\ninput = "rtsp://${UNSET}@a/"\n'
        '[sources.shed]\ninput = "mic"\n[alerts.phone]\nnotify = "ntfy://${UNSET}"  # secret\n'
        '[web]\nbind = 8556\npassword = "${UNSET}"\n'
    )
    (path := tmp_path / "c.toml").write_text(text)
    run("setup", "--out", path, input="\n" * 20)
    assert path.read_text() == text
    run("setup", "--out", path, input=typed(["Flat", "y", "n", "n", "knock"], [""] * 20))
    config = read_config(path, ())
    assert (config.name, [*config.sources], config.labels) == ("Flat", ["hall"], ("knock",))
    assert "enabled" not in path.read_text()
    assert '"ntfy://${UNSET}"  # secret' in path.read_text() and "# mine" in path.read_text()


def test_stopping_writes_nothing(tmp_path):
    done = run("setup", "--out", tmp_path / "c.toml", input="", code=130)
    assert "No configuration was written" in done.stderr and not list(tmp_path.glob("*.toml"))
