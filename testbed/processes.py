import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest
import zmq

STREAMSED = [sys.executable, "-m", "streamsed"]
PATIENCE_S = 60  # only ever waited out by a failing test
LEARNING_PATIENCE_S = 400  # a daemon learns at low priority, so the other tests come first


def require(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return program


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def free_endpoint():
    return f"tcp://127.0.0.1:{free_port()}"


def until(condition, what="it", patience_s=PATIENCE_S):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{what() if callable(what) else what} never came"
        time.sleep(0.02)
    return result


def port_is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run(*arguments, code=0, **options):
    command = [*STREAMSED, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=5 * PATIENCE_S, **options
    )
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


class Watcher:
    """A subscriber in plain pyzmq, which keeps all that it gets."""

    def __init__(self, endpoint, topics=("event/", "status/")):
        self.messages, self.topics = [], []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._receive, args=(endpoint, topics), daemon=True)
        self._thread.start()

    def _receive(self, endpoint, topics):
        with zmq.Context.instance().socket(zmq.SUB) as subscriber:
            subscriber.linger = 0
            for topic in topics:
                subscriber.subscribe(topic)
            subscriber.connect(endpoint)
            while not self._stop.is_set():
                if subscriber.poll(50):
                    topic, payload = subscriber.recv_multipart()
                    self.topics.append(topic.decode())
                    self.messages.append(json.loads(payload))

    def all(self, after=0, **fields):
        return [message for message in self.messages[after:] if fields.items() <= message.items()]

    def wait(self, after=0, **fields):
        return until(
            lambda: self.all(after, **fields), lambda: f"{fields}, after {self.messages[-2:]},"
        )[0]

    def next(self, **fields):
        return self.wait(len(self.messages), **fields)

    def close(self):
        self._stop.set()
        self._thread.join()


class Processes:
    """Ends all that it started."""

    def __init__(self, folder):
        self.folder = folder
        self._started, self._watchers = [], []

    def start(self, command, **options):
        log = self.folder / f"process-{len(self._started)}.log"
        with log.open("w") as errors:
            defaults = {"stdin": subprocess.DEVNULL, "stderr": errors}
            options["stdout"] = options.get("stdout", subprocess.DEVNULL) or errors  # None: the log
            process = subprocess.Popen(list(map(str, command)), **defaults | options)
        process.log = log.read_text
        self._started.append(process)
        return process

    def watch(self, endpoint, topics=("event/", "status/")):
        self._watchers.append(Watcher(endpoint, topics))
        return self._watchers[-1]

    def daemon(self, *arguments, config=None, **options):
        """A streamsed daemon on a free port, with a `watcher` attached. `feed` takes PCM."""
        endpoint = free_endpoint()
        if config is not None:
            (self.folder / "config.toml").write_text(config)
            arguments += ("--config", self.folder / "config.toml")
        watcher = self.watch(endpoint)
        process = self.start([*STREAMSED, *arguments, "--bind", endpoint], **options)
        process.watcher, process.endpoint = watcher, endpoint

        def feed(data):
            process.stdin.write(data)
            process.stdin.flush()

        process.feed = feed
        return process

    def piped_daemon(self, *arguments, **options):
        """Returns once its watcher is connected."""
        process = self.daemon("listen", "hall=-", *arguments, stdin=subprocess.PIPE, **options)
        process.watcher.wait(type="status")
        return process

    def end_all(self):
        for process in self._started:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()
        for watcher in self._watchers:
            watcher.close()
