"""Answers, endings and health in a real daemon, with its settings as people change them."""

import signal

import numpy as np
import pytest

import streamsed
from streamsed.config.schema import SwitchState
from streamsed.daemon.switches import Switches
from streamsed.detection.settings import gather
from testbed import sounds
from testbed.daemons import Scripted, make_daemon, running
from testbed.processes import PATIENCE_S, until


def alerts(url, phone="phone", second="neighbour", wait_s=600):
    return (
        f'[alerts.{phone}]\nwebhook = "{url}"\nuntil_acknowledged = true\nrepeat_s = 1\n'
        f'[alerts.{second}]\nwebhook = "{url}"\nunacknowledged_after_s = {wait_s}\n'
    )


def incidents(receiver, **wanted):
    bodies = [body for body in list(receiver.taken) if body["type"] == "incident"]
    return [body for body in bodies if wanted.items() <= body.items()]


@pytest.mark.parametrize("ending", ["the pipe ends", "it is stopped"])
def test_a_daemon_that_ends_in_an_alarm_tells_everyone_first(processes, receiver, ending):
    daemon = processes.piped_daemon(config=alerts(receiver.url))
    daemon.feed(sounds.pcm(sounds.endless_alarm(3)))
    until(lambda: incidents(receiver))
    daemon.stdin.close() if ending == "the pipe ends" else daemon.terminate()
    daemon.wait(PATIENCE_S)
    assert len(incidents(receiver, cut_off=True)) == 2
    assert not incidents(receiver, sounding=False, cut_off=False)


def test_a_reload_brings_in_a_new_alert_and_cures_one_that_could_never_be_sent(
    processes, receiver, tmp_path
):
    unmatched = f'[alerts.hub]\nwebhook = "{receiver.url}"\nlabels = ["knock"]\n'
    daemon = processes.piped_daemon(config='labels = ["smoke_alarm"]\n' + unmatched)
    overviews = processes.watch(daemon.endpoint, ["daemon/"])
    assert "can never be sent" in str(overviews.next(type="daemon")["problems"])
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    daemon.watcher.wait(type="offset", label="smoke_alarm")
    (tmp_path / "config.toml").write_text(unmatched + alerts(receiver.url, wait_s=1))
    daemon.send_signal(signal.SIGHUP)
    until(lambda: len([body for body in incidents(receiver) if "repeat" not in body]) >= 2)
    until(lambda: "can never be sent" not in str(overviews.next(type="daemon")["problems"]))


def test_an_unanswered_alarm_outlasts_renaming_the_file_and_the_alerts(
    processes, receiver, tmp_path
):
    daemon = processes.piped_daemon(config=alerts(receiver.url))
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    first = until(lambda: incidents(receiver, state="ended"))[0]
    daemon.terminate()
    daemon.wait(PATIENCE_S)
    renamed = (tmp_path / "config.toml").rename(tmp_path / "flat.toml")
    renamed.write_text(alerts(receiver.url, "mum", "next_door"))
    receiver.taken.clear()
    processes.piped_daemon("--config", renamed)
    until(lambda: incidents(receiver, id=first["id"], repeat=1))


def test_digital_zero_after_an_alarm_is_no_finding_that_it_has_stopped(home):
    def connection(stop):
        yield sounds.endless_alarm(3)
        while not stop.wait(0.05):
            yield np.zeros(sounds.RATE, np.float32)

    daemon, heard = make_daemon(home, silence_s=30, hall=Scripted(connection))
    with running(daemon):
        (ended,) = until(lambda: [m for m in heard.of("incident") if m.state == "ended"])
    assert ended.cut_off


def test_a_source_from_which_nothing_arrives_is_a_problem_though_it_says_nothing(home):
    def connection(stop):
        yield sounds.hiss(1)
        stop.wait()

    daemon, heard = make_daemon(home, hall=Scripted(connection))
    with running(daemon):
        until(lambda: "no audio arrives" in str(heard.of("daemon")[-1:]))


def test_one_alarm_label_that_is_switched_off_is_a_problem(home, broker, tmp_path):
    def connection(stop):
        while not stop.wait(0.1):
            yield sounds.hiss(0.1)

    (path := tmp_path / "c.toml").write_text("mqtt.control = true")
    daemon, heard = make_daemon(home, config=path, mqtt=broker.url, hall=Scripted(connection))
    Switches(daemon).change("hall", SwitchState(labels_off=frozenset({"co_alarm", "knock"})))
    with running(daemon):
        problem = "Switched off in hall: carbon monoxide alarm."
        until(lambda: [each for each in heard.of("daemon") if each.problems == [problem]])


def test_whoever_asks_for_smoke_gets_carbon_monoxide_unless_it_is_off_by_name(tmp_path):
    assert streamsed.Detector(labels=["smoke_alarm"]).labels == ["smoke_alarm", "co_alarm"]
    (path := tmp_path / "c.toml").write_text("rules.co_alarm.enabled = false")
    for labels, expected in (("smoke_alarm", 1), ("smoke_alarm,co_alarm", 2)):
        assert len(gather(path, labels=labels).rulebook().rules) == expected
