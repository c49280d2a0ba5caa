"""Raw PCM on standard input."""

import math
import os
import select
import threading

from streamsed.audio.conditioning import Conditioner
from streamsed.audio.screening import Verdict
from streamsed.audio.sources.base import Blocks, SourceLostError
from streamsed.audio.sources.raw import RawFormat
from streamsed.errors import UsageError

_POLL_S = 0.25
_QUIET_POLLS = 10
_FILE_SIGNATURES = (b"RIFF", b"fLaC", b"OggS")


class Pipe:
    """Waits rather than drops, so that a decoder faster than real time loses nothing."""

    live = True
    waits = True
    lost_share = 0.0
    verdict: Verdict | None = None
    jitter_s = math.inf

    def __init__(self, raw: RawFormat, channel: int | None, descriptor: int = 0) -> None:
        if os.isatty(descriptor):
            raise UsageError(
                "`-` reads raw PCM from a pipe; try: "
                "arecord -t raw -f S16_LE -r 16000 | streamsed listen -"
            )
        self._descriptor, self._raw, self.sample_rate = descriptor, raw, raw.sample_rate
        self._conditioner = Conditioner(raw.sample_rate, raw.channels, channel)
        self._pending = b""  # part of a frame, which must survive a stall
        self._begun = False

    def blocks(self, stop: threading.Event) -> Blocks:
        frame_bytes = self._raw.sample_type.itemsize * self._raw.channels
        quiet_polls = 0
        while not stop.is_set():
            if not select.select([self._descriptor], [], [], _POLL_S)[0]:
                if (quiet_polls := quiet_polls + 1) == _QUIET_POLLS:
                    raise SourceLostError(
                        "nothing arrives on standard input; check the program that feeds it"
                    )
                continue
            quiet_polls, received = 0, os.read(self._descriptor, 1 << 16)
            if not received:
                yield self._conditioner.flush()
                return
            if not self._begun and received.startswith(_FILE_SIGNATURES):
                raise UsageError(
                    "standard input is an audio file, not raw PCM; "
                    "use `streamsed replay FILE`, or arecord -t raw"
                )
            self._begun, joined = True, self._pending + received
            whole = len(joined) - len(joined) % frame_bytes
            self._pending = joined[whole:]
            yield self._conditioner.push(self._raw.decode(joined[:whole]))
