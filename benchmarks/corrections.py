"""What ten reviews do, in a home with sounds that keep fooling it."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from streamsed.audio.files import read_file
from streamsed.config.schema import Compute
from streamsed.detection.pipeline import Event, Pipeline, open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.model.folder import Model, load_model
from streamsed.model.learnt import LearntModels
from streamsed.store.reviews import Review, Reviews
from streamsed.teaching.learn import learn
from streamsed.training.acoustics import change_speed
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.soundscapes import Palette, Soundscape, Take, compose, pick
from streamsed.training.synthesis.signals import Random
from streamsed.units import SAMPLE_RATE

_CONFUSERS, _REVIEWS, _MINUTES = 3, 10, 20


def _pipeline(model: Model) -> Pipeline:
    return open_pipeline(model, Compute(device="cpu"), resolve(model.spec))


class SimulatedHome:
    """One room, a few backgrounds, and some sounds that fool the model and keep coming back."""

    def __init__(self, model: Model, world: Palette, rng: Random) -> None:
        self._world, self._rng, self._traits = world, rng, model.spec.traits
        self._stage = Palette([pick(world.backgrounds, rng) for _ in range(2)])
        self._stage.rooms = [world.rooms[rng.integers(len(world.rooms))]]
        self._confusers: list[Take] = []
        self._fooled: set[str] = set()
        pipeline = _pipeline(model)
        for index in rng.permutation(len(world.unlabelled)):
            take = world.unlabelled[index]
            scape = compose(self._stage, lambda take=take: take, rng, 8, (1, 1), (18, 18), most=1)
            if false := self.false_alerts(pipeline.run([scape.samples]), scape):
                self._confusers.append(take)
                self._fooled |= {event.label for event in false} & world.labelled.keys()
            if len(self._confusers) == _CONFUSERS:
                break

    def minutes(self) -> Iterator[Soundscape]:
        """Its true events are of the very labels that are being corrected."""
        rng, world = self._rng, self._world

        def draw() -> Take:
            if (chance := rng.random()) < 0.3:
                recording, samples = pick(self._confusers, rng)
                return recording, change_speed(samples, float(np.exp(rng.normal(0, 0.03))))
            labelled = world.labelled[rng.choice(sorted(self._fooled))]
            return pick(labelled if chance < 0.7 else world.unlabelled, rng)

        return (compose(self._stage, draw, rng, snr_db=(10, 24)) for _ in range(_MINUTES))

    def false_alerts(self, events: list[Event], scape: Soundscape) -> list[Event]:
        return [
            event
            for event in events
            if not self._traits[event.label].everyday
            and not any(_overlap(event, span) for span in scape.maybes)
        ]

    def score(self, model: Model, scapes: list[Soundscape]) -> np.ndarray:
        """(false alerts, events found, events)"""
        run, counts = _pipeline(model).run, np.zeros(3, int)
        for scape in scapes:
            events = run([scape.samples])
            found = sum(any(_overlap(event, span) for event in events) for span in scape.events)
            counts += len(self.false_alerts(events, scape)), found, len(scape.events)
        return counts


def _overlap(event: Event, span) -> bool:
    return event.label == span.label and event.onset < span.offset + 1 and span.onset < event.offset


def _review_false_alerts(home: SimulatedHome, model: Model, reviews: Reviews) -> None:
    run = _pipeline(model).run
    alerts = ((s, e) for s in home.minutes() for e in home.false_alerts(run([s.samples]), s))
    for number, (scape, event) in zip(range(_REVIEWS), alerts, strict=False):
        first_s = max(0, event.onset - 2)
        review = Review(
            id=f"{number:016x}",
            source="home",
            started=number,
            duration_s=event.offset - event.onset,
            verdict="wrong",
            heard=event.label,
            score=event.score,
            start_s=event.onset - first_s,
            end_s=event.offset - first_s,
        )
        reviews.put(review)
        clip = scape.samples[round(first_s * SAMPLE_RATE) : round((event.offset + 1) * SAMPLE_RATE)]
        soundfile.write(reviews.audio(review.id), clip, SAMPLE_RATE)


def report_homes(model: Model, world: Palette, count: int, rng: Random) -> None:
    print("| Home | False alerts before | After | Events | Found before | After |")
    for number in range(count):
        home = SimulatedHome(model, world, rng)
        with tempfile.TemporaryDirectory() as folder:
            _review_false_alerts(home, model, Reviews(Path(folder)))
            learnt = learn(models := LearntModels(Path(folder), model), use=True)
            later = list(home.minutes())
            before, after = (home.score(each, later) for each in (model, models.model()))
        figures = number + 1, before[0], after[0], before[2], before[1], after[1]
        print("|", " | ".join(map(str, figures)), "|", *learnt.notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with clips.csv")
    parser.add_argument("--model", default="home")
    parser.add_argument("--homes", type=int, default=3)
    arguments = parser.parse_args()
    model, rng = load_model(arguments.model), np.random.default_rng(0)
    test = [
        recording
        for recording in read_dataset(arguments.data)
        if recording.split == "test" and (recording.kind == "event" or not recording.may_contain)
    ]
    world = Palette([(recording, read_file(recording.path)) for recording in test])
    report_homes(model, world, arguments.homes, rng)


if __name__ == "__main__":
    main()
