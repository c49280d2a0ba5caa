"""Reading the audio of recordings, of which some may be missing."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamsed.audio.files import read_file
from streamsed.errors import StreamsedError
from streamsed.plumbing.progress import progress
from streamsed.training.datasets.recordings import Recording
from streamsed.units import Floats

log = logging.getLogger(__name__)

_NAMES_SHOWN = 5


def readable_recordings(
    recordings: Sequence[Recording], description: str, skipped: list[str]
) -> Iterator[tuple[int, Floats]]:
    """(index, samples) of each one that can be read. `skipped` gets the reasons for the others."""
    for index in progress(range(len(recordings)), description):
        try:
            samples = read_file(recordings[index].path)
        except StreamsedError as error:
            skipped.append(str(error))
        else:
            yield index, samples


def report_skipped(skipped: Sequence[str], listing: Path | None = None) -> None:
    """Count those that were left out, and name them all in `listing` or else in the log."""
    if not skipped:
        return
    if listing:
        listing.write_text("\n".join(skipped) + "\n", errors="replace")
    log.warning(
        "left out %d missing or unreadable recordings%s",
        len(skipped),
        f", all named in {listing}" if listing else "",
    )
    for reason in skipped[: _NAMES_SHOWN if listing else None]:
        log.warning("  %s", reason)
