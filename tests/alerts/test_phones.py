"""What reaches a phone: through a real ntfy server, and through a stand-in for Pushover."""

import base64
import gzip
import hmac
import itertools
import subprocess

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from streamsed.alerts import clock
from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.senders import base, pushover
from streamsed.alerts.senders.addresses import ntfy_addresses, split_service_url
from streamsed.alerts.senders.ntfy import MOST_ON_A_PHONE
from streamsed.alerts.wording import PageUrls
from streamsed.daemon.assembly import open_alerts
from streamsed.detection.settings import gather
from streamsed.household.people import has_a_button
from streamsed.outputs.dispatch import Dispatcher
from streamsed.store.identity import Identity
from streamsed.store.journal import Journal
from testbed import sounds
from testbed.alerting import PHONE, Home, letter, senders
from testbed.daemons import onset
from testbed.processes import until
from testbed.servers import Pushover

PUSHOVER = f"pover://{'u' * 30}@{'t' * 30}"


def test_by_default_each_repeat_comes_after_androids_quiet_minute():
    home = Home(phone=PHONE, other=PHONE | {"until_acknowledged": True})
    home.begin("smoke_alarm")
    home.wait(300)
    for times in map(home.times, ("phone", "other")):
        assert len(times) == 5 and all(b - a > 60 for a, b in itertools.pairwise(times))


def test_an_incident_leaves_one_notification_with_its_button_also_across_a_restart(processes, ntfy):
    def ringing():
        return [m for m in ntfy.messages("mine") if m.get("priority") == 5]

    def sound_until(count):
        daemon, alarm = processes.piped_daemon(config=config), sounds.pcm(sounds.endless_alarm(1))
        until(lambda: daemon.feed(alarm) or len(ringing()) >= count)
        return daemon

    ntfy.start()
    config = (
        f'[alerts.phone]\nnotify = "ntfy://{ntfy.address}/mine"\nrepeat_s = 1\ndeaf_after_s = 0'
    )
    daemon = sound_until(3)
    daemon.terminate()
    daemon.wait()
    daemon, quiet = sound_until(6), sounds.pcm(sounds.hiss(1))
    until(lambda: daemon.feed(quiet) or "it has stopped" in str(ntfy.shown("mine")))
    until(lambda: len(ntfy.shown("mine")) == 1)
    assert not any("sequence_id" in each for each in ringing())  # each one sounds
    ntfy.press(ntfy.shown("mine")[0]["actions"][0])
    until(lambda: ["acknowledged" in each["message"] for each in ntfy.shown("mine")] == [True])


def test_doorbells_leave_room_on_a_phone_and_each_delete_is_counted(ntfy):
    ntfy.start(visitor_message_daily_limit=500)
    (sender,) = senders(f"ntfy://{ntfy.address}/mine")
    for number in range(30):
        sender.send(letter(urgent=False, text=str(number), subject=str(number)))
        sender.quota.count(clock.now())  # as its outbox does
        until(lambda: sender.quota.limit and len(sender.sent) <= MOST_ON_A_PHONE)
    until(lambda: [int(each["message"]) for each in ntfy.shown("mine")] == [*range(10, 30)])
    assert sender.quota.left(clock.now()) == pytest.approx(500 - 40, abs=1)


def test_a_server_that_wakes_iphones_shares_the_public_quota():
    own, waking, public = (
        senders(url)[0]
        for url in ("ntfy://a.example/t", "ntfy://a.example/t?upstream=yes", "ntfy://t")
    )
    assert own.quota.limit is None and waking.quota is public.quota and public.quota.limit == 250


def test_a_refused_answer_topic_is_a_problem_and_leaves_the_allowance_to_alerts(
    processes, ntfy, tmp_path
):
    users = {"auth_file": str(tmp_path / "users"), "auth_default_access": "deny-all"}
    ntfy.start(**users, log_level="debug", log_format="json")
    subprocess.run(
        ["ntfy", "access", "-c", ntfy.config, "everyone", "open", "rw"],
        check=True,
        capture_output=True,
    )
    daemon = processes.piped_daemon("--notify", f"ntfy://{ntfy.address}/open")
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    until(lambda: "Acknowledge button" in str(daemon.watcher.next(type="status")["problems"]))
    for _ in range(12):
        daemon.watcher.next(type="status")
    asked = [
        line
        for line in ntfy.process.log().splitlines()
        if "open-ack" in line and "request started" in line
    ]
    assert len(asked) == 1


@pytest.mark.parametrize(
    "url",
    [
        "ntfy://topic",
        "ntfy://topic?to=b,c",
        "ntfy://a/b?mode=cloud",
        "https://ntfy.sh/topic",
        "ntfys://ntfy.sh/a/b",
        "ntfy://pi:8080/topic",
        "ntfy://[::1]:8080/topic",
        "ntfys://me:a%23b@home.example/topic",
        "ntfys://me:a+c@home.example/topic?priority=low",
        "ntfys://tk_abc@home.example/topic",
        "ntfys://home.example/topic?token=tk_abc",
        "ntfys://secret@home.example/topic?auth=token",
        "ntfys://home.example/topic?user=me&pass=a+b",
        "ntfys://home.example/?to=topic&mode=private",
    ],
)
def test_an_ntfy_url_means_what_it_does_to_apprise(url):
    plugin = pytest.importorskip("apprise").Apprise.instantiate(url)
    addresses = ntfy_addresses("it", split_service_url(url))
    server = f"http{'s' if plugin.secure else ''}://{plugin.host}" + (
        f":{plugin.port}" if plugin.port else ""
    )
    login = {"Authorization": f"Bearer {plugin.token}"} if plugin.token else {}
    if plugin.request_auth and not login:
        pair = base64.b64encode(":".join(plugin.request_auth).encode()).decode()
        login = {"Authorization": f"Basic {pair}"}
    server = "https://ntfy.sh" if plugin.mode == "cloud" else server
    assert addresses == [(server, topic, login) for topic in sorted(plugin.topics)]


def test_ntfy_gets_a_urls_options_and_text_in_any_script(ntfy):
    ntfy.start()
    options = "priority=low&tags=K%C3%BCche&click=https://a.example/"
    options += "&actions=view, \u00d6ffnen, https://b.example/"
    (sender,) = senders(f"ntfy://{ntfy.address}/mine?{options}")
    sender.send(letter(urgent=False, text="\u0930\u0938\u094b\u0908 *a*"))
    sender.send(letter(subject="alarm"))
    lesser, urgent = until(lambda: ntfy.messages("mine")[1:] and ntfy.messages("mine"))
    assert (lesser["priority"], urgent["priority"], lesser["tags"]) == (2, 5, ["K\u00fcche"])
    assert (lesser["message"], lesser["click"]) == (
        "\u0930\u0938\u094b\u0908 *a*",
        "https://a.example/",
    )
    assert lesser["actions"][0]["label"] == "\u00d6ffnen"


@pytest.fixture
def service(monkeypatch):
    with Pushover() as server:
        monkeypatch.setattr(pushover, "API", server.api)
        monkeypatch.setattr(pushover, "POLL_S", 0.05)
        monkeypatch.setattr(base, "FIRST_PAUSE_S", 0.05)
        yield server


@pytest.mark.parametrize(
    ("query", "retry"), [("", "70"), ("&retry=45", "45"), ("&interval=90", "90")]
)
def test_pushovers_emergency_is_for_an_alarm_alone_and_an_answer_cancels_it(service, query, retry):
    url = f"{PUSHOVER}?priority=emergency{query}"
    (sender,) = senders(url)
    for kind, urgent in (("first", False), ("first", True), ("repeat", True)):
        sender.send(letter(kind, urgent))
    assert [form["priority"] for form in service.messages] == ["0", "2"]
    assert (service.messages[1]["retry"], service.messages[1]["expire"]) == (retry, "10800")
    (restarted,), service.status = senders(url), 500
    with pytest.raises(DeliveryError):
        restarted.send(letter("acknowledged", False))
    assert service.ringing()
    service.status = 200
    restarted.send(letter("acknowledged", False))
    assert not service.ringing()


@pytest.mark.parametrize("priority", ["emergency", "Emergency", "2", "high", "-2"])
def test_setup_knows_of_pushovers_button_whenever_its_sender_does(priority):
    (sender,) = senders(url := f"{PUSHOVER}?priority={priority}")
    assert has_a_button(url) == sender.has_replies == (priority not in ("high", "-2"))


def test_pushovers_own_acknowledge_answers_an_alarm_also_after_a_restart(service, tmp_path):
    def start():
        identity, settings = Identity("home"), gather(tmp_path / "c.toml", live=True)
        return identity, open_alerts(
            settings, ["hall"], Dispatcher(Journal("run")), PageUrls(), identity
        )

    (tmp_path / "c.toml").write_text(f'alerts.phone.notify = "{PUSHOVER}?priority=2"')
    identity, alerts = start()
    alerts.push(onset(label="smoke_alarm"))
    until(lambda: alerts.tick() or service.ringing())
    alerts.leave()
    identity.release()
    _, alerts = start()
    service.acknowledge()
    until(lambda: alerts.tick() or alerts.find(onset().id).acknowledged_by == "phone")
    until(lambda: alerts.tick() or not service.ringing())


def test_pushover_gets_devices_groups_and_an_encrypted_text(service):
    key = bytes(range(32))
    for sender in senders(
        f"{PUSHOVER}/tablet/watch/#{'g' * 30}?sound=siren&priority=low&key={key.hex()}"
    ):
        sender.send(letter())
    group, own = service.messages
    assert (group["user"], own["device"], own["sound"], own["priority"]) == (
        "g" * 30,
        "tablet,watch",
        "siren",
        "1",
    )
    sealed = base64.b64decode(own["message"])
    assert hmac.digest(key, sealed[:-32], "sha256") == sealed[-32:] and own["encrypted"] == "1"
    padded = Cipher(algorithms.AES(key), modes.CBC(sealed[:16])).decryptor().update(sealed[16:-32])
    assert gzip.decompress(padded[: -padded[-1]]) == b"text"
    with pytest.raises(DeliveryError, match="check the user's key"):
        senders("pover://short@token")[0].send(letter())
