"""Keeping the folder of clips under its limit, without deleting what someone meant to keep."""

import contextlib
import re
from collections.abc import Container
from pathlib import Path

from streamsed.plumbing.files import Stored, UnreadableError, read_json, write_json

_DEFAULT_MB = 500.0
_OWN_NAME = re.compile(r"\d{8}T\d{6}Z_.+_[0-9a-f]{16}\.wav")
_LIMIT_FILE = ".limit.json"


class _Limit(Stored):
    """The folder's last limit, for a daemon that has no setting."""

    max_mb: float = 0.0


def own_clips(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(clip for clip in folder.glob("*.wav") if _OWN_NAME.fullmatch(clip.name))


class ClipFolder:
    def __init__(self, path: Path, configured_mb: float | None) -> None:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        stats = {clip: clip.stat() for clip in own_clips(path)}
        for clip, stat in stats.items():
            with contextlib.suppress(OSError):
                if stat.st_mode & 0o007:
                    clip.chmod(stat.st_mode & 0o770)
        self._sizes = {clip: stat.st_size for clip, stat in stats.items()}
        self._total = sum(self._sizes.values())
        limit_mb = configured_mb or max(_noted_mb(path, self._total / 1e6), _DEFAULT_MB)
        write_json(path / _LIMIT_FILE, _Limit(max_mb=limit_mb))
        self._most_bytes = 1e6 * limit_mb

    def resize(self, clip: Path, size: int, unfinished: Container[Path]) -> None:
        """Make room for `clip` to have this size. Never deletes a file that is not ours."""
        if size > self._most_bytes:
            raise ValueError("one clip is larger than clips.max_mb")
        self._total += size - self._sizes.get(clip, 0)
        self._sizes[clip] = size
        while self._total > self._most_bytes:
            oldest = next((c for c in self._sizes if c != clip and c not in unfinished), None)
            if oldest is None:
                return
            oldest.unlink(missing_ok=True)
            self._total -= self._sizes.pop(oldest)


def _noted_mb(path: Path, held_mb: float) -> float:
    """If the note is damaged, the folder stays as large as it is. If there is none, it may grow."""
    try:
        limit = read_json(path / _LIMIT_FILE, _Limit)
    except UnreadableError:
        return held_mb
    return limit.max_mb if limit and limit.max_mb else held_mb + _DEFAULT_MB
