import csv
import json
import os
import shutil

import soundfile

from streamsed.reports.ids import digest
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
