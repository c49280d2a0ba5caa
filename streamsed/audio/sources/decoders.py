"""Decoding network streams in child processes.

There they do not compete with detection for the interpreter's lock, and a crash in FFmpeg costs
only that process's streams a reconnection. `decoder_process` is the other end.
"""

import itertools
import logging
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Generator

from streamsed.audio.conditioning import Loss
from streamsed.audio.screening import Verdict
from streamsed.audio.sources.base import Blocks, SourceLostError
from streamsed.audio.sources.scheduling import wait_for_turns
from streamsed.audio.sources.stream import network_stream
from streamsed.config.schema import SourceSettings
from streamsed.units import SAMPLE_RATE, Floats

_FIRST_GROUPS, _MOST_GROUPS = 2, 16
# A process reports a stalled stream by itself. If it says nothing for this long, it hangs.
_CONNECTING_PATIENCE_S, _PATIENCE_JITTERS = 90, 5


class _Process:
    def __init__(self, number: int) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-Pm", "streamsed.audio.sources.decoder_process", str(number)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # FFmpeg's errors quote passwords
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "no_proxy": "*"},
                start_new_session=True,  # Ctrl-C is for the daemon, which then lets go of it
            )
        self.has_ended = False

    def connect(self) -> socket.socket:
        """A line to a new thread in it."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"+"], [theirs.fileno()])
        return ours

    def end(self) -> None:
        self.has_ended = True
        self._child.kill()
        self._child.wait()
        self._control.close()


class Decoders:
    """Starts each process when it is first needed. They end when this one does."""

    def __init__(self) -> None:
        self._processes: dict[tuple[int, int], _Process] = {}
        self._lock = threading.Lock()
        self._numbers = itertools.count()

    def stream(self, settings: SourceSettings) -> "DecodedStream":
        return DecodedStream(settings, self, next(self._numbers))

    def process(self, number: int, groups: int) -> _Process:
        """The one for the stream of this number, if streams are dealt into so many groups."""
        key = number % groups, groups
        with self._lock:
            if key not in self._processes or self._processes[key].has_ended:
                self._processes[key] = _Process(key[0])
            return self._processes[key]


class DecodedStream:
    """A `NetworkStream` that runs in another process."""

    live = True
    waits = False

    def __init__(self, settings: SourceSettings, decoders: Decoders, number: int) -> None:
        self.jitter_s = network_stream(settings).jitter_s  # and wrong settings are refused now
        self.sample_rate, self.lost_share = SAMPLE_RATE, 0.0
        self.verdict: Verdict | None = None
        self._settings, self._decoders, self._number = settings, decoders, number
        self._groups = _FIRST_GROUPS
        # The line outlasts a connection, since the stream at its other end remembers the camera.
        self._kept: tuple[_Process, socket.socket] | None = None

    def blocks(self, stop: threading.Event) -> Blocks:
        wait_for_turns()
        process, line = self._kept or (self._decoders.process(self._number, self._groups), None)
        self._kept = None
        try:
            line = line or process.connect()
            cause = yield from self._follow(line)
            self._kept, line = (process, line), None
        except (EOFError, ConnectionError, TimeoutError, pickle.UnpicklingError):
            process.end()
            # Each crash halves the company of the stream that causes it.
            self._groups = min(2 * self._groups, _MOST_GROUPS)
            cause = "its decoder crashed or hung, and is started again; if this recurs, report it"
        finally:
            if line:
                line.close()
        raise SourceLostError(cause)

    def _follow(self, line: socket.socket) -> Generator[Floats | Loss, None, str]:
        """One connection to the camera. Returns why it ended."""
        line.settimeout(_CONNECTING_PATIENCE_S)
        line.sendall(pickle.dumps(self._settings))
        with line.makefile("rb") as messages:
            while not isinstance(message := pickle.load(messages), str):
                if isinstance(message, logging.LogRecord):
                    logging.getLogger(message.name).handle(message)
                    continue
                if line.gettimeout() == _CONNECTING_PATIENCE_S:
                    line.settimeout(_PATIENCE_JITTERS * self.jitter_s)
                block, self.sample_rate, self.lost_share, self.verdict = message
                yield block
        return message
