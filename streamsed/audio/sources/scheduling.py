"""How the system schedules threads that wake often."""

import contextlib
import os
import sys


def wait_for_turns() -> None:
    """From now on, this thread and those that it starts do not interrupt others when they wake.

    They get as much CPU as before. But a thread that is interrupted while it holds the
    interpreter's lock has to be resumed before the woken one can run, which doubles the switching.
    """
    # Any other policy is the user's own choice.
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with contextlib.suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def keep_to_one_core(number: int) -> None:
    """On two, threads would hand the interpreter's lock to and fro at every packet."""
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, [cores[-1 - number % len(cores)]])
