"""From a sound at a browser's microphone to the wall, and back by the answer, over TLS."""

import time

import pytest
import soundfile

from streamsed.messages import unix_time
from testbed import sounds
from testbed.pages import attach_page, launch_browser
from testbed.processes import PATIENCE_S, free_port, until

api = pytest.importorskip("playwright.sync_api")
expect = api.expect


@pytest.fixture
def tablet(tmp_path):
    """Its microphone hears a quiet room, and an alarm after 4 s."""
    soundfile.write(tmp_path / "room.wav", sounds.scene(300, (4, sounds.pulses(3))), sounds.RATE)
    expect.set_options(timeout=1000 * PATIENCE_S)
    with api.sync_playwright() as playwright:
        browser = launch_browser(playwright, tmp_path / "room.wav")
        page = browser.new_context(ignore_https_errors=True).new_page()
        page.set_default_timeout(1000 * PATIENCE_S)
        errors = []
        page.on("pageerror", errors.append)
        yield page
        assert not errors


def test_one_device_hears_an_alarm_shows_it_and_answers_it(processes, tablet, receiver):
    config = f'web = {{bind = {free_port()}, tls = true, password = "hunter2"}}\n'
    config += 'sources.bedroom.input = "browser"\nlabels = ["smoke_alarm"]\n'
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
    time.sleep(4)  # beyond the phone's backlog
    tablet.context.set_offline(False)
    daemon.watcher.next(type="status", state="listening")
    after = daemon.watcher.next(type="status")
    passed_s = unix_time(after["time"]) - unix_time(before["time"])
    assert after["position"] - before["position"] > passed_s

    tablet.goto(f"{daemon.url}/devices")
    expect(tablet.get_by_text("Sends no sound", exact=True)).to_be_visible()
