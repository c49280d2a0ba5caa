"""Phones as microphones, and signing out, without a browser."""

import re
import threading

import numpy as np
import pytest

from streamsed.audio.sources.base import SourceLostError
from streamsed.audio.sources.browser import MAX_BROWSERS, Browser, SupersededError, TooFastError
from testbed import sounds
from testbed.pages import attach_page, join, send, sign_in, with_page
from testbed.processes import free_endpoint, run, until

PASSWORD = 'web.password = "hunter2"\n'


def test_a_phone_is_a_source_that_is_remembered_until_it_is_removed(processes, broker, receiver):
    broker.start()
    client, state = broker.client(), "streamsed/attic/bedroom/smoke_alarm/state"
    config = f'mqtt = {{url = "{broker.url}", node = "attic"}}\nclips.enabled = true\n'
    config += f'alerts.hub = {{webhook = "{receiver.url}", deaf_after_s = 1}}'
    daemon = with_page(processes, config=config)
    key = join(daemon, " bedroom ")
    assert send(daemon, key, sounds.scene(6, (2, sounds.pulses(3)))) == 204
    onset = daemon.watcher.wait(type="onset", source="bedroom", label="smoke_alarm")
    until(lambda: onset["id"] in [body.get("id") for body in receiver.taken])
    until(lambda: (state, "ON", False) in client.received)
    until(lambda: daemon.ask(f"/events/{onset['id']}/audio.wav").status == 200)
    daemon.terminate()
    daemon.wait()

    daemon = with_page(processes, "--web", daemon.url.rpartition(":")[2], config=config)
    deaf = daemon.watcher.wait(type="status", source="bedroom", state="offline")
    assert (
        "its phone sends no sound" in deaf["detail"] and "Cannot hear" in daemon.ask("/wall").text
    )
    assert send(daemon, key, sounds.hiss(0.5), first=99_000) == 204
    daemon.watcher.wait(type="status", source="bedroom", state="listening")
    assert daemon.ask("/microphone/remove", {"source": "bedroom"}).status == 303
    until(lambda: "bedroom" not in str(daemon.watcher.next(type="status")))
    until(
        lambda: (
            not any(
                payload
                for topic, payload in client.latest.copy().items()
                if "bedroom" in topic and "/event" not in topic and "/level" not in topic
            )
        )
    )
    assert (
        send(daemon, key, sounds.hiss(0.5)) == 403
        and "bedroom" not in daemon.ask("/devices").text.partition("<main>")[2]
    )
    assert daemon.ask("/microphone/remove", {"source": "bedroom"}).status == 404
    assert "Traceback" not in daemon.log() and "failed" not in daemon.log()


def test_a_microphones_key_sends_audio_within_limits_and_does_nothing_else(processes):
    daemon = with_page(processes, config=PASSWORD)
    assert daemon.ask("/microphone").status == 200
    assert daemon.ask("/microphone/join", {"room": "attic"}).status == 401
    key = join(daemon, "attic", Cookie=(cookie := sign_in(daemon)))
    for path in ("/", "/wall", "/devices"):
        assert daemon.ask(path, Authorization=f"Bearer {key}").status == 401
    assert send(daemon, key + "x", sounds.hiss(1)) == 403
    assert (
        send(daemon, key, sounds.hiss(1), rate=10)
        == send(daemon, key, sounds.hiss(1), rate="x")
        == 400
    )
    assert daemon.ask("/microphone/audio", b"", Content_Length=str(2 << 20)).status == 413
    assert send(daemon, key, sounds.hiss(30)) == 429
    assert send(daemon, key, sounds.hiss(1)) == 204
    for room, complaint in (
        ("ATTIC", "Another phone"),
        ("hall", "another source"),
        ("a/b", "cannot name"),
    ):
        assert complaint in daemon.ask("/microphone/join", {"room": room}, Cookie=cookie).text
    for number in range(MAX_BROWSERS - 1):
        join(daemon, f"room {number}", Cookie=cookie)
    assert "phones already" in daemon.ask("/microphone/join", {"room": "x"}, Cookie=cookie).text


def test_a_configured_room_waits_for_its_phone_and_needs_the_page(processes, tmp_path):
    config = '[sources.shed]\ninput = "browser"\nlabels = ["knock"]'
    attach_page(daemon := processes.daemon("listen", "--web", "0", config=config))
    daemon.watcher.wait(type="status", source="shed", state="offline")
    send(daemon, join(daemon, "Shed"), sounds.hiss(1))
    assert [*daemon.watcher.wait(type="status", state="listening")["labels"]] == ["knock"]
    daemon.terminate()
    daemon.wait()
    arguments = "--config", tmp_path / "config.toml", "--bind", free_endpoint()
    assert "needs the page" in run("listen", *arguments, code=2).stderr


def test_each_device_can_be_signed_out_for_good(processes):
    daemon = with_page(processes, config=PASSWORD)
    phone, lost = sign_in(daemon), sign_in(daemon, "iPhone Safari")
    login = re.search(
        r'login-(\w+)".*?iPhone, Safari', daemon.ask("/devices", Cookie=phone).text, re.S
    )
    daemon.ask("/logout", {"login": login[1]}, Cookie=phone)
    daemon.communicate()
    daemon = with_page(processes, "--web", daemon.url.rpartition(":")[2], config=PASSWORD)
    assert [daemon.ask("/", Cookie=cookie).status for cookie in (phone, lost)] == [200, 401]
    daemon.ask("/logout", {}, Cookie=phone)
    assert daemon.ask("/", Cookie=phone).status == 401


def test_a_piece_that_is_sent_again_counts_once_and_a_hole_is_a_break():
    browser, samples = Browser(), np.arange(4000, dtype="<i2")
    blocks = browser.blocks(threading.Event())
    browser.put(5, 16_000, 0, samples[:1000].tobytes())
    browser.put(5, 16_000, 0, samples[:2000].tobytes())
    browser.put(5, 16_000, 1000, samples[1000:3000].tobytes())
    assert np.array_equal(next(blocks) * 32_768, samples[:3000])
    with pytest.raises(SupersededError):
        browser.put(4, 16_000, 0, b"")
    with pytest.raises(TooFastError):
        browser.put(5, 16_000, 3000, bytes(400_000))
    browser.put(5, 16_000, 3500, samples[3500:].tobytes())
    with pytest.raises(SourceLostError):
        next(blocks)
    assert len(next(browser.blocks(threading.Event()))) == 500
