"""Features, network and tracker chained for one source, without threads."""

from collections.abc import Iterable, Iterator

import msgspec

from streamsed.audio.conditioning import Floats
from streamsed.detection.engines.choice import Compute, open_engine
from streamsed.detection.model import Model
from streamsed.detection.scorer import Interpreter, Reading
from streamsed.detection.selection import Rulebook
from streamsed.detection.slicer import Block, Slicer
from streamsed.detection.tracker import Change

END_OF_INPUT = "end_of_input"


class Event(msgspec.Struct, frozen=True):
    """A finished event. Times are seconds from the start of the recording."""

    label: str
    onset: float
    offset: float
    score: float
    detected_at: float


def finished(changes: Iterable[Change]) -> list[Event]:
    """The events that these changes end, by onset."""
    events = [
        Event(c.label, c.onset, c.offset, c.score, c.detected_at)
        for c in changes
        if c.offset is not None
    ]
    return sorted(events, key=lambda event: (event.onset, event.label))


class Pipeline:
    """Takes 16 kHz mono."""

    def __init__(self, model: Model, compute: Compute, rulebook: Rulebook) -> None:
        self.model = model
        self._slicer = Slicer(model)
        self._engine = open_engine(model, compute)
        self.interpreter = Interpreter(model, rulebook)

    def push(self, samples: Floats) -> Iterator[Reading]:
        most = self._engine.max_slices * self.model.spec.slice_samples
        for start in range(0, len(samples), most):
            yield from self._read(self._slicer.push(samples[start : start + most]))

    def flush(self) -> tuple[list[Reading], list[Change]]:
        """The last slices, and the offsets of what is then still open. Afterwards it is as new."""
        readings = list(self._read(self._slicer.flush()))
        closing = self.interpreter.flush(END_OF_INPUT)
        self.reset()
        return readings, closing

    def reset(self) -> None:
        self._slicer.reset()
        self._engine.reset(0)
        self.interpreter.reset()

    def run(self, blocks: Iterable[Floats], readings: list[Reading] | None = None) -> list[Event]:
        """The events of a whole recording. `readings`, if given, collects its scores."""
        self.reset()
        changes: list[Change] = []
        for samples in blocks:
            for reading in self.push(samples):
                changes += reading.changes
                if readings is not None:
                    readings.append(reading)
        last, closing = self.flush()
        if readings is not None:
            readings += last
        return finished(
            [*changes, *(change for reading in last for change in reading.changes), *closing]
        )

    def _read(self, block: Block) -> Iterator[Reading]:
        if len(block.log_mel):
            outputs, embedding = self._engine.step([0], block.log_mel[None], block.valid[None])
            yield self.interpreter.push(block, outputs[0], embedding[0])
