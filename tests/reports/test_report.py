import csv
import re
import struct
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import av
import numpy as np
import pytest
import soundfile

import streamsed
from streamsed.config.schema import ClipSettings, Compute, Selection
from streamsed.detection.rulebook import resolve
from streamsed.errors import StreamsedError
from streamsed.reports import from_files, streams, summary
from streamsed.reports.clock_times import Probed, probe, start_of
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
    files, _ = streams.timed_files(sorted(night.iterdir())[:3], streams.Clock(UTC))
    rulebook = resolve(home.spec, Selection(labels=("smoke_alarm",)))

    def heard(out):
        arguments = files, home, Compute(device="cpu"), rulebook, None, 2, tmp_path / out, False
        rows = from_files.hear_files(*arguments).rows
        return [(row.started - files[0].started, row.duration_s) for row in rows]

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
