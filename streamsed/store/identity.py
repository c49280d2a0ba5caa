"""What a daemon is known by from one start to the next."""

import contextlib
import hashlib
import itertools
import json
from pathlib import Path

from filelock import FileLock, Timeout

_PROBE_S = 0.3  # another daemon may hold a lock for a moment, to see whether its owner lives


class Identity:
    """No two living daemons have the same one. Each holds a lock, in the history's folder."""

    def __init__(self, folder: Path, description: object) -> None:
        self.folder = folder
        for twin in itertools.count():
            self.name = hashlib.sha256(json.dumps([description, twin]).encode()).hexdigest()[:16]
            self._lock = self._lock_of(self.name)
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._lock.acquire(_PROBE_S)
            except Timeout:
                continue
            except OSError:  # a disk that fails must not stop the listening
                pass
            break

    def is_alive(self, name: str) -> bool:
        """Whether another daemon has this identity now."""
        if name == self.name or not name.isalnum():
            return False
        with contextlib.suppress(Timeout), self._lock_of(name).acquire(0):
            return False
        return True

    def release(self) -> None:
        self._lock.release()

    def _lock_of(self, name: str) -> FileLock:
        return FileLock(self.folder / f"daemon-{name}.lock", thread_local=False)
