import contextlib
import csv
import hashlib
import json
import os
import re
import shutil
import struct
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import av
import numpy as np
import pytest
import soundfile

import streamsed
from streamsed.config.schema import ClipSettings, Compute, HistorySettings, Selection
from streamsed.detection.rulebook import resolve
from streamsed.errors import StreamsedError
from streamsed.reports import from_files, streams, summary
from streamsed.reports.clock_times import Probed, probe, start_of
from streamsed.reports.findings import Findings, Row
from streamsed.reports.ids import digest
from streamsed.store import database
from streamsed.store.queries import Listening
from streamsed.store.reviews import Review, Reviews
from testbed import sounds
from testbed.pages import launch_browser
from testbed.processes import run

LONDON = ZoneInfo("Europe/London")
ONLY_ALARMS = "--labels", "smoke_alarm", "--timezone", "Europe/London"


def began(path, probed=None, order=None):
    start = start_of(path, probed or probe(path), LONDON, order)
    return f"{datetime.fromtimestamp(start.unix_s, UTC):%Y-%m-%d %H:%M:%S}", start.origin


def rows_of(folder):
    with (folder / "events.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("name", "order", "expected"),
    [
        ("REC_20260302_235950", None, "2026-03-02 23:59:50"),
        ("20260702120000", None, "2026-07-02 11:00:00"),
        ("0007_2026-07-02T12-00-00Z", None, "2026-07-02 12:00:00"),
        ("Memo 2026-03-02 at 9.05.01\u202fPM", None, "2026-03-02 21:05:01"),
        ("25.03.2026 14h30", None, "2026-03-25 14:30:00"),
        ("02-03-2026_14-30-00", "mdy", "2026-02-03 14:30:00"),
        ("260302_143000", "ymd", "2026-03-02 14:30:00"),
        ("20220301T020000+1000_REC", None, "2022-02-28 16:00:00"),
        ("20220301T020000-0330", None, "2022-03-01 05:30:00"),
        ("2022-03-01 02.00.00 UTC-5", None, "2022-03-01 07:00:00"),
        ("S20220303T091100.000000+1000_E20220303T091114.000000+1000", None, "2022-03-02 23:11:00"),
        ("20220303_091100-20220303_091101", None, "2022-03-03 09:11:00"),
        ("20220303_091100-0001", None, "2022-03-03 09:11:00"),
        ("220728_0744", "ymd", "2022-07-28 06:44:00"),
        ("SM4_20220729$143444", None, "2022-07-29 13:34:44"),
        ("20220303_091100-0500", None, "could mean"),
        ("20220303_091100_20220304_120000", None, "could mean"),
        ("02-03-2026_14-30-00", None, "could mean .* --date-order"),
        ("260302_143000", None, "could mean"),
        ("20261025_013000", None, "the clocks changed"),
        ("2026-03-02", None, "give --start"),
        ("19700101_000000", None, "give --start"),
    ],
)
def test_a_time_in_a_name_is_read_or_refused_and_never_guessed(tmp_path, name, order, expected):
    arguments = tmp_path / f"{name}.wav", Probed({}, 1), order
    if expected[0].isdigit():
        assert began(*arguments) == (expected, "name")
    else:
        with pytest.raises(StreamsedError, match=expected):
            began(*arguments)


def test_a_recorders_own_metadata_wins(tmp_path):
    with soundfile.SoundFile(moth := tmp_path / "20200101_000000.wav", "w", 16_000, 1) as file:
        file.comment = "Recorded at 23:59:50 02/03/2026 (UTC-3:30) by AudioMoth 24 at medium gain"
        file.write(sounds.hiss(1))
    assert began(moth) == ("2026-03-03 03:29:50", "AudioMoth metadata")

    soundfile.write(bwf := tmp_path / "bwf.wav", sounds.hiss(1), 16_000)
    chunk = (
        b"bext" + struct.pack("<I", 602) + (bytes(320) + b"2026:07:0212.00.05").ljust(602, b"\0")
    )
    body = b"WAVE" + chunk + bwf.read_bytes()[12:]
    bwf.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert began(bwf) == ("2026-07-02 11:00:05", "BWF metadata")

    for tags, expected in (({}, "12:00:10"), ({"com.android.version": "15"}, "12:00:08")):
        options = {"movflags": "use_metadata_tags"} if tags else {}
        with av.open(str(phone := tmp_path / "memo.m4a"), "w", options=options) as output:
            output.metadata.update(tags, creation_time="2026-07-02T12:00:10.500Z")
            stream = output.add_stream("aac", rate=16_000, layout="mono")
            output.mux([*stream.encode(sounds.audio_frame(sounds.hiss(1.9))), *stream.encode(None)])
        assert began(phone)[0] == f"2026-07-02 {expected}"


@pytest.fixture
def night(tmp_path):
    """Three files in a row across midnight, with an alarm over each join, and one much later."""
    (folder := tmp_path / "=hall <i>").mkdir()
    samples = sounds.scene(
        120, (10, sounds.pulses(3)), (38, sounds.pulses(4)), (70, sounds.pulses(45))
    )
    names = "20260302_235930", "20260303_000010", "20260303_000050"
    for name, part in zip(names, np.split(samples, 3), strict=True):
        soundfile.write(folder / f"REC_{name}.wav", part, 16_000)
    soundfile.write(folder / "REC_20260306_120000.wav", sounds.alarm_scene(), 16_000)
    return folder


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


def test_recorded_hours_follow_the_wall_clock_and_count_once():
    start = datetime(2026, 10, 25, 0, 30, tzinfo=LONDON).timestamp()
    spans = [Listening("a", start, start + 3 * 3600), Listening("a", start, start + 60)]
    (day,) = summary.days([], spans, LONDON)
    assert [hour.recorded_s for hour in day.hours[:4]] == [1800, 7200, 1800, 0]


def with_chunk(path, name, content):
    body = path.read_bytes()[8:] + name + struct.pack("<I", len(content)) + content
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
def test_guano_is_read_with_its_own_offset_or_the_file_is_left_out(tmp_path, subtype):
    for stamp, expected in (
        ("2026-04-10 21:30:00+00:00", "2026-04-10 21:30:00"),
        ("2026-04-10T21:30:00-03:30", "2026-04-11 01:00:00"),
        ("2026-04-10T21:30:00", "2026-04-10 20:30:00"),
        ("last night", None),
    ):
        soundfile.write(path := tmp_path / "20260410_213000.wav", sounds.hiss(1), 16_000, subtype)
        with_chunk(path, b"guan", f"GUANO|Version: 1.0\nTimestamp: {stamp}\n".encode().ljust(80))
        if expected:
            assert began(path) == (expected, "GUANO metadata")
        else:
            with pytest.raises(StreamsedError, match="GUANO metadata cannot be read"):
                began(path)


@pytest.mark.parametrize("lead", [0, 12, 81_800])  # the last puts a marker across two blocks
def test_a_triggered_audiomoth_file_gets_its_quiet_stretches_back(tmp_path, lead):
    alarm = (sounds.scene(12, (2, sounds.pulses(3))) * 32_767).astype(np.int16)
    marker = np.pad(np.int16([1 if 3750 >> bit & 1 else -1 for bit in range(32)]), (0, 224))
    samples = np.concatenate([alarm[:1].repeat(lead), marker, alarm, marker, marker, alarm])
    soundfile.write(path := tmp_path / "20260301_220000T.WAV", samples, 16_000)
    onsets = [
        event.onset - lead / 16_000 for event in streamsed.detect(path, labels=["smoke_alarm"])
    ]
    assert onsets == pytest.approx([62, 194], abs=0.4)
    assert probe(path).duration_s == pytest.approx(204 + lead / 16_000)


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


def save_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0]], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def test_the_users_work_outlasts_a_renamed_folder_and_every_later_run(night, tmp_path):
    out = tmp_path / "out"
    run("report", night, "--out", out, *ONLY_ALARMS)
    first = rows_of(out)
    note = {"My note": 'woke us, "again"\n=twice'}
    added = {"time": "2026-03-04 23:10:00", "duration_s": "40", "My note": "heard it myself"}
    save_rows(out / "events.csv", [first[0] | note, first[2] | {"label": "toy"}, first[3], added])
    shutil.copy(out / "events.csv", kept := tmp_path / "kept.csv")
    moved = night.rename(tmp_path / "moved")
    for arguments in ([], [], ["--keep", kept], ["--sensitivity", "high"]):
        assert (
            "4, and 1 left out"
            in run("report", moved, "--out", out, *ONLY_ALARMS, *arguments).stdout
        )
        assert [(row["label"], row["origin"], row["My note"]) for row in rows_of(out)] == [
            ("smoke_alarm", "detected", 'woke us, "again"\n\'=twice'),
            ("toy", "renamed by the user", ""),
            ("smoke_alarm", "added by the user", "heard it myself"),
            ("smoke_alarm", "detected", ""),
        ]
    before = {path: path.read_bytes() for path in out.glob("[!.]*.*")}
    save_rows(kept, [first[0] | {"id": "r0123456789t5"}])
    assert (
        "no row of"
        in run(
            "report",
            moved,
            "--out",
            out,
            *ONLY_ALARMS,
            "--sensitivity",
            "high",
            "--keep",
            kept,
            code=2,
        ).stderr
    )
    assert before == {path: path.read_bytes() for path in out.glob("[!.]*.*")}
    run("report", moved, "--out", out, *ONLY_ALARMS, "--sensitivity", "high", "--all-rows")
    assert [bool(row["clip"]) for row in rows_of(out)] == [True, True, True, False, True]
    save_rows(out / "events.csv", [*rows_of(out), {"time": "Tuesday"}])
    assert (
        "line 8: a row that you add needs a time"
        in run("report", moved, "--out", out, *ONLY_ALARMS, code=1).stderr
    )


def test_rows_that_were_struck_out_under_version_1_stay_out(night, tmp_path):
    run("report", night, "--out", tmp_path / "new", *ONLY_ALARMS)
    rows = rows_of(tmp_path / "new")
    path = os.fsencode((tmp_path / rows[0]["file"].removeprefix("'")).resolve())
    old_id = "e" + digest(path, "smoke_alarm", round(float(rows[0]["onset"]) + 0.16, 3))
    (out := tmp_path / "old").mkdir()
    (out / ".report.json").write_text(json.dumps({"version": 1, "listed": [], "wrong": [old_id]}))
    run("report", night, "--out", out, *ONLY_ALARMS)
    assert rows_of(out) == rows[1:]


def test_a_near_miss_has_a_clip_and_can_be_accepted(night, tmp_path):
    soundfile.write(
        night / "REC_20260308_120000.wav", sounds.scene(9, (2, sounds.pulses(1, 700, 2))), 16_000
    )
    (config := tmp_path / "c.toml").write_text("rules.doorbell.min_duration_s = 5")
    command = (
        "report",
        night,
        "--out",
        (out := tmp_path / "out"),
        "--labels",
        "doorbell",
        "--config",
        config,
    )
    assert "Events: 0" in run(*command).stdout
    assert "No event was detected" in (out / "index.html").read_text()
    (_, line) = (out / "near_misses.csv").read_text().splitlines()
    (out / "events.csv").write_text((out / "events.csv").read_text() + line)
    for _ in range(2):
        run(*command)
        (row,) = rows_of(out)
        assert row["origin"] == "accepted by the user" and (out / row["clip"]).exists()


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
