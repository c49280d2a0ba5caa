import contextlib
import hashlib
import re
import shutil
from datetime import UTC, datetime

import pytest
import soundfile

import streamsed
from streamsed.config.schema import ClipSettings, Compute, HistorySettings, Selection
from streamsed.detection.rulebook import resolve
from streamsed.reports import from_files, streams, summary
from streamsed.reports.findings import Findings, Row
from streamsed.store import database
from streamsed.store.queries import Listening
from streamsed.store.reviews import Review, Reviews
from testbed import sounds
from testbed.pages import launch_browser
from testbed.processes import run
from testbed.reports import LONDON, ONLY_ALARMS, rows_of


def test_files_that_follow_one_another_are_one_stream_however_the_work_is_cut(
    night, home, tmp_path, monkeypatch
):
    named = {path: path.name for path in sorted(night.iterdir())[:3]}
    files, _ = streams.timed_files(named, streams.Clock(UTC))
    rulebook = resolve(home.spec, Selection(labels=("smoke_alarm",)))

    def heard(out):
        arguments = files, home, Compute(device="cpu"), rulebook, None, 2, tmp_path / out, False
        from_files.hear_files(*arguments, findings := Findings())
        return [(row.started - files[0].started, row.duration_s) for row in findings.rows]

    whole = heard("whole")
    assert whole == [pytest.approx(times, abs=0.7) for times in ((10, 3), (38, 4), (70, 45))]
    monkeypatch.setattr(streams, "_JOB_S", 1)
    assert heard("cut") == [pytest.approx(times, abs=0.2) for times in whole]
    sorted((tmp_path / "cut/.progress").iterdir())[0].unlink()
    read, read_blocks = [], from_files.read_blocks
    monkeypatch.setattr(from_files, "read_blocks", lambda *a: read.append(a) or read_blocks(*a))
    assert heard("cut") == [pytest.approx(times, abs=0.2) for times in whole] and 0 < len(read) <= 2


def test_a_report_has_clock_times_and_clips_and_leaves_out_deleted_rows(night, tmp_path):
    soundfile.write(night / "undated.wav", sounds.hiss(1), 16_000)
    command = "report", night, "--out", (out := tmp_path / "report"), *ONLY_ALARMS
    assert "undated.wav: neither its metadata" in run(*command, code=1).stderr
    rows = rows_of(out)
    minutes = ["03-02T23:59", "03-03T00:00", "03-03T00:00", "03-06T12:00"]
    assert [row["time"][5:16] for row in rows] == minutes and rows[0]["source"] == "'=hall <i>"
    assert float(rows[2]["onset"]) == pytest.approx(30, abs=0.4) and "000010" in rows[2]["file"]
    assert streamsed.detect(out / rows[1]["clip"])[0].offset == pytest.approx(5, abs=0.7)
    page = (out / "index.html").read_text()
    assert "<i>" not in page and "Events: 4. Episodes: 2." in page and "Left out: neither" in page
    assert re.search(r"Smoke alarm<td class=\"n\">4 .*?>3 ", page)

    lines = (out / "events.csv").read_text().replace(",", ";").splitlines()
    (out / "events.csv").write_text("\r\n".join(lines[:2] + lines[3:]))
    (night / "undated.wav").unlink()
    for _ in range(2):
        assert "3, and 1 left out" in run(*command, "--clock-offset", "-1h").stdout
    assert [row["time"][5:16] for row in rows_of(out)] == [
        "03-02T22:59",
        "03-02T23:00",
        "03-06T11:00",
    ]
    assert not (out / rows[1]["clip"]).exists()
    assert "other things" in run("report", night, "--out", out / "clips", code=2).stderr


def test_the_page_plays_clips_from_disk_and_saves_the_rows_that_are_right(night, tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    run("report", night, "--out", tmp_path / "first", *ONLY_ALARMS, "--start", "2026-07-01 10:00")
    with api.sync_playwright() as playwright:
        page = launch_browser(playwright).new_page()
        page.goto((tmp_path / "first/index.html").as_uri())
        page.get_by_role("link", name="Play").first.click()
        page.wait_for_function("document.querySelector('audio').currentTime > 0")
        page.get_by_label("Wrong").last.check()
        page.set_viewport_size({"width": 360, "height": 700})
        page.reload()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        with page.expect_download() as download:
            page.get_by_role("button", name="save the rest").click()
        download.value.save_as(tmp_path / "kept.csv")
    run(
        "report", night, "--out", tmp_path / "second", *ONLY_ALARMS, "--keep", tmp_path / "kept.csv"
    )
    first, second = rows_of(tmp_path / "first"), rows_of(tmp_path / "second")
    assert [row["id"] for row in second] == [row["id"] for row in first[:3]]
    assert re.fullmatch(r"2026-07-01T10:02:0[12]\.\d+\+01:00", first[3]["time"])


def test_the_history_is_reported_without_what_was_reviewed_as_wrong(processes, tmp_path):
    daemon = processes.piped_daemon("--labels", "smoke_alarm", config="clips.enabled = true")
    daemon.communicate(sounds.pcm(sounds.scene(30, (2, sounds.pulses(3)), (18, sounds.pulses(3)))))
    daemon.watcher.wait(type="status", state="ended")
    wrong, right = (onset["id"] for onset in daemon.watcher.all(type="onset"))
    review = Review(id=wrong, source="hall", started=0, duration_s=1, verdict="wrong")
    Reviews(ClipSettings().path).put(review)
    assert "1 left out" in run("report", "--since", "1h", "--out", tmp_path / "out").stdout
    (row,) = rows_of(tmp_path / "out")
    assert row["id"] == f"e{right}" and streamsed.detect(tmp_path / "out" / row["clip"])
    for clip in ClipSettings().path.glob("*.wav"):
        clip.unlink()
    run("report", "--since", "1h", "--out", tmp_path / "out")
    assert not rows_of(tmp_path / "out")[0]["clip"] and not any((tmp_path / "out/clips").iterdir())


def test_a_renamed_event_counts_once_by_its_typed_name_on_the_night_the_clocks_change(tmp_path):
    start = datetime(2026, 10, 25, tzinfo=UTC).timestamp()
    events = [("a", "doorbell", 60), ("b", "beep", 61), ("c", "knock", 4000)]
    with contextlib.closing(database.open_for_writing(HistorySettings().file)) as history, history:
        history.executemany(
            "INSERT INTO events VALUES (?, 'r', 'hall', ?, ?, 3, 0.9, 'ended', -9)",
            [(key * 16, label, start + at_s) for key, label, at_s in events],
        )
        span = start, start + 7200, '["doorbell", "beep", "knock"]'
        history.execute("INSERT INTO listening VALUES ('hall', ?, ?, ?)", span)
    named = {"verdict": "other", "label": "lg_washer_and_dryer", "title": "LG Washer & Dryer"}
    for key in "ab":
        review = Review(id=key * 16, source="hall", started=0, duration_s=3, **named)
        Reviews(ClipSettings().path).put(review)
    run("report", "--since", "2026-01-01", "--out", tmp_path / "out", "--timezone", "Europe/London")
    assert [(row["origin"], row["score"]) for row in rows_of(tmp_path / "out")] == [
        ("renamed by the user", ""),
        ("detected", "0.9"),
    ]
    text = (tmp_path / "out/index.html").read_text()
    assert "LG Washer &amp; Dryer" in text and "All times are in BST and GMT" in text
    assert "01:01:00 BST" in text and "01:06:40 GMT" in text
    assert 'Sun 2026-10-25<td class="n">2.0 h' in text


def test_recorded_hours_follow_the_wall_clock_and_count_once():
    start = datetime(2026, 10, 25, 0, 30, tzinfo=LONDON).timestamp()
    spans = [Listening("a", start, start + 3 * 3600), Listening("a", start, start + 60)]
    (day,) = summary.days([], spans, LONDON)
    assert [hour.recorded_s for hour in day.hours[:4]] == [1800, 7200, 1800, 0]


def test_an_events_time_is_shared_out_over_its_hours_and_days():
    def row(*clock, duration_s):
        started = datetime(2026, 3, 2, *clock, tzinfo=LONDON).timestamp()
        return Row("e", started, duration_s, "dog_bark", "yard", 1, None)

    rows = [row(21, 59, 30, duration_s=150), row(23, 59, duration_s=180)]
    assert summary.totals_within(rows, ["22:00-07:00"], LONDON) == {
        "dog_bark": summary.Total(2, 300)
    }
    assert list(summary.totals_by_day(rows, LONDON).values()) == [
        summary.Total(2, 210),
        summary.Total(1, 120),
    ]
    first, second = summary.days(rows, [], LONDON)
    assert [hour[:2] for hour in first.hours[21:] + second.hours[:1]] == [
        (1, 30),
        (1, 120),
        (1, 60),
        (1, 120),
    ]


def test_a_copy_counts_once_and_the_report_says_so_without_a_full_path(night, tmp_path):
    last = night / "REC_20260306_120000.wav"
    shutil.copy(last, night / f"{last.stem} (1).wav")
    soundfile.write(last.with_suffix(".flac"), *soundfile.read(last))
    heading = "--title", "Barking <b>", "--place", "3 High Street"
    run("report", night, "--out", (out := tmp_path / "out"), *ONLY_ALARMS, *heading)
    page = (out / "index.html").read_text()
    assert len(rows_of(out)) == 4 and "is a copy of" in page and "counted once" in page
    assert (
        "Barking &lt;b&gt;" in page and "3 High Street" in page and "nothing was heard" not in page
    )
    assert hashlib.sha256(last.read_bytes()).hexdigest() in page
    assert str(tmp_path) not in page + (out / "events.csv").read_text()


def test_a_long_history_opens_in_parts_and_paused_time_is_not_listened_to(tmp_path):
    api, start = (
        pytest.importorskip("playwright.sync_api"),
        datetime(2026, 3, 2, tzinfo=UTC).timestamp(),
    )
    events = [(f"{n:016x}", start + 10 * n) for n in range(3000)]
    spans = [(start, start + 36_000, '["dog_bark"]'), (start + 36_000, start + 72_000, '["knock"]')]
    with contextlib.closing(database.open_for_writing(HistorySettings().file)) as history, history:
        history.executemany(
            "INSERT INTO events VALUES (?, 'r', 'yard', 'dog_bark', ?, 2, 1, 'ended', -9)", events
        )
        history.executemany("INSERT INTO listening VALUES ('yard', ?, ?, ?)", spans)
    (config := tmp_path / "c.toml").write_text('timezone = "-05:00"')
    assert (
        "2026-03-01,yard,dog_bark,1800,"
        in run("history", "--by", "day", "--format", "csv", "--config", config).stdout
    )
    command = (
        "report",
        "--since",
        "2026-01-01",
        "--out",
        (out := tmp_path / "out"),
        "--config",
        config,
    )
    run(*command)
    assert "10.0 h" in (text := (out / "index.html").read_text()) and len(text) < 50_000
    with api.sync_playwright() as playwright:
        page = launch_browser(playwright).new_page()
        page.goto((out / "index.html").as_uri())
        page.locator("summary").last.click()
        page.get_by_label("Wrong").last.check()
        with page.expect_download() as download:
            page.get_by_role("button", name="save the rest").click()
        download.value.save_as(tmp_path / "kept.csv")
    assert "2999, and 1 left out" in run(*command, "--keep", tmp_path / "kept.csv").stdout
