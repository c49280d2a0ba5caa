"""Where prepared data is kept between runs."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
import platformdirs

from streamsed.training.datasets.recordings import Recording


def cache_root() -> Path:
    return Path(os.environ.get("STREAMSED_CACHE") or platformdirs.user_cache_dir("streamsed"))


def digest(key: object) -> str:
    return hashlib.sha256(msgspec.json.encode(key, enc_hook=str)).hexdigest()[:16]


def cache_folder(name: str, key: object) -> Path:
    return cache_root() / f"{name}-{digest(key)}"


def cached_folder(name: str, key: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for `key`. It appears whole or not at all."""
    folder = cache_folder(name, key)
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder.parent))
        try:
            build(draft)
            if not folder.is_dir():  # another process may have been quicker
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def file_stamps(recordings: Iterable[Recording]) -> list[tuple[int, int] | None]:
    """A cache key that changes when a recording is edited, removed or downloaded at last."""
    stats = (recording.path.stat() if recording.path.exists() else None for recording in recordings)
    return [stat and (stat.st_size, stat.st_mtime_ns) for stat in stats]
