"""Keeping a daemon on the newest learnt model, and learning in a process of its own."""

import contextlib
import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import IO

from streamsed.errors import StreamsedError
from streamsed.model.folder import Model
from streamsed.model.learnt import LearntModels
from streamsed.plumbing.output import Failure, Output

log = logging.getLogger(__name__)

_STOPPED = (130, -signal.SIGINT, -signal.SIGTERM)  # as when a whole service is stopped


class Learning(Output):
    """Any thread may call `start`, `go_back` and `tick`."""

    name = "learning"
    tick_s = 1.0

    def __init__(
        self, models: LearntModels, use: Callable[[Model], None], timezone: str | None
    ) -> None:
        self.models, self._use, self._timezone = models, use, timezone
        self.failure = ""  # of the last attempt
        self._stamp: int | None = None
        self._child: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        self._lock = threading.Lock()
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

    @property
    def step(self) -> str:
        """How far it has got, such as "step 1 of 3: Washer"."""
        with self._lock:
            log_text = os.pread(self._child[1].fileno(), 1 << 20, 0) if self._child else b""
        return next(
            reversed(re.findall(r"step \d+ of \d+: .*", log_text.decode(errors="replace"))), ""
        )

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
        command = [sys.executable, "-P", "-m", "streamsed", "learn", f"--model={base}"]
        command += [f"--timezone={self._timezone}"] if self._timezone else []
        with self._lock:
            if self._child is None:
                with contextlib.suppress(OSError):
                    self.models.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    self._unfinished.touch()
                errors = tempfile.TemporaryFile()  # noqa: SIM115
                child = subprocess.Popen(
                    ["nice", *command, f"--clips={clips}"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                )
                self._child, self.failure = (child, errors), ""

    def go_back(self, to_base: bool = False) -> None:
        if self.running:
            raise StreamsedError("it is still learning; wait for that to end")
        (self.models.use_base if to_base else self.models.go_back)()
        self.tick()

    def tick(self) -> None:
        with self._lock:
            ended = self._child if self._child and self._child[0].poll() is not None else None
            if (stamp := self.models.stamp()) != self._stamp:
                self._stamp = stamp
                self._use(self.models.model())
            if ended:
                self._note_end(*ended)
                self._child = None

    def close(self) -> None:
        if self._child:
            self._child[0].send_signal(signal.SIGINT)  # as Ctrl-C, so that it removes its drafts

    def _note_end(self, child: subprocess.Popen[bytes], errors: IO[bytes]) -> None:
        if child.returncode not in _STOPPED:
            self._unfinished.unlink(missing_ok=True)
        with errors:
            if child.returncode:
                errors.seek(0)
                lines = errors.read().decode(errors="replace").splitlines() or ["it was killed"]
                self.failure = lines[-1].removeprefix("streamsed: error: ")
                log.warning("learning failed, and the model is as it was: %s", self.failure)
