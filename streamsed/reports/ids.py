"""The id of an event in a recording: the recording's content, the label, and the onset.

So it outlasts a renamed folder, and finds its event again by overlap under another model.
"""

import bisect
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec

from streamsed.reports.findings import Row

_SLACK_S = 1.0
_ID = re.compile(r"(r[0-9a-f]{10})t([0-9]{1,12})")


def digest(*key: object) -> str:
    return hashlib.sha256(msgspec.json.encode(key)).hexdigest()[:16]


def event_id(sha256: str, label: str, onset_s: float) -> str:
    return f"r{digest(sha256, label)[:10]}t{round(1000 * onset_s)}"


def present_ids(
    ids: Collection[str],
    lengths_s: Mapping[str, float],
    rows: Sequence[Row],
    taken: Collection[str],
    paths: Mapping[str, bytes],
) -> dict[str, list[str]]:
    """For each of `ids`, the rows that hold its event now, with the best match first.

    Rows that are `taken` were known beside it, and so are other events.
    """
    own = {row.id for row in rows}
    present, missing = {each: [each] for each in ids if each in own}, {*ids} - own
    spans_s = defaultdict(list)
    for row in rows if missing else ():
        if (found := _ID.fullmatch(row.id)) and row.id not in present and row.id not in taken:
            onset_s = int(found[2]) / 1000
            spans_s[found[1]].append((onset_s + row.duration_s, onset_s, row.id))
    for each in spans_s.values():
        each.sort()
    for found in filter(None, map(_ID.fullmatch, missing)):
        spans, onset_s = spans_s[found[1]], int(found[2]) / 1000
        offset_s = onset_s + lengths_s.get(found[0], 0)
        first = bisect.bisect_left(spans, onset_s - _SLACK_S, key=lambda span: span[0])
        near = spans[first : bisect.bisect(spans, offset_s + _SLACK_S, key=lambda span: span[1])]
        overlaps_s = {key: min(end, offset_s) - max(start, onset_s) for end, start, key in near}
        if ranked := sorted(overlaps_s, key=overlaps_s.__getitem__, reverse=True):
            present[found[0]] = [key for key in ranked if overlaps_s[key] > 0] or ranked[:1]
    old = _of_version_1({each for each in missing if each[0] == "e"}, rows, paths)
    return present | {key: [row] for key, row in old.items()}


def _of_version_1(ids: set[str], rows: Sequence[Row], paths: Mapping[str, bytes]) -> dict[str, str]:
    """Those were digests of the path, the label and the onset, so each onset nearby is tried."""
    present = {}
    steps_s = sorted((step / 100 for step in range(-80, 81)), key=abs)
    for row in rows if ids and paths else ():
        for step_s in steps_s if row.onset is not None else ():
            old = "e" + digest(paths[row.file], row.label, round((row.onset or 0) + step_s, 3))
            if old in ids and old not in present:
                present[old] = row.id
                break
    return present
