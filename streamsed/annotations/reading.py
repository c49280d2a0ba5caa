"""Reading the audio of clips, of which some may be missing."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamsed.annotations.clips import Clip
from streamsed.audio.conditioning import Floats
from streamsed.audio.files import read_file
from streamsed.errors import StreamsedError
from streamsed.progress import progress

log = logging.getLogger(__name__)

_NAMES_SHOWN = 5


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
