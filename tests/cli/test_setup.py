import subprocess

import soundfile

from streamsed.cli.guided.answers import Answers, as_toml
from streamsed.config.loading import read_config
from testbed import sounds
from testbed.processes import PATIENCE_S, STREAMSED, run, until


def test_a_newcomer_gets_a_tested_alert_and_a_configuration(processes, pulse, receiver, tmp_path):
    pulse.start()
    soundfile.write(tmp_path / "room.wav", sounds.hiss(120), sounds.RATE)
    soundfile.write(tmp_path / "alarm.wav", sounds.endless_alarm(15), sounds.RATE)
    pulse.play(tmp_path / "room.wav")
    (taken := tmp_path / "taken.toml").write_text("# mine")
    out, phone = tmp_path / "new.toml", receiver.url.replace("http", "ntfy") + "hunter2"
    setup = processes.start(
        [*STREAMSED, "setup", "--out", taken],
        stdin=subprocess.PIPE,
        stdout=None,
        env=pulse.environment | {"no_proxy": "*"},
    )
    before = ["n", out, "99", "1", "a/b", "Küche", "smok", "Smoke alarm, knock", "y"]
    after = [
        "y",
        "y",
        "hunter2",
        "hunter3",
        "hunter2",
        "hunter2",
        "2",
        "nosuch://hunter2",
        "2",
        phone,
        "",
        "y",
        "y",
        "y",
    ]
    after += ["2", phone + "b", "", "y", receiver.url]
    setup.stdin.write("".join(f"{line}\n" for line in before + after).encode())
    setup.stdin.flush()
    until(lambda: "Sound it" in setup.log(), setup.log)
    pulse.play(tmp_path / "alarm.wav")
    assert setup.wait(PATIENCE_S) == 0, setup.log()
    assert "Heard: Smoke alarm" in setup.log() and "hunter2" not in setup.log()
    assert receiver.requests[0].headers["X-Priority"] == "max" and len(receiver.requests) == 3
    config = read_config(out)
    assert config.labels == ("smoke_alarm", "knock", "alarm") and list(config.sources) == ["Küche"]
    assert (config.alerts["phone"].notify, config.heartbeat.url) == (phone, receiver.url)
    assert config.alerts["phone"].until_acknowledged and "Mute your phone" in setup.log()
    assert config.alerts["second_person"].unacknowledged_after_s == 120
    assert config.clips.enabled and out.stat().st_mode & 0o077 == 0
    assert (config.web.bind, config.web.password) == ("0.0.0.0:8556", "hunter2")
    assert config.web.url in setup.log() and "\u2588" in setup.log()
    assert taken.read_text() == "# mine"


def test_any_address_stays_text_in_the_configuration(tmp_path):
    address = 'rtsp://a:${X}"\\\n\x7f\U0001f600@b/'
    (tmp_path / "c.toml").write_text(as_toml(Answers("home", "a.b", address, ["knock"])))
    config = read_config(tmp_path / "c.toml")
    assert config.sources["a.b"].input == address and not config.alerts


def test_stopping_writes_nothing(tmp_path):
    done = run("setup", "--out", tmp_path / "c.toml", input="", code=130)
    assert "No configuration was written" in done.stderr and not list(tmp_path.iterdir())
