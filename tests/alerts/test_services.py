"""A real ntfy server, and receivers in place of the other services."""

import json
import subprocess

import pytest
import soundfile

from streamsed.alerts.outbox import DeliveryError
from streamsed.errors import UsageError
from testbed import sounds
from testbed.alerting import letter, senders
from testbed.processes import run, until
from testbed.servers import http_server

ALARM = sounds.pcm(sounds.scene(14, (2, sounds.pulses(3))))
BELL = sounds.pcm(sounds.scene(4, (1, sounds.pulses(1, 700, 2))))


def test_three_rooms_and_one_alarm_give_one_notification(processes, ntfy, tmp_path):
    ntfy.start()
    for room, (start_s, gain) in {
        "bedroom": (1, 0.1),
        "kitchen": (1.2, 0.3),
        "hall": (1.4, 1),
    }.items():
        scene = sounds.scene(11, (start_s, gain * sounds.pulses(10)))
        soundfile.write(tmp_path / f"{room}.wav", scene, sounds.RATE)
    daemon = processes.daemon(
        "replay", *tmp_path.glob("*.wav"), "--notify", f"ntfy://{ntfy.address}/home"
    )
    daemon.wait(60)
    (urgent,) = [message for message in ntfy.messages("home") if message.get("priority") == 5]
    assert urgent["title"] == "Smoke alarm in hall (also kitchen, bedroom)"


def test_the_button_stops_everything_even_if_pressed_while_the_daemon_is_down(processes, ntfy):
    ntfy.start()
    config = f"""
        [alerts.phone]
        notify = "ntfy://{ntfy.address}/mine"
        repeat_s = 0.5
        until_acknowledged = true
        [alerts.partner]
        notify = "ntfy://{ntfy.address}/partner"
        [alerts.neighbour]
        notify = "ntfy://{ntfy.address}/neighbour"
        unacknowledged_after_s = 100
    """
    daemon = processes.piped_daemon(config=config)
    daemon.feed(ALARM)
    until(lambda: any("nobody has answered" in m.get("message", "") for m in ntfy.messages("mine")))
    daemon.kill()
    daemon.wait()
    (button,) = ntfy.messages("mine")[0]["actions"]
    ntfy.press(button)
    daemon = processes.piped_daemon(config=config)
    for topic in ("mine", "partner"):
        until(lambda topic=topic: "acknowledged by phone" in ntfy.shown(topic)[-1]["message"])
    last = ntfy.shown("mine")[-1]
    for _ in range(3):
        assert daemon.watcher.next(type="status")["incidents"] == []
    assert ntfy.shown("mine")[-1] == last and not ntfy.messages("neighbour")


def test_doorbells_leave_room_in_a_servers_quota_for_an_alarm(processes, ntfy):
    ntfy.start(visitor_message_daily_limit=10)
    config = f'alerts.phone = {{notify = "ntfy://{ntfy.address}/home", cooldown_s = 0}}'
    daemon = processes.piped_daemon(config=config)
    for count in range(1, 13):
        daemon.feed(BELL)
        until(lambda count=count: len(daemon.watcher.all(type="offset")) == count)
        if count < 3:
            daemon.watcher.next(type="status")
    daemon.feed(ALARM)
    until(lambda: "Smoke alarm in hall" in [message["title"] for message in ntfy.messages("home")])
    assert 2 <= sum("Doorbell" in message["title"] for message in ntfy.messages("home")) <= 6


def test_ntfys_refusals_are_named(ntfy, tmp_path):
    users = {"auth_file": str(tmp_path / "users"), "auth_default_access": "deny-all"}
    ntfy.start(visitor_message_daily_limit=2, **users)
    command = ["ntfy", "access", "-c", ntfy.config, "everyone", "open", "read-write"]
    subprocess.run(command, check=True, capture_output=True)
    with pytest.raises(DeliveryError, match="denies access"):
        senders(f"ntfy://{ntfy.address}/closed")[0].send(letter())
    config = f'alerts.phone = {{notify = "ntfy://{ntfy.address}/open", until_acknowledged = true}}'
    (tmp_path / "c.toml").write_text(config)
    assert "button cannot work" in run("check", "-", "--config", tmp_path / "c.toml", code=1).stdout
    with pytest.raises(DeliveryError, match="daily quota"):
        for _ in range(3):
            senders(f"ntfy://{ntfy.address}/open")[0].send(letter())


def test_check_proves_the_button(ntfy):
    ntfy.start()
    done = run("check", "-", "--notify", f"ntfy://{ntfy.address}/home")
    assert "button" not in done.stdout and len(ntfy.messages("home-ack")) == 1


def test_each_recipient_is_retried_alone(processes, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    topics = []

    def respond(request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        topics.append(json.loads(body)["topic"])
        request.send_response(500 if topics[-1] == "b" and topics.count("b") < 3 else 200)
        request.end_headers()

    with http_server(respond) as url:
        daemon = processes.piped_daemon("--notify", url.replace("http", "ntfy") + "a/b")
        daemon.feed(BELL)
        until(lambda: "gets through again" in daemon.log())
    assert sorted(topics) == ["a", "b", "b", "b"]


@pytest.mark.parametrize(
    ("header", "wait_s"), [("120", 120), ("Fri, 01 Jan 2100 00:00:00 GMT", 1e9), ("soon", 0)]
)
def test_a_services_status_and_retry_after_are_read(monkeypatch, header, wait_s):
    monkeypatch.setenv("no_proxy", "*")

    def respond(request):
        request.rfile.read(int(request.headers["Content-Length"]))
        request.send_response(429)
        request.send_header("Retry-After", header)
        request.end_headers()

    with http_server(respond) as url, pytest.raises(DeliveryError, match="429") as refusal:
        senders(url.replace("http", "ntfy") + "topic")[0].send(letter())
    assert min(refusal.value.wait_s, 1e9) == wait_s


def test_apprise_sends_an_alarm_with_its_services_word_for_urgent(receiver):
    (sender,) = senders(receiver.url.replace("http", "gotify") + "token?priority=low")
    for urgent in (True, False):
        sender.send(letter(urgent=urgent))
    assert [body["priority"] for body in receiver.taken] == [10, 0]
    receiver.status = 500
    with pytest.raises(DeliveryError, match="did not take it"):
        sender.send(letter())


def test_names_stay_text_in_a_service_that_takes_markup(receiver):
    url = receiver.url.replace("http", "json")
    for form in ("html", "markdown"):
        senders(f"{url}?format={form}")[0].send(letter(text="a_b_ <i>"))
    assert "&lt;i&gt;" in receiver.taken[0]["message"]
    assert r"a\_b\_" in receiver.taken[1]["message"]


@pytest.mark.parametrize(
    "url",
    ["ntfys://hunter2/", "ntfy://hunter2.example", "nosuch://hunter2", "tgram://123456789:hunter2"],
)
def test_a_url_that_would_not_reach_its_owner_is_refused_unseen(caplog, url):
    with pytest.raises(UsageError) as refusal:
        senders(url)
    assert "hunter2" not in str(refusal.value) + caplog.text
