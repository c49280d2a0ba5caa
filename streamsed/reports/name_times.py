"""The times in a recording's name. One that can be read two ways is never guessed."""

import contextlib
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Literal, NamedTuple

from streamsed.errors import StreamsedError

DateOrder = Literal["ymd", "dmy", "mdy"]

YEARS = range(1990, 2100)  # a clock that was never set says 1904, 1970 or 1980

_DATE = r"(?<!\d)(?=(?P<date>\d{8}|\d{6}(?!\d)|\d{1,4}(?P<mark>[-_. ])\d\d?(?P=mark)\d{1,4}(?!\d))"
_ZONE = (
    r"\s?(?P<half>[AP]M(?![a-z]))?(?:[ _]?(?P<utc>(?:Z|UTC|GMT)(?![a-z])))?"
    r"(?:(?P<sign>[+-])(?P<hours>1[0-4]|0?\d)"
    r"(?:[:_]?(?P<minutes>00|30|45))?(?!\d))?)"
)
_WHOLE = re.compile(
    _DATE + r"(?P<between>[-_ T,$]*|\sat\s)(?P<time>\d{6}|\d\d?[-_.:h]\d\d(?:[-_.:m]\d\d)?)"
    r"(?P<fraction>\.\d{3,6})?(?!\d)" + _ZONE,
    re.IGNORECASE,
)
_WITHOUT_SECONDS = re.compile(
    _DATE + r"(?P<between>[-_ T$]+)(?P<time>\d{4})(?P<fraction>)(?!\d)" + _ZONE, re.IGNORECASE
)
_END_SLACK_S = 62  # between a name's end and its start plus the recording's length


class NamedTime(NamedTuple):
    moment: datetime
    doubt: str = ""


def time_in_name(name: str, order: DateOrder | None, duration_s: float) -> NamedTime:
    whole = _readings_of(_WHOLE, name, order)
    readings = whole or _readings_of(_WITHOUT_SECONDS, name, order)
    if not readings:
        raise StreamsedError(
            "neither its metadata nor its name has a date and a time; give --start"
        )
    if len(readings) == 2 and _are_start_and_end(readings[0], readings[1], name, duration_s):
        return NamedTime(readings[0])
    if len(readings) > 1:
        cure = "--start" if order else "--date-order, or --start"
        raise StreamsedError(f"its name could mean {readings[0]} or {readings[1]}; give {cure}")
    if not whole and readings[0].hour == 0:
        return NamedTime(readings[0], f"{readings[0]:%H%M} in its name may be a running number")
    return NamedTime(readings[0])


def _are_start_and_end(first: datetime, second: datetime, name: str, duration_s: float) -> bool:
    apart_s = (second.replace(tzinfo=None) - first.replace(tzinfo=None)).total_seconds()
    is_marked = re.search(r"S\d{6}.*E\d{6}", name) is not None and apart_s < 86_400
    return apart_s > 0 and (is_marked or abs(apart_s - duration_s) < _END_SLACK_S)


def _readings_of(pattern: re.Pattern[str], name: str, order: DateOrder | None) -> list[datetime]:
    return sorted({each for at in pattern.finditer(name) for each in _readings(at, order)}, key=str)


def _zones(found: re.Match[str]) -> list[tzinfo | None]:
    """A plus is an offset from UTC. A minus may also be the dash before an end or a number."""
    plain = UTC if found["utc"] else None
    if not found["sign"] or not (found["utc"] or found["minutes"] or found["sign"] == "+"):
        return [plain]
    offset = timedelta(hours=int(found["hours"]), minutes=int(found["minutes"] or 0))
    if found["sign"] == "+":
        return [timezone(offset)]
    is_sure = found["utc"] or found["between"].upper() == "T" or ":" in found["time"]
    return [timezone(-offset)] if is_sure else [timezone(-offset), None]


def _readings(found: re.Match[str], order: DateOrder | None) -> Iterator[datetime]:
    text, half = found["date"], (found["half"] or "").upper()
    hour, *rest = map(int, re.findall(r"\d\d?", found["time"]))
    hour = hour % 12 + (12 if half == "PM" else 0) if half else hour
    microseconds = round(1e6 * float(found["fraction"] or 0))
    for each in [order] if order else ["ymd", "dmy", "mdy"]:
        if found["mark"]:
            parts = text.split(found["mark"])
        else:
            first = len(text) - 4 if each == "ymd" else 2
            parts = [text[:first], text[first : first + 2], text[first + 2 :]]
        fields = dict(zip(each, parts, strict=True))
        year = int(fields["y"]) + (2000 if len(fields["y"]) == 2 else 0)
        with contextlib.suppress(ValueError):
            day = date(year, int(fields["m"]), int(fields["d"]))
            clock = time(hour, rest[0], rest[1] if rest[1:] else 0, microseconds)
            for zone in _zones(found) if year in YEARS else ():
                yield datetime.combine(day, clock, zone)
