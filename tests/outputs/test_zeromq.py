import contextlib
import json
import signal
import stat
import subprocess
import threading

import msgspec
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

import streamsed
from streamsed import messages
from streamsed.client import subscriber as subscriber_module
from streamsed.client.event_recovery import EventRecovery
from streamsed.client.subscriber import Subscriber
from streamsed.config.schema import ZeroMqSettings
from streamsed.outputs.dispatch import OutputQueue
from streamsed.outputs.zeromq.keys import create_keys
from streamsed.outputs.zeromq.publisher import Publisher, is_local
from streamsed.plumbing.output import Output
from testbed import sounds
from testbed.daemons import ENVELOPE, offset, onset, status
from testbed.processes import STREAMSED, free_endpoint, until

json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


@given(
    st.sampled_from([onset(), offset(), status(active=[onset()])]),
    json_values,
    st.binary(),
    st.data(),
)
def test_the_decoder_returns_a_message_or_none(message, value, junk, data):
    assert messages.decode(messages.encode(message)) == message
    fields = msgspec.to_builtins(message)
    fields[data.draw(st.sampled_from(sorted(fields)))] = value
    for payload in (json.dumps(fields).encode(), junk, b"[" * 5000):
        decoded = messages.decode(payload)
        assert decoded is None or messages.decode(messages.encode(decoded)) == decoded


@given(st.lists(st.booleans(), min_size=12, max_size=12))
def test_whatever_is_lost_every_onset_gets_one_offset(arrives):
    first, second, third = onset(id="1"), onset(id="2"), onset(id="3", run="r2")
    sent = [
        first,
        status(active=[first]),
        offset(id="1"),
        status(),
        second,
        status(active=[second]),
    ]
    sent += [
        status(run="r2"),
        third,
        status(run="r2", active=[third]),
        offset(id="3", run="r2"),
        onset(id="4", run="r2"),
        status(run="r2"),
    ]
    recovery = EventRecovery()
    recovered = [
        out
        for message, kept in zip(sent, arrives, strict=True)
        if kept
        for out in recovery.push(message)
    ] + recovery.flush()
    edges = [(message.id, message.type) for message in recovered if message.type != "status"]
    arrived = [message for message, kept in zip(sent, arrives, strict=True) if kept]
    known = {edge.id for message in arrived for edge in getattr(message, "active", [message])}
    assert edges == [(event, kind) for event in sorted(known) for kind in ("onset", "offset")]


def test_a_late_subscriber_gets_the_open_event_and_outlives_the_daemon(processes, monkeypatch):
    """It must not depend on seeing the onset, or wait for ever for the offset."""
    monkeypatch.setattr(subscriber_module, "QUIET_S", 2.0)
    daemon = processes.piped_daemon()
    daemon.feed(sounds.pcm(sounds.endless_alarm(2.4)))
    published = daemon.watcher.wait(type="onset")
    with contextlib.closing(streamsed.subscribe(daemon.endpoint, labels=["smoke_alarm"])) as events:
        assert next(events).id == published["id"]
        daemon.send_signal(signal.SIGKILL)
        ending = next(events)
    assert (ending.type, ending.id) == ("offset", published["id"])
    assert ending.reason in ("lost", "source_lost")


def test_the_command_follows_a_label_that_holds_a_comma(processes):
    with zmq.Context.instance().socket(zmq.XPUB) as daemon:
        daemon.bind(endpoint := free_endpoint())
        command = processes.start(
            [*STREAMSED, "subscribe", endpoint, "--labels", "knock,air horn, truck horn"],
            stdout=subprocess.PIPE,
        )
        while daemon.recv() != b"\x01event/":
            pass
        for label in ("Bicycle", "Air horn, truck horn", "knock"):
            daemon.send_multipart([b"event/", messages.encode(onset(id=label, label=label))])
        printed = [json.loads(command.stdout.readline())["label"] for _ in range(2)]
    assert printed == ["Air horn, truck horn", "knock"]


def test_junk_and_oversized_messages_do_not_deafen_a_subscriber(monkeypatch):
    """After a protocol error, ZeroMQ itself never reconnects."""
    monkeypatch.setattr(subscriber_module, "QUIET_S", 0.5)
    endpoint = free_endpoint()
    with (
        zmq.Context.instance().socket(zmq.XPUB) as stranger,
        contextlib.closing(Subscriber([endpoint], ["event/"])) as subscriber,
    ):
        stranger.bind(endpoint)
        stranger.recv()
        for frames in (
            [b"event/"],
            [b"event/", b"\xff{", b""],
            [b"event/", b'{"v":2}'],
            [b"event/", bytes(2 << 20)],
        ):
            stranger.send_multipart(frames)
        until(lambda: subscriber.receive(0.05) or subscriber.quiet)
        assert subscriber.quiet == {endpoint}
        received = until(
            lambda: (
                stranger.send_multipart([b"event/", messages.encode(onset())])
                or subscriber.receive(0.05)
            )
        )
    assert received[0] == (endpoint, onset())


def exchange(publisher, subscriber, message, attempts=1000):
    with contextlib.closing(subscriber):
        for _ in range(attempts):
            publisher.tick()
            publisher.send(message)
            if received := subscriber.receive(0.05):
                return received[0][1]
    return None


def test_curve_admits_listed_keys_alone(tmp_path):
    server, server_secret = create_keys(tmp_path, "daemon")
    _, friend = create_keys(tmp_path / "allowed", "friend")
    _, stranger = create_keys(tmp_path, "stranger")
    assert stat.S_IMODE(server_secret.stat().st_mode) == 0o600
    settings = ZeroMqSettings(
        free_endpoint(), secret_key=str(server_secret), allowed_keys=str(tmp_path / "allowed")
    )
    with contextlib.closing(Publisher(settings)) as publisher:
        assert (
            exchange(publisher, Subscriber([settings.bind], [""], server, friend), status())
            == status()
        )
        assert (
            exchange(publisher, Subscriber([settings.bind], [""], server, stranger), status(), 15)
            is None
        )
        assert exchange(publisher, Subscriber([settings.bind], [""]), status(), 15) is None


@pytest.mark.parametrize(("local", "spectrum"), [(True, [-50]), (False, None)])
def test_beyond_loopback_there_is_a_warning_and_no_spectrum(monkeypatch, caplog, local, spectrum):
    monkeypatch.setattr("streamsed.outputs.zeromq.publisher.is_local", lambda _: local)
    scores = messages.Scores(
        **ENVELOPE, position=1, scores={}, tags={}, level_dbfs=-3, spectrum=[-50]
    )
    with contextlib.closing(Publisher(ZeroMqSettings(free_endpoint()))) as publisher:
        assert not publisher.wants_scores("hall")
        assert (
            exchange(publisher, Subscriber([publisher.endpoint], ["scores/hall/"]), scores).spectrum
            == spectrum
        )
        assert not publisher.wants_scores("garden")
    assert ("anyone who can reach" in caplog.text) != local


def test_what_counts_as_local():
    assert all(
        map(is_local, ["tcp://127.0.0.1:1", "tcp://[::1]:1", "tcp://localhost:1", "ipc://x"])
    )
    assert not any(map(is_local, ["tcp://*:1", "tcp://0.0.0.0:1", "tcp://eth0:1"]))


def test_an_endpoint_in_use_or_a_file_is_not_taken_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for endpoint in (free_endpoint(), "ipc://socket"):
        with (
            contextlib.closing(Publisher(ZeroMqSettings(endpoint))),
            pytest.raises(streamsed.StreamsedError, match=r"in use.*--bind"),
        ):
            Publisher(ZeroMqSettings(endpoint))
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(streamsed.StreamsedError, match="not a socket"):
        Publisher(ZeroMqSettings("ipc://notes"))
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_stalled_output_loses_whole_events_only():
    output, released, received = Output(), threading.Event(), []
    output.takes, output.send = (
        (messages.Envelope,),
        lambda item: released.wait() and received.append(item),
    )
    output_queue, begin, end = OutputQueue(output), onset(), offset()
    for number in range(10_000):
        for message in (begin, end):
            output_queue.put(msgspec.structs.replace(message, id=str(number)))
    released.set()
    output_queue.finish()
    assert output_queue.join(60) and output_queue.dropped > 0
    onsets = [m.id for m in received if m.type == "onset"]
    assert onsets == [m.id for m in received if m.type == "offset"]
    assert onsets[:8000] == [str(number) for number in range(8000)]


def test_the_command_offers_the_nearest_label(processes):
    daemon = processes.piped_daemon()
    command = processes.start([*STREAMSED, "subscribe", daemon.endpoint, "--labels", "doorbel"])
    until(lambda: "did you mean 'doorbell'" in command.log())
