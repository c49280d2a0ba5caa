"""CPU and lag against the number of live sources, for each form of stream."""

import argparse
import contextlib
import resource
import time
from datetime import datetime
from pathlib import Path

from benchmarks.measuring import load_of, scratch_processes, versions
from benchmarks.radio import PROGRAMMES, Programme, Radio
from testbed import beepers, sounds
from testbed.processes import Watcher, until

COUNTS = {"pcm": [200, 400], "g711": [12, 200], "aac": [12, 100]}
_ALARM_S = 30
_CONNECTING_S, _SETTLING_S = 30, 20  # hundreds of sources that start at once leave a backlog


def measure(
    checkout: Path, programme: Programme, count: int, device: str, duration_s: float
) -> str:
    with scratch_processes() as processes, contextlib.closing(Radio(programme)) as radio:
        daemon = processes.daemon("listen", *[radio.url] * count, "--device", device, cwd=checkout)
        watcher = daemon.watcher
        _settle(watcher, count)
        seen = len(watcher.messages)
        percent, megabytes = load_of(daemon.pid, duration_s)
        statuses = watcher.all(seen, type="status")
    latest = {status["source"]: status for status in statuses}.values()
    lag_s = max((status["lag_s"] for status in statuses), default=float("nan"))
    return (
        f"{percent:.0f}% | {10 * percent / count:.1f} ms | {megabytes:.0f} MB | {lag_s:.2f} s | "
        f"{sum(status['dropped_s'] for status in latest):.0f} s | "
        f"{count - sum(status['state'] == 'listening' for status in latest)}"
    )


def measure_alarms(checkout: Path, count: int, device: str) -> str:
    """An alarm begins on a tenth of the streams at once, while the others play the demo's scene."""
    cycle = beepers.every(4, 1, beepers.beeps(3, 3150, 0.5, 0.5))
    quiet, alarm = (
        [sounds.pcm(part) for part in sounds.scene(16, *placed).reshape(-1, 2560)]
        for placed in ([], [(0, beepers.looped(16, cycle))])
    )
    programme, alarms = Programme(quiet, 2560, 16_000), count // 10
    with (
        scratch_processes() as processes,
        contextlib.closing(Radio(PROGRAMMES["pcm"]())) as others,
        contextlib.closing(Radio(programme)) as rooms,
    ):
        inputs = [f"room{number}={rooms.url}" for number in range(alarms)]
        inputs += [others.url] * (count - alarms)
        watcher = processes.daemon("listen", *inputs, "--device", device, cwd=checkout).watcher
        _settle(watcher, count)
        began_at, programme.packets[:] = time.time(), alarm
        time.sleep(_ALARM_S)
        delays_s = {
            onset["source"]: datetime.fromisoformat(onset["time"]).timestamp() - began_at
            for onset in reversed(watcher.all(type="onset", label="smoke_alarm"))
            if onset["source"].startswith("room")
        }
        latest = {status["source"]: status for status in watcher.all(type="status")}.values()
    return (
        f"{len(delays_s)} of {alarms} alarms in {_ALARM_S} s, the last after "
        f"{max(delays_s.values(), default=float('nan')):.1f} s; "
        f"{sum(status['dropped_s'] for status in latest):.0f} s of audio lost"
    )


def _settle(watcher: Watcher, count: int) -> None:
    with contextlib.suppress(AssertionError):  # the table then says how many were missing
        until(
            lambda: len({each["source"] for each in watcher.all(state="listening")}) == count,
            patience_s=_CONNECTING_S,
        )
    time.sleep(_SETTLING_S)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", nargs="+", choices=PROGRAMMES, default=list(PROGRAMMES))
    parser.add_argument("--sources", type=int, nargs="+")
    parser.add_argument("--alarms", type=int, default=400, help="sources, a tenth with an alarm")
    parser.add_argument("--seconds", type=float, default=16)
    parser.add_argument("--device", default="cpu", help="cuda measures the GPU worker")
    parser.add_argument("--alone", action="store_true", help="without the last release")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| Streams | Version | Of a core | Each | Memory | Worst lag | Lost | Not heard |")
    with versions(arguments.alone) as checkouts:
        for name in arguments.streams:
            programme = PROGRAMMES[name]()
            for count in arguments.sources or COUNTS[name]:
                for version, checkout in checkouts.items():
                    row = measure(checkout, programme, count, arguments.device, arguments.seconds)
                    print(f"| {count} {name} | {version} | {row} |", flush=True)
        for version, checkout in checkouts.items() if arguments.alarms else ():
            row = measure_alarms(checkout, arguments.alarms, arguments.device)
            print(f"{arguments.alarms} pcm, {version}: {row}", flush=True)


if __name__ == "__main__":
    main()
