"""A tune that is taught from five playings: its own other playings, and other tunes like it."""

import argparse
from pathlib import Path

import numpy as np

from streamsed.audio.files import find_audio_files, read_file
from streamsed.detection.tunes import NoteMeter, Tune
from streamsed.model.folder import load_model
from streamsed.teaching.examples import find_examples
from streamsed.teaching.tunes import MATCHES, find_tune
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.datasets.recordings import Recording
from streamsed.training.soundscapes import Palette, compose
from streamsed.training.synthesis.signals import faded
from streamsed.units import SAMPLE_RATE

_SCALE = np.array([0, 2, 4, 5, 7, 9, 11, 12])
_PLAYINGS = 20


def device(rng):
    """Makes tunes of one timbre, register and tempo."""
    low_hz, beat_s, decay_s = (
        rng.uniform(500, 1800),
        rng.uniform(0.13, 0.4),
        rng.choice([0.15, 0.6, 9]),
    )
    harmonics = rng.uniform(0, 0.5, 4) / np.arange(1, 5)

    def tune():
        beats = rng.choice([1, 1, 1, 2], rng.integers(4, 9))
        samples = np.zeros(round((beats.sum() * beat_s + 1.5) * SAMPLE_RATE), np.float32)
        for start, length in zip(np.cumsum(beats) - beats, beats, strict=True):
            ring_s = 1.4 if decay_s == 0.6 else 0.85 * length * beat_s
            time_s = np.arange(round(ring_s * SAMPLE_RATE)) / SAMPLE_RATE
            hz = low_hz * 2 ** (rng.choice(_SCALE) / 12)
            gains = [(k, gain) for k, gain in enumerate([1, *harmonics], 1) if k * hz < 7800]
            note = sum(gain * np.sin(2 * np.pi * k * hz * time_s) for k, gain in gains)
            note = faded(note * np.exp(-time_s / decay_s), 0.005, 0.005)
            first = round(start * beat_s * SAMPLE_RATE)
            samples[first : first + len(note)] += 0.1 * note
        return np.trim_zeros(samples, "b")

    return tune


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--split", default="test", help="of its rooms and backgrounds")
    parser.add_argument("--devices", type=int, default=20)
    parser.add_argument("--everyday", type=Path, help="recordings in which no tune should be found")
    arguments = parser.parse_args()
    rng, log_mel = np.random.default_rng(0), load_model("home").log_mel()
    recordings = [each for each in read_dataset(arguments.data) if each.split == arguments.split]
    stages = [each for each in recordings if each.kind != "event" and not each.may_contain]
    palette = Palette([(each, read_file(each.path)) for each in stages[:: len(stages) // 80 + 1]])

    def played(samples, snr_db):
        take = Recording(Path("tune"), ("tune",)), samples
        length_s = len(samples) / SAMPLE_RATE + 4
        return compose(palette, lambda: take, rng, length_s, (1, 1.5), snr_db, most=1).samples

    def is_heard(notes, samples):
        return Tune(notes).push(NoteMeter().push(samples)[0]).max() >= MATCHES["normal"]

    taught, own, others = [], [], []
    for _ in range(arguments.devices):
        tune = device(rng)
        samples = tune()
        memos = [played(samples, (18, 30)) for _ in range(5)]
        examples = [each.samples for memo in memos for each in find_examples(memo, log_mel)]
        if found := find_tune(examples, rng):
            taught.append(found.notes)
            own += [is_heard(found.notes, played(samples, (5, 35))) for _ in range(_PLAYINGS)]
            others += [is_heard(found.notes, played(tune(), (5, 35))) for _ in range(_PLAYINGS)]
    print(
        f"{len(taught)} of {arguments.devices} were taught as tunes. They found {np.mean(own):.1%} "
        f"of their own {len(own)} playings, and {np.mean(others):.1%} of as many other tunes."
    )
    false = 0
    for file in find_audio_files(arguments.everyday) if arguments.everyday else ():
        if file.name.startswith("everyday"):
            onsets = NoteMeter().push(read_file(file))[0]
            false += sum(Tune(notes).push(onsets).max() >= MATCHES["normal"] for notes in taught)
    print(f"{false} false events in the everyday recordings")


if __name__ == "__main__":
    main()
