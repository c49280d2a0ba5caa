"""Extra sounds from Debian packages, unpacked into the cache without being installed."""

import logging
import re
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from streamsed.audio.files import find_audio_files
from streamsed.training.cache import cached_folder
from streamsed.training.datasets.recordings import Recording
from streamsed.training.recipes import Packaged

log = logging.getLogger(__name__)


def packaged_recordings(entries: Sequence[Packaged]) -> tuple[list[Recording], list[Recording]]:
    """The recordings that may be held out for validation, and those for training alone.

    The first entry that matches a file labels it. A package that cannot be had is left out.
    """
    recordings: dict[bool, list[Recording]] = {True: [], False: []}
    for package in dict.fromkeys(entry.package for entry in entries):
        try:
            folder = cached_folder(f"debian-{package}", package, partial(_unpack, package))
        except (OSError, subprocess.CalledProcessError):
            log.warning(
                "training without the sounds of %s: `apt-get download %s` failed", package, package
            )
            continue
        for path in find_audio_files(folder):
            name = path.relative_to(folder).as_posix()
            entry = next(
                (e for e in entries if e.package == package and re.search(e.files, name)), None
            )
            if entry:
                recording = Recording(
                    path,
                    labels=(entry.label,) if entry.label else (),
                    sound=entry.sound or entry.label or package,
                    may_contain=entry.may_contain,
                    # Numbered takes are usually of one performer.
                    group=f"{package}:{re.sub(r'[-_.0-9]+$', '', path.stem)}",
                )
                recordings[entry.validate].append(recording)
    return recordings[True], recordings[False]


def _unpack(package: str, folder: Path) -> None:
    log.info("fetching Debian's %s", package)
    subprocess.run(["apt-get", "download", package], cwd=folder, check=True, capture_output=True)
    for archive in list(folder.glob("*.deb")):
        subprocess.run(["dpkg-deb", "-x", archive, folder], check=True, capture_output=True)
        archive.unlink()
