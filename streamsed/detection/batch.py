"""Detecting in many files, on several cores."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from streamsed.audio.files import read_blocks
from streamsed.config.schema import Compute
from streamsed.detection.pipeline import Event, Pipeline, open_pipeline
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.scorer import Reading
from streamsed.errors import StreamsedError
from streamsed.model.engines.choice import choose_device
from streamsed.model.folder import Model
from streamsed.plumbing.progress import progress

Task = TypeVar("Task")
Result = TypeVar("Result")


def detect_files(
    files: Sequence[Path],
    model: Model,
    compute: Compute,
    rulebook: Rulebook,
    channel: int | None,
    workers: int,
    scores_folder: Path | None = None,
) -> Iterator[tuple[Path, list[Event] | StreamsedError]]:
    """Each file's events, or why it could not be read, in the order given."""

    def detect(
        pipeline: Pipeline, file: Path, abandoned: threading.Event
    ) -> list[Event] | StreamsedError:
        blocks = takewhile(lambda _: not abandoned.is_set(), read_blocks(file, channel))
        try:
            if scores_folder is None:
                return pipeline.run(blocks)
            with score_file(scores_folder / f"{file.stem}.tsv", pipeline) as write:
                return pipeline.run(blocks, write)
        except StreamsedError as error:
            return error

    results = on_pipelines(detect, files, model, compute, rulebook, workers)
    with contextlib.closing(results):
        yield from zip(progress(files, "detecting"), results, strict=True)


def on_pipelines(
    work: Callable[[Pipeline, Task, threading.Event], Result],
    tasks: Sequence[Task],
    model: Model,
    compute: Compute,
    rulebook: Rulebook,
    workers: int,
) -> Generator[Result, None, None]:
    """The results in order. The event is set when they are no longer wanted.

    Threads suffice: decoding, the FFT and the network all release the interpreter's lock.
    """
    compute = msgspec.structs.replace(compute, device=choose_device(compute))
    # CUDA graphs cannot be captured beside other threads' work.
    workers = 1 if compute.device == "cuda" else min(workers, len(tasks))
    idle: queue.SimpleQueue[Pipeline] = queue.SimpleQueue()
    for _ in range(workers):
        idle.put(open_pipeline(model, compute, rulebook))
    abandoned = threading.Event()

    def with_pipeline(task: Task) -> Result:
        pipeline = idle.get()
        try:
            return work(pipeline, task, abandoned)
        finally:
            idle.put(pipeline)

    with contextlib.ExitStack() as stack:
        executor = ThreadPoolExecutor(workers)
        stack.callback(executor.shutdown, cancel_futures=True)
        stack.callback(abandoned.set)
        yield from executor.map(with_pipeline, tasks)


@contextlib.contextmanager
def score_file(path: Path, pipeline: Pipeline) -> Iterator[Callable[[Reading], None]]:
    """A row for each slice, as sed_scores_eval reads it. A failure leaves no file."""
    names, slice_s = pipeline.scored_labels, pipeline.model.spec.slice_s
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("w", encoding="utf-8") as file:
            print("onset", "offset", *names, sep="\t", file=file)

            def write(reading: Reading) -> None:
                ends = round(reading.end_s / slice_s) + np.arange(1 - len(reading.scores), 1)
                table = np.column_stack([(ends - 1) * slice_s, ends * slice_s, reading.of(names)])
                np.savetxt(file, table, ["%.4f"] * 2 + ["%.8g"] * len(names), "\t")

            yield write
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
