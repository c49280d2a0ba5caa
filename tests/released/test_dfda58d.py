"""What a daemon of that release left when it was killed, with a smoke alert still waiting."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

import streamsed
from streamsed.model.folder import load_model
from streamsed.model.learnt import LearntModels
from streamsed.store.reviews import Reviews
from streamsed.training.recipes import Teachers, read_recipe
from testbed.processes import json_lines, run, until
from tests.released.comparing import assert_same_events, plain


@pytest.fixture
def release(tmp_path, monkeypatch, receiver, broker):
    """A copy, in which the two places that held the folder's path are put right."""
    folder = shutil.copytree(Path(__file__).with_name("dfda58d"), tmp_path / "release")
    data = folder / "data/streamsed"
    with contextlib.closing(sqlite3.connect(data / "history.sqlite")) as connection, connection:
        connection.execute(
            "UPDATE feeds SET marks = replace(marks, '${FIXTURES}', ?)", [str(folder)]
        )
    (learnt,) = (data / "clips/learnt").iterdir()
    learnt.rename(LearntModels(data / "clips", load_model(folder / "model")).folder)
    variables = {"FIXTURES": folder, "XDG_DATA_HOME": data.parent, "TZ": "UTC"}
    for name, value in (variables | {"HOOK": receiver.url, "BROKER": broker.url}).items():
        monkeypatch.setenv(name, str(value))
    return folder, json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("sensitivity", ["low", "normal", "high"])
def test_its_taught_model_hears_what_it_heard(release, sensitivity):
    folder, results = release
    events = streamsed.detect(folder / "scene.flac", folder / "model", sensitivity=sensitivity)
    assert_same_events(plain(events), results["events"][sensitivity])


def test_its_recipe_is_read_and_says_which_teachers_are_gone(release, caplog):
    scenes = read_recipe(release[0] / "recipe.toml").scenes
    assert (scenes.cooling_epochs, scenes.teachers) == (5, Teachers())
    assert "whisper is no longer a teacher" in caplog.text


def test_the_next_daemon_goes_on_with_all_of_it(release, processes, receiver):
    folder, results = release
    assert json_lines(run("history", "--format", "jsonl").stdout) == results["history"]
    for _ in range(2):
        daemon = processes.piped_daemon("--config", folder / "streamsed.toml")
        until(lambda: receiver.taken)
        status = daemon.watcher.next(type="status")
        assert "kettle" in status["labels"] and status["paused"] == {"knock": "switched_off"}
        daemon.communicate()
    assert [{**body, "late": False} for body in receiver.taken] == [results["waiting"]]
    assert "learnt again" not in daemon.log()
    assert json_lines(run("history", "--format", "jsonl").stdout) == results["history"]
    assert [review.label for review in Reviews(folder / "data/streamsed/clips").all()] == [
        "kettle"
    ] * 2


def test_its_cursor_goes_on_where_it_stopped(release, processes):
    folder, results = release
    daemon = processes.piped_daemon("--config", folder / "streamsed.toml")
    cursor = folder / "cursor.json"
    cursor.write_text(cursor.read_text().replace(results["endpoint"], daemon.endpoint))
    with contextlib.closing(streamsed.subscribe(daemon.endpoint, cursor=cursor)) as events:
        ids = [next(events).id for _ in range(4)]
    assert (
        set(ids) < {row["id"] for row in results["history"]} and ids[-1] == results["waiting"]["id"]
    )


def test_its_report_keeps_a_row_struck_out(release):
    folder, _ = release
    table = folder / "report/events.csv"
    table.write_text("\n".join(table.read_text().splitlines()[:-1]))
    arguments = "--out", folder / "report", "--config", folder / "streamsed.toml"
    assert "Events: 2, and 1 left out" in run("report", "--since", "2026-01-01", *arguments).stdout
