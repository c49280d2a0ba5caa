import contextlib
import json
import signal
from unittest import mock

import pytest

from streamsed.alerts.outbox import DeliveryError
from streamsed.client.subscriber import Subscriber
from streamsed.config.schema import ZeroMqSettings
from streamsed.errors import UsageError
from streamsed.outputs.zeromq import publisher
from streamsed.store.journal import Journal
from testbed import sounds
from testbed.alerting import HUB, PHONE, Home
from testbed.processes import PATIENCE_S, STREAMSED, free_endpoint, run, until

SECOND = PHONE | {"unacknowledged_after_s": 120}


def drilling(ticked=()):
    home = Home(
        phone=PHONE | {"until_acknowledged": True, "name": "Anna", "sources": ("hall",)},
        neighbour=SECOND,
        brother=SECOND,
        hub=HUB,
        lamp=HUB | {"send": "incidents"},
    )
    home.engine.begin_drill(ticked, home.now)
    return home


def test_it_goes_the_real_way_to_those_who_take_part_and_says_how_it_went():
    home = drilling(["neighbour"])
    home.wait(130)
    home.engine.begin_drill(None, home.now)  # a second tap
    home.acknowledge("neighbour")
    home.wait(10)
    home.acknowledge()
    home.wait(2000, 5)
    assert home.kinds() == ["first", "repeat", "acknowledged"] and home.kinds("lamp")[0] == "first"
    assert home.kinds("neighbour") == ["escalation", "acknowledged"]
    assert not home.sent["hub"] and not home.sent["brother"] and not home.shown()
    for _, letter in [*home.sent["phone"], *home.sent["neighbour"], *home.sent["lamp"]]:
        assert "test" in letter.headline.lower() and "test" in letter.sentence
        assert json.loads(letter.json)["drill"] is True
        assert (
            letter.notice.is_urgent
            == letter.notice.asks_answer
            == (letter.notice.kind != "acknowledged")
        )
    report = home.engine.drills.last
    assert report.outcome == "acknowledged" and report.answered_s == {"neighbour": 130, "Anna": 140}
    assert report.delivered_s == {"Anna": 0.2, "lamp": 0.2, "neighbour": 120}


def test_a_real_alarm_ends_it_at_once_and_its_answer_covers_nothing_real():
    home = drilling(["neighbour"])
    home.errors["lamp"] = DeliveryError("it is down")
    home.wait(5)
    home.begin("smoke_alarm")
    home.wait(0.25)
    assert home.engine.drills.last.outcome == "real_alarm"
    home.acknowledge(number=0)
    del home.errors["lamp"]
    home.wait(125)
    assert [(each.drill, each.acknowledged_by) for each in home.shown()] == [(False, None)]
    assert "withdrawn" in home.kinds() and home.times("neighbour") == home.times("brother") == [125]
    for name in ("phone", "lamp", "neighbour"):
        later = [
            letter for at, letter in home.sent[name] if at > 5 and letter.notice.kind != "withdrawn"
        ]
        assert later and not any(letter.notice.is_of_a_drill for letter in later)
    with pytest.raises(UsageError, match="real alarm"):
        home.engine.begin_drill((), home.now)


@pytest.mark.parametrize("outcome", ["unanswered", "stopped"])
def test_one_that_nobody_answers_ends_by_itself_or_with_a_restart(outcome):
    home = drilling()
    home.wait(5)
    if outcome == "stopped":
        home.restart()
    home.wait(3000, 5)
    assert home.engine.drills.last.outcome == outcome and not home.shown()
    assert home.kinds()[-1] == "ended" and home.times()[-1] < 310 and not home.sent["neighbour"]
    home.restart()
    assert home.engine.drills.last.outcome == outcome


def test_the_command_rings_a_real_phone_and_sets_off_nothing(
    processes, ntfy, broker, receiver, tmp_path
):
    ntfy.start()
    broker.start()
    client = broker.client()
    config = f'name = "Garden flat"\nmqtt.url = "{broker.url}"\n'
    config += (
        f'alerts.a = {{notify = "ntfy://{ntfy.address}/mine", name = "Anna", deaf_after_s = 0}}\n'
    )
    config += f'alerts.hub = {{webhook = "{receiver.url}", deaf_after_s = 0}}'
    daemon = processes.piped_daemon(config=config)
    drill = processes.start(
        [*STREAMSED, "drill", "--config", tmp_path / "config.toml"], stdout=None
    )
    (message,) = until(lambda: ntfy.messages("mine"), drill.log)
    assert (message["title"], message["priority"]) == ("Garden flat: Test: alarm drill", 5)
    ntfy.press(message["actions"][0])
    assert drill.wait(PATIENCE_S) == 0
    assert "It reached Anna after" in drill.log() and "Anna answered after" in drill.log()
    assert not receiver.taken and not daemon.watcher.all(type="onset")
    assert client.received and not [
        each for each in client.received if "incident" in each[0] and each[1] == "ON"
    ]

    drill = processes.start([*STREAMSED, "drill", daemon.endpoint], stdout=None)
    until(lambda: "It reached Anna" in drill.log())
    drill.send_signal(signal.SIGINT)
    until(lambda: "nobody answered" in str(ntfy.shown("mine")))
    daemon.feed(sounds.pcm(sounds.alarm_scene()))
    daemon.watcher.wait(type="onset", label="smoke_alarm")
    assert "real alarm" in run("drill", daemon.endpoint, code=1).stderr


@pytest.mark.parametrize("is_own", [True, False])
def test_beyond_loopback_only_its_own_machine_can_ask_for_one(monkeypatch, is_own):
    """Everything here is on loopback, so the publisher is told that it is not."""
    own = publisher.Publisher(ZeroMqSettings(endpoint := free_endpoint()), journal=Journal("run"))
    own.drills = mock.Mock()
    monkeypatch.setattr(publisher, "is_local", lambda _: False)
    monkeypatch.setattr(publisher, "is_loopback", lambda host: is_own and host == "127.0.0.1")
    own.endpoint = "tcp://0.0.0.0:5556"
    topics = ["drill/old_run/a/first/", "drill/run/a/everyone/", "daemon/"]
    with contextlib.closing(own), contextlib.closing(Subscriber([endpoint], topics[:2])) as asker:
        until(lambda: own.tick() or own.subscribed.is_set())
        own.subscribed.clear()
        asker.request(endpoint, topics[2])
        until(lambda: own.tick() or own.subscribed.is_set())
        assert own.drills.begin_drill.call_args_list == ([mock.call(None)] if is_own else [])
