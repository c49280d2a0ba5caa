"""What gathering packets, and letting steady audio wait, add to the delay of an onset."""

import argparse
import contextlib
import time
from datetime import datetime
from pathlib import Path

import numpy as np

from benchmarks.boards import pipeline_of
from benchmarks.measuring import RELEASE, scratch_processes, versions
from benchmarks.radio import PROGRAMMES, Programme, Radio
from streamsed.audio.files import find_audio_files, read_file
from streamsed.audio.ring import Ring
from streamsed.audio.steadiness import Steadiness
from streamsed.units import SAMPLE_RATE, Floats

_CAMERAS, _LISTENING_S = 12, 40


def live_waits_s(checkout: Path, model: Path, programme: Programme) -> list[float]:
    """For each onset: from sending the audio that decided it, to publishing it."""
    with scratch_processes() as processes, contextlib.closing(Radio(programme)) as radio:
        inputs = [f"camera{number}={radio.url}camera{number}" for number in range(_CAMERAS)]
        daemon = processes.daemon(
            "listen", *inputs, "--model", model, "--device", "cpu", cwd=checkout
        )
        time.sleep(_LISTENING_S)
        onsets = daemon.watcher.all(type="onset")
    return [
        datetime.fromisoformat(onset["time"]).timestamp()
        - radio.began_at[onset["source"]]
        - onset["detected_at"]
        for onset in onsets
        if onset["detected_at"] > 5  # by then a connection has caught up
    ]


def scored_at_s(samples: Floats, slice_samples: int) -> list[float]:
    """When a live source's ring would hand over each slice."""
    times_s: list[float] = []
    calls: list[None] = []
    ring = Ring(10 * SAMPLE_RATE, slice_samples, False, lambda: calls.append(None))
    steadiness = Steadiness()
    for block in samples[: len(samples) - len(samples) % slice_samples].reshape(-1, slice_samples):
        ring.write(block, steadiness.push(block))
        if calls:
            calls.clear()
            slices = len(ring.read(len(samples))) // slice_samples
            times_s += [ring.clock / SAMPLE_RATE] * slices
    return times_s


def report_waiting(folder: Path) -> None:
    pipeline, delays_s, waits_s = pipeline_of("home"), [], []
    spec = pipeline.model.spec
    for file in find_audio_files(folder):
        samples = read_file(file)
        times_s = scored_at_s(samples, spec.slice_samples)
        for event in pipeline.run([samples]):
            deciding = round(event.detected_at / spec.slice_s) - 1
            if deciding < len(times_s):
                delays_s.append(event.detected_at - event.onset)
                waits_s.append(times_s[deciding] - event.detected_at)
    added_s = np.median(np.add(delays_s, waits_s)) - np.median(delays_s)
    print(
        f"of {len(waits_s)} onsets, {np.mean(np.array(waits_s) > 0.01):.1%} wait, for at most "
        f"{max(waits_s):.2f} s; the median delay grows by {1e3 * added_s:.0f} ms, "
        f"and the mean by {1e3 * np.mean(waits_s):.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=Path, help="in place of live streams, a folder")
    recordings = parser.parse_args().recordings
    if recordings:
        report_waiting(recordings)
        return
    print("| Streams | Version | Onsets | Median wait, ms | p90 |")
    with versions() as checkouts:
        model = checkouts[RELEASE] / "models" / "home"  # so that both hear the same events
        for name in ("g711", "aac"):
            programme = PROGRAMMES[name]()
            for version, checkout in checkouts.items():
                waits_s = live_waits_s(checkout, model, programme)
                median_ms, p90_ms = 1e3 * np.quantile(waits_s, [0.5, 0.9])
                print(f"| {name} | {version} | {len(waits_s)} | {median_ms:.0f} | {p90_ms:.0f} |")


if __name__ == "__main__":
    main()
