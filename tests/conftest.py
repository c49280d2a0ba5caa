import importlib.util
import os
from pathlib import Path

import pytest
import soundfile
from hypothesis import HealthCheck, settings

from streamsed.config.paths import shipped_folder
from streamsed.model.folder import load_model
from testbed import servers, sounds
from testbed.processes import Processes

if not importlib.util.find_spec("torch"):  # the light install runs all the others
    collect_ignore = ["model", "training", "cli/test_extras.py"]

TONE_MODEL = Path(servers.__file__).with_name("home")

os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["STREAMSED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def private_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(autouse=True)
def tone_model(request, tmp_path_factory, monkeypatch):
    """A model folder named `home` in the working folder comes before the shipped one."""
    if not request.node.get_closest_marker("shipped"):
        (folder := tmp_path_factory.mktemp("work")).joinpath("home").symlink_to(TONE_MODEL)
        monkeypatch.chdir(folder)


@pytest.fixture
def home(tone_model):
    return load_model("home")


@pytest.fixture(scope="session")
def shipped():
    return load_model(shipped_folder("models") / "home")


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


@pytest.fixture
def ntfy(processes, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    return servers.Ntfy(processes)
