"""What the benchmarks share."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from testbed.processes import STREAMSED, Processes


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    code: int
    printed: str


def cost_of(*arguments: object) -> Cost:
    """Run one streamsed command."""
    started, peak_kb = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [*STREAMSED, *map(str, arguments)], stdout=output, stderr=subprocess.DEVNULL
        )
        # Not rusage's peak, which a child inherits from this process.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak_kb = int(status.split()[0]) if status else peak_kb
            time.sleep(0.01)
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        output.seek(0)
        return Cost(
            time.perf_counter() - started,
            ended[2].ru_utime + ended[2].ru_stime,
            peak_kb * 1024 / 1e6,
            process.returncode,
            output.read(),
        )


def load_of(pid: int, duration_s: float) -> tuple[float, float]:
    """A running process's percent of one core, and its resident MB afterwards."""
    process = psutil.Process(pid)
    return process.cpu_percent(duration_s), process.memory_info().rss / 1e6


@contextlib.contextmanager
def scratch_processes() -> Iterator[Processes]:
    """With history in a scratch folder, and not in the user's."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = folder
        processes = Processes(Path(folder))
        try:
            yield processes
        finally:
            processes.end_all()
