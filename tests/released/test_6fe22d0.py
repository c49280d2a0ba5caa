"""That release's scores on a seeded scene, and its alerts' state in the midst of an alarm."""

import json
from pathlib import Path

import numpy as np
import pytest

from streamsed.alerts.engine import Engine
from streamsed.alerts.storage import decode_state
from streamsed.config.schema import Adjustment, Compute, Selection
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.folder import load_model
from testbed.alerting import HUB, LABELS, PHONE, SITES, URGENT, Home
from testbed.daemons import spec_of
from testbed.stage_scenes import busy_scene
from tests.released.comparing import assert_same_events, plain

RELEASE = Path(__file__).with_name("6fe22d0")
RESULTS = json.loads((RELEASE / "results.json").read_text())
# Alarms are judged in a new way, and one that is recognised explains these other labels' sounds.
JUDGED_ANEW = {"alarm", "smoke_alarm", "co_alarm", "beep"}


def test_its_taught_model_scores_as_it_did():
    model, readings = load_model(RELEASE / "model"), []
    rulebook = resolve(model.spec, Selection(rules={"loud": Adjustment(enabled=True)}))
    pipeline = open_pipeline(model, Compute(device="cpu"), rulebook)
    events = pipeline.run([busy_scene()], readings.append)
    for label, released in np.load(RELEASE / "scores.npz").items():
        now = np.concatenate([reading.of([label])[:, 0] for reading in readings])
        if label not in JUDGED_ANEW:
            np.testing.assert_allclose(now, released, atol=0.002, err_msg=label)
    assert_same_events(
        [event for event in plain(events) if event["label"] not in JUDGED_ANEW],
        [event for event in RESULTS["events"] if event["label"] not in JUDGED_ANEW],
    )
    for label in JUDGED_ANEW:
        (first, *_), (released, *_) = (
            [event for event in each if event["label"] == label]
            for each in (plain(events), RESULTS["events"])
        )
        assert first["onset"] < released["offset"] and first["offset"] > released["onset"]


@pytest.fixture
def home():
    second = PHONE | {"unacknowledged_after_s": 120}
    home = Home(phone=PHONE | {"until_acknowledged": True}, neighbour=second, hub=HUB)
    home.now_s = RESULTS["now_s"] + 2
    state = decode_state((RELEASE / "alerts.json").read_bytes(), SITES)
    home.engine = Engine("next", SITES, spec_of(LABELS, URGENT), home.recipients, state, home.now)
    return home


def test_its_unanswered_alarm_and_its_waiting_alerts_go_on(home):
    home.begin("smoke_alarm", "kitchen")
    home.wait(115)
    assert set(home.kinds()) == {"repeat"} and home.times("neighbour") == [124]
    waited = [letter.headline for _, letter in home.sent["hub"]]
    assert waited[:2] == ["Glass break in shed", "Smoke alarm in kitchen"]


def test_its_button_answers_and_its_snoozes_hold(home):
    assert home.engine.board.use_key(RESULTS["key"], home.now)
    for label, room in (("smoke_alarm", "kitchen"), ("doorbell", "bedroom"), ("co_alarm", "shed")):
        home.begin(label, room)
    home.wait(200)
    assert home.kinds() == ["acknowledged"] and not home.sent["neighbour"]
