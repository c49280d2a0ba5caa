"""YAMNet as a tagger: how well its default rules hear in a room, and what a source costs.

With --fit, it tries other thresholds on the training split, and never reads the test split.
"""

import argparse
import subprocess
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.lasting_scenes import ONSET_S, in_room
from benchmarks.measuring import load_of, scratch_processes
from streamsed.audio.files import read_file
from streamsed.detection.pipeline import finished
from streamsed.detection.settings import LayeredSettings, settings_of
from streamsed.detection.tracker import Tracker
from streamsed.model.rules import Rule
from streamsed.training.acoustics import ENERGY_HOP, frame_power, sounding
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.soundscapes import Palette
from streamsed.training.synthesis.demo import demo_scene
from streamsed.units import SAMPLE_RATE, Floats
from testbed import sounds

# YAMNet's label for each class of the data.
FIVE = {"laughing": "laughter", "laughter": "laughter", "clapping": "clapping"}
FIVE |= {"keyboard_typing": "typing", "keyboard": "typing", "sneezing": "sneeze"}
FIVE |= {"keysDrop": "keys_jangling"}
OTHERS = {"toilet_flush": "toilet_flush", "thunderstorm": "thunder", "footsteps": "walk"}
OTHERS |= {"church_bells": "church_bell", "rooster": "crowing", "chirping_birds": "bird"}
OTHERS |= {"helicopter": "helicopter", "chainsaw": "chainsaw", "clock_tick": "tick_tock"}
OTHERS |= {"cow": "moo", "frying_pan": "frying_food", "cutlery": "cutlery", "blender": "blender"}

_INDOORS = ("air_conditioner", "fridge", "room", "stove_fan", "washroom_silence", "aircon")
_TRIED = (0.05, 0.08, 0.1, 0.125, 0.15, 0.2, 0.3)
_PROGRAMME = ("speech", "music")
_SCENES = 40  # of each class, whose clips are used again if there are fewer
_LOAD_S = 20


class Heard(NamedTuple):
    label: str
    onset_s: float
    offset_s: float
    scores: Floats  # [slice, label]


def settings_for(yamnet: Path, labels: list[str]) -> LayeredSettings:
    return settings_of(config_for(yamnet, labels), Path("taggers.toml"), device="cpu")


def config_for(yamnet: Path, labels: list[str]) -> str:
    return f"labels = {labels}\ntaggers.yamnet.file = '{yamnet.resolve()}'"


def hear(settings: LayeredSettings, data: Path, split: str, has_echo: bool) -> list[Heard]:
    """Each clip 10 to 24 dB over an indoor background. Speech and music should raise nothing."""
    recordings = [each for each in read_dataset(data) if each.split == split]
    scenery = [each for each in recordings if each.kind == "room" or each.sound in _INDOORS]
    palette = Palette([(each, read_file(each.path)) for each in scenery])
    rng = np.random.default_rng(0)
    palette.rooms = palette.rooms if has_echo else [np.ones(1, np.float32)]
    by_class = defaultdict(list)
    for each in recordings:
        if each.kind == "event" and (each.sound in FIVE | OTHERS or each.category in _PROGRAMME):
            by_class[(FIVE | OTHERS).get(each.sound, "")].append(each)
    pipeline, labels, heard = settings.pipeline(), [*settings.model.taggers], []
    for label, own in by_class.items():
        for index in np.resize(rng.permutation(len(own)), _SCENES if label else 3 * _SCENES):
            clip = read_file(own[index].path)
            loud = np.flatnonzero(sounding(frame_power(clip))) * ENERGY_HOP
            clip, readings = clip[loud[0] : loud[-1] + ENERGY_HOP][: 10 * SAMPLE_RATE], []
            lead = rng.integers(SAMPLE_RATE // 2)  # so that it begins anywhere in a window
            clip, onset_s = np.pad(clip, (lead, 0)), ONSET_S + lead / SAMPLE_RATE
            offset_s = ONSET_S + len(clip) / SAMPLE_RATE
            pipeline.run([in_room(clip, palette, rng, offset_s + 3)], readings.append)
            scores = np.concatenate([reading.of(labels) for reading in readings])
            heard.append(Heard(label, onset_s, offset_s, scores))
    return heard


def judged(heard: list[Heard], settings: LayeredSettings, rule: Rule, on: set[str]) -> str:
    """A table's cells, with these labels on and their clips played."""
    tracker = Tracker(
        [*settings.model.taggers], dict.fromkeys(on, rule), settings.model.spec.slice_s
    )
    clips, false, errors_s = [each for each in heard if each.label in on], 0, []
    for clip in clips:
        events = finished(tracker.push(clip.scores, clip.scores) + tracker.flush())
        own = [e for e in events if e.label == clip.label and e.offset > clip.onset_s]
        false += len(events) - len(own)
        if own:
            errors_s.append((own[0].onset - clip.onset_s, own[-1].offset - clip.offset_s))
    talk = [each for each in heard if not each.label]
    raised = sum(
        len(finished(tracker.push(each.scores, each.scores) + tracker.flush())) for each in talk
    )
    talk_h = sum(each.offset_s - each.onset_s for each in talk) / 3600
    onsets_s, offsets_s = np.reshape(errors_s or [np.nan] * 2, (-1, 2)).T
    cells = [f"{len(errors_s) / len(clips):.0%} of {len(clips)}", false, f"{raised / talk_h:.0f}"]
    cells += [f"{np.median(onsets_s):+.2f}", f"{np.median(np.abs(onsets_s)):.2f}"]
    return " | ".join(map(str, [*cells, f"{np.median(offsets_s):+.2f}"]))


def report_hearing(yamnet: Path, data: Path, fits: bool) -> None:
    five, everything = {*FIVE.values()}, {*(FIVE | OTHERS).values()}
    settings = settings_for(yamnet, sorted(everything))
    rules = {**settings.model.spec.labels[-1].rules}
    normal = rules["normal"]
    if fits:
        rules = {on: msgspec.structs.replace(normal, on=on, off=on / 2) for on in _TRIED}
    for has_echo in (False, True):
        heard = hear(settings, data, "train" if fits else "test", has_echo)
        played = {clip.label for clip in heard}
        print(f"\n{'In a real room' if has_echo else 'Without an echo'}. Errors are medians, in s.")
        print(
            "| Labels | Rule | Found | False | An hour of programme | Onset | Its size | Offset |"
        )
        for name, on in (("five", five), ("all", everything)):
            for title, rule in rules.items():
                print(f"| {name} | {title} | {judged(heard, settings, rule, on)} |")
        for label in sorted(played - {""}):
            print(f"| {label} | normal | {judged(heard, settings, normal, {label})} |")


def load_percent(yamnet: Path, labels: list[str], scene: Floats) -> tuple[float, float]:
    with scratch_processes() as processes:
        config = config_for(yamnet, labels)
        daemon = processes.daemon("listen", "-", config=config, stdin=subprocess.PIPE)
        daemon.watcher.wait(type="status")

        def feed() -> None:
            began_s, looped = time.monotonic(), np.resize(scene, (_LOAD_S + 4) * SAMPLE_RATE)
            for start in range(0, len(looped), 2560):
                time.sleep(max(0.0, began_s + start / SAMPLE_RATE - time.monotonic()))
                daemon.feed(sounds.pcm(looped[start : start + 2560]))

        (feeder := threading.Thread(target=feed)).start()
        time.sleep(3)
        load = load_of(daemon.pid, _LOAD_S)
        feeder.join()
    return load


def report_cost(yamnet: Path) -> None:
    print("| One live source | No label of it on | One on |")
    for name, scene in (("a quiet room", sounds.hiss(30)), ("the demo's scene", demo_scene())):
        loads = [load_percent(yamnet, ["knock", *more], scene) for more in ([], ["laughter"])]
        print(
            f"| {name} | {' | '.join(f'{cpu:.2f}% of a core, {mb:.0f} MB' for cpu, mb in loads)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yamnet", type=Path, required=True, help="its TFLite file")
    parser.add_argument("--data", type=Path, help="a folder with clips.csv; without it, the cost")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    if arguments.data:
        report_hearing(arguments.yamnet, arguments.data, arguments.fit)
    else:
        report_cost(arguments.yamnet)


if __name__ == "__main__":
    main()
