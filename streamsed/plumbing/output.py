"""Whatever takes the daemon's messages. Each has a thread of its own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from streamsed.messages import Message

if TYPE_CHECKING:
    from streamsed.units import Floats


class Audio(NamedTuple):
    """For outputs that record. It never leaves the process."""

    source: str
    start_sample: int
    samples: "Floats"


class Removed(NamedTuple):
    """A source is gone for good."""

    source: str


Item = Message | Audio | Removed


class Failure(NamedTuple):
    name: str  # as a sentence has it
    lasted_s: float
    cause: str
    patience_s: float = 60.0  # before it is a problem


class Output:
    """All methods but `wants_scores` and `failures` run on the output's own thread."""

    name = "output"
    takes: tuple[type, ...] = ()
    tick_s: float | None = None  # how often `tick` is called, at least
    patient = False  # whether the end of the input waits for it without a deadline
    closes_last = False

    def wants_scores(self, source: str) -> bool:
        return False

    def failures(self) -> Sequence[Failure]:
        """What does not get through just now, and someone should be told of."""
        return ()

    def start(self) -> None:
        """Called before all else. Until then, it can be closed without a trace."""

    def send(self, item: Item) -> None:
        raise NotImplementedError

    def tick(self) -> None:
        """Called after each batch of items too."""

    def close(self) -> None:
        """Called once the queue is empty."""
