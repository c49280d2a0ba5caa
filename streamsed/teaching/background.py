"""Keeping a daemon on the newest learnt model, and learning in a process of its own."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

import msgspec

from streamsed.errors import StreamsedError
from streamsed.model.folder import Model
from streamsed.model.learnt import LearntModels
from streamsed.plumbing.output import Failure

log = logging.getLogger(__name__)

INTERRUPTED = 130

_STOPPED = (INTERRUPTED, -signal.SIGINT, -signal.SIGTERM)  # as when a whole service is stopped


class Report(msgspec.Struct):
    """One line from the process that learns."""

    step: str = ""  # such as "step 1 of 3: Washer"
    failure: str = ""


class Learning:
    """Any thread may call this."""

    name = "learning"
    interval_s = 1.0

    def __init__(
        self, models: LearntModels, use: Callable[[Model], None], timezone: Callable[[], str | None]
    ) -> None:
        self.models, self._use, self._timezone = models, use, timezone
        self.step = self.failure = ""  # of the last attempt
        self._stamp: int | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()
        self._unfinished = models.folder / "unfinished"
        if models.outdated:
            log.info("the model has changed, so the reviews are being learnt again")
            self.start()
        elif self._unfinished.exists():
            log.info("the last learning was cut off, so it begins again")
            self.start()

    @property
    def running(self) -> bool:
        return self._child is not None

    def failures(self) -> list[Failure]:
        if self.running or not self.failure or not self.models.outdated:
            return []
        cause = (
            f"{self.failure.rstrip('.')}; until it is learnt again, what you taught is not heard"
        )
        return [Failure("learning your reviews for the new model", 0, cause, 0)]

    def start(self) -> None:
        base, clips = self.models.base.folder.resolve(), self.models.clips.resolve()
        # -P: a folder named streamsed where the daemon was started must not be imported.
        command = [sys.executable, "-Pm", "streamsed.teaching.learning_process"]
        with self._lock:
            if self._child is None:
                with contextlib.suppress(OSError):
                    self.models.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    self._unfinished.touch()
                self.step = self.failure = ""
                self._child = subprocess.Popen(
                    ["nice", *command, base, clips, self._timezone() or ""],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
                )
                threading.Thread(target=self._follow, args=[self._child], daemon=True).start()

    def go_back(self, to_base: bool = False) -> None:
        if self.running:
            raise StreamsedError("it is still learning; wait for that to end")
        (self.models.use_base if to_base else self.models.go_back)()
        self.tick()

    def tick(self) -> None:
        with self._lock:
            if (stamp := self.models.stamp()) != self._stamp:
                self._stamp = stamp
                self._use(self.models.model())

    def close(self) -> None:
        if child := self._child:
            child.send_signal(signal.SIGINT)  # as Ctrl-C, so that it removes its drafts

    def _follow(self, child: subprocess.Popen[bytes]) -> None:
        report = Report()
        with child:
            for line in child.stdout or ():
                report = msgspec.json.decode(line, type=Report)
                self.step = report.step
        with contextlib.suppress(OSError, StreamsedError):  # a daemon that stops takes no model
            if child.returncode not in _STOPPED:
                self._unfinished.unlink(missing_ok=True)
            self.tick()
        if child.returncode:
            self.failure = report.failure or "it crashed or was killed"
            log.warning("learning failed, and the model is as it was: %s", self.failure)
        self._child = None
