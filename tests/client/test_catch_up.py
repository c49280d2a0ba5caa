import asyncio
import contextlib
import json
import subprocess
import threading
import time

import pytest

import streamsed
from streamsed import messages
from streamsed.config.schema import HistorySettings, ZeroMqSettings
from streamsed.outputs.zeromq.keys import create_keys
from streamsed.outputs.zeromq.publisher import Publisher
from streamsed.store.history import History
from streamsed.store.journal import Journal
from streamsed.store.queries import read_history
from testbed import sounds
from testbed.daemons import backdate_journal, offset, onset, status
from testbed.processes import PATIENCE_S, STREAMSED, free_endpoint, run, until

ALARM = sounds.pcm(sounds.scene(14, (2, sounds.pulses(3))))


@contextlib.contextmanager
def serving(endpoint, run_id, stored=True, keep_days=1e5, **zeromq):
    """A journal and its publisher, without audio. Yields a function that adds whole events."""
    journal, stop = Journal(run_id), threading.Event()
    history = History(HistorySettings(keep_days=keep_days), journal, ["hall"]) if stored else None
    history and history.tick()
    publisher = Publisher(ZeroMqSettings(endpoint, **zeromq), journal=journal)

    def serve():
        while not stop.wait(0.01):
            publisher.send(status(run=run_id))
            publisher.tick()

    def add(*ids, kinds=(onset, offset), age_s=0):
        made = messages.iso_time(time.time() - age_s)
        for event in ids:
            for make in kinds:
                journal.append(make(id=str(event), run=run_id, time=made))
        history and history.tick()

    add.asked = lambda: until(lambda: publisher._catch_up._requests)
    (thread := threading.Thread(target=serve)).start()
    try:
        yield add
    finally:
        stop.set()
        thread.join()
        publisher.close()
        history and history.close()


def take(events, count):
    return [f"{message.type} {message.id}" for message in map(next, [events] * count)]


def test_a_new_cursor_starts_now_and_moves_only_past_what_was_handled(tmp_path):
    endpoint, cursor = free_endpoint(), tmp_path / "cursor"
    with serving(endpoint, "r1") as add:
        add("old")
        add("open", kinds=[onset])
        with contextlib.closing(streamsed.subscribe(endpoint, cursor=cursor)) as events:
            assert take(events, 1) == ["onset open"]
            add("a")
            assert take(events, 2) == ["onset a", "offset a"]
            with pytest.raises(streamsed.StreamsedError, match="another subscriber"):
                streamsed.subscribe(endpoint, cursor=cursor)
    with (
        serving(endpoint, "r2") as add,
        contextlib.closing(streamsed.subscribe(endpoint, cursor=cursor)) as events,
    ):
        add("b")
        assert take(events, 4) == ["offset a", "offset open", "onset b", "offset b"]


def test_a_long_backlog_comes_whole_and_in_order_under_curve(tmp_path, monkeypatch):
    monkeypatch.setattr("streamsed.store.journal._MAX_IN_MEMORY", 300)
    server, secret = create_keys(tmp_path, "daemon")
    _, client = create_keys(tmp_path / "allowed", "friend")
    endpoint, keys = free_endpoint(), {"server_key": server, "client_key": client}
    guarded = {"secret_key": str(secret), "allowed_keys": str(tmp_path / "allowed")}
    with serving(endpoint, "r1", **guarded) as add:
        with contextlib.closing(streamsed.subscribe(endpoint, cursor=tmp_path / "c", **keys)) as e:
            add.asked()
            add(0)
            next(e)
        for first in range(1, 1001, 100):
            add(*range(first, first + 100))
        with contextlib.closing(streamsed.subscribe(endpoint, cursor=tmp_path / "c", **keys)) as e:
            assert take(e, 2002) == [
                f"{kind} {n}" for n in range(1001) for kind in ("onset", "offset")
            ]


@pytest.mark.parametrize(
    ("settings", "warning", "reason"),
    [({"keep_days": 1}, "pruned", "interrupted"), ({"stored": False}, "a new record", "lost")],
)
def test_what_cannot_be_caught_up_is_said(tmp_path, caplog, settings, warning, reason):
    endpoint = free_endpoint()
    with contextlib.closing(streamsed.subscribe(endpoint, cursor=tmp_path / "c")) as events:
        with serving(endpoint, "r1") as add:
            add("open", kinds=[onset])
            assert take(events, 1) == ["onset open"]
        with serving(endpoint, "r2", **settings) as add:
            assert next(events).reason == reason
    with serving(free_endpoint(), "r3") as add:
        add("missed", age_s=2 * 86_400)
    with (
        serving(endpoint, "r4", **settings) as add,
        contextlib.closing(streamsed.subscribe(endpoint, cursor=tmp_path / "c")) as events,
    ):
        add("new")
        assert {*take(events, 3)} == {
            "offset open",
            "onset new",
            "offset new",
        } and warning in caplog.text


def test_the_asyncio_form_can_be_cancelled_and_loses_nothing(tmp_path):
    async def follow(endpoint, add):
        heard = []

        async def handle():
            async for message in streamsed.subscribe_async(endpoint, cursor=tmp_path / "c"):
                heard.append(message.id)

        for event in "ab":
            task = asyncio.create_task(handle())
            await asyncio.to_thread(add.asked)
            add(event)
            while event * 2 not in "".join(heard):
                await asyncio.sleep(0.01)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        return heard

    with serving(endpoint := free_endpoint(), "r1") as add:
        assert asyncio.run(asyncio.wait_for(follow(endpoint, add), PATIENCE_S)) == [*"aabb"]


def test_the_command_catches_up_after_both_sides_were_killed(processes, tmp_path):
    def follow(daemon):
        arguments = [daemon.endpoint, "--cursor", tmp_path / "c", "--labels", "smoke_alarm"]
        return processes.start([*STREAMSED, "subscribe", *arguments], stdout=subprocess.PIPE)

    daemon = processes.piped_daemon()
    everything, command = processes.watch(daemon.endpoint, [""]), follow(daemon)
    until((tmp_path / "c").exists)
    command.kill()
    daemon.feed(ALARM + sounds.pcm(sounds.endless_alarm(2.4)))

    def second_is_stored():
        daemon.feed(sounds.pcm(sounds.endless_alarm(1)))
        return len(list(read_history(HistorySettings().file, 0, 1e12, ["smoke_alarm"], []))) == 2

    until(second_is_stored)
    daemon.kill()
    daemon.wait()
    backdate_journal(60)
    command = follow(processes.piped_daemon())
    lines = [json.loads(command.stdout.readline()) for _ in range(4)]
    assert [(line.get("reason"), line["late"]) for line in lines[:3]] == [
        (None, True),
        ("ended", True),
        (None, True),
    ]
    assert (lines[3]["id"], lines[3]["reason"]) == (lines[2]["id"], "interrupted")
    assert {topic.partition("/")[0] for topic in everything.topics} == {
        "daemon",
        "event",
        "incident",
        "scores",
        "status",
    }


def test_a_file_that_is_no_cursor_is_refused(tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "not a cursor" in run("subscribe", "--cursor", tmp_path / "notes", code=2).stderr
    assert (tmp_path / "notes").read_text() == "mine"
