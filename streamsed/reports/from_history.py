"""A report's rows from what `listen` has stored, with the review page's verdicts applied."""

import contextlib
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from streamsed.messages import iso_time
from streamsed.reports.findings import Findings, Row
from streamsed.store.clip_folder import own_clips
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
    findings = Findings(recorded=list(read_listening(history, *times, sources)))
    reviews = Reviews(clips)
    verdicts = {} if all_rows else {review.id: review for review in reviews.all()}
    findings.titles = reviews.titles()
    reviewed = {clip.stem for clip in reviews.folder.glob("*.wav")}
    stored = {clip.name for clip in own_clips(clips)} if out else set()
    for event in read_history(history, *times, (), sources):
        label = verdicts[event.id].label if event.id in verdicts else event.label
        if label is None or (labels and label not in labels):
            findings.left_out += 1 if event.label in (labels or [event.label]) else 0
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
        findings.rows.append(row if label == event.label else row.renamed(label))
        name = clip_name(iso_time(event.started), event.source, event.label, event.id)
        if out and (name in stored or event_id in reviewed):
            with contextlib.suppress(FileNotFoundError):
                clip = clips / name if name in stored else reviews.audio(event_id)
                (out / row.clip).touch(0o600)
                shutil.copyfile(clip, out / row.clip)
                findings.clips.add(row.id)
    return findings
