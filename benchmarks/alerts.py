"""How soon alerts arrive, and how many are lost or repeated when the daemon is killed."""

import argparse
import contextlib
import os
import threading
import time
import urllib.request
from collections import Counter

import numpy as np
import soundfile

from benchmarks.measuring import scratch_processes
from streamsed.config.schema import HistorySettings
from streamsed.messages import unix_time
from streamsed.store.database import open_for_reading
from testbed import sounds
from testbed.processes import Processes, until
from testbed.servers import Ntfy, Receiver

_BANG = sounds.pcm(sounds.scene(1.6, (0.5, sounds.hiss(0.3, 0.2))))
_PAUSE_S = 0.04


def _config(receiver: Receiver) -> str:
    rule = 'labels = ["loud"]\nrules.loud = { above_dbfs = -30, gap_s = 0.3 }\n'
    return f'{rule}[alerts.hub]\nwebhook = "{receiver.url}"\n'


def _make_noise(daemon, count: int, pause_s: float) -> None:
    with contextlib.suppress(OSError, ValueError):
        for _ in range(count):
            daemon.feed(_BANG)
            time.sleep(pause_s)


def report_first_attempts(processes: Processes) -> None:
    with Receiver() as receiver:
        daemon = processes.piped_daemon(config=_config(receiver))
        _make_noise(daemon, 100, 0.1)
        daemon.communicate()
    delays_ms = [1000 * (r.arrived - unix_time(r.json["time"])) for r in receiver.requests]
    print(
        f"onset to the receiver, over {len(delays_ms)} alerts: "
        f"median {np.median(delays_ms):.1f} ms, worst {max(delays_ms):.1f} ms"
    )


def report_three_rooms(processes: Processes, rounds: int) -> None:
    """An alarm in three rooms, played in real time, to a real ntfy server."""
    (ntfy := Ntfy(processes)).start()
    for room, gain in {"bedroom": 0.05, "kitchen": 0.2, "hall": 1}.items():
        scene = sounds.scene(14, (2, gain * sounds.pulses(9)))
        soundfile.write(processes.folder / f"{room}.wav", scene, sounds.RATE)
    delays_s, titles = [], Counter()
    for topic in (f"home{number}" for number in range(rounds)):
        with urllib.request.urlopen(f"http://{ntfy.address}/{topic}/json") as stream:
            files = processes.folder.glob("*.wav")
            daemon = processes.daemon(
                "replay", *files, "--notify", f"ntfy://{ntfy.address}/{topic}"
            )
            next(line for line in stream if b'"event":"message"' in line)
            arrived = time.time()
        daemon.wait()
        delays_s.append(arrived - unix_time(daemon.watcher.all(type="onset")[0]["time"]))
        titles.update(m["title"] for m in ntfy.messages(topic) if m.get("priority") == 5)
    print(
        f"{rounds} alarms in three rooms gave {dict(titles)}, a median of "
        f"{np.median(delays_s):.2f} s after the first onset, and {max(delays_s):.2f} s at worst"
    )


def report_kills(processes: Processes, kills: int) -> None:
    """The receiver is out of order in every third run."""
    rng, published = np.random.default_rng(0), set()
    with Receiver() as receiver:
        for number in range(kills):
            receiver.status = 503 if number % 3 == 1 else 200
            daemon = processes.piped_daemon(config=_config(receiver))
            noise = threading.Thread(target=_make_noise, args=(daemon, 1000, _PAUSE_S))
            noise.start()
            time.sleep(rng.uniform(0.05, 0.6))
            daemon.kill()
            daemon.wait()
            noise.join()
            daemon.watcher.close()
            published |= {onset["id"] for onset in daemon.watcher.all(type="onset")}
        receiver.status = 200
        daemon = processes.piped_daemon(config=_config(receiver))
        until(lambda: len(daemon.watcher.all(type="status")) > 4)
        daemon.communicate()
    taken = Counter(body["id"] for body in receiver.taken if body)  # a kill can cut one off
    with contextlib.closing(open_for_reading(HistorySettings().file)) as history:
        stored = {event for (event,) in history.execute("SELECT event FROM journal")}
    print(
        f"{kills} kills, {len(stored)} events in the journal: {len(stored - taken.keys())} lost, "
        f"{taken.total() - len(taken)} repeated; {len(published - stored - taken.keys())} more "
        "reached only ZeroMQ before the kill"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    os.environ["no_proxy"] = "*"
    with scratch_processes() as processes:
        report_first_attempts(processes)
    with scratch_processes() as processes:
        report_three_rooms(processes, 5)
    with scratch_processes() as processes:
        report_kills(processes, parser.parse_args().kills)


if __name__ == "__main__":
    main()
