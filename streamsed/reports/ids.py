"""The id of an event in a recording: the recording's content, the label, and the onset.

So it outlasts a renamed folder, and finds its event again when another model moves the onset.
"""

import bisect
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec

from streamsed.reports.findings import Row

_SAME_MS = 1000
_ID = re.compile(r"(r[0-9a-f]{10})t([0-9]{1,12})")


def digest(*key: object) -> str:
    return hashlib.sha256(msgspec.json.encode(key)).hexdigest()[:16]


def event_id(sha256: str, label: str, onset_s: float) -> str:
    return f"r{digest(sha256, label)[:10]}t{round(1000 * onset_s)}"


def present_ids(
    ids: Collection[str], rows: Sequence[Row], paths: Mapping[str, bytes]
) -> dict[str, str]:
    """For each of `ids` whose event is among `rows`: the id that it has now."""
    own = {row.id for row in rows}
    present = {each: each for each in ids if each in own}
    onsets_ms = defaultdict(list)
    for found in filter(None, map(_ID.fullmatch, own - present.keys())):
        onsets_ms[found[1]].append(int(found[2]))
    for each in onsets_ms.values():
        each.sort()
    missing = {*ids} - own
    for found in filter(None, map(_ID.fullmatch, missing)):
        near, at_ms = onsets_ms[found[1]], int(found[2])
        index = bisect.bisect(near, at_ms)
        nearest = min(
            near[max(0, index - 1) : index + 1], key=lambda ms: abs(ms - at_ms), default=None
        )
        if nearest is not None and abs(nearest - at_ms) <= _SAME_MS:
            present[found[0]] = f"{found[1]}t{nearest}"
    return present | _of_version_1({each for each in missing if each[0] == "e"}, rows, paths)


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
