"""The time in a recording's path. One that can be read two ways is never guessed.

A reading is a row of neighbouring runs of digits that divide into a date and then a time of day.
The one with the most digits wins.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Literal, NamedTuple

from streamsed.errors import StreamsedError

DateOrder = Literal["ymd", "dmy", "mdy"]

YEARS = range(1990, 2100)  # a clock that was never set says 1904, 1970 or 1980

_MOST_FOLDERS = 4  # year, month, day and hour
_END_SLACK_S = 62  # between a name's end and its start plus the recording's length
_RUN = re.compile(r"(?<![0-9])(?!(?<=[A-Za-z]{2})[0-9]{1,2}(?![0-9]))[0-9]+")  # but not cam1's
_HALF = r"(?P<half>[ap])\.?\s?m(?![a-z])\.?"
_AFTER = re.compile(
    rf"(?P<fraction>\.\d{{3,6}}(?!\d))?s?[\s_]?(?:{_HALF})?[ _]?(?P<utc>(?:Z|UTC|GMT)(?![a-z]))?"
    r"(?:(?P<sign>[+-])(?P<hours>1[0-4]|0?\d)(?:[:_]?(?P<minutes>00|30|45))?(?!\d))?",
    re.IGNORECASE,
)
_HALVES_BEFORE = {
    "p": r"(?<![a-z])p\.?m(?![a-z])|午後|下午|오후",
    "a": r"(?<![a-z])a\.?m\.|午前|上午|오전",
}


class NamedTime(NamedTuple):
    moment: datetime
    doubt: str = ""


class _Field(NamedTuple):
    digits: str
    before: str  # what parts it from the field before
    end: int


class _Reading(NamedTuple):
    digits: int
    order: str
    time: NamedTime


def time_in_path(path: Path, order: DateOrder | None, duration_s: float) -> NamedTime:
    """Its folders count only if its name is not enough."""
    text, readings = path.stem, list(_readings(path.stem, order))
    for folder in path.absolute().parent.parts[::-1][:_MOST_FOLDERS] if not readings else ():
        if readings := list(_readings(text := f"{folder}/{text}", order)):
            break
    if not readings:
        raise StreamsedError(
            "neither its metadata nor its name has a date and a time; give --start"
        )
    most = max(each.digits for each in readings)
    readings = [each for each in readings if each.digits == most]
    readings = [each for each in readings if each.order == order] or readings
    first, *others = sorted({each.time for each in readings}, key=lambda each: str(each.moment))
    if others and not (len(others) == 1 and _is_end(first, others[0], text, duration_s)):
        cure = "--start" if order else "--date-order, or --start"
        raise StreamsedError(
            f"its name could mean {first.moment} or {others[0].moment}; give {cure}"
        )
    return first


def _is_end(first: NamedTime, second: NamedTime, name: str, duration_s: float) -> bool:
    start, end = (each.moment.replace(tzinfo=None) for each in (first, second))
    apart_s = (end - start).total_seconds()
    is_marked = re.search(r"S\d{6}.*E\d{6}", name) is not None and apart_s < 86_400
    return apart_s > 0 and (is_marked or abs(apart_s - duration_s) < _END_SLACK_S)


def _readings(text: str, given: DateOrder | None) -> Iterator[_Reading]:
    runs = list(_RUN.finditer(text))
    for first in range(len(runs)):
        for order in ("ymd", "dmy", "mdy"):
            # A year of four digits shows where it is. One of two needs a name to itself.
            is_open = "/" not in text and given in (None, order)
            for year_digits in (4, 2) if is_open else (4,):
                date = [year_digits if part == "y" else 2 for part in order]
                for widths in ([*date, 2, 2, 2], [*date, 2, 2]):
                    fields = _divided(runs[first:], widths)
                    if fields and _is_one_time(fields, text):
                        digits = sum(widths)
                        yield from (_Reading(digits, order, t) for t in _times(fields, order, text))


def _divided(runs: Sequence[re.Match[str]], widths: list[int]) -> list[_Field] | None:
    """Whole runs into fields. A single digit is a field too."""
    fields: list[_Field] = []
    for run in runs:
        rest, before = run[0], run.string[fields[-1].end : run.start()] if fields else ""
        while rest and len(fields) < len(widths):
            width = 1 if len(run[0]) == 1 and widths[len(fields)] == 2 else widths[len(fields)]
            if len(rest) < width:
                return None
            fields.append(_Field(rest[:width], before, run.end()))
            rest, before = rest[width:], ""
        if len(fields) == len(widths):
            return None if rest else fields
    return None


def _is_one_time(fields: list[_Field], text: str) -> bool:
    """And not digits that only happen to lie side by side."""
    date, between, clock = ({f.before for f in fields[1:3]}, fields[3].before, fields[4:])
    marks = {field.before for field in clock} - {"/", "h", "m", "H", "M"}
    if any(len(mark) > 1 for mark in date) or len(date - {"", "/"}) > 1:
        return False
    if len(marks - {""}) > 1 or not marks <= {"", "-", "_", ".", ":"}:
        return False
    if (not between and date != {""}) or re.search("[A-Za-z][A-Za-z]$|[A-SU-Za-su-z]$", between):
        return False
    is_cut_short = len(clock) == 1 and re.match(r"[-_.:]\d\d(?!\d)", text[clock[0].end :])
    is_a_count = len(clock) == 1 and not clock[0].before and re.search(r"[^\W_]{2}", between)
    return not (is_cut_short or is_a_count)


def _times(fields: list[_Field], order: str, text: str) -> Iterator[NamedTime]:
    date = {part: field.digits for part, field in zip(order, fields, strict=False)}
    year = int(date["y"]) + (2000 if len(date["y"]) == 2 else 0)
    hour, minute, second = [*(int(field.digits) for field in fields[3:]), 0][:3]
    after, between = _AFTER.match(text, fields[-1].end), fields[3].before
    assert after, "all its parts are optional"
    halves = (half for half, words in _HALVES_BEFORE.items() if re.search(words, between, re.I))
    if half := (after["half"] or next(halves, "")).lower():
        hour = hour % 12 + (12 if half == "p" else 0)
    doubt = ""
    if len(fields) == 5 and not fields[4].before and (hour == 0 or "/" in between):
        doubt = f"{hour:02}{minute:02} in its name may be a running number"
    # An end or a count after a dash would be written as the time before it is.
    is_offset = between.upper() == "T" or fields[4].before in (":", ".")
    zones = _zones(after, is_offset)
    with contextlib.suppress(ValueError):
        moment = datetime(year, int(date["m"]), int(date["d"]), hour, minute, second)
        moment += timedelta(seconds=float(after["fraction"] or 0))
        for zone in zones if year in YEARS else ():
            yield NamedTime(moment.replace(tzinfo=zone), doubt)


def _zones(after: re.Match[str], is_offset: bool) -> Sequence[tzinfo | None]:
    """A plus is an offset from UTC. A minus may also be the dash before an end or a number."""
    plain = UTC if after["utc"] else None
    if not after["sign"] or not (after["utc"] or after["minutes"] or after["sign"] == "+"):
        return [plain]
    offset = timedelta(hours=int(after["hours"]), minutes=int(after["minutes"] or 0))
    if after["sign"] == "+":
        return [timezone(offset)]
    return [timezone(-offset)] if is_offset or after["utc"] else [timezone(-offset), None]
