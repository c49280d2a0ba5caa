"""Whatever takes the daemon's messages. Each has a thread of its own."""

from typing import TYPE_CHECKING, NamedTuple

from streamsed.messages import Message

if TYPE_CHECKING:
    from streamsed.units import Floats


class Audio(NamedTuple):
    """For outputs that record. It never leaves the process."""

    source: str
    start_sample: int
    samples: "Floats"


Item = Message | Audio


class Output:
    """All methods but `wants_scores` run on the output's own thread."""

    name = "output"
    takes: tuple[type, ...] = ()
    tick_s: float | None = None  # how often `tick` is called, at least
    patient = False  # whether the end of the input waits for it without a deadline

    def wants_scores(self, source: str) -> bool:
        return False

    def send(self, item: Item) -> None:
        raise NotImplementedError

    def tick(self) -> None:
        """Called after each batch of items too."""

    def close(self) -> None:
        """Called once the queue is empty."""
