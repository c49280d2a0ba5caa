"""One live source: its cost, its latency, and how fast it starts and stops."""

import argparse
import os
import signal
import time
from pathlib import Path
from statistics import median

import numpy as np
import soundfile
import zmq

from benchmarks.measuring import load_of, scratch_processes, versions
from streamsed.model.folder import load_model
from streamsed.training.synthesis.demo import demo_scene
from testbed import sounds
from testbed.processes import STREAMSED, Processes, free_endpoint
from testbed.servers import Pulse, Receiver

_MEASURED_S = 32  # the length of the demo's scene


def microphone(processes: Processes, pulse: Pulse, version: str, checkout: Path) -> None:
    data = {"XDG_DATA_HOME": str(processes.folder / version)}
    daemon = processes.daemon(
        "listen", "--device", "cpu", env=pulse.environment | data, cwd=checkout
    )
    daemon.watcher.wait(state="listening")
    for room in ("quiet", "busy"):
        playing = pulse.play(processes.folder / f"{room}.wav")
        time.sleep(4)
        percent, megabytes = load_of(daemon.pid, _MEASURED_S)
        print(f"{version}, in a {room} room: {percent:.2f}% of a core, {megabytes:.0f} MB")
        playing.kill()
    daemon.terminate()
    daemon.wait()


def frozen_server(processes: Processes, pulse: Pulse) -> None:
    daemon = processes.daemon("listen", "--device", "cpu", env=pulse.environment)
    daemon.watcher.wait(state="listening")
    began = time.perf_counter()
    pulse.process.send_signal(signal.SIGSTOP)
    daemon.watcher.wait(state="offline")
    print(f"frozen sound server to `offline`: {time.perf_counter() - began:.1f} s")
    began = time.perf_counter()
    daemon.terminate()
    daemon.wait()
    print(f"SIGTERM to exit, with that server still frozen: {time.perf_counter() - began:.2f} s")
    pulse.process.send_signal(signal.SIGCONT)


def with_everything(processes: Processes, pulse: Pulse) -> None:
    """Alerts through Apprise, clips, and the page, though nobody has it open."""
    with Receiver() as receiver:
        notify = receiver.url.replace("http", "json", 1)
        options = "--device", "cpu", "--web", "0", "--notify", notify
        daemon = processes.daemon(
            "listen", *options, config="clips.enabled = true", env=pulse.environment
        )
        daemon.watcher.wait(state="listening")
        playing = pulse.play(processes.folder / "busy.wav")
        time.sleep(2)
        percent, megabytes = load_of(daemon.pid, _MEASURED_S)
        print(
            f"with alerts, clips and the page: {percent:.1f}% of a core, {megabytes:.0f} MB, "
            f"{len(receiver.taken)} alerts"
        )
        daemon.terminate()
        playing.kill()


def start_and_stop(processes: Processes, pulse: Pulse) -> None:
    starts, stops = [], []
    for _ in range(5):
        with zmq.Context.instance().socket(zmq.SUB) as subscriber:
            subscriber.reconnect_ivl = 5
            subscriber.subscribe("status/")
            subscriber.connect(endpoint := free_endpoint())
            began = time.perf_counter()
            daemon = processes.start(
                [*STREAMSED, "listen", "--device", "cpu", "--bind", endpoint], env=pulse.environment
            )
            while b'"listening"' not in subscriber.recv_multipart()[1]:
                pass
            starts.append(time.perf_counter() - began)
        began = time.perf_counter()
        daemon.send_signal(signal.SIGINT)
        daemon.wait()
        stops.append(time.perf_counter() - began)
    print(
        f"start to listening: {median(starts):.2f} s; Ctrl-C to exit: {max(stops):.2f} s at worst"
    )


def latency(processes: Processes) -> None:
    """Through a pipe, where the moment of a slice's last sample is known exactly."""
    spec, delays_ms = load_model("home").spec, []
    daemon = processes.piped_daemon("--device", "cpu")
    with zmq.Context.instance().socket(zmq.SUB) as subscriber:
        subscriber.subscribe("scores/")
        subscriber.connect(daemon.endpoint)
        time.sleep(1.2)
        for samples in np.tile(demo_scene(), 2)[: 300 * spec.slice_samples].reshape(300, -1):
            data, written = sounds.pcm(samples), time.perf_counter()
            daemon.feed(data)
            subscriber.recv_multipart()
            delays_ms.append(1e3 * (time.perf_counter() - written))
            time.sleep(spec.slice_s)
    print(
        "last sample to subscriber: "
        f"median {np.median(delays_ms):.1f} ms, p99 {np.quantile(delays_ms, 0.99):.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="without the last release")
    alone = parser.parse_args().alone
    os.environ["no_proxy"] = "*"
    with scratch_processes() as processes, Pulse(processes) as pulse:
        pulse.start()
        soundfile.write(processes.folder / "busy.wav", np.tile(demo_scene(), 2), 16_000)
        soundfile.write(processes.folder / "quiet.wav", sounds.hiss(2 * _MEASURED_S), 16_000)
        with versions(alone) as checkouts:
            for version, checkout in checkouts.items():
                microphone(processes, pulse, version, checkout)
        start_and_stop(processes, pulse)
        with_everything(processes, pulse)
        frozen_server(processes, pulse)
        latency(processes)


if __name__ == "__main__":
    main()
