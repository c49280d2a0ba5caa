"""Sounds that go on or recur, sounds that only seem to, and recordings as they were made."""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.boards import pipeline_of
from benchmarks.lasting_scenes import ONSET_S, Scene, lasting_scenes
from streamsed.audio.files import read_file
from streamsed.config.paths import find_recipe
from streamsed.detection.pipeline import Event, Pipeline
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.recipes import read_recipe
from streamsed.training.soundscapes import Palette, Take
from streamsed.training.train import split_recordings
from streamsed.units import SAMPLE_RATE

ALARMS = {"alarm", "smoke_alarm", "co_alarm"}

_DUE_S = {"standard signal": 14, "real alarm": 12, "speaking alarm": 20, "carbon monoxide": 20}
_LONG_EVENTS = {"telephone": "phone_ring"} | {
    label: label for label in ("baby_cry", "running_water", "siren")
}
_LONG_EVENT_S = 20


def verdicts(scene: Scene, events: list[Event]) -> dict[str, bool]:
    """By what is counted, whether it holds."""
    alarms = [event for event in events if event.label in ALARMS]
    labels = [event.label for event in alarms]
    if scene.kind in _DUE_S:
        found = {
            f"an alarm within {_DUE_S[scene.kind]} s": delay_s(events) <= _DUE_S[scene.kind],
            # The last cycle of a signal may be mostly rest.
            "as one event": any(e.offset - e.onset > scene.length_s - 8 for e in alarms),
        }
        if scene.kind == "carbon monoxide":
            is_right = labels.count("co_alarm") == 1 and "smoke_alarm" not in labels
            found["one `co_alarm`, and no `smoke_alarm`"] = is_right
        if scene.kind == "real alarm":
            found["`smoke_alarm`"] = "smoke_alarm" in labels
        return found
    found = {"an alarm, wrongly": bool(alarms)}
    if label := _LONG_EVENTS.get(scene.kind):
        lengths_s = [event.offset - event.onset for event in events if event.label == label]
        found[f"a `{label}` of {_LONG_EVENT_S} s"] = max(lengths_s, default=0) >= _LONG_EVENT_S
    if label := {"appliance": "beep", "low battery": "low_battery"}.get(scene.kind):
        found[f"`{label}`"] = any(event.label == label for event in events)
    return found


def delay_s(events: list[Event]) -> float:
    return min((e.detected_at - ONSET_S for e in events if e.label in ALARMS), default=np.inf)


def report_lasting(pipeline: Pipeline, scenes: Iterable[Scene]) -> None:
    counts, delays_s, faults = defaultdict(lambda: ([], [])), defaultdict(list), defaultdict(list)
    for scene in scenes:
        events = pipeline.run([scene.samples])
        delays_s[scene.kind].append(delay_s(events))
        for what, holds in verdicts(scene, events).items():
            counts[scene.kind, what][scene.is_masked].append(holds)
            if holds == what.endswith("wrongly"):
                faults[scene.kind, what].append(scene.name + " (television)" * scene.is_masked)
    print("| Sound | Gives | In a quiet room | Beside a television |")
    for (kind, what), both in counts.items():
        print(f"| {kind} | {what} |", *(f"{sum(each)} of {len(each)} |" for each in both))
    for kind in _DUE_S.keys() & delays_s.keys():
        print(f"median delay of a {kind}: {median(delays_s[kind]):.1f} s")
    for (kind, what), names in faults.items():
        if "alarm" in what:
            print(f"\n{kind}, {what}: {'; '.join(names)}")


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


def read_takes(data: Path, strangers: Path | None) -> tuple[Palette, list[Take]]:
    """The test split or, with `strangers`, the recordings that the recipe validates on."""
    recordings = [recording for recording in read_dataset(data) if recording.split == "test"]
    if strangers:
        both = [*read_dataset(data), *read_dataset(strangers)]
        _, held, unrelated = split_recordings(read_recipe(find_recipe("home")), both)
        recordings = held + unrelated
    takes = [(recording, read_file(recording.path)) for recording in recordings]
    return Palette([t for t in takes if t[0].kind == "event" or not t[0].may_contain]), takes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--strangers", type=Path, help="use these, and no recording of `test`")
    parser.add_argument("--model", default="home")
    arguments = parser.parse_args()
    pipeline = pipeline_of(arguments.model)
    palette, takes = read_takes(arguments.data, arguments.strangers)
    report_lasting(pipeline, lasting_scenes(palette, takes, np.random.default_rng(0)))
    report_unmixed(pipeline, [take for take in takes if take[0].kind == "background"])


if __name__ == "__main__":
    main()
