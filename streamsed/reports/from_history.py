"""A report's rows from what `listen` has stored, with the review page's verdicts applied."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from streamsed.messages import iso_time
from streamsed.plumbing.files import replace_file
from streamsed.reports.findings import Findings, Row
from streamsed.store.clips import clip_name
from streamsed.store.queries import read_history, read_listening
from streamsed.store.reviews import Reviews


def read_stored(
    history: Path,
    clips: Path,
    times: tuple[float, float],
    labels: Sequence[str],
    sources: Sequence[str],
    out: Path | None,
    all_rows: bool,
) -> Findings:
    """With `out`, the events' clips are copied into it."""
    findings, reviews = (
        Findings(recorded=list(read_listening(history, *times, sources))),
        Reviews(clips),
    )
    verdicts = {} if all_rows else {review.id: review for review in reviews.all()}
    for event in read_history(history, *times, (), sources):
        label = verdicts[event.id].label if event.id in verdicts else event.label
        if label is None or (labels and label not in labels):
            findings.left_out += event.label in (labels or [event.label])
            continue
        event_id = re.sub(r"\W", "", event.id)
        row = Row(
            f"e{event_id}",
            event.started,
            event.duration_s,
            label,
            event.source,
            event.score,
            event.peak_dbfs,
        )
        findings.rows.append(row)
        name = clip_name(iso_time(event.started), event.source, event.label, event.id)
        for clip in (reviews.audio(event_id), clips / name) if out else ():
            with contextlib.suppress(FileNotFoundError):
                replace_file((out or Path()) / row.clip, clip.read_bytes(), private=True)
    return findings
