"""Detecting in many files, on several cores."""

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

import msgspec

from streamsed.audio.files import read_blocks
from streamsed.detection.engines.choice import Compute, choose_device
from streamsed.detection.model import Model
from streamsed.detection.pipeline import Event, Pipeline, open_pipeline
from streamsed.detection.selection import Rulebook
from streamsed.errors import StreamsedError
from streamsed.progress import progress


def detect_files(
    files: Sequence[Path],
    model: Model,
    compute: Compute,
    rulebook: Rulebook,
    channel: int | None,
    workers: int,
) -> Iterator[tuple[Path, list[Event] | StreamsedError]]:
    """Each file's events, or why it could not be read, in the order given.

    Threads suffice: decoding, the FFT and the network all release the interpreter's lock.
    """
    compute = msgspec.structs.replace(compute, device=choose_device(compute))
    if compute.device == "cuda":  # CUDA graphs cannot be captured beside other threads' work
        workers = 1
    idle: queue.SimpleQueue[Pipeline] = queue.SimpleQueue()
    for _ in range(workers):
        idle.put(open_pipeline(model, compute, rulebook))
    abandoned = threading.Event()

    def detect(file: Path) -> list[Event] | StreamsedError:
        pipeline = idle.get()
        try:
            return pipeline.run(
                takewhile(lambda _: not abandoned.is_set(), read_blocks(file, channel))
            )
        except StreamsedError as error:
            return error
        finally:
            idle.put(pipeline)

    with contextlib.ExitStack() as stack:
        executor = ThreadPoolExecutor(workers)
        stack.callback(executor.shutdown, cancel_futures=True)
        stack.callback(abandoned.set)
        results = executor.map(detect, files)
        yield from zip(progress(files, "detecting"), results, strict=True)
