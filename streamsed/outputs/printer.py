"""Events as JSON lines on standard output."""

import os
from collections.abc import Callable

from streamsed import messages
from streamsed.plumbing.output import Item, Output


class Printer(Output):
    name = "standard output"
    takes = (messages.Edge,)
    patient = True

    def __init__(self, on_reader_gone: Callable[[], None], descriptor: int = 1) -> None:
        self._on_reader_gone, self._descriptor = on_reader_gone, descriptor

    def send(self, item: Item) -> None:
        assert isinstance(item, messages.Onset | messages.Offset)
        line = messages.encode(item) + b"\n"
        try:
            # Unbuffered, since a stalled reader must not leave sys.stdout locked at exit.
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError:  # its reader has gone, or it was never open
            self._on_reader_gone()
