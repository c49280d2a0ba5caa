"""Learning from reviews, and what a wrong one may not do."""

import json
import shutil

import numpy as np
import pytest
import soundfile

from streamsed.config.schema import ClipSettings, Compute
from streamsed.detection.pipeline import finished, open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.folder import load_model
from streamsed.model.learnt import LearntModels
from streamsed.store.reviews import Review, Reviews
from testbed import sounds
from testbed.processes import LEARNING_PATIENCE_S, run, until

pytestmark = pytest.mark.shipped


def add_review(number, sound, **fields):
    reviews, length_s = Reviews(ClipSettings().path), len(sound) / sounds.RATE
    review = Review(
        id=f"{number:016x}",
        source="hall",
        started=1e9 + number,
        duration_s=length_s,
        start_s=2,
        end_s=2 + length_s,
        **fields,
    )
    reviews.put(review)
    samples = sounds.scene(length_s + 3, (2, sound), seed=number)
    soundfile.write(reviews.audio(review.id), samples, sounds.RATE)


def test_marking_the_homes_alarm_as_false_is_refused(tmp_path, alarm_wav):
    out = tmp_path / "model"
    done = run("teach", "smoke_alarm", "--refine", "--not", alarm_wav, "--out", out, code=1)
    assert "a real alarm may sound the same" in done.stderr and not out.exists()


def test_a_beep_that_was_corrected_away_is_an_alarm_once_it_goes_on(tmp_path, alarm_wav):
    run("teach", "beep", "--refine", "--not", alarm_wav, "--out", tmp_path / "model")
    model = load_model(tmp_path / "model")
    pipeline = open_pipeline(model, Compute(device="cpu"), resolve(model.spec))
    events = pipeline.run([sounds.scene(16, (2, sounds.pulses(12)))])
    assert "smoke_alarm" in {event.label for event in events}


def test_reviews_are_learnt_swapped_in_and_learnt_again_after_an_upgrade(processes, home, tmp_path):
    folder = shutil.copytree(home.folder, tmp_path / "model")
    assert "no reviewed clip" in run("learn", "--model", folder, code=2).stderr
    for number in range(2):
        add_review(number, sounds.tune(), verdict="missed", label="washer")
    add_review(2, sounds.hiss(1, 0.1), verdict="missed", label="once")
    daemon = processes.piped_daemon("--model", folder)
    report = run("learn", "--model", folder).stdout
    assert "Right on 2 of 3" in report and "Once was not learnt: one example" in report
    until(lambda: "washer" in daemon.watcher.next(type="status")["labels"])
    daemon.communicate(sounds.pcm(sounds.scene(8, (3, sounds.tune()))))
    assert daemon.watcher.wait(type="onset", label="washer")["onset"] == pytest.approx(3, abs=0.5)

    spec = json.loads((folder / "model.json").read_text())
    spec["labels"][0]["experimental"] = True
    (folder / "model.json").write_text(json.dumps(spec))
    outdated = LearntModels(ClipSettings().path, load_model(folder))
    assert outdated.outdated and outdated.model() is outdated.base
    daemon = processes.piped_daemon("--model", folder, "--labels", "washer,knock")
    assert "knock" in daemon.watcher.all(type="status")[0]["labels"]
    until(
        lambda: "washer" in daemon.watcher.next(type="status")["labels"],
        daemon.log,
        LEARNING_PATIENCE_S,
    )

    models = LearntModels(ClipSettings().path, load_model(folder))
    assert not models.outdated and models.model().spec.labels[0].experimental
    learnt = models.model()
    swapped, plain = (
        open_pipeline(m, Compute(device="cpu"), resolve(m.spec)) for m in (learnt, home)
    )
    samples, changes = sounds.scene(14, (2, sounds.pulses(4))), []
    for number, part in enumerate(np.array_split(samples, 20)):
        swapped.scorer.model = (home, learnt)[number % 2]
        changes += swapped.push(part).changes
    assert finished(changes + swapped.flush().changes) == plain.run([samples])

    (learnt.folder / "model.onnx").write_text("damaged")
    assert models.model() is models.base


def test_a_jingle_that_was_named_as_missed_raises_its_own_name_alone(home):
    jingle = sounds.tune()

    def heard(model):
        pipeline = open_pipeline(model, Compute(device="cpu"), resolve(model.spec))
        return {event.label for event in pipeline.run([sounds.scene(9, (3, jingle), seed=7)])}

    assert heard(home)
    for number in range(2):
        add_review(number, jingle, verdict="missed", label="lg_washer", title="LG Washer")
    add_review(2, sounds.hiss(5), verdict="ordinary")
    printed = run("learn", "--timezone", "+09:00").stdout
    assert "2001-09-09 10:46 in hall (missed LG Washer)" in printed and "2 of 2" in printed
    assert heard(LearntModels(ClipSettings().path, home).model()) == {"lg_washer"}
