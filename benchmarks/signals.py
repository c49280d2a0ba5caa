"""The standard signals in hard rooms, and everyday sound, as the pattern stage alone hears them."""

import argparse
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamsed.audio.files import find_audio_files, read_file
from streamsed.training.acoustics import at_level, reverberate, telephone
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.soundscapes import Palette, compose, pick
from streamsed.training.synthesis.recording import room
from streamsed.training.synthesis.signals import (
    Random,
    arranged,
    faded,
    harmonics,
    log_uniform,
    times,
)
from streamsed.training.synthesis.telephones import phone_ring
from streamsed.units import SAMPLE_RATE, Floats
from testbed.timing import first_heard

ONSET_S = 3.0
CONDITIONS = ("measured room", "long echo", "clipped", "8 kHz mu-law", "speech", "linked alarms")

_CHANCES = (0.5, 0.2, 0.25, 0.25, 0.25, 0.25)
_BURST_MARGIN_S = 0.5  # a burst is known to be over only after a moment


class Standard(NamedTuple):
    pulses: int
    pulse_s: float
    cycle_s: float
    due_s: float  # from its start, at the nominal tempo


STANDARDS = {
    "smoke_alarm": Standard(3, 0.5, 4.0, 8.0),
    "co_alarm": Standard(4, 0.1, 5.7, 2 * 5.7 + 0.7 + _BURST_MARGIN_S),
}


def signal(standard: Standard, pitch_hz: float, tempo: float, rng: Random) -> Floats:
    elapsed = times(standard.pulse_s * tempo)
    settling = 1 + rng.normal(0, 0.004) * np.exp(-elapsed / 0.05)
    overtones = (
        [1, log_uniform(rng, 0.01, 0.5)] if pitch_hz > 2000 else [1, 0, 0.33, 0, 0.2, 0, 0.14]
    )
    pulse = faded(harmonics(pitch_hz * settling, overtones), 0.003, 0.005)
    return arranged(
        (tempo * (cycle * standard.cycle_s + 2 * number * standard.pulse_s), pulse)
        for cycle in range(3)
        for number in range(standard.pulses)
    )


def scene(standard: Standard, palette: Palette, rng: Random) -> tuple[Floats, float, list[str]]:
    """Its samples, when the alarm is due, and its conditions."""
    chosen = [
        name for name, chance in zip(CONDITIONS, _CHANCES, strict=True) if rng.random() < chance
    ]
    highest_hz = 3700 if "8 kHz mu-law" in chosen else 4400
    low = rng.random() < 0.3
    pitch_hz = rng.choice([520, 520, 970]) if low else rng.uniform(2700, highest_hz)
    tempo, floor_dbfs = rng.uniform(0.9, 1.1), rng.uniform(-72, -50)
    level_dbfs = min(-6, floor_dbfs + (snr_db := rng.uniform(8, 70)))
    floor_dbfs = level_dbfs - snr_db
    parts = []
    for number in range(rng.integers(2, 4) if "linked alarms" in chosen else 1):
        own_hz, own_tempo = pitch_hz * rng.uniform(0.95, 1.05), tempo * rng.uniform(0.99, 1.01)
        sound = signal(standard, own_hz, own_tempo, rng)
        if "long echo" in chosen:
            sound = reverberate(sound, _hall(rng))
        elif "measured room" in chosen:
            sound = reverberate(sound, palette.rooms[rng.integers(len(palette.rooms))])
        delay_s, loss_db = (rng.uniform(0, 2), rng.uniform(0, 15)) if number else (0, 0)
        parts.append((ONSET_S + delay_s, at_level(sound, level_dbfs - loss_db)))
    due_s = ONSET_S + standard.due_s * tempo
    length = round((due_s + 0.5) * SAMPLE_RATE)
    loop = pick(palette.backgrounds, rng)[1]
    loop = np.resize(np.concatenate([loop, loop[::-1]]), length)
    parts.append((0, loop * float(10 ** (floor_dbfs / 20) / loop.std())))
    if "speech" in chosen:
        voice = np.resize(pick(palette.labelled["speech"], rng)[1], length)
        parts.append((0, at_level(voice, level_dbfs + rng.uniform(-10, 3))))
    mix = arranged(parts)[:length]
    if "clipped" in chosen:
        mix = mix * float(10 ** ((rng.uniform(0, 20) - level_dbfs) / 20))
    mix = np.clip(mix, -1, 1)
    return telephone(mix) if "8 kHz mu-law" in chosen else mix, due_s, chosen


def _hall(rng: Random) -> Floats:
    """It takes 1 to 2 s to die away by 60 dB."""
    while len(response := room(rng, 0.29)) < SAMPLE_RATE:
        pass
    return response.astype(np.float32)


def report_signals(palette: Palette, count: int, rng: Random) -> None:
    print("| Signal | In time | As the other signal |", " | ".join(CONDITIONS), "|")
    for label, standard in STANDARDS.items():
        tried, found, confused = Counter(), Counter(), 0
        for _ in range(count):
            samples, due_s, conditions = scene(standard, palette, rng)
            heard = first_heard(samples)
            tried.update(["all", *conditions])
            if heard.pop(label, np.inf) <= due_s:
                found.update(["all", *conditions])
            confused += bool(heard)
        cells = [f"{found[name]} of {tried[name]}" for name in ("all", *CONDITIONS)]
        print(f"| `{label}` | {cells[0]} | {confused} |", " | ".join(cells[1:]), "|")


def report_false(palette: Palette, folder: Path | None, minutes: int, rng: Random) -> None:
    ordinary = palette.unlabelled + palette.labelled["speech"] + palette.labelled["music"]
    kinds = {
        "everyday scenes": (
            compose(palette, lambda: pick(ordinary, rng), rng).samples for _ in range(minutes)
        ),
        "music": (samples for _, samples in palette.labelled["music"]),
        "telephones": (
            compose(palette, lambda: pick(ordinary, rng), rng, 25, most=0).samples
            + at_level(np.resize(phone_ring(rng, 25), 25 * SAMPLE_RATE), rng.uniform(-35, -15))
            for _ in range(minutes)
        ),
        "further recordings": map(read_file, find_audio_files(folder) if folder else []),
    }
    for kind, recordings in kinds.items():
        heard_s, false = 0.0, Counter()
        for samples in recordings:
            heard_s += len(samples) / SAMPLE_RATE
            false.update(list(first_heard(samples)))
        print(f"false in {heard_s / 60:.0f} minutes of {kind}: {dict(false) or 'none'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--split", default="test")
    parser.add_argument("--scenes", type=int, default=300)
    parser.add_argument("--music", type=Path, help="a folder of further recordings, with no alarm")
    arguments = parser.parse_args()
    recordings = [each for each in read_dataset(arguments.data) if each.split == arguments.split]
    palette = Palette([(recording, read_file(recording.path)) for recording in recordings])
    rng = np.random.default_rng(0)
    report_signals(palette, arguments.scenes, rng)
    report_false(palette, arguments.music, 120, rng)


if __name__ == "__main__":
    main()
