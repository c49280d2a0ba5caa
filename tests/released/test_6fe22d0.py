"""That release's scores on a seeded scene, and its alerts' state in the midst of an alarm."""

import base64
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from itsdangerous import TimestampSigner

from streamsed.alerts.engine import Engine
from streamsed.alerts.storage import decode_state
from streamsed.config.paths import data_folder
from streamsed.config.schema import Adjustment, Compute, Selection
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.folder import load_model
from streamsed.outputs.mqtt.connection import default_node
from testbed import sounds
from testbed.alerting import HUB, LABELS, PHONE, SITES, URGENT, Home
from testbed.daemons import spec_of
from testbed.pages import send, with_page
from testbed.processes import free_port, until
from testbed.stage_scenes import busy_scene
from tests.released.comparing import assert_same_events, plain

RELEASE = Path(__file__).with_name("6fe22d0")
RESULTS = json.loads((RELEASE / "results.json").read_text())
COOKIE_KEY = "e5387c26a95f1b356fab27841d05df5c84efaa0d7045c2293f95900027b02330"
PHONES_KEY = "x0KYmjndLFlhv_3ltpNbnH3ITd1_1K_k"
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


def test_a_daemon_takes_over_its_files_and_keeps_them_on_another_port(processes, broker, tmp_path):
    """The names, the key of the cookie and the MQTT node are worked out as that release did."""
    broker.start()
    client, port, folder = broker.client(), free_port(), data_folder()
    description = [[[str(tmp_path / "config.toml")], ["hall"], []], 0]
    name = hashlib.sha256(json.dumps(description).encode()).hexdigest()[:16]
    folder.mkdir(parents=True)
    shutil.copy(RELEASE / "alerts.json", folder / f"alerts-{name}.json")
    shutil.copy(RELEASE / "devices.json", folder / f"devices-{port}.json")
    page = {"version": 1, "cookie_key": COOKIE_KEY, "clips_in": [str(folder / "clips")]}
    (folder / "page.json").write_text(json.dumps(page))
    signer = TimestampSigner(hashlib.sha256(f"{COOKIE_KEY}'hunter2'".encode()).hexdigest())
    login = base64.b64encode(b'{"login": "ed010bc7e055987729792f8562ca0bde"}')
    cookie, nodes = f"streamsed{port}={signer.sign(login).decode()}", []
    config = f'name = "Flat"\nweb.password = "hunter2"\nmqtt.url = "{broker.url}"'
    for bind in (port, 0):
        daemon = with_page(processes, "--web", bind, config=config)
        shown = daemon.ask("/", Cookie=cookie).text
        assert "Clips are on" in shown and "Smoke alarm in" in shown
        assert send(daemon, PHONES_KEY, sounds.hiss(1)) == 204
        nodes.append(default_node(daemon.endpoint))
        until(lambda: client.latest.get(f"streamsed/{nodes[0]}/availability") == "online")
        daemon.terminate()
        daemon.wait()
        until(lambda: client.latest[f"streamsed/{nodes[0]}/availability"] == "offline")
    assert not [*folder.glob("alerts-*"), *folder.glob("devices-*")]
