"""A configuration that changes while it runs, and an identity that outlasts moves and renames."""

import json
import signal
import subprocess

import pytest

from streamsed.config.paths import data_folder
from streamsed.errors import StreamsedError
from streamsed.store.identity import Identity
from testbed import sounds
from testbed.pages import attach_page, join, send, sign_in
from testbed.processes import free_endpoint, free_port, port_is_open, run, until
from testbed.servers import Receiver

PIPE = 'sources.hall.input = "-"\n'


def start(processes, config):
    daemon = processes.daemon("listen", config=config, stdin=subprocess.PIPE)
    daemon.watcher.wait(type="status")
    return daemon


def reload(daemon, path, text):
    def count():
        return daemon.log().count("reloaded") + daemon.log().count("old settings stay")

    before = count()
    path.write_text(text)
    daemon.send_signal(signal.SIGHUP)
    until(lambda: count() > before, daemon.log)


def test_sources_and_outputs_come_and_go_while_an_alarm_and_its_waiting_alert_go_on(
    processes, receiver, broker, tmp_path
):
    broker.start()
    client, path, port, receiver.status = (
        broker.client(),
        tmp_path / "config.toml",
        free_port(),
        503,
    )
    base = f"{PIPE}web.bind = 0\n"
    base += f'alerts.hub = {{webhook = "{receiver.url}", labels = ["smoke_alarm"]}}\n'
    daemon = start(processes, base)

    def sounding(condition):
        return until(lambda: daemon.feed(sounds.pcm(sounds.endless_alarm(1))) or condition())

    (onset,) = sounding(lambda: daemon.watcher.all(type="onset", label="smoke_alarm"))
    more = f'sources.shed.input = "browser"\nmetrics.port = {port}\nclips.enabled = true\n'
    more += f'mqtt = {{url = "{broker.url}", node = "a"}}\n'
    reload(daemon, path, base + more)
    sounding(lambda: client.latest.get("streamsed/a/hall/smoke_alarm/state") == "ON")
    sounding(lambda: client.latest.get("streamsed/a/shed/state") and port_is_open(port))
    reload(daemon, path, base + more.replace("shed", "barn"))
    sounding(
        lambda: (
            client.latest.get("streamsed/a/barn/state")
            and not client.latest["streamsed/a/shed/state"]
        )
    )
    reload(daemon, path, base)
    sounding(
        lambda: client.latest["streamsed/a/availability"] == "offline" and not port_is_open(port)
    )
    receiver.status = 200
    sounding(lambda: onset["id"] in [body.get("id") for body in receiver.taken])
    assert not daemon.watcher.all(type="offset", label="smoke_alarm")
    assert daemon.watcher.next(type="status", source="hall")["dropped_s"] == 0
    assert not any(
        onset["id"] in payload for topic, payload, _ in client.received if "/event" in topic
    )


@pytest.mark.parametrize(
    "mistake",
    [
        'sources.shed.input = "nonsense"',
        'sources.shed.input = "browser"',
        'alerts.a.notify = "ntfys://hunter2.example/"',
        'mqtt.url = "http://a"',
        'heartbeat.url = "ftp://a"',
        'model = "nosuch"',
        'timezone = "nowhere"',
        "rules.co_alarm.urgent = false",
        "sources.hall.rules.knock.urgent = true",
    ],
)
def test_a_bad_file_changes_nothing(processes, tmp_path, mistake):
    daemon, port = start(processes, PIPE), free_port()
    labels = daemon.watcher.wait(type="status")["labels"]
    good = f'{PIPE}labels = ["knock"]\nmetrics.port = {port}\n'
    reload(daemon, tmp_path / "config.toml", good + mistake)
    assert "old settings stay" in daemon.log() and not port_is_open(port)
    assert daemon.watcher.next(type="status")["labels"] == labels


def test_what_needs_a_restart_is_a_problem_until_it_is_undone(processes, tmp_path):
    daemon, problem = start(processes, PIPE), "Restart streamsed to apply the changes to threads."
    reload(daemon, tmp_path / "config.toml", f"{PIPE}threads = 2")
    until(lambda: problem in daemon.watcher.next(type="status")["problems"])
    reload(daemon, tmp_path / "config.toml", PIPE)
    until(lambda: problem not in daemon.watcher.next(type="status")["problems"])


def test_a_new_password_counts_at_once_and_a_removed_one_stays(processes, tmp_path):
    config = f'{PIPE}web = {{bind = 0, password = "hunter2"}}'
    attach_page(daemon := start(processes, config))
    cookie = sign_in(daemon)
    reload(daemon, tmp_path / "config.toml", config.replace("hunter2", "another"))
    assert daemon.ask("/", Cookie=cookie).status == 401
    assert daemon.ask("/login", {"password": "another"}).status == 303
    reload(daemon, tmp_path / "config.toml", f"{PIPE}web.bind = 0")
    assert [daemon.ask("/", Cookie=each).status for each in (cookie, "")] == [401, 401]


@pytest.mark.parametrize("name", ["", 'name = "Garden flat"\n'])
def test_a_second_daemon_is_refused_and_a_move_or_another_port_loses_nothing(
    processes, broker, tmp_path, name
):
    broker.start()
    client = broker.client()
    with Receiver(503) as hub:
        config = (
            f'{name}{PIPE}web = {{bind = 0, password = "hunter2"}}\nmqtt.url = "{broker.url}"\n'
        )
        config += f'alerts.hub = {{webhook = "{hub.url}", labels = ["smoke_alarm"]}}'
        attach_page(daemon := start(processes, config))
        key = join(daemon, "attic", Cookie=(cookie := sign_in(daemon)))
        daemon.feed(sounds.pcm(sounds.alarm_scene()))
        onset = daemon.watcher.wait(type="onset", label="smoke_alarm")
        second = run(
            "listen", "--config", tmp_path / "config.toml", "--bind", free_endpoint(), code=1
        )
        assert "already; stop that one" in second.stderr
        until(lambda: client.latest)
        daemon.terminate()
        daemon.wait()
        moved, hub.status = (tmp_path / "config.toml").rename(tmp_path / "moved.toml"), 200
        attach_page(daemon := processes.daemon("listen", "--config", moved, stdin=subprocess.PIPE))
        until(lambda: onset["id"] in [body.get("id") for body in hub.taken])
    assert send(daemon, key, sounds.hiss(1)) == 204 and daemon.ask("/", Cookie=cookie).status == 200
    until(lambda: "connected to the MQTT" in daemon.log())
    assert (
        len(
            {
                topic.split("/")[1]
                for topic in client.latest.copy()
                if topic.startswith("streamsed/")
            }
        )
        == 1
    )
    (folder,) = data_folder().glob("daemons/[!.]*")
    assert folder.name == "Garden flat" or not name
    assert json.loads((folder / "daemon.json").read_text())["config_file"] == str(moved)


def test_who_is_who(tmp_path):
    def id_of(*arguments):
        (identity := Identity(*arguments)).release()
        return identity.record.id

    a, b = (tmp_path / name for name in "ab")
    a.touch(), b.touch()
    first = id_of("", a, ["hall"])
    assert id_of("", b, ["hall"]) != first and id_of("", None, ["hall"]) != first
    assert id_of("", a, ["shed"]) == id_of("Flat", a, ["shed"]) == id_of("../House", a) == first
    assert id_of("../House", tmp_path / "copy") == first
    living = [Identity("../House", a), Identity("", b, ["hall"], [["hall"], []]), Identity()]
    with pytest.raises(StreamsedError, match="another name"):
        Identity("../House", tmp_path / "copy")
    with pytest.raises(StreamsedError, match="of its own"):
        Identity("", b, ["hall", "shed"])
    # One file may serve daemons that each pick other rooms, and two pipes need no file.
    living += [Identity("", b, ["shed"], [["shed"], []]), Identity()]
    assert len({each.record.id for each in living}) == 5
    assert {each.folder.parent for each in living} == {data_folder() / "daemons"}
