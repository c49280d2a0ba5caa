"""The settings, as someone changes them in a browser at a phone's width."""

import re
import subprocess
import tomllib

import pytest

from testbed import sounds
from testbed.pages import attach_page, join, open_browser, send, sign_in
from testbed.processes import free_port, until

api = pytest.importorskip("playwright.sync_api")
expect = api.expect

CONFIG = """# My own words.
name = "Garden flat"
labels = ["smoke_alarm", "alarm", "doorbell", "knock"]
web = {bind = 0, password = "${SECRET}"}

[sources.hall]  # by the door
input = "-"

[alerts.lamp]
command = ["true"]
sources = ["hall"]
"""
BELL = sounds.pcm(sounds.scene(4, (1, sounds.pulses(1, 700, 2))))


@pytest.fixture
def daemon(processes, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    attach_page(daemon := processes.daemon("listen", config=CONFIG, stdin=subprocess.PIPE))
    daemon.file = processes.folder / "config.toml"
    daemon.filed = lambda: tomllib.loads(daemon.file.read_text())
    yield daemon
    assert "Traceback" not in daemon.log() and "hunter2" not in daemon.file.read_text()


@pytest.fixture
def page(daemon):
    with open_browser(360, 740) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{daemon.url}/settings")
        page.get_by_label("Password").fill("hunter2")
        page.keyboard.press("Enter")
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def add_person(page, ntfy, name, when="At once"):
    """Returns their topic."""
    page.get_by_role("link", name="Add a person").click()
    page.get_by_label("Their name").fill(name)
    page.get_by_label(when).check()
    page.get_by_label("Your own ntfy server").fill(f"http://{ntfy.address}")
    page.get_by_role("button", name="Add").click()
    topic = page.locator("#topic").inner_text()
    until(lambda: page.locator("img.code").evaluate("image => image.naturalWidth"))
    expect(page.get_by_text("Keep alerting for highest priority")).to_be_visible()
    page.get_by_role("button", name="Send a test").click()
    expect(page.get_by_text("A test was sent")).to_be_visible()
    assert ntfy.messages(topic)[0]["title"] == "Garden flat: Test"
    page.get_by_role("link", name="Done").click()
    return topic


def test_people_are_added_changed_drilled_paused_and_removed(daemon, page, ntfy):
    ntfy.start()
    mine = add_person(page, ntfy, "Anna")
    theirs = add_person(page, ntfy, "Mrs <b>Patel", "Only of an alarm")
    expect(page.locator("#forecasts")).to_contain_text(
        "A smoke alarm alerts lamp and Anna at once, and Mrs <b>Patel after 2 minutes."
    )
    page.get_by_role("link", name="Change Anna").click()
    page.get_by_label("Knock").uncheck()
    page.get_by_label("Quiet from").fill("22:00")
    page.get_by_label("Quiet until").fill("07:00")
    page.get_by_label("Tell them of problems").uncheck()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Told at once, with quiet hours")).to_be_visible()
    assert daemon.filed()["alerts"]["anna"] == {
        "name": "Anna",
        "notify": f"ntfy://{ntfy.address}/{mine}",
        "until_acknowledged": "urgent",
        "labels": ["alarm", "co_alarm", "doorbell", "smoke_alarm"],
        "hours": ["07:00-22:00"],
        "problems": False,
    }

    page.get_by_role("button", name="Start a drill").dblclick()
    ntfy.press(until(lambda: ntfy.messages(mine)[1:])[0]["actions"][0])
    expect(page.locator("#drill")).to_contain_text(
        re.compile("Last drill: Today.*Anna answered", re.S)
    )
    assert len(ntfy.messages(theirs)) == 1

    page.get_by_role("link", name="Change Anna").click()
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert "Anna at once" not in page.request.get(f"{daemon.url}/settings").text()
    page.get_by_role("button", name="Remove").click()
    expect(page.locator("#people")).not_to_contain_text("Anna")
    assert "anna" not in daemon.filed()["alerts"] and daemon.file.read_text().startswith(CONFIG)
    other = sign_in(daemon)
    for path in ("", "/person?key=mrs_b_patel", "/person/phone?key=mrs_b_patel"):
        answer = daemon.ask(f"/settings{path}", Cookie=other)
        assert answer.status == 200 and theirs not in answer.text
    assert daemon.ask("/settings/person/topic.svg?key=mrs_b_patel", Cookie=other).status == 404


def test_an_urgent_doorbell_rings_every_time_and_a_sound_is_switched(daemon, page, ntfy):
    ntfy.start()
    topic, bell = add_person(page, ntfy, "Anna"), page.locator("#sound-doorbell")
    bell.locator("summary").click()
    bell.get_by_label("Urgent").check()
    bell.get_by_label("Sensitivity").select_option("high")
    bell.get_by_role("button", name="Save").click()
    expect(bell.locator("summary")).to_contain_text("On, urgent, high")
    assert daemon.filed()["rules"] == {"doorbell": {"sensitivity": "high", "urgent": True}}
    for count in (1, 2):
        daemon.feed(BELL)
        until(
            lambda n=count: (
                sum(
                    m.get("priority") == 5 and "Doorbell" in m["title"]
                    for m in ntfy.messages(topic)
                )
                == n
            )
        )
    (smoke := page.locator("#sound-smoke_alarm")).locator("summary").click()
    smoke.get_by_label("Listen for it").uncheck()
    smoke.get_by_role("button", name="Save").click()
    expect(page.locator("#forecasts")).to_contain_text("A smoke alarm is not listened for.")
    until(
        lambda: (
            {*daemon.watcher.next(type="status")["labels"]}
            == {"doorbell", "knock", "alarm", "co_alarm"}
        )
    )


def test_rooms_are_added_renamed_and_removed_and_a_phone_keeps_its_key(daemon, page):
    key = join(daemon, "attic", Cookie=sign_in(daemon))
    page.get_by_role("link", name="Add a room").click()
    page.get_by_label("The room's name").fill("HALL")
    page.get_by_label("Its address").fill(f"rtsp://me:opensesame@127.0.0.1:{free_port()}/a")
    page.get_by_role("button", name="Add").click()
    expect(page.locator("#problem")).to_contain_text("a room named HALL already")
    page.get_by_label("The room's name").fill("porch")
    page.get_by_role("button", name="Add").click()
    daemon.watcher.wait(source="porch", state="offline")
    for old, new in (("hall", "Mum\u2019s hall"), ("attic", "loft")):
        (room := page.locator("#rooms > li", has_text=old)).locator("summary").click()
        room.get_by_label("Name").fill(new)
        room.get_by_role("button", name="Rename").click()
        daemon.watcher.wait(source=new.replace("\u2019", "'"))
    assert send(daemon, key, sounds.hiss(1)) == 204 and "opensesame" not in page.content()
    daemon.watcher.wait(source="loft", state="listening")
    assert '[sources."Mum\'s hall"]  # by the door' in daemon.file.read_text()
    assert daemon.filed()["alerts"]["lamp"]["sources"] == ["Mum's hall"]
    for name in ("porch", "loft", "Mum's hall"):
        (room := page.locator("#rooms > li", has_text=name)).locator("summary").click()
        room.get_by_role("button", name="Remove").click()
        expect(room).to_have_count(1 if "hall" in name else 0)
    expect(page.locator("#problem")).to_contain_text("the only room")
    assert send(daemon, key, sounds.hiss(1)) == 403


def test_a_file_that_was_changed_or_cannot_be_written_loses_nothing(daemon, page):
    def rename():
        page.get_by_label("Its name in messages").fill("Flat 2")
        page.get_by_role("button", name="Save the name").click()

    daemon.file.write_text(edited := CONFIG.replace("My own", "Other"))
    rename()
    expect(page.locator("#problem")).to_contain_text("changed the configuration file meanwhile")
    expect(page.get_by_label("Its name in messages")).to_have_value("Flat 2")
    page.get_by_role("button", name="Use the file as it is now").click()
    expect(page.get_by_role("button", name="Use the file as it is now")).to_have_count(0)
    daemon.file.chmod(0o444)
    rename()
    expect(page.locator("#problem")).to_contain_text("read-only")
    assert daemon.file.read_text() == edited and "Flat 2" not in page.request.get(page.url).text()
    daemon.file.chmod(0o644)
    rename()
    until(lambda: daemon.file.read_text() == edited.replace("Garden flat", "Flat 2"))


def test_it_cannot_reach_a_command_a_file_or_the_environment(daemon):
    cookie = sign_in(daemon)
    person = {"name": "x", "service": "other"}
    for path, form in (
        ("person/pause", {"key": "lamp", "paused": "yes"}),
        ("person/readdress", {"key": "lamp", "service": "android"}),
        ("person/remove", {"key": "lamp"}),
        ("person/add", person | {"url": "discord://1/a?template=/etc/hostname"}),
        ("person/add", person | {"url": "discord://1/a?to=a;template=/etc/hostname"}),
        ("person/add", person | {"url": "ntfy://127.0.0.1/${SECRET}"}),
        ("add_room", {"name": "x", "camera": "/etc/hostname"}),
        ("sound", {"label": "knock", "sensitivity": "low", "revision": "old"}),
    ):
        assert daemon.ask(f"/settings/{path}", form, Cookie=cookie).status in (400, 404, 409), form
    assert daemon.file.read_text() == CONFIG


def test_only_a_fresh_password_opens_it(daemon, processes):
    def cookies(answer):
        return "; ".join(each.split(";")[0] for each in answer.headers.get_all("Set-Cookie"))

    wall = cookies(daemon.ask("/wall/set_up", {"name": "hall"}, Cookie=sign_in(daemon)))
    phone = cookies(daemon.ask("/microphone/join", {"room": "attic"}, Cookie=sign_in(daemon)))
    statuses = [
        daemon.ask("/settings/name", {"name": "x"}, Cookie=each).status
        for each in ("", wall, phone)
    ]
    assert statuses == [401, 401, 403] and daemon.ask("/settings", Cookie=wall).status == 401
    daemon.terminate()
    daemon.wait()
    attach_page(
        daemon := processes.daemon(
            "listen", config=CONFIG.replace(', password = "${SECRET}"', ""), stdin=subprocess.PIPE
        )
    )
    shown = daemon.ask("/settings").text
    assert not re.findall("<form.*", shown)
    assert "To set one" in shown and "A smoke alarm in hall alerts" in shown
    for path in ("name", "drill", "person/add"):
        assert daemon.ask(f"/settings/{path}", {"name": "x"}).status == 403
