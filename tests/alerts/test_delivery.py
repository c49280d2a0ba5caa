"""Daemons in processes of their own, and receivers that fail as real ones do."""

import json
import re
import sys
import time

import pytest

from streamsed.alerts.services import Service
from streamsed.config.schema import HistorySettings
from streamsed.errors import UsageError
from streamsed.plumbing.http import DeliveryError, HttpTarget
from testbed import sounds
from testbed.daemons import backdate_journal
from testbed.processes import PATIENCE_S, free_endpoint, free_port, run, until
from testbed.servers import Receiver

ALARM = sounds.pcm(sounds.scene(14, (2, sounds.pulses(3))))


def webhook(url, name="hub", extra=""):
    return f'[alerts.{name}]\nwebhook = "{url}"\nlabels = ["smoke_alarm"]\n{extra}\n'


def ntfy(receiver):
    return receiver.url.replace("http", "ntfy") + "hunter2"


def hear_alarm(daemon):
    seen = len(daemon.watcher.messages)
    daemon.feed(ALARM)
    daemon.watcher.wait(seen, type="offset", label="smoke_alarm")
    return daemon.watcher.wait(seen, type="onset", label="smoke_alarm")


def test_each_kind_of_alert_gets_an_alarm_while_another_hangs(processes, receiver, tmp_path):
    script = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())"
    command = json.dumps([sys.executable, "-c", script, str(tmp_path / "a b; $(c)")])
    with Receiver(None) as hanging, Receiver() as phone:
        config = webhook(hanging.url, "slow") + webhook(f"{receiver.url}?key=hunter2")
        config += f'[alerts.lamp]\ncommand = {command}\nlabels = ["smoke_alarm"]\n'
        daemon = processes.piped_daemon("--notify", ntfy(phone), config=config)
        onset = hear_alarm(daemon)
        until(lambda: receiver.taken and phone.taken and (tmp_path / "a b; $(c)").exists())
        assert receiver.taken == [onset] and len(hanging.requests) == 1
        assert json.loads(until((tmp_path / "a b; $(c)").read_text)) == onset
        assert re.fullmatch(r"Smoke alarm in hall, \d\d:\d\d", phone.taken[0]["message"])
        assert phone.requests[0].headers["X-Priority"] == "max"
        daemon.terminate()
        assert daemon.wait(PATIENCE_S) == 0
    stored = b"".join(path.read_bytes() for path in HistorySettings().file.parent.iterdir())
    assert "hunter2" not in daemon.log() + json.dumps(daemon.watcher.messages) + str(stored)


@pytest.mark.parametrize("status", [500, 429, 302, 404])
def test_an_alert_is_retried_until_it_is_taken_and_then_no_more(processes, receiver, status):
    with Receiver(status) as phone:
        receiver.status = status
        daemon = processes.piped_daemon("--notify", ntfy(phone), config=webhook(receiver.url))
        ids = [hear_alarm(daemon)["id"] for _ in range(2)]
        until(lambda: len(receiver.requests) > 2 and len(phone.requests) > 1)
        receiver.status = phone.status = 200
        until(lambda: daemon.log().count("gets through again") == 2)
        daemon.communicate()
    assert [body["id"] for body in receiver.taken] == ids and len(phone.taken) == 1
    assert f"{status}" in daemon.log() and "hunter2" not in daemon.log()


def test_alerts_outlast_sigkill_and_other_daemons_and_a_new_one_replays_nothing(
    processes, receiver
):
    receiver.status = 503
    daemon = processes.piped_daemon(config=webhook(receiver.url))
    held_up = hear_alarm(daemon)
    until(lambda: len(receiver.requests) > 1)
    daemon.kill()
    daemon.wait()
    without_alerts = processes.piped_daemon()
    hear_alarm(without_alerts)
    without_alerts.communicate()
    receiver.status = 200
    with Receiver() as new:
        for _ in range(2):
            daemon = processes.piped_daemon(config=webhook(receiver.url) + webhook(new.url, "new"))
            daemon.communicate(ALARM)
    assert [body["id"] for body in receiver.taken] == [held_up["id"], *(b["id"] for b in new.taken)]
    assert len(new.taken) == 2 and receiver.taken[0]["onset_time"] == held_up["onset_time"]


@pytest.mark.parametrize(("stopped_s", "kind"), [(60, "onset"), (4000, "summary")])
def test_what_a_killed_daemon_never_sent_is_late_or_summarised(
    processes, receiver, stopped_s, kind
):
    receiver.status = None  # it is killed in the middle of its first attempt
    daemon = processes.piped_daemon(config=webhook(receiver.url))
    hear_alarm(daemon)
    until(lambda: "ended" in run("history").stdout)
    daemon.kill()
    daemon.wait()
    backdate_journal(stopped_s)
    receiver.status = 200
    processes.piped_daemon(config=webhook(receiver.url)).communicate()
    assert [(body["type"], body["late"]) for body in receiver.taken] == [(kind, True)]


@pytest.mark.parametrize("history", ["enabled = false", 'path = "/dev/null/unwritable"'])
def test_alerts_need_no_history(processes, receiver, history):
    receiver.status = 500
    daemon = processes.piped_daemon(config=f"history.{history}\n" + webhook(receiver.url))
    onset = hear_alarm(daemon)
    receiver.status = 200
    assert until(lambda: receiver.taken)[0]["id"] == onset["id"]


def test_a_lasting_alarm_is_waited_for_and_repeated(processes, receiver):
    daemon = processes.piped_daemon(config=webhook(receiver.url, extra="after_s = 6\nrepeat_s = 1"))
    hear_alarm(daemon)
    while len(receiver.taken) < 3:
        daemon.feed(sounds.pcm(sounds.endless_alarm(4)))
        daemon.watcher.next(type="status")
    lasting = daemon.watcher.all(type="onset", label="smoke_alarm")[1]["id"]
    assert [(body["id"], body.get("repeat")) for body in receiver.taken[:3]] == [
        (lasting, None),
        (lasting, 1),
        (lasting, 2),
    ]


def test_a_deaf_source_is_told_of_and_stops_the_heartbeat(processes, receiver):
    with Receiver() as monitor:
        config = f'heartbeat = {{url = "{monitor.url}", interval_s = 1}}\n'
        daemon = processes.piped_daemon(
            config=config + webhook(receiver.url, extra="deaf_after_s = 3")
        )
        deaf = until(lambda: receiver.taken)[0]
        assert (deaf["type"], deaf["source"], deaf["state"]) == ("status", "hall", "offline")
        assert not monitor.requests
        while len(receiver.taken) < 2 or len(monitor.requests) < 2:
            daemon.feed(sounds.pcm(sounds.hiss(1)))
            daemon.watcher.next(type="status")
        assert [body["state"] for body in receiver.taken] == ["offline", "listening"]
        until(lambda: len(receiver.taken) == 3)
        assert time.time() - monitor.requests[-1].arrived > 2


def test_a_replay_alerts_nobody_unless_asked(receiver, tmp_path, alarm_wav):
    (tmp_path / "c.toml").write_text(webhook(receiver.url))
    replay = "replay", alarm_wav, "--speed", "0", "--config", tmp_path / "c.toml"
    run(*replay, "--bind", free_endpoint())
    assert not receiver.requests
    run(*replay, "--bind", free_endpoint(), "--alerts")
    assert [body["label"] for body in receiver.taken] == ["smoke_alarm"]


def test_a_doorbell_is_not_urgent_and_names_no_outside_icon(receiver):
    run("demo", "--speed", "0", "--bind", free_endpoint(), "--notify", ntfy(receiver))
    by_title = {request.json["title"]: request.headers for request in receiver.requests}
    assert by_title["Smoke alarm in demo"]["X-Priority"] == "max"
    assert not {"X-Priority", "X-Icon"} & {*by_title["Doorbell in demo"]}


@pytest.mark.parametrize(
    ("url", "priority"),
    [
        (f"pover://{'u' * 30}@{'t' * 30}", 1),
        (f"pover://{'u' * 30}@{'t' * 30}?priority=low", 1),
        (f"pover://{'u' * 30}@{'t' * 30}?priority=emergency", 2),
        ("gotify://127.0.0.1/token", 10),
        ("ntfy://127.0.0.1/topic?priority=min", "max"),
    ],
)
def test_each_service_gets_its_own_word_for_urgent(url, priority):
    assert Service("alert", url)._urgent[0].priority == priority


def test_names_stay_text_in_a_service_that_takes_markup(receiver):
    url = receiver.url.replace("http", "json")
    for form in ("html", "markdown"):
        Service("alert", f"{url}?format={form}").send("title", "a_b_ <i>", urgent=False)
    assert "&lt;i&gt;" in receiver.taken[0]["message"]
    assert r"a\_b\_" in receiver.taken[1]["message"]


@pytest.mark.parametrize("url", ["ntfys://hunter2/", "ntfy://hunter2.example", "nosuch://hunter2"])
def test_a_url_that_would_not_reach_its_owner_is_refused_unseen(caplog, url):
    with pytest.raises(UsageError) as refusal:
        Service("alert phone", url)
    assert "hunter2" not in str(refusal.value) + caplog.text


def test_a_webhook_logs_in_and_gives_up_on_a_server_that_hangs(receiver, monkeypatch):
    target = HttpTarget("hook", receiver.url.replace("//", "//me:a%23b@") + "é x")
    target.request(b"{}")
    assert receiver.requests[0].headers["Authorization"] == "Basic bWU6YSNi"
    monkeypatch.setattr("streamsed.plumbing.http._TIMEOUT_S", 0.2)
    receiver.status = None
    with pytest.raises(DeliveryError, match="does not answer"):
        target.request(b"{}")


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
    assert [body["label"] for body in receiver.taken] == ["test", "test"] and not client.received
    broker.kill()
    receiver.status = 302
    camera = f"rtsp://me:hunter2@127.0.0.1:{free_port()}/a"
    done = run("check", camera, "--config", path, "--notify", ntfy(receiver), code=1)
    assert done.stdout.count("FAILED") == 4 and "hunter2" not in done.stdout + done.stderr
