import contextlib
import csv
import os
import resource
import sqlite3
import time

import numpy as np
import pytest
import soundfile

from streamsed.errors import StreamsedError
from streamsed.messages import iso_time
from streamsed.outputs.clips import Clips, ClipSettings
from streamsed.outputs.history import History, HistorySettings, read_history
from streamsed.outputs.output_queue import Audio
from tests.support import sounds
from tests.support.daemons import offset, onset
from tests.support.processes import PATIENCE_S, json_lines, run, until


def stored():
    path = HistorySettings().file
    return list(read_history(path, 0, 1e12, [], [])) if path.exists() else []


def store(*offsets, keep_days=1e5):
    with contextlib.closing(History(HistorySettings(keep_days=keep_days), "run")) as history:
        for message in offsets:
            history.send(message)


def test_after_sigkill_the_next_start_closes_its_events_but_not_a_living_daemons(processes):
    """Field report 7."""
    living = History(HistorySettings(), "living")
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
    assert answers == ["ok", "wal", 1]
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


def test_old_events_are_dropped():
    store(
        *(
            offset(id=str(days), onset_time=iso_time(time.time() - days * 86_400))
            for days in (1, 3)
        ),
        keep_days=2,
    )
    assert [record.id for record in stored()] == ["1"]


@pytest.mark.parametrize(
    ("script", "message"),
    [("PRAGMA user_version = 2", "newer"), ("CREATE TABLE mine (x)", "another program")],
)
def test_a_foreign_database_is_left_alone(tmp_path, script, message):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript(script)
    before = (tmp_path / "db").read_bytes()
    with pytest.raises(StreamsedError, match=message):
        History(HistorySettings(path=str(tmp_path / "db")), "run").tick()
    assert (tmp_path / "db").read_bytes() == before


def test_a_full_disk_costs_history_and_clips_but_no_detection(processes):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, resource.RLIM_INFINITY))

    daemon = processes.piped_daemon(config="clips.enabled = true", preexec_fn=limit_files)
    daemon.feed(sounds.pcm(np.tile(sounds.alarm_scene(), 2)))
    until(lambda: len(daemon.watcher.all(type="offset")) == 2)
    until(lambda: "history failed" in daemon.log() and "clips failed" in daemon.log())
    assert not list(ClipSettings().path.iterdir())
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
        assert np.argmax(np.abs(samples) > 0.05) / rate == pytest.approx(1.5, abs=0.25)


def test_clips_stay_under_their_cap_and_other_files_stay(tmp_path):
    (tmp_path / "mine.wav").write_bytes(bytes(500_000))
    clips = Clips(ClipSettings(True, str(tmp_path), pre_roll_s=0, max_length_s=2, max_mb=0.15))
    for number in range(5):
        clips.send(Audio("hall", number * 160_000, sounds.hiss(1)))
        clips.send(onset(id=f"{number:016}", onset=number * 10.0))
        for second in range(1, 10):
            clips.send(Audio("hall", number * 160_000 + second * 16_000, sounds.hiss(1)))
    assert sorted(path.name[-6:] for path in tmp_path.glob("*.wav")) == [
        "03.wav",
        "04.wav",
        "ne.wav",
    ]
