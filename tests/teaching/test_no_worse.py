"""What teaching and learning must never take away. They hold for any network."""

import dataclasses
import itertools

import msgspec
import numpy as np
import pytest
import soundfile

from streamsed.config.schema import ClipSettings, Compute
from streamsed.detection.pipeline import finished, open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.folder import load_model
from streamsed.model.learnt import LearntModels
from streamsed.model.trunk import Trunk
from streamsed.store.reviews import Review
from streamsed.teaching import learn
from streamsed.teaching.examples import NamedAudio
from streamsed.teaching.guard import WouldDeafenError, check_hearing
from streamsed.teaching.teach import Home, teach
from streamsed.teaching.tunes import find_tune
from streamsed.training.acoustics import reverberate
from streamsed.training.synthesis.catalogue import synthesise
from streamsed.training.synthesis.recording import room
from testbed import sounds
from testbed.processes import run, until
from tests.teaching.test_learn import add_review

PITCHES = (700, 1320, 1100, 880)  # the first is the tone model's doorbell


def events(model, samples):
    return open_pipeline(model, Compute(device="cpu"), resolve(model.spec)).run([samples])


def labels(model, sound, seed=0):
    scene = sounds.scene(len(sound) / sounds.RATE + 4, (1, sound), seed=seed)
    return {event.label for event in events(model, scene)} - {"speech"}


def deafened(model, names):
    """As the worst correction of any release would leave it."""
    width = Trunk(model).run(sounds.hiss(1)).inputs.shape[1]
    head = {"hidden": np.zeros((width + 1, 1), np.float32), "output": np.float32([0, -30])}
    taught = [
        msgspec.structs.replace(each, taught=each.name in names) for each in model.spec.labels
    ]
    return dataclasses.replace(
        model,
        spec=msgspec.structs.replace(model.spec, labels=tuple(taught)),
        taught={f"{name}/{part}": rows for name in names for part, rows in head.items()},
    )


@pytest.mark.shipped
def test_no_correction_silences_a_lasting_alarm_of_any_make(home):
    worst, rng = deafened(home, ("smoke_alarm", "alarm")), np.random.default_rng(3)
    makes = [
        np.resize(0.2 * synthesise(kind, rng), 20 * sounds.RATE)
        for kind in ("smoke_alarm", "other_alarm") * 4
    ]
    heard = [make for make in makes if labels(home, make) & {"smoke_alarm", "alarm"}]
    assert len(heard) > 4 and all(labels(worst, make) & {"smoke_alarm", "alarm"} for make in heard)


def test_a_correction_silences_only_the_first_seconds_of_smoke_alarm(home):
    worst = deafened(home, ("smoke_alarm",))
    assert not labels(worst, sounds.pulses(3))
    assert "smoke_alarm" in labels(worst, sounds.pulses(9))


def test_reviews_of_the_homes_own_alarm_teach_no_deafness(home):
    add_review(0, sounds.pulses(12), verdict="wrong", heard="alarm")
    add_review(1, sounds.pulses(3), verdict="harmless", heard="smoke_alarm", label="smoke_alarm")
    learnt = learn.learn(LearntModels(ClipSettings().path, home), use=True)
    assert not learnt.folder and "a real alarm may sound the same" in learnt.notes[0]
    assert len(learnt.outcomes) == 1


def test_a_tune_is_told_from_its_own_notes_in_any_other_order(home, tmp_path):
    memos = [sounds.scene(4, (1, sounds.tune(PITCHES) / (n + 1)), seed=n) for n in range(5)]
    report = teach(home, "washer", [NamedAudio("", m) for m in memos], [], tmp_path / "m", Home())
    assert report.notes == 4 and report.is_distinctive
    model, rng = load_model(tmp_path / "m"), np.random.default_rng(0)
    for seed in range(10):
        wet = reverberate(sounds.tune(PITCHES), room(rng).astype(np.float32))
        assert "washer" in labels(model, wet / np.abs(wet).max() * rng.uniform(0.01, 0.9), seed)
    others = list(itertools.permutations(PITCHES))[1:]
    assert not any("washer" in labels(model, sounds.tune(other)) for other in others)
    pipeline, changes = open_pipeline(model, Compute(device="cpu"), resolve(model.spec)), []
    for part in np.array_split(memos[0], 37):
        changes += pipeline.push(part).changes
    assert finished(changes + pipeline.flush().changes) == events(model, memos[0])
    assert [e.onset for e in events(model, memos[0]) if e.label == "washer"] == [
        pytest.approx(1, abs=0.3)
    ]


@pytest.mark.parametrize("kind", ["knock", "scream", "chirps", "doorbell", "glass_break"])
def test_different_sounds_of_one_kind_are_no_tune(kind):
    rng = np.random.default_rng(0)
    assert (
        find_tune([0.2 * synthesise(kind, rng).astype(np.float32) for _ in range(5)], rng) is None
    )


def test_a_tune_takes_only_its_own_sound_from_the_doorbell(home, tmp_path):
    for number in range(2):
        add_review(number, sounds.tune(PITCHES), verdict="other", heard="doorbell", label="washer")
    (config := tmp_path / "c.toml").write_text("")
    learn.learn(models := LearntModels(ClipSettings().path, home), use=True)
    assert "doorbell" in labels(home, sounds.tune(PITCHES))
    assert labels(models.model(), sounds.tune(PITCHES)) == {"washer"}
    assert labels(models.model(), sounds.tune((700, 1100, 880, 1320))) == {"doorbell"}
    soundfile.write(wav := tmp_path / "a.wav", sounds.scene(6, (1, sounds.tune(PITCHES))), 16_000)
    done = run("detect", wav, "--config", config)
    assert "washer" in done.stdout and "learnt from your reviews" in done.stderr
    learn.learn(models, use=True)
    run("learn", "--reset")
    assert "washer" not in run("detect", wav, "--config", config).stdout


def test_what_was_marked_meanwhile_is_left_out_of_ordinary_sound():
    fields = {"id": "0" * 16, "source": "hall", "duration_s": 30}
    ordinary = Review(started=1000, verdict="ordinary", **fields)
    marked = Review(started=1010, verdict="missed", label="washer", start_s=20, end_s=22, **fields)
    seconds = np.arange(60 * sounds.RATE) / sounds.RATE
    parts = learn._ordinary([learn._Clip(each, seconds, "") for each in (ordinary, marked)])
    assert [(round(part[0]), round(part[-1])) for part in parts] == [(0, 27), (35, 60)]


def test_a_learning_that_a_restart_cuts_off_begins_again(processes, home):
    for number in range(2):
        add_review(number, sounds.tune(), verdict="missed", label="washer")
    (models := LearntModels(ClipSettings().path, home)).folder.mkdir(parents=True)
    (models.folder / "unfinished").touch()
    daemon = processes.piped_daemon()
    until(lambda: "washer" in daemon.watcher.next(type="status")["labels"], daemon.log)
    until(lambda: not (models.folder / "unfinished").exists())


@pytest.mark.shipped
def test_a_correction_that_silences_other_makes_is_refused(home):
    label = next(label for label in home.spec.labels if label.name == "doorbell")
    with pytest.raises(WouldDeafenError, match="would also silence"):
        check_hearing(home, deafened(home, ("doorbell",)), label, [])
