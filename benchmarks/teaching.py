"""`teach` with five examples: the same device again, and a kind of sound.

Without --scoreboard it runs on held-out training recordings alone, which is how it was tuned.
"""

import argparse
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import mean

import msgspec
import numpy as np
import soundfile

from benchmarks.measuring import cost_of
from streamsed.audio.files import find_audio_files, read_file
from streamsed.config.schema import Compute
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.folder import load_model
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.datasets.recordings import Recording, hold_out
from streamsed.training.evaluation.event_counts import EventCounts
from streamsed.training.soundscapes import Palette, Soundscape, Take, compose, pick

# The unlabelled ESC-50 classes that are whole in the data, and two from the kitchen.
KINDS = (
    "chainsaw",
    "chirping_birds",
    "church_bells",
    "clapping",
    "clock_tick",
    "cow",
    "rooster",
    "sneezing",
    "blender",
    "frying_pan",
)


class Classroom:
    """Teaches one model every label in turn, so that one pass over the audio scores them all."""

    def __init__(self, model: str, folder: Path) -> None:
        self.model, self._folder, self.costs = model, folder, []
        self.predicted_false_per_hour: dict[str, int] = {}

    def teach(self, name: str, examples: Iterable[np.ndarray]) -> None:
        files = []
        for number, samples in enumerate(examples):
            files.append(self._folder / f"{name}-{number}.wav")
            soundfile.write(files[-1], samples, 16_000)
        self.costs.append(
            cost_of("teach", name, *files, "--model", self.model, "--out", self._folder / name)
        )
        if self.costs[-1].code:
            print(f"{name} was refused, and counts as finding nothing")
        else:
            self.model = str(self._folder / name)
            predicted = re.search(r"to expect: about (\d+)", self.costs[-1].printed)
            self.predicted_false_per_hour[name] = int(predicted[1]) if predicted else 0

    def score(self, scapes: Iterable[Soundscape], names: list[str]) -> dict[str, EventCounts]:
        model = load_model(self.model)
        pipeline, all_counts = (
            open_pipeline(model, Compute(device="cpu"), resolve(model.spec)),
            {name: EventCounts() for name in names},
        )
        for scape in scapes:
            found = pipeline.run([scape.samples])
            for name, counts in all_counts.items():
                counts.add(
                    *(
                        [item for item in part if item.label == name]
                        for part in (found, scape.events, scape.maybes)
                    ),
                    everyday=False,
                )
        return all_counts


def palette_of(recordings: Iterable[Recording]) -> Palette:
    return Palette([(recording, read_file(recording.path)) for recording in recordings])


def named(take: Take, name: str) -> Take:
    return msgspec.structs.replace(take[0], labels=(name,)), take[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument(
        "--scoreboard", type=Path, help="score on the test split and these recordings"
    )
    parser.add_argument("--model", default="home")
    arguments = parser.parse_args()
    recordings, rng = read_dataset(arguments.data), np.random.default_rng(0)
    known = [recording for recording in recordings if recording.split == "train"]
    known, unseen = (
        (known, [recording for recording in recordings if recording.split == "test"])
        if arguments.scoreboard
        else hold_out(known, 0.15, 0)
    )
    home, world = (
        palette_of([recording for recording in known if recording.kind != "event"][::6]),
        palette_of(unseen),
    )
    everyday = [*world.unlabelled, *world.labelled["speech"][::2], *world.labelled["music"]]
    rings = [
        (recording, read_file(recording.path))
        for recording in known
        if recording.sound in ("phone_ring", "appliance_beep")
    ][::2]
    devices = {
        f"device_{n}": take
        for n, take in enumerate(
            world.labelled["doorbell"] + world.labelled["beep"] if arguments.scoreboard else rings
        )
    }

    with tempfile.TemporaryDirectory() as folder:
        classroom = Classroom(arguments.model, Path(folder))
        for name, take in devices.items():
            memos = (
                compose(
                    home,
                    lambda take=take: take,
                    rng,
                    8.5,
                    pause_s=(1.5, 2),
                    snr_db=(18, 30),
                    most=1,
                )
                for _ in range(5)
            )
            classroom.teach(name, (memo.samples for memo in memos))
        for kind in KINDS:
            groups = list(
                {
                    recording.group: recording for recording in known if recording.sound == kind
                }.values()
            )
            classroom.teach(
                kind, (read_file(groups[index].path) for index in rng.permutation(len(groups))[:5])
            )

        def busy(minutes: int) -> Iterable[Soundscape]:
            for _ in range(minutes):
                yield compose(world, lambda: named(take := pick(everyday, rng), take[0].sound), rng)

        def plays(name: str, takes: list[Take]) -> EventCounts:
            """40 times, each in its own room and background. Any part of a play counts."""
            scapes = [
                compose(
                    world, lambda: named(pick(takes, rng), name), rng, 10, pause_s=(2, 3), most=1
                )
                for _ in range(40)
            ]
            return classroom.score(
                (
                    scape._replace(events=[span for span in scape.maybes if span.label == name])
                    for scape in scapes
                ),
                [name],
            )[name]

        false = classroom.score(busy(60), [*KINDS, *devices])
        if arguments.scoreboard:
            files = [
                file
                for file in find_audio_files(arguments.scoreboard)
                if file.name.startswith("everyday")
            ]
            false |= classroom.score(
                (Soundscape(read_file(file), [], []) for file in files), list(devices)
            )
        tests = [
            {name: [take] for name, take in devices.items()},
            {kind: [t for t in world.unlabelled if t[0].sound == kind] for kind in KINDS},
        ]
        for test in tests:
            recalls = {
                name: (counts := plays(name, takes)).found / counts.events
                for name, takes in test.items()
            }
            predicted = {name: classroom.predicted_false_per_hour.get(name, 0) for name in test}
            for name, recall in recalls.items():
                print(
                    f"{name:15} {test[name][0][0].sound:15} {len(test[name]):3} recordings  "
                    f"found {recall:4.0%}  {false[name].false:3} false an hour, "
                    f"{predicted[name]} predicted"
                )
            print(
                f"{'mean':42} found {mean(recalls.values()):4.0%}  "
                f"{mean(false[name].false for name in test):5.1f}, "
                f"{mean(predicted.values()):.1f} predicted\n"
            )
        print(
            f"teaching took up to {max(c.wall_s for c in classroom.costs):.0f} s and "
            f"{max(c.peak_mb for c in classroom.costs):.0f} MB"
        )

        soundfile.write(
            long := Path(folder, "long.wav"),
            np.concatenate([scape.samples for scape in busy(15)]),
            16_000,
        )
        first = next(path for name in (*devices, *KINDS) if (path := Path(folder, name)).exists())
        runs = [
            [cost_of("detect", long, "--model", model).cpu_s for model in (arguments.model, first)]
            for _ in range(5)
        ]
        before, after = np.min(runs, 0)
        print(f"one taught label adds {after / before - 1:.1%} to the CPU time of detect")


if __name__ == "__main__":
    main()
