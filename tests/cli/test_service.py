import configparser
import os
import shlex
import subprocess

import pytest

from testbed import sounds
from testbed.processes import free_endpoint, require, run

CONFIG = '[sources.hall]\ninput = "mic"\n[alerts.hub]\nwebhook = "http://127.0.0.1:9/${TOKEN}"\n'


@pytest.fixture
def config(tmp_path):
    (folder := tmp_path / "my 100% $HOME café").mkdir()
    (path := folder / "streamsed.toml").write_text(CONFIG)
    return path


@pytest.mark.parametrize("kind", ["--user", "--system"])
def test_systemd_accepts_the_unit(config, tmp_path, kind):
    result = run("service", kind, "--config", config.name, cwd=config.parent)
    assert f"TOKEN=... from {config.parent}/secrets" in result.stderr
    assert ("SupplementaryGroups=audio" in result.stdout) == (kind == "--system")
    (unit := tmp_path / "streamsed.service").write_text(result.stdout)
    verdict = subprocess.run(
        [require("systemd-analyze"), "verify", kind, unit],
        env=os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert verdict.returncode == 0
    assert "streamsed" not in verdict.stderr


def test_the_units_command_hears_the_microphone(config, processes, pulse):
    pulse.start()
    config.write_text(f'zeromq.bind = "{(endpoint := free_endpoint())}"')
    unit = configparser.ConfigParser()  # which reads %% as systemd does
    unit.read_string(run("service", "--config", config, cwd=config.parent).stdout)
    command = shlex.split(unit["Service"]["ExecStart"].replace("$$", "$"))
    watcher = processes.watch(endpoint)
    processes.start(command, env=pulse.environment, cwd=unit["Service"]["WorkingDirectory"])
    watcher.wait(state="listening")
    assert run("status", endpoint).stdout == "mic: listening\n"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", 'sources.pipe.input = "-"', "no standard input"),
        ("a.toml", 'labels = ["dorbell"]', "doorbell"),
        ("a\nExecStartPre=x.toml", "", "plainer characters"),
    ],
)
def test_a_service_that_could_not_run_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    result = run("service", "--config", tmp_path / name, code=2)
    assert cause in result.stderr and not result.stdout


def test_status_fails_for_a_deaf_source_and_for_no_daemon(processes):
    daemon = processes.piped_daemon(config="sources.hall.silence_s = 1")
    daemon.feed(sounds.pcm(sounds.hiss(5, 0)))
    daemon.watcher.wait(state="silent")
    assert run("status", daemon.endpoint, code=1).stdout.startswith("hall: ")
    assert "no daemon answers" in run("status", free_endpoint(), code=1).stderr
