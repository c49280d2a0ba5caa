"""What the benchmarks share."""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from testbed.processes import STREAMSED, Processes

ROOT = Path(__file__).parents[1]
RELEASE = "6fe22d0"


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    code: int
    printed: str


def cost_of(*arguments: object, checkout: Path = ROOT) -> Cost:
    """Run one streamsed command."""
    started, peak_kb = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [*STREAMSED, *map(str, arguments)],
            stdout=output,
            stderr=subprocess.DEVNULL,
            cwd=checkout,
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
    """Of a process and its children: percent of one core, and resident MB afterwards."""
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]

    def cpu_s() -> float:
        # Not psutil's ticks, which are too coarse for a process that sleeps most of the time.
        return sum(time.clock_gettime(_cpu_clock(member.pid)) for member in family)

    before_s = cpu_s()
    time.sleep(duration_s)
    percent = 100 * (cpu_s() - before_s) / duration_s
    return percent, sum(member.memory_info().rss for member in family) / 1e6


def _cpu_clock(pid: int) -> int:
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return clock.value


@contextlib.contextmanager
def versions(alone: bool = False) -> Iterator[dict[str, Path]]:
    """The last release and this checkout, as folders in which `python -m streamsed` runs each."""
    if alone:
        yield {"now": ROOT}
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        if archive.returncode:
            raise SystemExit(f"this clone lacks {RELEASE}; fetch its whole history, or use --alone")
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        yield {RELEASE: Path(folder), "now": ROOT}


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
