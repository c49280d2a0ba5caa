import csv
import json
import os
import shutil
from datetime import UTC

import pytest
import soundfile

from streamsed.reports.findings import Findings, Row
from streamsed.reports.folder import ReportFolder
from streamsed.reports.ids import digest, event_id
from streamsed.reports.table import csv_lines
from streamsed.store.queries import Listening
from testbed import sounds
from testbed.processes import run
from testbed.reports import ONLY_ALARMS, rows_of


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


def test_a_reports_clips_are_those_of_its_rows_and_options(night, tmp_path):
    def clips(*options):
        run("report", night, "--out", out, *ONLY_ALARMS, *options)
        stored = {f"clips/{clip.name}" for clip in out.glob("clips/*")}
        assert stored == {row["clip"] for row in rows_of(out)} - {""}
        assert ("clips/r" in (out / "index.html").read_text()) == bool(stored)
        return len(stored)

    out = tmp_path / "out"
    assert [clips(), clips("--no-clips"), clips()] == [4, 0, 4]
    save_rows(out / "events.csv", (rows := rows_of(out))[1:])
    assert clips() == 3
    save_rows(out / "events.csv", rows)
    assert clips() == 4


def remade(folder, *spans_s, source="hall"):
    """As by a model that finds these barks in one recording."""
    rows = [
        Row(event_id("sum", "dog_bark", on), on, off - on, "dog_bark", source, 0.9, -9, "a.wav", on)
        for on, off in spans_s
    ]
    findings = Findings(rows, recorded=[Listening(source, 0, 600)], paths={"a.wav": b"a.wav"})
    report = ReportFolder(folder, None)
    report.apply_edits(findings, UTC, ["dog_bark", "cat_meow"], False)
    lines = csv_lines(findings.rows, UTC, (), report.edits.columns, report.edits.notes)
    report.write(findings, {"events.csv": lines}, {})
    return [
        (float(row["onset"] or -1), row["label"], row.get("note")) for row in rows_of(folder)
    ], findings


@pytest.mark.parametrize("runs_between", [0, 1])
def test_edits_find_their_events_by_overlap_and_the_rest_are_kept_and_named(tmp_path, runs_between):
    old = (10, 30), (50, 55), (58, 70), (100, 110), (200, 210), (300, 302), (303, 306)
    remade(out := tmp_path / "out", *old)
    rows = [row | {"note": f"at {row['onset']}"} for row in rows_of(out)]
    save_rows(out / "events.csv", [*rows[1:3], rows[3] | {"label": "Cat meow"}, rows[4], rows[6]])
    for _ in range(runs_between):
        remade(out, *old)
    for _ in range(2):
        found, findings = remade(out, (14, 18), (22, 31), (47, 71), (104, 109), (299, 307))
        assert found == [
            (47, "dog_bark", "at 50\nat 58"),
            (104, "cat_meow", "at 100"),
            (299, "dog_bark", "at 303"),
        ]
        (doubt,) = findings.doubts
        assert "Dog bark at 1970-01-01 00:03:20" in doubt and "note: at 200" in doubt
    assert (203, "dog_bark", "at 200") in remade(out, (203, 209))[0]


def test_an_added_row_follows_its_folders_new_name_and_takes_a_spoken_label(tmp_path):
    remade(out := tmp_path / "out", (10, 12))
    save_rows(
        out / "events.csv", [*rows_of(out), {"time": "1970-01-01 00:05", "label": "Dog bark"}]
    )
    for source in ("hall", "moved", "moved"):
        remade(out, (10, 12), source=source)
        assert [(row["label"], row["source"]) for row in rows_of(out)] == [("dog_bark", source)] * 2
