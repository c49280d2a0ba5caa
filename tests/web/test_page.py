"""The review page over plain HTTP."""

import contextlib
import re
import sqlite3
from datetime import UTC, datetime

import pytest

from streamsed.config.paths import data_folder
from streamsed.config.schema import ClipSettings, HistorySettings
from streamsed.store.reviews import Reviews
from testbed import sounds
from testbed.pages import attach_page, with_page
from testbed.processes import PATIENCE_S, free_endpoint, run, until

ALARM = sounds.scene(13, (2, sounds.pulses(3)))


def listed(answer):
    return re.findall(r'id="event-(\w+)"', answer.text)


def link(answer, name):
    return re.search(f'id="{name}"[^>]*href="([^"]+)"', answer.text)[1].replace("&amp;", "&")


def test_nothing_is_stored_until_clips_are_switched_on_and_that_lasts(processes):
    daemon = with_page(processes)
    event = daemon.hear(ALARM)
    assert "Clips are off" in daemon.ask("/").text and listed(daemon.ask("/")) == [event]
    for path in ("/missed", "/record_ordinary"):
        assert "Clips are off" in daemon.ask(path, {"source": "hall"}).text
    assert daemon.ask(f"/events/{event}/review", {"verdict": "wrong"}).status == 303
    assert not list(data_folder().rglob("*.wav"))
    daemon.ask("/switch_clips", {"clips": "on"})
    daemon.communicate()
    daemon = with_page(processes)
    event = daemon.hear(ALARM)
    part = daemon.ask(f"/events/{event}/audio.wav", Range="bytes=0-3")
    assert (part.status, part.body) == (206, b"RIFF")
    daemon.ask("/record_ordinary", {"source": "hall"})
    (ordinary,) = Reviews(ClipSettings().path).folder.glob("*.wav")
    daemon.hear(ALARM)
    until(lambda: ordinary.stat().st_size > 12 * 32_000)
    daemon.ask("/switch_clips", {"clips": "off"})
    size = ordinary.stat().st_size
    assert daemon.ask(f"/events/{daemon.hear(ALARM)}/audio.wav").status == 404
    assert ordinary.stat().st_size < size + 32_000


def test_a_reviewed_clip_is_never_pruned_and_can_be_deleted(processes):
    daemon = with_page(processes, config="clips = {enabled = true, max_mb = 0.45}")
    reviewed = daemon.hear(ALARM)
    daemon.ask(f"/events/{reviewed}/review", {"verdict": "other", "new_label": " Dog Bark "})
    (review,) = Reviews(ClipSettings().path).all()
    assert (review.heard, review.label) == ("smoke_alarm", "dog_bark")
    assert (review.start_s, review.end_s) == pytest.approx((2, 5), abs=0.6)
    plain, *_ = (daemon.hear(ALARM) for _ in range(3))
    until(lambda: daemon.ask(f"/events/{plain}/audio.wav").status == 404)
    assert daemon.ask(f"/events/{reviewed}/spectrogram.png").body.startswith(b"\x89PNG")
    daemon.ask(f"/events/{reviewed}/delete", {})
    assert not list(data_folder().rglob(f"*{reviewed}*"))


def test_foreign_requests_are_refused_and_names_stay_text(processes):
    daemon = with_page(processes, config="clips.enabled = true")
    event = daemon.hear(ALARM)
    review = f"/events/{event}/review", {"verdict": "wrong"}
    for host in ("evil.example", "127.0.0.1.evil.example", "["):
        assert daemon.ask("/", Host=host).status == 400
    for host in ("localhost:1", "192.0.2.1:8556", "[::1]"):  # as a container's host has it
        assert daemon.ask("/", Host=host).status == 200
    for foreign in (
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert daemon.ask(*review, **foreign).status == 403
    link = {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}
    assert daemon.ask(f"/events/{event}", **link).status == 200
    assert daemon.ask(*review, **link).status == 403
    assert (
        daemon.ask(f"/events/{event}/audio.wav", **link | {"Sec_Fetch_Dest": "audio"}).status == 403
    )
    assert not Reviews(ClipSettings().path).all()
    for path in ("/static/../pages.py", "/static/%2e%2e/pages.py", "/events/..%2f..%2fx/audio.wav"):
        assert daemon.ask(path).status == 404
    for target in ("//evil.example", "/\\evil.example", "http://evil.example"):
        assert daemon.ask(review[0], review[1] | {"next": target}).headers["Location"] == "/"
    assert daemon.ask(review[0], {"verdict": "x" * 10_000}).status == 413
    with contextlib.closing(sqlite3.connect(HistorySettings().file)) as connection, connection:
        row = "0" * 16, "r", "/../<i>", "<i>", 1.0, 1.0, 0.5, "ended"
        connection.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", row)
    daemon.ask(review[0], {"verdict": "other", "new_label": "<i>"})
    for answer in (daemon.ask("/reviews"), daemon.ask("/"), daemon.ask("/?label=%22%3E%3Ci%3E")):
        assert "&lt;i&gt;" in answer.text and "<i>" not in answer.text
    assert daemon.ask("/?from=soon").status == 400
    assert "Traceback" not in daemon.log()


@pytest.mark.parametrize(
    ("flag", "config", "message"),
    [
        ("0.0.0.0:0", "", "needs a password"),
        ("0", 'web.url = "https://home.example"', "needs a password"),
        ("99999", "", "PORT or HOST:PORT"),
    ],
)
def test_a_wrong_address_is_refused(tmp_path, flag, config, message):
    (tmp_path / "c.toml").write_text(config)
    arguments = "--web", flag, "--config", tmp_path / "c.toml", "--bind", free_endpoint()
    assert message in run("listen", "-", *arguments, code=2).stderr


def test_a_password_guards_everything_slows_guessing_and_outlasts_a_restart(processes):
    config = 'web.password = "hünter2"'
    daemon = with_page(processes, config=config)
    bookmark = "/?label=knock&from=2026-03-01T22%3A00"
    login = daemon.ask(bookmark, Accept="text/html").headers["Location"]
    assert daemon.ask(login, {"password": "hünter2"}).headers["Location"] == bookmark
    assert daemon.ask("/learn", {}).status == daemon.ask("/events/0/audio.wav").status == 401
    cookie = daemon.ask("/login", {"password": "hünter2"}).headers["Set-Cookie"].split(";")[0]
    guesses = [daemon.ask("/login", {"password": number}).status for number in range(50)]
    assert guesses[:3] == [401] * 3 and guesses.count(429) > 40
    assert daemon.ask("/", Cookie=cookie).status == 200
    daemon.communicate()
    assert "hünter2" not in daemon.log()
    port = daemon.url.rpartition(":")[2]
    for password, status in (("hünter2", 200), ("changed", 401)):
        daemon = with_page(processes, "--web", port, config=f'web.password = "{password}"')
        assert daemon.ask("/", Cookie=cookie).status == status
        daemon.communicate()


def test_a_long_history_is_paged_and_filtered_without_a_gap(processes):
    daemon = with_page(processes, config='timezone = "UTC"')
    rows = [
        (f"{n:016x}", "r", "hall", "knock" if n % 1250 else "siren", 4e9 + n // 5000 * 86_400)
        for n in range(100_000)
    ]
    with contextlib.closing(sqlite3.connect(HistorySettings().file)) as connection, connection:
        connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, 1, 1, 'ended', 0)", rows)
    first = daemon.ask("/?label=siren")
    second = daemon.ask(link(first, "older"))
    assert listed(first) + listed(second) == [row[0] for row in rows[::1250]][::-1]
    assert "51 to 80 of 80 events" in second.text and 'id="older"' not in second.text
    assert listed(daemon.ask(link(second, "newer"))) == listed(first)
    day = daemon.ask("/?from=2096-10-03T07:00&to=2096-10-03T07:10")
    assert listed(day)[0] == rows[9999][0] and "of 5000 events" in day.text
    assert not listed(daemon.ask("/?source=yard"))


def test_an_alert_links_to_where_it_is_stopped_or_snoozed(processes, receiver):
    config = f'web.url = "http://localhost:9"\n[alerts.hub]\nwebhook = "{receiver.url}"\n'
    daemon = with_page(processes, "--labels", "smoke_alarm", config=config + "repeat_s = 0.5")

    def go_on():
        daemon.feed(sounds.pcm(sounds.endless_alarm(2)))
        return daemon.watcher.next(type="status")

    until(lambda: go_on() and len(receiver.taken) > 1)
    path = receiver.taken[0]["link"].removeprefix("http://localhost:9")
    assert "Acknowledge" in daemon.ask(path).text
    daemon.ask(f"{path}/acknowledge", {})
    go_on(), go_on()
    count = len(receiver.requests)
    assert go_on() and go_on()["active"] and len(receiver.requests) == count
    question = daemon.ask(f"{path}/snooze", {}).headers["Location"]
    assert "even if it is real" in daemon.ask(question).text and not go_on()["snoozed"]
    daemon.ask(f"{path}/snooze", {"confirmed": "yes"})
    status = go_on()
    assert status["snoozed"] == {"smoke_alarm": pytest.approx(900, abs=60)}
    assert status["active"] and not status["paused"] and len(receiver.requests) == count
    daemon.ask("/wake", {"source": "hall", "label": "smoke_alarm"})
    until(lambda: go_on() and len(receiver.requests) > count)


def test_an_incidents_key_acknowledges_it_without_a_login_and_does_nothing_else(
    processes, receiver
):
    config = f'web.password = "x"\nalerts.hub = {{webhook = "{receiver.url}", send = "incidents"}}'
    daemon = with_page(processes, config=config)
    published = processes.watch(daemon.endpoint, ["incident/smoke_alarm/", "status/"])
    published.wait(type="status")
    daemon.feed(sounds.pcm(ALARM))
    until(lambda: len(receiver.taken) == 2)
    path = receiver.taken[0]["acknowledge"].removeprefix(daemon.url)
    assert "Smoke alarm in hall" in daemon.ask(path).text  # as a messenger's preview does
    assert daemon.ask(path[:-1] + "x", {}).status == 404 and len(receiver.taken) == 2
    for _ in range(2):
        answer = daemon.ask(path, {}, Origin="https://ntfy.example")
        assert answer.status == 200 and "Set-Cookie" not in answer.headers
    assert published.wait(state="acknowledged")["acknowledged_by"] == "hub"
    assert daemon.ask(f"{path}/../../").status == 404 and daemon.ask("/").status == 401
    daemon.communicate()
    assert [body["state"] for body in receiver.taken] == ["sounding", "ended", "acknowledged"]
    assert path.rpartition("/")[2] not in str(published.messages)


def test_a_replay_stays_for_its_page_and_leaves_nothing(
    processes, alarm_wav, tmp_path, monkeypatch
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    daemon = processes.daemon("replay", alarm_wav, "--speed", "0", "--web", "0")
    attach_page(daemon)
    daemon.watcher.wait(type="status", state="ended")
    (event,) = listed(daemon.ask("/"))
    daemon.ask(f"/events/{event}/review", {"verdict": "right"})
    assert listed(daemon.ask("/reviews")) == [event] and list(scratch.rglob("*.wav"))
    daemon.terminate()
    assert daemon.wait(PATIENCE_S) == 0
    assert not list(scratch.rglob("*.wav")) and not data_folder().exists()


def test_a_label_outside_its_hours_is_shown_as_paused(processes):
    hour = (datetime.now(UTC).hour + 6) % 23
    config = f'timezone = "UTC"\nrules.knock.hours = ["{hour:02}:00-{hour + 1:02}:00"]'
    assert "Paused, outside its hours: knock." in with_page(processes, config=config).ask("/").text


def test_ordinary_sound_is_recorded_once_shown_stopped_and_deleted_with_the_rest(processes):
    daemon = with_page(processes, config="clips.enabled = true")
    daemon.hear(ALARM)
    for _ in range(2):
        daemon.ask("/record_ordinary", {"source": "hall"})
    assert "Recording ordinary sound" in daemon.ask("/").text
    daemon.feed(sounds.pcm(sounds.hiss(9)))
    until(lambda: re.search(r"· (8\.[6-9]|9\.\d) s", daemon.ask("/reviews").text))
    daemon.ask("/stop_ordinary", {"source": "hall"})
    assert "Recording ordinary sound" not in daemon.ask("/").text
    daemon.communicate()
    daemon = with_page(processes, config="")
    assert "2 clips are kept" in daemon.ask("/").text
    daemon.ask("/delete_all", {})
    assert not list(data_folder().rglob("*.wav")) and "kept, in" not in daemon.ask("/").text
    assert "Switch clips on" in daemon.ask("/learn", {}).text


def test_a_review_of_a_sounding_event_gets_all_of_it(processes):
    daemon = with_page(processes, config="clips.enabled = true")
    daemon.feed(sounds.pcm(sounds.scene(5, (2, sounds.pulses(3)))))
    event = daemon.watcher.wait(type="onset", label="smoke_alarm")["id"]
    until(lambda: daemon.ask(f"/events/{event}/audio.wav").status == 200)
    daemon.ask(f"/events/{event}/review", {"verdict": "harmless"})
    daemon.feed(sounds.pcm(sounds.scene(14, (0, sounds.pulses(6)))))
    reviews = Reviews(ClipSettings().path)
    until(lambda: reviews.get(event).duration_s > 8)
    assert reviews.audio(event).stat().st_size > 10 * 32_000
    assert reviews.get(event).verdict == "harmless"


def test_what_raised_an_event_is_not_marked_as_missed(processes):
    daemon = with_page(processes, config="clips.enabled = true")
    daemon.feed(
        sounds.pcm(sounds.scene(9, (2, sounds.hiss(1, 0.1)), (6, sounds.pulses(1, 700, 2))))
    )
    daemon.watcher.wait(type="onset", label="doorbell")
    until(lambda: daemon.watcher.next(type="status")["position"] > 8.5)
    daemon.ask("/missed", {"source": "hall"})
    assert Reviews(ClipSettings().path).all()[0].start_s == pytest.approx(2, abs=0.3)
