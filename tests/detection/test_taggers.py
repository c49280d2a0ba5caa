"""With a small ONNX tagger that is exported here, and with YAMNet where that is at hand."""

import json
import threading
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import soundfile

import streamsed
from streamsed.audio.files import read_file
from streamsed.config.schema import ClipSettings
from streamsed.daemon import tagging
from streamsed.detection.settings import gather
from streamsed.model.learnt import LearntModels
from streamsed.model.taggers import Tagger
from streamsed.teaching.learn import learn
from testbed import beepers, sounds
from testbed.daemons import Scripted, make_daemon, running
from testbed.pages import with_page
from testbed.processes import json_lines, run, until
from testbed.tone_tagger import WINDOW_S, export_tagger

onnx = pytest.importorskip("onnx")

CLASSES = {"Whistle, high": 1500, "Police car (siren)": 1200, "Knock": 1500, "Smoke alarm": 1500}
SCENE = sounds.scene(24, (3, beepers.tone(2, 1500)), (12, sounds.pulses(3)))


@pytest.fixture
def table(tmp_path):
    return export_tagger(tmp_path, CLASSES)


def toml(table, more="rules.whistle.enabled = true"):
    return f"{more}\n[taggers.tones]\n" + "".join(
        f"{k} = {json.dumps(v)}\n" for k, v in table.items()
    )


@pytest.fixture
def config(table, tmp_path):
    (path := tmp_path / "c.toml").write_text(toml(table | {"file": "tones.onnx"}))
    return path


@pytest.fixture
def windows(monkeypatch):
    """Counts those that are scored. Each first calls what is in `before`."""
    opening, scored = Tagger.open, SimpleNamespace(count=0, before=[])

    def counting(tagger):
        plain = opening(tagger)

        def score(window):
            scored.count += 1
            for action in scored.before:
                action()
            return plain(window)

        return score

    monkeypatch.setattr(Tagger, "open", counting)
    return scored


def test_its_labels_are_off_until_named_and_leave_ours_alone(table, windows):
    options, plain = {"taggers": {"tones": table}}, streamsed.scores(SCENE)
    assert streamsed.detect(SCENE, **options) == streamsed.detect(SCENE) and not windows.count
    options["labels"] = ["whistle", "police_car_siren", "knock", "smoke_alarm"]
    whistle, alarm = streamsed.detect(SCENE, **options)
    assert (whistle.label, alarm.label) == ("whistle", "smoke_alarm")
    assert (whistle.onset, whistle.offset) == pytest.approx((3, 5), abs=WINDOW_S / 2)
    assert 8 < windows.count < 20  # of 50, since the rest is the room's hiss
    both = streamsed.scores(SCENE, **options)
    assert both.labels == [*plain.labels, "whistle", "police_car_siren"]
    assert np.array_equal(both.scores[:, :-2], plain.scores)


def test_any_chunking_and_the_daemon_give_the_same_events(table, config, tmp_path):
    options = {"taggers": {"tones": table}, "rules": {"whistle": {}}}
    expected = [
        (e.label, e.onset, e.offset, e.detected_at) for e in streamsed.detect(SCENE, **options)
    ]
    detector, cuts = (
        streamsed.Detector(**options),
        np.random.default_rng(0).integers(len(SCENE), size=99),
    )
    pushed = [
        msgspec.to_builtins(m)
        for part in np.split(SCENE, np.sort(cuts))
        for m in detector.push(part)
    ]
    soundfile.write(tmp_path / "a.wav", SCENE, sounds.RATE, "FLOAT")
    replay = run(
        "replay",
        tmp_path / "a.wav",
        "--config",
        config,
        "--speed",
        0,
        "--bind",
        f"ipc://{tmp_path}/z",
    )
    for messages in (pushed, json_lines(replay.stdout)):
        ends = [
            (m["label"], m["onset"], m["offset"], m["detected_at"])
            for m in messages
            if "offset" in m
        ]
        assert sorted(ends) == sorted(expected) and "whistle" in str(ends)


def test_one_source_can_have_a_label_and_the_others_pay_nothing(home, table, tmp_path, windows):
    (path := tmp_path / "c.toml").write_text(toml(table, 'sources.hall.labels = ["whistle"]'))
    sources = {
        name: Scripted(lambda _: (block for block in [SCENE])) for name in ("hall", "a", "b")
    }
    daemon, heard = make_daemon(home, config=path, **sources)
    daemon.run()
    assert [(m.source, m.reason) for m in heard.of("offset") if m.label == "whistle"] == [
        ("hall", "ended")
    ]
    assert windows.count < 20


@pytest.mark.parametrize(
    ("fault", "problem"), [("hangs", "too slow"), ("fails", "The tagger tones")]
)
def test_one_that_hangs_or_fails_is_a_problem_and_the_alarm_comes(
    home, config, windows, monkeypatch, fault, problem
):
    def connection(stop):
        yield SCENE
        while not stop.wait(0.1):
            yield beepers.tone(0.1, 1500)

    released = threading.Event()
    windows.before.append(released.wait if fault == "hangs" else lambda: 1 / 0)
    monkeypatch.setattr(tagging, "OVERDUE_S", 0.5)
    daemon, heard = make_daemon(home, config=config, hall=Scripted(connection))
    with running(daemon):
        until(lambda: "smoke_alarm" in [m.label for m in heard.of("offset")])
        until(lambda: problem in str(heard.of("daemon")[-1].problems))
        windows.before.clear()
        released.set()
        until(lambda: "whistle" in [m.label for m in heard.of("onset")])
        until(lambda: problem not in str(heard.of("daemon")[-1].problems))


def test_its_label_is_like_any_other_and_its_reviews_teach_nothing(
    processes, table, receiver, broker, home
):
    broker.start()
    client = broker.client()
    more = "rules.whistle.urgent = true\nclips.enabled = true\n"
    more += f'mqtt = {{url = "{broker.url}", node = "a"}}\n'
    more += f'alerts.hub = {{webhook = "{receiver.url}", labels = ["whistle"], send = "incidents"}}'
    daemon = with_page(processes, config=toml(table, more))
    for verdict in ("right", "right", "wrong"):
        event = daemon.hear(SCENE[: 10 * sounds.RATE], "whistle")
        assert daemon.ask(f"/events/{event}/review", {"verdict": verdict}).status == 303
    assert (
        until(lambda: receiver.taken)[0]["urgent"]
        and "tagger tones" in daemon.ask("/settings").text
    )
    until(
        lambda: (
            f"{daemon.url}/events/{event}"
            in client.latest.get("streamsed/a/hall/whistle/attributes", "")
        )
    )
    with pytest.raises(streamsed.StreamsedError, match="no reviewed clip"):
        learn(LearntModels(ClipSettings().path, home), use=False)


@pytest.mark.parametrize(
    ("changed", "complaint"),
    [
        ({"file": "none.onnx"}, "cannot read none.onnx"),
        ({"file": "classes.csv"}, "is damaged, or is no model"),
        ({"labels_file": "c.toml"}, "class names, but its outputs are shaped"),
        ({"window_s": 2.0}, "is damaged, or is no model"),
        ({"sample_rate": None}, "give its sample_rate"),
    ],
)
def test_a_wrong_file_is_one_clear_message(table, config, changed, complaint):
    config.write_text(toml({key: value for key, value in (table | changed).items() if value}))
    done = run("listen", "-", "--config", config, code=1)
    assert complaint in done.stderr and done.stderr.count("\n") == 1


@sounds.needs_shared
def test_yamnet_needs_only_its_file(tmp_path):
    pytest.importorskip("ai_edge_litert")
    text = f"taggers.yamnet.file = '{sounds.SHARED / 'yamnet/yamnet.tflite'}'\n"
    (path := tmp_path / "c.toml").write_text(text + 'labels = ["toilet_flush", "dishes"]')
    found = run("labels", "--config", path, "--search", "Keys")
    assert "keys_jangling" in found.stdout and "not ours" in found.stdout and not found.stderr
    flushes = [
        row.split(",")[0]
        for row in (sounds.SHARED / "audio/clips.csv").read_text().splitlines()
        if "toilet_flush" in row and "train" in row
    ]
    pipeline = gather(path).pipeline()
    heard = [pipeline.run([read_file(sounds.SHARED / "audio" / name)]) for name in flushes[:10]]
    assert sum("toilet_flush" in [event.label for event in events] for events in heard) >= 8
    path.write_text(text + 'labels = ["laughing"]')
    assert "'laughter'" in run("labels", "--config", path, code=2).stderr
