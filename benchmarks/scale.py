"""CPU and lag against the number of live sources, each an HTTP stream with its own phase."""

import argparse
import contextlib
import io
import resource
import socket
import threading
import time
from pathlib import Path

import numpy as np
import soundfile
from matplotlib.figure import Figure

from benchmarks.measuring import load_of, scratch_processes
from streamsed.training.synthesis.demo import demo_scene
from testbed import sounds
from testbed.processes import until

BLOCK_S, PHASES = 0.16, 32


class Radio:
    """Sends the demo's scene as endless WAV to the first `audience` who connect."""

    def __init__(self) -> None:
        self._server = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self._server.setblocking(False)
        self.url = f"http://127.0.0.1:{self._server.getsockname()[1]}/"
        self.audience, self.stop = 10**6, threading.Event()
        threading.Thread(target=self._play, daemon=True).start()

    def _play(self) -> None:
        soundfile.write(wav := io.BytesIO(), np.zeros(0), 16_000, format="WAV")
        greeting = b"HTTP/1.0 200 OK\r\n\r\n" + wav.getvalue()[:40] + b"\xff" * 4
        blocks = [sounds.pcm(block) for block in demo_scene().reshape(-1, round(BLOCK_S * 16_000))]
        listeners: list[socket.socket] = []
        tick, started = 0, time.monotonic()
        while not self.stop.wait(started + tick * BLOCK_S / PHASES - time.monotonic()):
            with contextlib.suppress(OSError):
                while True:
                    listeners.append(self._server.accept()[0])
                    listeners[-1].send(greeting)
            for index in range(tick % PHASES, min(len(listeners), self.audience), PHASES):
                with contextlib.suppress(OSError):
                    listeners[index].send(
                        blocks[(tick // PHASES + 7 * index) % len(blocks)], socket.MSG_DONTWAIT
                    )
            tick += 1
        for connection in (*listeners, self._server):
            connection.close()


def measure(count: int, device: str, duration_s: float) -> tuple[float, float]:
    with scratch_processes() as processes:
        radio = Radio()
        daemon = processes.daemon("listen", *[radio.url] * count, "--device", device)
        watcher = daemon.watcher
        until(
            lambda: (
                len({status["source"] for status in watcher.all(state="listening")}) >= 0.99 * count
            )
        )
        time.sleep(4)
        seen = len(watcher.messages)
        percent, megabytes = load_of(daemon.pid, duration_s)
        statuses = watcher.all(seen, type="status")
        lag_s = max(status["lag_s"] for status in statuses)
        dropped_s = sum({status["source"]: status["dropped_s"] for status in statuses}.values())
        print(
            f"{count:5} sources: {percent:5.1f}% of a core, {megabytes:4.0f} MB, worst "
            f"lag {lag_s:.2f} s, dropped {dropped_s:.0f} s",
            flush=True,
        )
        if dropped_s:
            radio.audience = 50
            time.sleep(20)
            latest = [
                status["lag_s"]
                for status in watcher.messages[-2 * count :]
                if status.get("state") == "listening"
            ]
            print(
                f"      20 s after all but 50 went away: worst lag {max(latest):.2f} s; "
                f"it said: {'too busy' in daemon.log()}"
            )
        radio.stop.set()
    return percent, lag_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, nargs="+", default=[1, 100, 200, 300, 400])
    parser.add_argument("--seconds", type=float, default=12)
    parser.add_argument("--device", default="cpu", help="cuda measures the GPU worker")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    results = [measure(count, arguments.device, arguments.seconds) for count in arguments.sources]
    if arguments.plot:
        figure = Figure((9, 3.2), layout="constrained")
        for axes, values, name in zip(
            figure.subplots(1, 2),
            zip(*results, strict=True),
            ("CPU, % of one core", "worst lag, s"),
            strict=True,
        ):
            axes.plot(arguments.sources, values, "o-")
            axes.set(xlabel="live sources", ylabel=name, ylim=(0, 1.1 * max(values)))
            axes.grid(alpha=0.3)
        figure.savefig(arguments.plot, dpi=100)


if __name__ == "__main__":
    main()
