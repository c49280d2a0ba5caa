"""What every stage must do. A new one is tested by being in the scorer's list."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import pytest

from streamsed.audio.ring import Break
from streamsed.config.schema import Adjustment, Compute, Selection, TaggerSettings
from streamsed.detection.pipeline import Pipeline, batched, infer
from streamsed.detection.rulebook import resolve
from streamsed.detection.scorer import Scorer
from streamsed.model.engines.choice import open_engine
from streamsed.model.folder import load_model
from streamsed.model.taggers import load_taggers, with_taggers
from testbed import sounds
from testbed.beepers import beeps, every, looped, rest, tone
from testbed.stage_scenes import busy_scene
from testbed.tone_tagger import export_tagger

RELEASED = Path(__file__).parents[1] / "released"


def model_for_every_stage():
    """It has a taught kind, a taught tune, a label that recurs, and a tagger."""
    model = load_model(RELEASED / "6fe22d0/model")
    if not importlib.util.find_spec("onnx"):  # the light install cannot export a tagger
        return model
    with tempfile.TemporaryDirectory() as folder:
        settings = TaggerSettings(**export_tagger(Path(folder), {"Whistle": 3200}))
        taggers = load_taggers({"tones": settings}, Path(folder))
    return with_taggers(model, taggers, ["whistle"])


MODEL = model_for_every_stage()
SCORER = Scorer(MODEL, open_engine(MODEL, Compute(device="cpu")), 1)
STAGES = [name for name, stage in SCORER.stages.items() if stage]
SCENE = busy_scene()


def pipelines(last_stage=STAGES[-1], count=1, model=MODEL):
    """With the stages up to that one."""
    scorer = Scorer(model, open_engine(model, Compute(device="cpu"), count), count)
    for name in STAGES[STAGES.index(last_stage) + 1 :]:
        scorer.stages.pop(name, None)
    rules = dict.fromkeys(["loud", *model.taggers], Adjustment(enabled=True))
    rulebook = resolve(model.spec, Selection(rules=rules))
    return [Pipeline(scorer, rulebook, slot) for slot in range(count)]


def scores(pipeline, *blocks):
    readings = []
    pipeline.run(blocks, readings.append)
    return np.concatenate([reading.scores for reading in readings])


def assert_same(first, second):
    np.testing.assert_allclose(first, second, atol=1e-4)


@pytest.mark.parametrize("stage", [name for name in STAGES[1:] if name != "background"])
def test_the_scene_gives_each_stage_work(stage):
    before = pipelines(STAGES[STAGES.index(stage) - 1])[0]
    assert np.abs(scores(pipelines(stage)[0], SCENE) - scores(before, SCENE)).max() > 0.3


@pytest.mark.parametrize("stage", STAGES)
def test_any_chunking_gives_the_same_scores(stage):
    (pipeline,) = pipelines(stage)
    cuts = np.sort(np.random.default_rng(0).integers(len(SCENE), size=300))
    assert_same(scores(pipeline, *np.split(SCENE, [0, 1, *cuts])), scores(pipeline, SCENE))


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("stopped_s", [9, 25, 52])
def test_a_reset_equals_a_fresh_start(stage, stopped_s):
    (used,), (fresh,) = pipelines(stage), pipelines(stage)
    used.push(SCENE[: stopped_s * sounds.RATE])
    later = SCENE[4 * sounds.RATE :]
    assert_same(scores(used, later), scores(fresh, later))


@pytest.mark.parametrize("stage", STAGES)
def test_a_source_in_a_batch_equals_that_source_alone(stage):
    together, rng = pipelines(stage, 3), np.random.default_rng(0)
    scenes = [np.roll(SCENE, shift) * gain for shift, gain in ((0, 1), (80_000, 0.3), (999, 2))]
    unread, heard = dict(zip(together, scenes, strict=True)), {each: [] for each in together}
    while ready := [each for each in rng.permutation(together) if len(unread[each])]:
        size, jobs = rng.choice([2560, 2560, 10_240]), []
        for pipeline in ready[: rng.integers(1, 4)]:
            jobs.append(pipeline.cut(unread[pipeline][:size]))
            unread[pipeline] = unread[pipeline][size:]
        for job, update in infer(batched(jobs)):
            heard[job.pipeline] += [reading.scores for reading in update.readings]
    for pipeline, scene in zip(together, scenes, strict=True):
        assert_same(np.concatenate(heard[pipeline]), scores(pipelines(stage)[0], scene))


@pytest.mark.parametrize(
    ("label", "sound", "gap_at_s"),
    [
        ("alarm", looped(8, tone(0.3, 3200), rest(0.2)), 5),
        ("co_alarm", every(5.7, 2, beeps(4, 2900, 0.1, 0.1)), 4),
        ("low_battery", every(26, 3, tone(0.2, 3900)), 40),
    ],
)
def test_a_gap_keeps_the_long_memory(label, sound, gap_at_s):
    (pipeline,), scene = pipelines(), sounds.scene(len(sound) / sounds.RATE + 2, (1, sound))
    lost_from, lost_to = round(gap_at_s * sounds.RATE), round((gap_at_s + 0.5) * sounds.RATE)
    pipeline.push(scene[:lost_from])
    list(infer(batched([pipeline.cut(Break("gap", lost_to))])))
    assert label in {change.label for change in pipeline.push(scene[lost_to:]).changes}
    assert label not in {event.label for event in pipeline.run([scene[lost_to:]])}


def test_a_slots_new_owner_inherits_nothing():
    (first,) = pipelines()
    first.push(SCENE[: 25 * sounds.RATE])
    second = Pipeline(first.scorer, first.rulebook)
    pushed = np.concatenate([reading.scores for reading in second.push(SCENE).readings])
    assert_same(pushed, scores(pipelines()[0], SCENE))
