import contextlib
import csv
import os
import resource
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile

from streamsed.audio.files import read_file
from streamsed.config.schema import ClipSettings, HistorySettings
from streamsed.errors import StreamsedError
from streamsed.messages import iso_time, unix_time
from streamsed.plumbing.escaping import inert_cell
from streamsed.plumbing.output import Audio
from streamsed.store import database
from streamsed.store.clips import Clips
from streamsed.store.history import History
from streamsed.store.identity import Identity, living_daemons
from streamsed.store.journal import Journal
from streamsed.store.queries import read_history
from testbed import sounds
from testbed.daemons import offset, onset, status
from testbed.processes import PATIENCE_S, json_lines, run, until

RELEASED_HISTORY = Path(__file__).parents[1] / "released/be69681/history.sqlite"


LIVING = []  # an identity lasts only while it is held


def history_of(run, settings):
    LIVING.append(identity := Identity())
    return History(settings, Journal(run), [identity.record.id])


def stored():
    path = HistorySettings().file
    return list(read_history(path, 0, 1e12, [], [])) if path.exists() else []


def store(*offsets, keep_days=1e5):
    with contextlib.closing(history_of("run", HistorySettings(keep_days=keep_days))) as history:
        for message in offsets:
            history.send(message)


def test_after_sigkill_the_next_start_closes_its_events_but_not_a_living_daemons(processes):
    """A crash must not leave an event open for ever."""
    living = history_of("living", HistorySettings())
    living.send(onset(run="living", onset_time=iso_time(time.time() - 60)))
    living.tick()
    daemon = processes.piped_daemon()
    daemon.feed(sounds.pcm(sounds.endless_alarm(2.4)))
    until(lambda: len(stored()) == 2)
    daemon.kill()
    daemon.wait()
    assert [record.reason for record in stored()] == [None, None]
    processes.piped_daemon()
    until(lambda: [record.reason for record in stored()] == [None, "interrupted"])
    with contextlib.closing(sqlite3.connect(HistorySettings().file)) as connection:
        answers = [
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("integrity_check", "journal_mode", "user_version")
        ]
    assert answers == ["ok", "wal", 3]
    living.close()


def test_filters_summaries_and_exports():
    store(
        offset(id="1", onset_time="2026-01-02T03:04:05Z"),
        offset(id="2", onset_time="2026-01-02T03:40:00Z", offset=4.0),
        offset(
            id="3",
            onset_time="2026-01-03T10:00:00Z",
            label="Air horn, truck horn",
            source="=1+1\x1b",
        ),
    )

    def history(*arguments):
        return run("history", *arguments, env=os.environ | {"TZ": "UTC"}).stdout

    def ids(*arguments):
        return [row["id"] for row in json_lines(history("--format", "jsonl", *arguments))]

    assert ids("--since", "2026-01-02T03:30", "--until", "2026-01-03") == ["2"]
    assert ids("--labels", "air horn, truck horn") == ["3"]
    assert ids("--sources", "hall") == ["1", "2"]
    assert ids("--labels", "x') OR 1=1 --") == []
    assert json_lines(history("--by", "hour", "--format", "jsonl"))[0] == {
        "hour": "2026-01-02 03:00",
        "source": "hall",
        "label": "knock",
        "events": 2,
        "duration_s": 4,
    }
    assert list(csv.reader(history("--by", "day", "--format", "csv").splitlines()))[2][:3] == [
        "2026-01-03",
        "'=1+1\\x1b",
        "Air horn, truck horn",
    ]
    assert "\x1b" not in history()
    assert "is not a time" in run("history", "--since", "01/02/2026", code=2).stderr


def aged(*days):
    return [offset(id=str(d), onset_time=iso_time(time.time() - d * 86_400)) for d in days]


def ages():
    return [int(record.id) for record in stored()]


def test_old_events_are_dropped():
    store(*aged(1, 3))
    store(keep_days=2)
    assert ages() == [1]


@pytest.mark.parametrize(("told", "kept"), [(None, [1]), (2, [1]), (365, [200, 1])])
def test_a_daemon_that_was_not_told_keeps_what_another_was_told_to(told, kept):
    store(*aged(1, 200, 400), keep_days=told)
    store(keep_days=None)
    assert ages() == kept


def test_a_released_history_is_not_pruned_until_a_daemon_is_told():
    HistorySettings().file.parent.mkdir(parents=True)
    shutil.copy(RELEASED_HISTORY, HistorySettings().file)
    store(*aged(1, 400), keep_days=None)
    store(keep_days=None)
    assert "400" in [record.id for record in stored()]


def test_a_clock_that_is_a_year_ahead_erases_nothing(monkeypatch):
    store(*aged(1, 20, 40))
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda ahead=time.time() + 365 * 86_400: ahead)  # noqa: B008
        for _ in range(20):
            store(*aged(0), keep_days=30)
    assert ages() == [20, 1, 0]
    store(keep_days=10)
    assert ages() == [1, 0]


def test_one_start_with_a_slow_clock_does_not_stop_the_pruning(monkeypatch):
    store(*aged(1, 20, 40))
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1e6)
        store(keep_days=30)
    store(keep_days=30)
    assert ages() == [20, 1]


def test_a_daemon_that_starts_while_another_looks_for_dead_ones_is_not_taken_for_one(monkeypatch):
    def survey_and_start_another():
        monkeypatch.setattr("streamsed.store.history.living_daemons", living_daemons)
        found = living_daemons()
        late = history_of("late", HistorySettings())
        late.send(onset(run="late"))
        late.close()
        return found

    monkeypatch.setattr("streamsed.store.history.living_daemons", survey_and_start_another)
    history_of("early", HistorySettings()).close()
    assert [record.reason for record in stored()] == [None]


def test_daemons_can_create_one_history_at_once(tmp_path):
    for attempt in range(10):
        settings, start = HistorySettings(path=str(tmp_path / str(attempt))), threading.Barrier(8)

        def write(run, settings=settings, start=start):
            start.wait()
            history = history_of(run, settings)
            history.send(onset(id=run, run=run))
            history.tick()
            return history

        with ThreadPoolExecutor(8) as pool:
            histories = list(pool.map(write, "abcdefgh"))
        assert [record.reason for record in read_history(settings.file, 0, 1e12, [], [])] == [
            None
        ] * 8
        for history in histories:
            history.close()


def test_a_migration_that_fails_midway_changes_nothing(tmp_path, monkeypatch):
    path = shutil.copy(RELEASED_HISTORY, tmp_path / "db")

    def dump():
        with contextlib.closing(sqlite3.connect(path)) as connection:
            return list(connection.iterdump())

    before = dump()
    with monkeypatch.context() as patch, pytest.raises(sqlite3.Error):
        patch.setattr(database, "_MIGRATION", database._MIGRATION + "SELECT crash();")
        database.open_for_writing(path)
    assert dump() == before
    read = list(read_history(path, 0, 1e12, [], []))
    assert dump() == before and read[0].peak_dbfs is None
    database.open_for_writing(path).close()
    assert list(read_history(path, 0, 1e12, [], [])) == read and dump() != before


def test_no_events_differs_from_not_listening():
    began = time.time() // 1 - 500
    states = ["listening"] * 61 + ["offline"] * 100 + ["listening"] * 31 + ["ended"]
    states[-1:] = ["listening"] * 6 + ["offline"]  # as while a decoder has stopped
    store(
        *(
            status(state=state, seq=n, time=iso_time(began + n), position=min(n, 192))
            for n, state in enumerate(states)
        )
    )
    spans = json_lines(run("history", "--listening", "--format", "jsonl").stdout)
    assert [[unix_time(span[end]) - began for end in ("from", "to")] for span in spans] == [
        [0, 61],
        [161, 192],
    ]
    assert run("history").stdout == "no events match; hall listened for 0:01:32\n"
    assert "no source is known to have listened" in run("history", "--since", "1m").stdout


def test_an_events_peak_level_is_in_its_messages_and_the_history(processes):
    daemon = processes.piped_daemon("--labels", "smoke_alarm")
    scene = sounds.scene(14, (2, sounds.pulses(2)), (4, 4 * sounds.pulses(1)))
    daemon.communicate(sounds.pcm(scene))
    peaks = [daemon.watcher.wait(type=kind)["peak_dbfs"] for kind in ("onset", "offset")]
    assert peaks == pytest.approx([-23, -10.9], abs=0.3)
    assert [record.peak_dbfs for record in stored()] == peaks[1:]


@pytest.mark.parametrize("formula", ["=1", "+1", "-1", "@a", " =1"])
def test_a_formula_stays_text_in_a_spreadsheet(formula):
    assert inert_cell(formula) == f"'{formula}"


def test_a_misspelt_label_or_source_gets_the_nearest():
    store(offset())
    done = run("history", "--labels", "smoke_alram,doorbell", "--sources", "hal")
    assert "did you mean 'smoke_alarm'" in done.stderr and "did you mean 'hall'" in done.stderr
    assert "doorbell" not in done.stderr


@pytest.mark.parametrize(
    ("script", "message"),
    [("PRAGMA user_version = 4", "newer"), ("CREATE TABLE mine (x)", "another program")],
)
def test_a_foreign_database_is_left_alone(tmp_path, script, message):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript(script)
    before = (tmp_path / "db").read_bytes()
    with pytest.raises(StreamsedError, match=message):
        history_of("run", HistorySettings(path=str(tmp_path / "db"))).tick()
    assert (tmp_path / "db").read_bytes() == before


def test_a_full_disk_costs_history_and_clips_but_no_detection(processes):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, resource.RLIM_INFINITY))

    daemon = processes.piped_daemon(config="clips.enabled = true", preexec_fn=limit_files)
    daemon.feed(sounds.pcm(np.tile(sounds.alarm_scene(), 2)))
    until(lambda: len(daemon.watcher.all(type="offset")) == 2)
    until(lambda: "history failed" in daemon.log() and "clips failed" in daemon.log())
    assert not list(ClipSettings().path.glob("*.wav"))
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    daemon.terminate()
    assert daemon.wait(PATIENCE_S) == 0
    assert len(stored()) == 2


@pytest.mark.parametrize("enabled", [False, True])
def test_audio_is_stored_only_on_request_and_with_its_pre_roll(processes, enabled):
    daemon = processes.piped_daemon(config="clips = {enabled = true, pre_roll_s = 1.5}" * enabled)
    daemon.communicate(sounds.pcm(sounds.alarm_scene()))
    clips = list(processes.folder.rglob("*.wav"))
    assert len(clips) == enabled
    if enabled:
        samples, rate = soundfile.read(clips[0])
        first_s = daemon.watcher.wait(type="onset")["onset"] - 1.5
        assert first_s + np.argmax(np.abs(samples) > 0.05) / rate == pytest.approx(2, abs=0.01)


def test_a_clip_is_on_disk_while_its_event_lasts(processes):
    daemon = processes.piped_daemon("--labels", "smoke_alarm", config="clips.enabled = true")
    daemon.feed(sounds.pcm(sounds.endless_alarm(16)))
    (clip,) = until(lambda: list(processes.folder.rglob("*.wav")))
    until(lambda: clip.stat().st_size > 16 * 32_000)
    daemon.kill()
    np.testing.assert_allclose(read_file(clip), sounds.endless_alarm(16), atol=1e-4)


def save_clips(folder, numbers, max_mb):
    """Of 64 kB each. Returns the numbers of all that are left."""
    clips = Clips(ClipSettings(True, str(folder), pre_roll_s=0, max_length_s=2, max_mb=max_mb))
    for number in numbers:
        clips.send(Audio("hall", number * 160_000, sounds.hiss(1)))
        clips.send(onset(id=f"{number:016}", onset=number * 10.0))
        for second in range(1, 10):
            clips.send(Audio("hall", number * 160_000 + second * 16_000, sounds.hiss(1)))
        clips.send(offset(id=f"{number:016}", offset=number * 10.0 + 9))
    return sorted(int(path.stem[-2:]) for path in folder.glob("2*.wav"))


def test_clips_stay_under_their_cap_and_other_files_stay(tmp_path):
    (tmp_path / "mine.wav").write_bytes(bytes(500_000))
    assert save_clips(tmp_path, range(5), max_mb=0.15) == [3, 4]
    assert (tmp_path / "mine.wav").exists()


@pytest.mark.parametrize(
    ("note", "left"), [("whole", range(9)), ("missing", range(2, 9)), ("empty", range(4, 9))]
)
def test_a_daemon_without_a_setting_keeps_anothers_clips_under_a_cap(
    tmp_path, monkeypatch, note, left
):
    monkeypatch.setattr("streamsed.store.clip_folder._DEFAULT_MB", 0.15)
    save_clips(tmp_path, range(5), max_mb=10)
    if note == "missing":  # as the first release left it
        (tmp_path / ".limit.json").unlink()
    elif note == "empty":
        (tmp_path / ".limit.json").write_bytes(b"")
    assert save_clips(tmp_path, range(5, 9), max_mb=None) == list(left)


def test_nothing_that_is_stored_can_be_read_by_others(processes, tmp_path):
    (open_to_all := tmp_path / "shared").mkdir(mode=0o755)
    config = (
        f'history.path = "{open_to_all}/h"\nclips = {{enabled = true, folder = "{open_to_all}"}}'
    )
    processes.piped_daemon(config=config).communicate(sounds.pcm(sounds.alarm_scene()))
    run("report", "--since", "1h", "--out", open_to_all / "r", "--config", tmp_path / "config.toml")
    files = [path for path in open_to_all.rglob("*") if path.is_file() and path.stat().st_size]
    assert sum(path.suffix == ".wav" for path in files) == 2
    assert [path for path in files if path.stat().st_mode & 0o077] == []
