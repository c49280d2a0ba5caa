"""A process that decodes network streams for `decoders`, each on a thread and a line of its own.

Each request on a line is a source's settings. It is answered with blocks, each with the stream's
rate, its share of lost packets and a `Verdict`. Last comes a sentence that says why the connection
ended.
"""

import contextlib
import logging
import logging.handlers
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator

from streamsed.audio.conditioning import Loss
from streamsed.audio.screening import Screener
from streamsed.audio.sources.base import SourceLostError, unexpected
from streamsed.audio.sources.scheduling import keep_to_one_core, wait_for_turns
from streamsed.audio.sources.stream import NetworkStream, network_stream

_HANGING_UP_S = 0.5  # so that cameras are told, and stop sending

_log_records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()


def main() -> None:
    # systemd signals every process of a service at once, but this one must outlast the daemon.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    logging.getLogger("streamsed").addHandler(logging.handlers.QueueHandler(_log_records))
    wait_for_turns()
    keep_to_one_core(int(sys.argv[1]))
    control, stop = socket.socket(fileno=0), threading.Event()
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        line = socket.socket(fileno=descriptors[0])
        threading.Thread(target=_serve, args=(line, stop), daemon=True).start()
    stop.set()
    time.sleep(_HANGING_UP_S)
    os._exit(0)  # a thread may be stuck in FFmpeg


def _serve(line: socket.socket, stop: threading.Event) -> None:
    with contextlib.suppress(EOFError, OSError), line, line.makefile("rb") as requests:
        settings = pickle.load(requests)
        stream, screener = network_stream(settings), Screener(settings.silence_s)
        while True:
            for answer in _answers(stream, screener, stop):
                line.sendall(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
            pickle.load(requests)  # the same settings, when it is to connect again


def _answers(stream: NetworkStream, screener: Screener, stop: threading.Event) -> Iterator[object]:
    try:
        for block in stream.blocks(stop):
            with contextlib.suppress(queue.Empty):
                yield _log_records.get_nowait()
            verdict = None if isinstance(block, Loss) else screener.push(block)
            yield block, stream.sample_rate, stream.lost_share, verdict
    except SourceLostError as error:
        yield str(error)
    except Exception as error:
        yield unexpected(error)


if __name__ == "__main__":
    main()
