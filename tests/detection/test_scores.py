"""Scores and samples in Python, and the two examples that use them."""

import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import threadpoolctl

import streamsed
from streamsed.detection import detector
from streamsed.detection.tracker import Tracker
from testbed import sounds
from testbed.processes import PATIENCE_S, run

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_samples_give_what_their_file_gives(tmp_path):
    mono = soxr.resample(sounds.scene(50, (19, sounds.pulses(3))), 16_000, 44_100)
    stereo = (np.stack([mono, 0.5 * mono], 1) * 32767).astype(np.int16)
    soundfile.write(path := tmp_path / "a.wav", stereo, 44_100)
    assert streamsed.detect(stereo, sample_rate=44_100) == streamsed.detect(path) != []
    of_samples, of_file = streamsed.scores(stereo, sample_rate=44_100), streamsed.scores(path)
    np.testing.assert_allclose(of_samples.scores, of_file.scores, atol=1e-4)
    assert len(of_file.times) == len(of_file.embeddings) == 313 and of_file.times[1] == 0.16
    assert streamsed.detect([]) == [] and streamsed.scores([]).scores.shape == (
        0,
        len(of_file.labels),
    )
    with pytest.raises(streamsed.StreamsedError, match="divide them"):
        streamsed.scores(stereo.astype(float), sample_rate=44_100)


def test_they_are_what_the_tracker_saw_and_what_the_command_writes(
    alarm_wav, tmp_path, monkeypatch
):
    seen, push = [], Tracker.push
    monkeypatch.setattr(
        Tracker, "push", lambda self, rows, *rest: seen.append(rows) or push(self, rows, *rest)
    )
    heard = streamsed.scores(alarm_wav, rules={"loud": {"enabled": True}})
    assert heard.labels[-1] == "loud" and np.array_equal(heard.scores, np.concatenate(seen))
    run("detect", alarm_wav, "--scores", tmp_path)
    table = np.loadtxt(tmp_path / "alarm.tsv", skiprows=1)
    np.testing.assert_allclose(table[:, 2:], heard.scores[:, :-1], atol=1e-6)
    np.testing.assert_allclose(table[:, 0], heard.times)


def test_memory_grows_only_by_the_result():
    def beyond_the_result(minutes):
        samples = np.resize(sounds.hiss(10), minutes * 60 * sounds.RATE)
        tracemalloc.start()
        heard = streamsed.scores(samples)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, heard.scores.nbytes + heard.embeddings.nbytes

    beyond_the_result(1)
    (short_peak, short), (long_peak, long) = beyond_the_result(2), beyond_the_result(20)
    assert long_peak - short_peak < 1.15 * (long - short) + 100_000


def test_the_model_is_loaded_once_for_each_thread_and_blas_is_left_as_it_was(
    alarm_wav, monkeypatch
):
    loads, load = [], detector.load_model
    monkeypatch.setattr(detector, "load_model", lambda name: loads.append(name) or load(name))
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpoolctl.threadpool_info()
        results = list(pool.map(lambda _: streamsed.detect(alarm_wav, sensitivity="low"), range(8)))
        assert threadpoolctl.threadpool_info() == before
    assert len(loads) <= 2 and all(each == results[0] != [] for each in results)
    assert streamsed.detect(alarm_wav, labels=["knock"]) == []


def test_results_and_errors_survive_pickling(alarm_wav, tmp_path):
    events, heard = streamsed.detect(alarm_wav), streamsed.scores(alarm_wav)
    assert pickle.loads(pickle.dumps(events)) == events
    assert np.array_equal(pickle.loads(pickle.dumps(heard)).embeddings, heard.embeddings)
    for attempt in ({"path": tmp_path / "none.wav"}, {"path": alarm_wav, "labels": ["nosuch"]}):
        with pytest.raises(streamsed.StreamsedError) as refusal:
            streamsed.detect(**attempt)
        copy = pickle.loads(pickle.dumps(refusal.value))
        assert (type(copy), str(copy)) == (refusal.type, str(refusal.value))


def example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=3 * PATIENCE_S
    )


@pytest.mark.shipped
def test_the_example_plots_and_fits_a_classifier(tmp_path):
    pytest.importorskip("sklearn")
    for name, sound in (("kettle", sounds.pulses(2, 1900, 0.3)), ("washer", sounds.tune())):
        (tmp_path / "own" / name).mkdir(parents=True)
        for seed in range(3):
            scene = sounds.scene(5, (0.3 * seed, sound / (1 + seed)), seed=seed)
            soundfile.write(tmp_path / "own" / name / f"{seed}.wav", scene, sounds.RATE)
    soundfile.write(
        tmp_path / "new.wav", sounds.scene(6, (1.3, 0.7 * sounds.tune()), seed=9), sounds.RATE
    )
    done = example("scores.py", tmp_path / "new.wav", tmp_path / "a.png", tmp_path / "own")
    assert done.stdout == "washer\n" and (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_example_gets_detects_events_from_a_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    files = [tmp_path / f"{number}.wav" for number in range(6)]
    for number, file in enumerate(files):
        soundfile.write(file, sounds.scene(14, (number + 1, sounds.pulses(3))), sounds.RATE)
    (damaged := tmp_path / "damaged.wav").write_text("no audio")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        done = example("dask_archive.py", cluster.scheduler_address, damaged, *files)
    expected = [
        f"{f}\t{e.label}\t{e.onset}\t{e.offset}" for f in files for e in streamsed.detect(f)
    ]
    assert (
        done.stdout.splitlines() == expected and len(expected) >= 6 and "damaged.wav" in done.stderr
    )
