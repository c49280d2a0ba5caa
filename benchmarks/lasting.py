"""Sounds that go on for 24 s, chirps that recur, and recordings as they were made."""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.lasting_scenes import LENGTH_S, ONSET_S, in_room, lasting_scenes
from streamsed.audio.files import read_file
from streamsed.config.schema import Compute
from streamsed.detection.pipeline import Pipeline, open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.folder import load_model
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.soundscapes import Palette, Take
from streamsed.training.synthesis.signals import (
    Random,
    arranged,
    faded,
    harmonics,
    log_uniform,
    times,
)
from streamsed.units import SAMPLE_RATE

_WANTED = {"cry": {"baby_cry"}, "running water": {"running_water"}}
_ALARMS = {"alarm", "smoke_alarm"}
_IN_TIME_S = 12
_CHIRPING_ALARMS = 12


def report_lasting(pipeline: Pipeline, palette: Palette, takes: list[Take], rng: Random) -> None:
    results = defaultdict(list)
    for kind, name, samples in lasting_scenes(palette, takes, rng):
        wanted = _WANTED.get(kind, _ALARMS)
        events = [event for event in pipeline.run([samples]) if event.label in wanted]
        delay_s = min((event.detected_at - ONSET_S for event in events), default=np.inf)
        # The last cycle of a signal may be mostly rest.
        whole = any(event.offset - event.onset > LENGTH_S - 7 for event in events)
        results[kind].append((name, delay_s, whole))
    print("| Sound | Scenes | Raised | Within 12 s | As one event | Median delay |")
    for kind, rows in results.items():
        delays_s = [delay_s for _, delay_s, _ in rows if delay_s < np.inf]
        print(
            f"| {kind} | {len(rows)} | {len(delays_s)} | "
            f"{sum(delay_s <= _IN_TIME_S for delay_s in delays_s)} | "
            f"{sum(whole for *_, whole in rows)} | {median(delays_s or [0]):.1f} s |"
        )
    for kind in ("standard signal", "real alarm"):
        missed = [name for name, s, whole in results[kind] if s > _IN_TIME_S or not whole]
        print(f"{kind}s that were missed, late or broken up: {', '.join(missed) or 'none'}")


def report_chirps(pipeline: Pipeline, palette: Palette, rng: Random) -> None:
    found = 0
    for _ in range(_CHIRPING_ALARMS):
        pitch_hz = np.full(len(times(log_uniform(rng, 0.03, 0.2))), rng.uniform(2800, 4200))
        chirp, interval_s = faded(harmonics(pitch_hz, [1, 0.1]), 0.002, 0.004), rng.uniform(30, 60)
        sound = arranged((number * interval_s, chirp) for number in range(3))
        events = pipeline.run([in_room(sound, palette, rng, ONSET_S + 2 * interval_s + 4)])
        found += any(event.label == "low_battery" for event in events)
    print(f"\nlow batteries reported by the third chirp: {found} of {_CHIRPING_ALARMS}")


def report_unmixed(pipeline: Pipeline, takes: list[Take]) -> None:
    traits = pipeline.model.spec.traits
    alerts = [
        event.label
        for recording, samples in takes
        for event in pipeline.run([samples])
        if not traits[event.label].everyday and event.label not in recording.may_contain
    ]
    minutes = sum(len(samples) for _, samples in takes) / SAMPLE_RATE / 60
    print(f"\nalerts in {minutes:.0f} minutes of unmixed backgrounds: {len(alerts)} {alerts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--model", default="home")
    arguments = parser.parse_args()
    model, rng = load_model(arguments.model), np.random.default_rng(0)
    pipeline = open_pipeline(model, Compute(device="cpu"), resolve(model.spec))
    test = [recording for recording in read_dataset(arguments.data) if recording.split == "test"]
    takes = [(recording, read_file(recording.path)) for recording in test]
    palette = Palette([t for t in takes if t[0].kind == "event" or not t[0].may_contain])
    report_lasting(pipeline, palette, takes, rng)
    report_chirps(pipeline, palette, rng)
    report_unmixed(pipeline, [take for take in takes if take[0].kind == "background"])


if __name__ == "__main__":
    main()
