"""From a sound at a browser's microphone to the wall, and back by the answer, over TLS."""

import json
import re
import signal
import subprocess

import numpy as np
import pytest
import soundfile

from streamsed.messages import unix_time
from testbed import beepers, sounds
from testbed.pages import attach_page, join, open_browser, sign_in
from testbed.processes import free_port, until

api = pytest.importorskip("playwright.sync_api")
expect = api.expect


@pytest.fixture
def tablet(tmp_path):
    """Its microphone hears a quiet room, and an alarm after 4 s."""
    soundfile.write(tmp_path / "room.wav", sounds.scene(300, (4, sounds.pulses(3))), sounds.RATE)
    with open_browser(1024, 768, tmp_path / "room.wav") as page:
        yield page


def test_one_device_hears_an_alarm_shows_it_and_answers_it(processes, tablet, receiver):
    config = f'web = {{bind = {free_port()}, tls = true, password = "hunter2"}}\n'
    config += 'sources.bedroom.input = "browser"\nlabels = ["smoke_alarm", "alarm"]\n'
    config += f'alerts.hub = {{webhook = "{receiver.url}", send = "incidents", deaf_after_s = 0}}'
    attach_page(daemon := processes.daemon("listen", config=config))
    tablet.goto(f"{daemon.url.replace('https', 'http')}/microphone")
    tablet.get_by_label("Which room is it in?").fill("bedroom")
    tablet.get_by_role("button", name="Start listening").click()
    tablet.get_by_label("Password").fill("hunter2")
    tablet.keyboard.press("Enter")
    tablet.get_by_role("button", name="Start listening").click()
    expect(tablet.get_by_role("status")).to_have_text("Listening.")
    expect(tablet.locator("#notes")).not_to_contain_text("filters")
    tablet.get_by_role("link", name="Show the wall display too").click()

    expect(tablet.get_by_role("heading", name="Smoke alarm")).to_be_visible()
    expect(tablet.locator(".urgent .room")).to_have_text("in bedroom")
    expect(tablet.locator(".urgent .detail")).to_contain_text("It began")
    daemon.kill()
    expect(tablet.locator("#problem")).to_contain_text("does not answer")
    expect(tablet.get_by_role("heading", name="Smoke alarm")).to_be_visible()
    attach_page(daemon := processes.daemon("listen", config=config))
    expect(tablet.locator("#problem")).to_be_hidden()
    tablet.get_by_role("button", name="Acknowledge").click()
    until(lambda: receiver.taken[-1]["acknowledged_by"] == "the page")
    expect(tablet.get_by_text("Listening in bedroom")).to_be_visible()

    tablet.context.set_offline(True)
    expect(tablet.get_by_role("heading", name="No contact")).to_be_visible()
    before = daemon.watcher.next(type="status", state="offline")
    # Until the outage is longer than the phone's backlog.
    until(
        lambda: (
            unix_time(daemon.watcher.next(type="status")["time"]) > unix_time(before["time"]) + 4
        )
    )
    tablet.context.set_offline(False)
    daemon.watcher.next(type="status", state="listening")
    after = daemon.watcher.next(type="status")
    passed_s = unix_time(after["time"]) - unix_time(before["time"])
    assert after["position"] - before["position"] > passed_s

    tablet.goto(f"{daemon.url}/devices")
    expect(tablet.get_by_text("Sends no sound", exact=True)).to_be_visible()


def test_a_wall_has_a_key_of_its_own_and_is_missed_when_it_goes(processes, tablet, tmp_path):
    config = (
        f'web = {{bind = {free_port()}, password = "hunter2"}}\nsources.bedroom.input = "browser"\n'
    )
    attach_page(daemon := processes.daemon("listen", config=config + 'labels = ["knock"]'))
    overviews = processes.watch(daemon.endpoint, ["daemon/"])
    cookie = sign_in(daemon)
    assert daemon.ask("/wall", Cookie=cookie).status == 200  # a glance
    # Its key is where release 0.3 kept it.
    earlier = json.dumps({"room": "bedroom", "key": join(daemon, "bedroom", Cookie=cookie)})
    tablet.goto(f"{daemon.url}/login")
    tablet.evaluate("earlier => localStorage.setItem('streamsed-microphone', earlier)", earlier)
    tablet.goto(f"{daemon.url}/wall")
    expect(tablet.get_by_role("heading", name="Signed out")).to_be_visible()
    expect(tablet.locator("#notes")).to_contain_text("Microphone in bedroom")
    assert tablet.evaluate("localStorage.length") == 0

    tablet.get_by_role("link", name="Sign in").click()
    window = tablet.frame_locator("iframe")
    window.get_by_label("Password").fill("hunter2")
    window.get_by_role("button", name="Sign in").click()
    expect(tablet.locator("#trouble")).to_contain_text(
        re.compile("Cannot hear\\s+alarms in bedroom")
    )
    tablet.goto(f"{daemon.url}/devices")
    tablet.get_by_text("A wall display", exact=True).click()
    tablet.get_by_label("Which room does it hang in?").fill("hall")
    tablet.get_by_role("button", name="Set up this screen").click()
    expect(tablet.locator("#role")).to_have_text("Wall display hall")
    assert tablet.request.get(f"{daemon.url}/devices").status == 401
    assert daemon.ask("/devices", Cookie=cookie).text.count("Showing the wall") == 1

    (tmp_path / "config.toml").write_text(config.replace("hunter2", "another"))
    daemon.send_signal(signal.SIGHUP)
    tablet.reload()
    tablet.get_by_role("button", name="Acknowledge").click()
    expect(tablet.locator("#calm")).to_be_visible()
    tablet.get_by_role("link", name="Events").click()
    expect(window.get_by_label("Password")).to_be_visible()
    seen = len(daemon.watcher.messages)
    for _ in range(5):
        daemon.watcher.next(type="status")
    assert {each["state"] for each in daemon.watcher.all(seen, type="status")} == {"listening"}

    tablet.close()
    until(
        lambda: "The wall display hall is failing" in str(overviews.next(type="daemon")["problems"])
    )
    cookie = sign_in(daemon, password="another")
    daemon.ask("/wall/remove", {"name": "hall"}, Cookie=cookie)
    until(lambda: "wall" not in str(overviews.next(type="daemon")["problems"]))


def test_a_microphone_takes_over_again_and_says_when_it_is_silent(processes, tmp_path):
    soundfile.write(tmp_path / "muted.wav", np.zeros(sounds.RATE), sounds.RATE)
    config = 'web.bind = 0\nsources.hall = {input = "browser", silence_s = 3}'
    attach_page(daemon := processes.daemon("listen", config=config))
    with open_browser(360, 740, tmp_path / "muted.wav") as first:
        first.goto(f"{daemon.url}/microphone")
        first.get_by_label("Which room is it in?").fill("hall")
        first.get_by_role("button", name="Start listening").click()
        expect(first.locator("#state.failing")).to_contain_text("cannot hear through this")
        (second := first.context.new_page()).goto(f"{daemon.url}/microphone")
        expect(first.locator("#state")).to_contain_text("Another tab")
        second.close()
        expect(first.locator("#state")).to_contain_text("cannot hear through this")


# As on an iPhone: no vibration, and a wake lock only after a tap.
IPHONE = """
delete Navigator.prototype.vibrate;
let tapped = false;
addEventListener("click", () => (tapped = true), true);
navigator.wakeLock.request = async () => {
  if (!tapped) throw new Error();
  return { released: false };
};
"""
FITS = """words => [words, document.documentElement].every(
    (each) => each.scrollWidth <= each.clientWidth + 1
      && each.scrollHeight <= each.clientHeight + 1)"""


def test_it_asks_for_a_tap_shows_whole_words_and_never_hides_a_lost_contact(processes):
    room = "Grandmother's downstairs bedroom beside the conservatory (north)"
    attach_page(
        daemon := processes.daemon("listen", f"{room}=-", "--web", "0", stdin=subprocess.PIPE)
    )

    def sounding(condition):
        burst = sounds.pcm(sounds.scene(5.7, (0, beepers.beeps(4, 3100, 0.1, 0.1))))
        until(lambda: daemon.stdin.write(burst) is None or condition())

    with open_browser(1024, 768) as page:
        page.add_init_script(IPHONE)
        page.goto(f"{daemon.url}/wall")
        expect(page.locator("#tap")).to_have_text("Tap the screen once")
        page.mouse.click(500, 100)
        expect(page.locator("#tap")).to_be_hidden()
        sounding(page.get_by_role("heading", name="Carbon monoxide").is_visible)
        for width, height in ((1024, 768), (768, 1024), (360, 740), (740, 360)):
            page.set_viewport_size({"width": width, "height": height})
            until(lambda: page.locator("#words:not(.breaks)").evaluate(FITS))
        page.get_by_role("button", name="Acknowledge").click()
        sounding(page.locator(".answered").is_visible)
        daemon.kill()
        expect(page.get_by_role("heading", name="No contact")).to_be_visible()
        expect(page.locator("#wall")).to_be_hidden()
