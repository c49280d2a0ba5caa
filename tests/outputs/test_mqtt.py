import json
import os
import re
import signal
import subprocess

import pytest

from streamsed.config.schema import MqttSettings
from streamsed.outputs.mqtt.connection import default_node
from streamsed.outputs.mqtt.output import Mqtt
from streamsed.outputs.mqtt.topics import slug
from streamsed.plumbing.output import Failure
from streamsed.store.journal import Journal
from testbed import sounds
from testbed.daemons import Scripted, backdate_journal, make_daemon, running
from testbed.processes import PATIENCE_S, free_endpoint, run, until

ALARM = "streamsed/attic/hall/smoke_alarm/state"
DAEMON = "streamsed/attic/availability"
EVENT = "streamsed/attic/hall/event"
NODE = 'mqtt.node = "attic"\nmqtt.level_interval_s = 1\n'


def becomes(client, topic, payload):
    until(lambda: client.latest.get(topic) == payload, lambda: f"{payload} in {client.latest}")


def events(client):
    return [json.loads(text) for topic, text, _ in list(client.received) if topic == EVENT]


def configs(client):
    return {
        topic: json.loads(text)
        for topic, text in dict(client.latest).items()
        if topic.endswith("/config") and text and "-daemon/" not in topic
    }


def test_home_assistant_discovers_a_source_and_follows_an_event(processes, broker):
    broker.start()
    client = broker.client()
    daemon = processes.piped_daemon(
        "--mqtt", broker.url, "--labels", "smoke_alarm,knock", config=NODE
    )
    becomes(client, DAEMON, "online")
    entities = configs(client)
    assert sorted(topic.split("/")[1] for topic in entities) == [
        *["binary_sensor"] * 3,  # co_alarm comes with smoke_alarm
        "event",
        "sensor",
        "sensor",
    ]
    assert all(
        re.fullmatch(r"homeassistant/\w+/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config", topic)
        for topic in entities
    )
    assert len({entity["unique_id"] for entity in entities.values()}) == 6
    sensor = entities["homeassistant/binary_sensor/streamsed_attic__hall/smoke_alarm/config"]
    assert (sensor["state_topic"], sensor["availability_mode"], client.latest[ALARM]) == (
        ALARM,
        "all",
        "OFF",
    )

    daemon.feed(sounds.pcm(sounds.endless_alarm(2.4)))
    becomes(client, ALARM, "ON")
    assert all(
        (entry["topic"], "online", False) in client.received for entry in sensor["availability"]
    )
    assert until(lambda: events(client))[0]["event_type"] == "smoke_alarm"
    assert -60 < float(until(lambda: client.latest.get("streamsed/attic/hall/level"))) < -10
    becomes(client, "streamsed/attic/hall/availability", "offline")  # the pipe has stalled
    becomes(client, ALARM, "OFF")

    client.latest.clear()
    client.publish("homeassistant/status", "online")
    until(lambda: configs(client) == entities)
    daemon.terminate()
    assert daemon.wait(PATIENCE_S) == 0
    becomes(later := broker.client(), DAEMON, "offline")
    assert "streamsed/attic/hall/event" not in later.latest


def test_a_killed_daemon_leaves_its_will_and_the_next_clears_its_state(processes, broker, home):
    """A retained ON would outlive the daemon that sent it."""
    broker.start()
    client = broker.client()
    daemon = processes.piped_daemon("--mqtt", broker.url, config=NODE)
    becomes(client, DAEMON, "online")
    neighbour = processes.piped_daemon("--mqtt", broker.url, "--labels", "knock")
    until(lambda: len(configs(client)) == len(home.spec.labels) + 3 + 4)
    daemon.feed(sounds.pcm(sounds.endless_alarm(2.4)))
    becomes(client, ALARM, "ON")
    daemon.kill()
    becomes(client, DAEMON, "offline")
    processes.piped_daemon("--mqtt", broker.url, "--labels", "smoke_alarm", config=NODE)
    becomes(client, DAEMON, "online")
    assert client.latest[ALARM] == "OFF"
    becomes(client, "streamsed/attic/hall/speech/state", "")
    until(lambda: len(configs(client)) == 5 + 4)  # its dropped labels go, and the neighbour's stay
    assert client.latest[f"streamsed/{default_node(neighbour.endpoint)}/availability"] == "online"


def test_a_late_or_restarted_broker_gets_discovery_and_state(processes, broker, home):
    """A broker may be down at boot, or come back empty."""
    daemon = processes.piped_daemon("--mqtt", broker.url, config=NODE)
    until(lambda: "cannot be reached" in daemon.log())
    for _ in range(2):
        daemon.feed(sounds.pcm(sounds.alarm_scene()))
        until(
            lambda: (
                daemon.watcher.all(type="offset")
                and not daemon.watcher.next(type="status")["active"]
            )
        )
        broker.start()
        becomes(client := broker.client(), DAEMON, "online")
        assert len(configs(client)) == len(home.spec.labels) + 3 and client.latest[ALARM] == "OFF"
        assert (ALARM, "ON", False) not in client.received
        broker.kill()


def test_events_that_a_broker_missed_come_late_and_pulse_no_sensor(processes, broker):
    arguments = "--mqtt", broker.url, "--labels", "smoke_alarm"
    daemon = processes.piped_daemon(*arguments, config=NODE)
    daemon.communicate(sounds.pcm(sounds.alarm_scene()))
    missed = daemon.watcher.wait(type="onset")
    backdate_journal(60)
    broker.start()
    client = broker.client()
    for runs in (1, 2):
        daemon = processes.piped_daemon(*arguments, config=NODE)
        until(lambda runs=runs: client.received.count((DAEMON, "online", False)) >= runs)
        daemon.feed(sounds.pcm(sounds.alarm_scene()))
        until(lambda runs=runs: len(events(client)) > runs)
        daemon.communicate()
    assert [event["late"] for event in events(client)] == [True, False, False]
    assert (events(client)[0]["id"], events(client)[0]["onset_time"]) == (
        missed["id"],
        missed["onset_time"],
    )
    topics = [topic for topic, _, _ in client.received]
    assert (
        topics.index(DAEMON) < topics.index(EVENT)
        and client.received.count((ALARM, "ON", False)) == 2
    )


def test_a_tcp_url_and_another_prefix_still_hear_of_home_assistants_birth(processes, broker):
    broker.start()
    client, config = broker.client(), f'{NODE}\nmqtt.discovery_prefix = "other"'
    daemon = processes.piped_daemon("--mqtt", broker.url.replace("mqtt:", "tcp:"), config=config)
    becomes(client, DAEMON, "online")
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    topic = "streamsed/attic/open-incident/attributes"
    until(lambda: json.loads(client.latest.get(topic, "{}")).get("stage"))
    client.latest.clear()
    client.publish("homeassistant/status", "online")
    until(lambda: any(topic.startswith("other/") for topic in [*client.latest]))


def test_what_home_assistant_missed_while_it_restarted_is_sent_again(processes, broker):
    broker.start()
    client = broker.client()
    daemon = processes.piped_daemon("--mqtt", broker.url, "--labels", "smoke_alarm", config=NODE)
    becomes(client, DAEMON, "online")
    client.publish("homeassistant/status", "offline", qos=1).wait_for_publish()
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    until(lambda: events(client))
    client.publish("homeassistant/status", "online")
    until(lambda: len(events(client)) == 2)
    assert events(client)[0]["id"] == events(client)[1]["id"]


def test_what_home_assistant_missed_before_it_had_started_is_sent_again(processes, broker):
    """After a power cut the daemon is up first, and nobody has said that Home Assistant is not."""
    broker.start()
    client = broker.client()
    daemon = processes.piped_daemon("--mqtt", broker.url, "--labels", "smoke_alarm", config=NODE)
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    until(lambda: events(client))
    client.publish("homeassistant/status", "online")
    until(lambda: len(events(client)) == 2)
    daemon.communicate()
    seen = len(client.received)
    daemon = processes.piped_daemon("--mqtt", broker.url, "--labels", "smoke_alarm", config=NODE)
    becomes(client, DAEMON, "online")
    daemon.watcher.next(type="status")
    assert all(payload for _, payload, _ in client.received[seen:]) and len(events(client)) == 2


def test_an_incident_is_on_until_its_button_is_pressed(processes, broker, receiver):
    broker.start()
    client, incident = broker.client(), "streamsed/attic/open-incident"
    alert = f'alerts.lamp = {{webhook = "{receiver.url}", send = "incidents"}}'
    config = f"{NODE}mqtt.control = true\n{alert}"
    daemon = processes.piped_daemon("--mqtt", broker.url, config=config)
    becomes(client, f"{incident}/urgent", "OFF")
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    until(lambda: len(receiver.taken) == 2 and daemon.watcher.next(type="status"))
    attributes = json.loads(client.latest[f"{incident}/attributes"])
    assert (client.latest[f"{incident}/urgent"], attributes["text"]) == (
        "ON",
        "Smoke alarm in hall",
    )
    button = client.latest["homeassistant/button/streamsed_attic__-daemon/acknowledge/config"]
    client.publish(json.loads(button)["command_topic"], "PRESS")
    becomes(client, f"{incident}/urgent", "OFF")
    until(lambda: len(receiver.taken) == 3)
    assert [body["state"] for body in receiver.taken] == ["sounding", "ended", "acknowledged"]
    assert receiver.taken[2]["acknowledged_by"] == "Home Assistant"


@pytest.mark.parametrize("rights", [None, "read", "readwrite"])
def test_a_broker_is_failing_until_it_passes_our_messages_on(
    broker, home, tmp_path, monkeypatch, rights
):
    monkeypatch.setattr(Failure.__new__, "__defaults__", (0,))  # its patience
    if rights:
        (tmp_path / "acl").write_text(f"topic {rights} #\n")
        broker.start(f"allow_anonymous true\nacl_file {tmp_path / 'acl'}")

    def connection(stop):
        while not stop.wait(0.1):
            yield sounds.hiss(0.1)

    output = Mqtt(
        MqttSettings(broker.url, node="a"), ["hall"], dict, Journal("r"), None, print, True
    )
    daemon, heard = make_daemon(home, output, hall=Scripted(connection))
    cause = {None: "cannot be reached", "read": "does not pass our messages on"}.get(rights)
    with running(daemon):
        until(lambda: len(heard.of("status")) > 4 and output.connected == bool(rights))
        until(lambda: len(heard.of("status")[-1].problems) == (1 if cause else 0))
        assert not cause or cause in heard.of("status")[-1].problems[0]


def test_switches_end_events_keep_entities_and_outlast_reloads_and_restarts(processes, broker):
    broker.start()
    client, hall = broker.client(), "streamsed/attic/hall"
    client.publish(f"{hall}/switch/set", "OFF", retain=True)  # a stale command is not obeyed
    arguments = "--mqtt", broker.url, "--labels", "smoke_alarm,knock"
    daemon = processes.piped_daemon(*arguments, config=NODE + "mqtt.control = true")
    becomes(client, DAEMON, "online")
    entities, alarm = configs(client), sounds.pcm(sounds.endless_alarm(1))
    commands = {entity.get("command_topic") for entity in entities.values()}
    assert {f"{hall}/{name}/set" for name in ("switch", "knock/switch", "sensitivity")} < commands
    normal = daemon.watcher.wait(type="status")["labels"]
    until(lambda: daemon.feed(alarm) or daemon.watcher.all(type="onset"))
    client.publish(f"{hall}/smoke_alarm/switch/set", "OFF")
    until(lambda: daemon.feed(alarm) or daemon.watcher.all(reason="disabled"))
    client.publish(f"{hall}/sensitivity/set", "high")
    becomes(client, f"{hall}/sensitivity", "high")
    daemon.send_signal(signal.SIGHUP)
    until(lambda: "reloaded" in daemon.log())
    for _ in range(2):
        status = daemon.watcher.next(type="status")
        assert status["paused"] == {"smoke_alarm": "switched_off"} and status["labels"] != normal
        daemon.kill()
        becomes(client, DAEMON, "offline")
        daemon = processes.piped_daemon(*arguments, config=NODE + "mqtt.control = true")
        becomes(client, DAEMON, "online")
    assert configs(client) == entities and client.latest[f"{hall}/smoke_alarm/switch"] == "OFF"
    daemon.watcher.wait(state="offline")
    client.publish(f"{hall}/switch/set", "OFF")
    daemon.watcher.wait(paused=dict.fromkeys(normal, "switched_off"))
    assert (
        "Switched off in hall: smoke alarm, carbon monoxide alarm."
        in run("status", daemon.endpoint, code=1).stdout
    )
    for topic in ("switch", "smoke_alarm/switch"):
        client.publish(f"{hall}/{topic}/set", "ON")
    daemon.watcher.next(paused={})
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    daemon.watcher.wait(type="onset")


def test_without_control_nothing_can_be_switched(processes, broker):
    broker.start()
    client = broker.client()
    daemon = processes.piped_daemon("--mqtt", broker.url, config=NODE)
    becomes(client, DAEMON, "online")
    client.publish("streamsed/attic/hall/switch/set", "OFF", qos=1).wait_for_publish()
    daemon.watcher.next(type="status")
    assert daemon.watcher.next(type="status")["paused"] == {}
    assert not any("command_topic" in entity for entity in configs(client).values())


def test_credentials_and_tls(processes, broker, tmp_path, certificate):
    passwords = tmp_path / "passwords"
    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "me", "hunter2"], check=True)
    broker.start(
        f"password_file {passwords}\ncertfile {certificate.file}\nkeyfile {certificate.key}"
    )
    client = broker.client(
        lambda client: (
            client.tls_set(certificate.authority),
            client.username_pw_set("me", "hunter2"),
        )
    )
    url = broker.url.replace("mqtt://", "mqtts://")
    config = f'{NODE}mqtt.url = "{url}"\nmqtt.username = "me"\nmqtt.password = "${{SECRET}}"\n'
    trusted = f'{config}mqtt.ca_file = "{certificate.authority}"\n'
    for text, secret, complaint in (
        (config, "hunter2", "certificate was refused"),
        (trusted, "hunter3", "refused us"),
    ):
        daemon = processes.piped_daemon(config=text, env=os.environ | {"SECRET": secret})
        until(lambda daemon=daemon, complaint=complaint: complaint in daemon.log())
        assert "hunter" not in daemon.log() and not client.latest
        daemon.communicate()
    processes.piped_daemon(config=trusted, env=os.environ | {"SECRET": "hunter2"})
    becomes(client, DAEMON, "online")


def test_a_replay_uses_mqtt_only_when_told_and_as_its_own_device(broker, tmp_path, alarm_wav):
    broker.start()
    client = broker.client()
    (tmp_path / "c.toml").write_text(f'{NODE}mqtt.url = "{broker.url}"')
    replay = (
        "replay",
        alarm_wav,
        "--speed",
        "0",
        "--config",
        tmp_path / "c.toml",
        "--bind",
        free_endpoint(),
    )
    run(*replay)
    assert not client.received
    run(*replay, "--mqtt", broker.url)
    until(
        lambda: (
            ("streamsed/attic_replay/replay_alarm/smoke_alarm/state", "ON", False)
            in client.received
        )
    )
    assert not any("/attic/" in topic for topic in client.latest)


def test_slugs_are_valid_and_distinct():
    slugs = [slug(name) for name in ("a_b", "a b", "A_b", "a__b", "a/b", "#", "+", "門", "窓")]
    assert len(set(slugs)) == len(slugs)
    assert all(re.fullmatch(r"[a-z0-9_-]+", text) and "__" not in text for text in slugs)
