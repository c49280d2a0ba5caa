"""Keeping the folder of clips under its limit, without deleting what someone meant to keep."""

import contextlib
import re
from collections.abc import Container
from pathlib import Path

import msgspec

_DEFAULT_MB = 500.0
_OWN_NAME = re.compile(r"\d{8}T\d{6}Z_.+_[0-9a-f]{16}\.wav")
_LIMIT_FILE = ".limit.json"


class _Limit(msgspec.Struct):
    """What the folder's daemons were told, for one that was not."""

    version: int = 1
    max_mb: float = 0.0
    keep_through: str = ""  # the last clip from a time when limits were not noted


class ClipFolder:
    def __init__(self, path: Path, told_mb: float | None) -> None:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        clips = sorted(clip for clip in path.iterdir() if _OWN_NAME.fullmatch(clip.name))
        limit = _Limit(keep_through=clips[-1].name if clips else "")
        with contextlib.suppress(OSError, msgspec.DecodeError):
            limit = msgspec.json.decode((path / _LIMIT_FILE).read_bytes(), type=_Limit)
        limit = limit if told_mb is None else _Limit(max_mb=told_mb)
        (path / _LIMIT_FILE).write_bytes(msgspec.json.encode(limit))
        self._most_bytes = 1e6 * (told_mb or max(limit.max_mb, _DEFAULT_MB))
        # Oldest first.
        self._sizes = {c: c.stat().st_size for c in clips if c.name > limit.keep_through}
        self._total = sum(self._sizes.values())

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
