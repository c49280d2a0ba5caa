"""Alerts outlast a killed daemon, a spoilt history and a disk that fails."""

import json
import re
from pathlib import Path

import pytest

from streamsed.config.paths import data_folder
from streamsed.config.schema import HistorySettings
from testbed.delivering import ALARM, hear_alarm, ntfy, webhook
from testbed.processes import run, until
from testbed.servers import Receiver


def test_alerts_outlast_sigkill_and_other_daemons_and_a_new_one_replays_nothing(
    processes, receiver
):
    receiver.status = 503
    daemon = processes.piped_daemon(config=webhook(receiver.url))
    held_up = hear_alarm(daemon)
    until(lambda: len(receiver.requests) > 1)
    daemon.kill()
    daemon.wait()
    (other := processes.folder / "other.toml").write_text(webhook(receiver.url + "other"))
    without_alerts = processes.piped_daemon("--config", other)
    without_alerts.communicate()
    assert all(request.path == "/" for request in receiver.requests)
    other.write_text("")
    without_alerts = processes.piped_daemon("--config", other)
    hear_alarm(without_alerts)
    without_alerts.communicate()
    receiver.status = 200
    with Receiver() as new:
        for _ in range(2):
            daemon = processes.piped_daemon(config=webhook(receiver.url) + webhook(new.url, "new"))
            daemon.communicate(ALARM)
    # Urgent alerts that are due together go side by side, so either may arrive first.
    taken, expected = (
        sorted((body["id"], body["onset_time"]) for body in bodies)
        for bodies in (receiver.taken, [held_up, *new.taken])
    )
    assert taken == expected and len(new.taken) == 2


def test_what_a_killed_daemon_never_sent_comes_late_and_still_urgent(processes, receiver):
    receiver.status = None  # it is killed in the middle of its first attempt
    daemon = processes.piped_daemon("--notify", ntfy(receiver))
    hear_alarm(daemon)
    (state,) = until(lambda: list(data_folder().glob("daemons/*/alerts.json")))
    until(lambda: receiver.requests and '"ended"' in state.read_text())
    daemon.kill()
    daemon.wait()
    stored = json.loads(state.read_text())
    stored["saved"][1] -= 5000
    state.write_text(json.dumps(stored))
    receiver.status = 200
    processes.piped_daemon("--notify", ntfy(receiver)).communicate()
    assert re.fullmatch(r"Smoke alarm in hall, .* \(late\)", receiver.taken[0]["message"])
    assert receiver.requests[1].headers["X-Priority"] == "max"


@pytest.mark.parametrize("history", ["enabled = false", 'path = "/dev/null/unwritable"'])
def test_alerts_need_no_history(processes, receiver, history):
    receiver.status = 500
    daemon = processes.piped_daemon(config=f"history.{history}\n" + webhook(receiver.url))
    onset = hear_alarm(daemon)
    receiver.status = 200
    until(lambda: onset["id"] in [body["id"] for body in receiver.taken])


def test_alerts_need_no_disk_and_say_that_they_have_none(processes, receiver, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", "/dev/null/unwritable")
    onset = hear_alarm(processes.piped_daemon(config=webhook(receiver.url)))
    until(lambda: onset in receiver.taken)
    until(lambda: any("would lose an alarm" in str(body) for body in receiver.taken))


def damage_a_page(path):
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 3 * 4096)


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
@pytest.mark.parametrize(
    "spoil",
    [lambda path: path.rename(path.with_name("moved")), Path.unlink, damage_a_page],
    ids=["moved", "deleted", "damaged"],
)
def test_a_spoilt_history_blocks_no_alert_and_is_replaced(processes, receiver, spoil, running):
    path = HistorySettings().file
    processes.piped_daemon(config=webhook(receiver.url)).communicate(ALARM)
    if not running:
        spoil(path)
    daemon = processes.piped_daemon(config=webhook(receiver.url))
    if running:
        spoil(path)
    onset = hear_alarm(daemon)
    until(lambda: onset in receiver.taken)
    daemon.communicate()
    processes.piped_daemon(config=webhook(receiver.url)).communicate(ALARM)
    assert len(receiver.taken) == 3 and "Traceback" not in daemon.log()
    assert receiver.taken[-1]["id"] in run("history", "--format", "csv").stdout
    if spoil is damage_a_page and not running:
        (aside,) = path.parent.glob("history.sqlite.damaged-*[0-9]")
        assert aside.stat().st_size > 4 * 4096


def test_an_event_that_reached_only_the_history_before_a_kill_is_sent_once(processes, receiver):
    config = webhook(receiver.url)
    receiver.status = 503
    daemon = processes.piped_daemon(config=config)
    (state,) = until(lambda: list(data_folder().glob("daemons/*/alerts.json")))
    before = state.read_bytes()
    onset = hear_alarm(daemon)
    until(lambda: '"ended"' in run("history", "--format", "jsonl").stdout)
    daemon.kill()
    daemon.wait()
    state.write_bytes(before)
    receiver.status = 200
    for _ in range(2):
        daemon = processes.piped_daemon(config=config)
        until(lambda: receiver.taken)
        daemon.communicate()
    assert [body["id"] for body in receiver.taken] == [onset["id"]]
