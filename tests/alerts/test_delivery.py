"""Daemons in processes of their own, and receivers that fail as real ones do."""

import json
import re
import subprocess
import sys
import threading
import time

import pytest

from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.senders.programs import call
from streamsed.config.paths import data_folder
from testbed import sounds
from testbed.delivering import ALARM, hear_alarm, ntfy, webhook
from testbed.processes import PATIENCE_S, free_endpoint, run, until
from testbed.servers import Receiver, http_server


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
    stored = b"".join(path.read_bytes() for path in data_folder().rglob("*") if path.is_file())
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
    assert sorted(body["id"] for body in receiver.taken) == sorted(ids)
    assert [body["title"] for body in phone.taken if body].count("Smoke alarm in hall") == 2
    assert f"{status}" in daemon.log() and "hunter2" not in daemon.log()


def test_one_incidents_messages_arrive_in_order_however_slow_the_first_is(processes, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    arrived, has_ended = [], threading.Event()

    def respond(request):
        body = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        if body["state"] == "sounding":
            has_ended.wait(PATIENCE_S)
        arrived.append(body["state"])
        request.send_response(200)
        request.end_headers()

    with http_server(respond) as url:
        daemon = processes.piped_daemon(config=webhook(url, extra='send = "incidents"'))
        incidents = processes.watch(daemon.endpoint, ["incident/", "daemon/"])
        incidents.wait(type="daemon")
        until(
            lambda: (
                daemon.feed(sounds.pcm(sounds.endless_alarm(1))) or incidents.all(state="sounding")
            )
        )
        daemon.feed(sounds.pcm(sounds.hiss(12)))
        incidents.wait(state="ended")
        incidents.next(type="daemon")
        has_ended.set()
        until(lambda: len(arrived) == 2)
    assert arrived == ["sounding", "ended"]


def test_a_lasting_alarm_is_waited_for_and_repeated(processes, receiver):
    daemon = processes.piped_daemon(config=webhook(receiver.url, extra="after_s = 6\nrepeat_s = 3"))
    hear_alarm(daemon)
    while len(receiver.taken) < 3:
        daemon.feed(sounds.pcm(sounds.endless_alarm(4)))
        daemon.watcher.next(type="status")
    lasting = daemon.watcher.all(type="onset", label="smoke_alarm")[1]["id"]
    assert {body["id"] for body in receiver.taken[:3]} == {lasting}
    assert [body.get("repeat") for body in receiver.taken[:3]] == [None, 1, 2]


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
        beats = len(monitor.requests)
        for _ in range(3):
            assert daemon.watcher.next(type="status")["problems"]
        assert len(monitor.requests) == beats


def test_a_replay_alerts_nobody_unless_asked(receiver, tmp_path, alarm_wav):
    (tmp_path / "c.toml").write_text(webhook(receiver.url))
    replay = "replay", alarm_wav, "--speed", "0", "--config", tmp_path / "c.toml"
    run(*replay, "--bind", free_endpoint())
    assert not receiver.requests
    run(*replay, "--bind", free_endpoint(), "--alerts")
    assert [body["label"] for body in receiver.taken] == ["smoke_alarm"]


@pytest.mark.shipped
def test_a_doorbell_is_not_urgent_and_names_no_outside_icon(receiver):
    run("demo", "--speed", "0", "--bind", free_endpoint(), "--notify", ntfy(receiver))
    by_title = {
        request.json["title"]: request.headers for request in receiver.requests if request.json
    }
    assert by_title["Smoke alarm in demo"]["X-Priority"] == "max"
    assert not {"X-Priority", "X-Icon"} & {*by_title["Doorbell in demo"]}


def test_a_request_logs_in_and_has_one_deadline_however_the_answer_trickles(receiver, monkeypatch):
    call(receiver.url.replace("//", "//me:a%23b@") + "é x", b"{}")
    assert receiver.requests[0].headers["Authorization"] == "Basic bWU6YSNi"
    monkeypatch.setattr("streamsed.plumbing.http.DEADLINE_S", 0.3)

    def trickle(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nX: ")
        for _ in range(20 * PATIENCE_S):
            request.wfile.write(b"x")
            time.sleep(0.05)

    with http_server(trickle) as url, pytest.raises(DeliveryError, match="Timeout"):
        call(url, b"{}")


def test_a_command_that_hangs_on_a_doorbell_does_not_hold_an_alarm(processes, tmp_path):
    script = "import sys; line = input(); print(line, file=open(sys.argv[1], 'a'), flush=True)\n"
    script += "import os, time\nwhile 'doorbell' in line and os.getppid() != 1: time.sleep(0.1)"
    (got := tmp_path / "got").touch()
    command = json.dumps([sys.executable, "-c", script, str(got)])
    daemon = processes.piped_daemon(config=f"alerts.lamp.command = {command}")
    daemon.feed(sounds.pcm(sounds.scene(4, (1, sounds.pulses(1, 700, 2)))))
    until(got.read_text)
    daemon.feed(ALARM)
    until(lambda: "smoke_alarm" in got.read_text())
    assert "took over" not in daemon.log()


def test_a_closed_stdout_ends_no_alerts_and_is_a_failure_without_them(processes, receiver):
    for config in (webhook(receiver.url), ""):
        daemon = processes.piped_daemon(config=config, stdout=subprocess.PIPE)
        daemon.stdout.close()
        if config:
            ids = [hear_alarm(daemon)["id"] for _ in range(2)]
            until(lambda: len(receiver.taken) >= 2)
            assert sorted(body["id"] for body in receiver.taken) == sorted(ids)
            daemon.kill()
            daemon.wait()
        else:
            daemon.feed(sounds.pcm(sounds.endless_alarm(1)))
            assert daemon.wait(PATIENCE_S) == 1
