"""A process that decodes network streams for `decoders`, each on a thread and a line of its own.

Each request on a line is a source's settings. It is answered with blocks, each with the stream's
rate and its share of lost packets, and at last with a sentence that says why the connection ended.
"""

import contextlib
import logging
import logging.handlers
import os
import pickle
import queue
import signal
import socket
import threading
import time
from collections.abc import Iterator

from streamsed.audio.sources.base import SourceLostError, unexpected
from streamsed.audio.sources.scheduling import wait_for_turns
from streamsed.audio.sources.stream import NetworkStream, network_stream

_HANGING_UP_S = 0.5  # so that cameras are told, and stop sending

_log_records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()


def main() -> None:
    # systemd signals every process of a service at once, but this one must outlast the daemon.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    logging.getLogger("streamsed").addHandler(logging.handlers.QueueHandler(_log_records))
    wait_for_turns()
    control, stop = socket.socket(fileno=0), threading.Event()
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        line = socket.socket(fileno=descriptors[0])
        threading.Thread(target=_serve, args=(line, stop), daemon=True).start()
    stop.set()
    time.sleep(_HANGING_UP_S)
    os._exit(0)  # a thread may be stuck in FFmpeg


def _serve(line: socket.socket, stop: threading.Event) -> None:
    stream = None
    with contextlib.suppress(EOFError, OSError), line, line.makefile("rb") as requests:
        while True:
            settings = pickle.load(requests)
            stream = stream or network_stream(settings)
            for answer in _answers(stream, stop):
                line.sendall(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))


def _answers(stream: NetworkStream, stop: threading.Event) -> Iterator[object]:
    try:
        for block in stream.blocks(stop):
            with contextlib.suppress(queue.Empty):
                yield _log_records.get_nowait()
            yield block, stream.sample_rate, stream.lost_share
    except SourceLostError as error:
        yield str(error)
    except Exception as error:
        yield unexpected(error)


if __name__ == "__main__":
    main()
