import json
import os
import re
import subprocess

from streamsed.outputs.home_assistant import slug
from streamsed.outputs.mqtt import default_node
from tests.support import sounds
from tests.support.processes import PATIENCE_S, free_endpoint, run, until

ALARM = "streamsed/attic/hall/smoke_alarm/state"
DAEMON = "streamsed/attic/availability"
NODE = 'mqtt.node = "attic"\nmqtt.level_interval_s = 1\n'


def becomes(client, topic, payload):
    until(lambda: client.latest.get(topic) == payload, lambda: f"{payload} in {client.latest}")


def configs(client):
    return {
        topic: json.loads(text)
        for topic, text in dict(client.latest).items()
        if topic.endswith("/config") and text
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
        "binary_sensor",
        "binary_sensor",
        "event",
        "sensor",
        "sensor",
    ]
    assert all(
        re.fullmatch(r"homeassistant/\w+/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config", topic)
        for topic in entities
    )
    assert len({entity["unique_id"] for entity in entities.values()}) == 5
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
    assert json.loads(client.latest["streamsed/attic/hall/event"])["event_type"] == "smoke_alarm"
    assert -60 < float(until(lambda: client.latest.get("streamsed/attic/hall/level"))) < -10
    becomes(client, "streamsed/attic/hall/availability", "offline")  # the pipe has stalled
    assert client.latest[ALARM] == "OFF"

    client.latest.clear()
    client.publish("homeassistant/status", "online")
    until(lambda: configs(client) == entities)
    daemon.terminate()
    assert daemon.wait(PATIENCE_S) == 0
    becomes(later := broker.client(), DAEMON, "offline")
    assert "streamsed/attic/hall/event" not in later.latest


def test_a_killed_daemon_leaves_its_will_and_the_next_clears_its_state(processes, broker):
    """A retained ON would outlive the daemon that sent it."""
    broker.start()
    client = broker.client()
    daemon = processes.piped_daemon("--mqtt", broker.url, config=NODE)
    becomes(client, DAEMON, "online")
    neighbour = processes.piped_daemon("--mqtt", broker.url, "--labels", "knock")
    until(lambda: len(configs(client)) == 20 + 4)
    daemon.feed(sounds.pcm(sounds.endless_alarm(2.4)))
    becomes(client, ALARM, "ON")
    daemon.kill()
    becomes(client, DAEMON, "offline")
    processes.piped_daemon("--mqtt", broker.url, "--labels", "smoke_alarm", config=NODE)
    becomes(client, DAEMON, "online")
    assert client.latest[ALARM] == "OFF"
    becomes(client, "streamsed/attic/hall/speech/state", "")
    until(lambda: len(configs(client)) == 4 + 4)  # its dropped labels go, and the neighbour's stay
    assert client.latest[f"streamsed/{default_node(neighbour.endpoint)}/availability"] == "online"


def test_a_late_or_restarted_broker_gets_discovery_and_state(processes, broker):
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
        assert len(configs(client)) == 20 and client.latest[ALARM] == "OFF"
        assert (ALARM, "ON", False) not in client.received
        broker.kill()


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
