import importlib.util
import os

import pytest
import soundfile
from hypothesis import settings

from streamsed.model.folder import load_model
from testbed import servers, sounds
from testbed.processes import Processes

if not importlib.util.find_spec("torch"):  # the light install runs all the others
    collect_ignore = ["networks", "evaluation", "cli/test_extras.py"]
    collect_ignore += [f"detection/test_{name}.py" for name in ("engines", "features")]
    collect_ignore += [f"training/test_{name}.py" for name in ("calibration", "scenes", "train")]

os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["STREAMSED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def private_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def home():
    return load_model("home")


@pytest.fixture(scope="session")
def alarm_wav(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "alarm.wav"
    soundfile.write(path, sounds.alarm_scene(), sounds.RATE)
    return path


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return servers.Certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def processes(tmp_path):
    started = Processes(tmp_path)
    yield started
    started.end_all()


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with servers.Receiver() as server:
        yield server


@pytest.fixture
def pulse(processes):
    with servers.Pulse(processes) as server:
        yield server


@pytest.fixture
def broker(processes):
    with servers.Broker(processes) as server:
        yield server
