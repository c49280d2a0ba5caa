"""What `streamsed check` and a reload find wrong with alerts, brokers and sources."""

import re
import signal

from testbed import sounds
from testbed.delivering import ntfy, webhook
from testbed.processes import free_port, run, until


def test_an_alert_that_can_match_nothing_is_refused(processes, receiver, tmp_path):
    daemon = processes.piped_daemon(config=webhook(receiver.url))
    for text, complaint in (
        (webhook(receiver.url).replace('"smoke_alarm"', ""), "can match nothing"),
        ('labels = ["knock"]\n' + webhook(receiver.url), "can never be sent"),
    ):
        (path := tmp_path / "config.toml").write_text(text)
        daemon.send_signal(signal.SIGHUP)
        until(
            lambda complaint=complaint: re.search(f"old settings stay.*{complaint}", daemon.log())
        )
        done = run("check", "-", "--config", path, code=2 if "match" in complaint else 1)
        assert complaint in done.stdout + done.stderr
    daemon.communicate()
    problems = processes.piped_daemon(config=text).watcher.wait(type="status")["problems"]
    assert any("can never be sent" in problem for problem in problems)


def test_check_fails_a_broker_that_drops_what_we_publish(broker, tmp_path):
    (tmp_path / "acl").write_text("topic read #\n")
    broker.start(f"allow_anonymous true\nacl_file {tmp_path / 'acl'}")
    assert "drops what we publish" in run("check", "-", "--mqtt", broker.url, code=1).stdout


def test_check_tries_everything_and_says_what_fails(processes, receiver, broker, pulse, tmp_path):
    broker.start()
    pulse.start()
    client = broker.client()
    (path := tmp_path / "c.toml").write_text(f'mqtt.url = "{broker.url}"\n' + webhook(receiver.url))
    environment = pulse.environment | {"no_proxy": "*"}
    muted = run("check", "--config", path, code=1, env=environment).stdout
    assert "FAILED  source mic: it sends digital silence" in muted
    sounds.encode(tmp_path / "room.wav", sounds.hiss(60), "wav", "pcm_s16le")
    pulse.play(tmp_path / "room.wav")
    lines = run("check", "--config", path, env=environment).stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == [
        "ok      source mic",
        "ok      MQTT broker",
        "ok      alert hub",
    ]
    assert [body["label"] for body in receiver.taken] == ["test", "test"]
    assert all(topic.endswith("/check") for topic in client.latest)
    broker.kill()
    receiver.status = 302
    camera = f"rtsp://me:hunter2@127.0.0.1:{free_port()}/a"
    done = run("check", camera, "--config", path, "--notify", ntfy(receiver), code=1)
    assert done.stdout.count("FAILED") == 4 and "hunter2" not in done.stdout + done.stderr
