"""Where prepared data is kept between runs, and how it is read without loading it."""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
import platformdirs

from streamsed.annotations.clips import Clip
from streamsed.audio.conditioning import Floats
from streamsed.audio.files import read_file
from streamsed.errors import StreamsedError
from streamsed.progress import progress

log = logging.getLogger(__name__)

_NAMES_SHOWN = 5


def cache_root() -> Path:
    return Path(os.environ.get("STREAMSED_CACHE") or platformdirs.user_cache_dir("streamsed"))


def digest(key: object) -> str:
    return hashlib.sha256(msgspec.json.encode(key, enc_hook=str)).hexdigest()[:16]


def cached_folder(name: str, key: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for `key`. It appears whole or not at all."""
    folder = cache_root() / f"{name}-{digest(key)}"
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


def file_stamps(clips: Iterable[Clip]) -> list[tuple[int, int] | None]:
    """A cache key that changes when a clip is edited, removed or downloaded at last."""
    stats = (clip.path.stat() if clip.path.exists() else None for clip in clips)
    return [stat and (stat.st_size, stat.st_mtime_ns) for stat in stats]


def readable_clips(
    clips: Sequence[Clip], description: str, skipped: list[str]
) -> Iterator[tuple[int, Floats]]:
    """(index, samples) of each clip that can be read. `skipped` gets the reasons for the others."""
    for index in progress(range(len(clips)), description):
        try:
            samples = read_file(clips[index].path)
        except StreamsedError as error:
            skipped.append(str(error))
        else:
            yield index, samples


def report_skipped(skipped: Sequence[str], listing: Path | None = None) -> None:
    """Count the clips that were left out, and name them all in `listing` or else in the log."""
    if not skipped:
        return
    if listing:
        listing.write_text("\n".join(skipped) + "\n", errors="replace")
    log.warning(
        "left out %d missing or unreadable clips%s",
        len(skipped),
        f", all named in {listing}" if listing else "",
    )
    for reason in skipped[: _NAMES_SHOWN if listing else None]:
        log.warning("  %s", reason)
