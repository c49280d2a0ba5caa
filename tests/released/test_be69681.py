"""What the first release stored."""

import json
import os
import shutil
from pathlib import Path

import pytest
import soundfile

import streamsed
from streamsed.audio.sources.raw import raw_format
from streamsed.detection.settings import gather
from streamsed.outputs.mqtt.topics import SourceTopics
from streamsed.training.recipes import read_recipe
from testbed import sounds
from testbed.processes import PATIENCE_S, json_lines, run
from tests.released.comparing import assert_same_events, like, plain


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A copy of its files, and the results that it gave."""
    folder = shutil.copytree(Path(__file__).with_name("be69681"), tmp_path / "release")
    monkeypatch.setenv("FIXTURES", str(folder))
    monkeypatch.setenv("PASSWORD", "hunter2")
    results = (folder / "results.json").read_text().replace("${FIXTURES}", str(folder))
    return folder, json.loads(results)


@pytest.mark.parametrize("sensitivity", ["low", "normal", "high"])
def test_a_taught_model_hears_what_it_heard(release, sensitivity):
    folder, results = release
    events = streamsed.detect(folder / "scene.flac", folder / "model", sensitivity=sensitivity)
    assert_same_events(plain(events), results["events"][sensitivity])


def test_a_taught_model_can_be_corrected(release, tmp_path):
    folder, results = release
    soundfile.write(tmp_path / "no.wav", sounds.scene(4, (1, sounds.hiss(1, 0.1))), sounds.RATE)
    arguments = ["--model", folder / "model", "--out", tmp_path / "refined"]
    run("teach", "washer", "--refine", *arguments, "--not", tmp_path / "no.wav")
    events = streamsed.detect(folder / "scene.flac", tmp_path / "refined")
    assert [e.label for e in events] == [e["label"] for e in results["events"]["normal"]]


def test_every_setting_means_what_it_meant(release):
    folder, results = release
    settings = gather(folder / "every_setting.toml", live=True)
    config = plain(settings.config)
    for name, source in settings.config.sources.items():
        config["sources"][name]["sample_rate"] = raw_format(source).sample_rate
        config["sources"][name]["pcm_format"] = raw_format(source).encoding
    assert like(config, results["config"]) == results["config"]
    for source, rules in results["rules"].items():
        now = plain(settings.rulebook(source).rules)
        assert now.keys() == rules.keys() and like(now, rules) == rules
    arguments = ["--format", "jsonl", "--config", folder / "every_setting.toml"]
    printed = json_lines(run("detect", folder / "scene.flac", *arguments).stdout)
    assert_same_events(printed, results["configured_events"])


def test_a_recipe_is_read(release):
    assert read_recipe(release[0] / "recipe.toml").label("smoke_alarm").patience_s == 0.64


def test_the_history_is_read_whole_before_and_after_a_daemon_has_used_it(release, processes):
    folder, results = release

    def history():
        arguments = ["--format", "jsonl", "--config", folder / "every_setting.toml"]
        return json_lines(run("history", *arguments, env=os.environ | {"TZ": "UTC"}).stdout)

    assert like(history(), results["history"]) == results["history"]
    config = f'model = "{folder}/model"\nhistory.path = "{folder}/history.sqlite"'
    daemon = processes.piped_daemon(config=config)
    daemon.communicate(sounds.pcm(soundfile.read(folder / "scene.flac")[0]), PATIENCE_S)
    rows = {row["id"]: row for row in history()}
    assert len(rows) == len(results["history"]) + len(results["events"]["normal"])
    for row in results["history"]:
        closed = row | {"reason": "interrupted"} if row["reason"] == "open" else row
        assert like(rows[row["id"]], row) == closed


def test_home_assistants_entities_stay(release, home):
    topics = SourceTopics("streamsed/attic", "attic", "Küche", "homeassistant")
    labels = {name: home.spec.traits[name] for name in ("smoke_alarm", "knock")}
    now, released = topics.discovery(labels, True), release[1]["discovery"]
    for entity in released.values():
        del entity["device"]["sw_version"]
        if "event_types" in entity:  # it stays available without its source, for late events
            del entity["availability"][1]
    assert like(now, released) == released
