"""Times of day, as a clock on the wall shows them."""

import difflib
import re
import zoneinfo
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone, tzinfo

from streamsed.errors import UsageError

_SPAN = re.compile(r"\s*(\d?\d):([0-5]\d)\s*[-\u2013]\s*(\d?\d):([0-5]\d)\s*")
_DAY_MINUTES = 24 * 60


def parse_span(text: str) -> tuple[int, int]:
    """The minutes after midnight at which it begins and ends."""
    if found := _SPAN.fullmatch(text):
        begin, end = (60 * int(found[at]) + int(found[at + 1]) for at in (1, 3))
        if begin != end and begin < _DAY_MINUTES and end <= _DAY_MINUTES:
            return begin, end
    raise ValueError(f'{text!r} is no span of hours; write one like "19:00-07:00"')


def parse_zone(name: str) -> tzinfo:
    """By its name, or as a fixed offset from UTC."""
    if fixed := re.fullmatch(r"(?:UTC)?([+-])([01]?\d)(?::?([0-5]\d))?", name.strip()):
        offset = timedelta(hours=int(fixed[2]), minutes=int(fixed[3] or 0))
        return timezone(-offset if fixed[1] == "-" else offset)
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        near = difflib.get_close_matches(name, zoneinfo.available_timezones(), 1, 0.5)
        example = near[0] if near else "Europe/London"
        raise UsageError(f"unknown timezone {name!r}; give one like {example!r}") from None


def spoken_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def local_time(unix_s: float, zone: tzinfo | None) -> datetime:
    """Without a `zone`, in the machine's."""
    return datetime.fromtimestamp(unix_s, zone) if zone else datetime.fromtimestamp(unix_s)


def within(hours: Sequence[str], unix_s: float, zone: tzinfo | None) -> bool:
    """Without any `hours`, always."""
    now = local_time(unix_s, zone)
    minute = 60 * now.hour + now.minute
    return not hours or any(
        begin <= minute < end if begin < end else not end <= minute < begin
        for begin, end in map(parse_span, hours)
    )
