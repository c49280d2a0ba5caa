"""When a recording began. A date that can be read two ways is never guessed."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Literal, NamedTuple

import av

from streamsed.audio.ffmpeg import CONTAINERS, open_container
from streamsed.audio.files import read_blocks
from streamsed.errors import StreamsedError
from streamsed.units import SAMPLE_RATE

log = logging.getLogger(__name__)

DateOrder = Literal["ymd", "dmy", "mdy"]

_YEARS = range(1990, 2100)  # a clock that was never set says 1904, 1970 or 1980
_DISAGREEMENT_S = 120
_AUDIOMOTH = re.compile(
    r"Recorded at (\d\d:\d\d:\d\d)\S* (\d\d)/(\d\d)/(\d{4}) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)"
)
_IN_NAME = re.compile(
    r"(?<!\d)(?=(?P<date>\d{8}|\d{6}(?!\d)|\d{1,4}(?P<mark>[-_. ])\d\d?(?P=mark)\d{1,4}(?!\d))"
    r"(?:[-_ T,]*|\sat\s)(?P<time>\d{6}|\d\d?[-_.:h]\d\d(?:[-_.:m]\d\d)?)(?!\d)"
    r"\s?(?P<suffix>(?:Z|UTC|[AP]M)(?![a-z]))?)",
    re.IGNORECASE,
)


class Probed(NamedTuple):
    tags: Mapping[str, str]
    duration_s: float


class Start(NamedTuple):
    unix_s: float
    origin: str  # where that comes from, for the report


def probe(path: Path) -> Probed:
    tags, duration_s = {}, 0.0
    options = {"protocol_whitelist": "file", "format_whitelist": CONTAINERS}
    if path.is_file():
        with (
            contextlib.suppress(av.FFmpegError, OSError),
            open(os.open(path, os.O_RDONLY), "rb") as file,
            open_container(file, options=options) as container,
        ):
            tags = {name.lower(): value for name, value in container.metadata.items()}
            duration_s = (container.duration or 0) / av.time_base
    # Decoding finds the length where no header has it, and says what is wrong with a bad file.
    return Probed(tags, duration_s or sum(map(len, read_blocks(path))) / SAMPLE_RATE)


def start_of(path: Path, probed: Probed, zone: tzinfo | None, order: DateOrder | None) -> Start:
    """The recorder's own metadata, or else the name. Times without a zone are in `zone`."""
    if noted := _from_metadata(probed):
        start = Start(unix_time_of(noted[0], zone), noted[1])
        with contextlib.suppress(StreamsedError):
            apart_s = abs(unix_time_of(_from_name(path.stem, order), zone) - start.unix_s)
            # Whole quarters of an hour are a time zone, in which AudioMoths often name files.
            if min(apart_s % 900, -apart_s % 900) > _DISAGREEMENT_S or apart_s > 86_400:
                log.warning("%s: its name gives another time than its %s", path, start.origin)
        return start
    return Start(unix_time_of(_from_name(path.stem, order), zone), "name")


def unix_time_of(moment: datetime, zone: tzinfo | None) -> float:
    moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
    if moment.replace(fold=0).timestamp() != moment.replace(fold=1).timestamp():
        raise StreamsedError(
            f"the clocks changed at about {moment:%Y-%m-%d %H:%M}, so that is two times or none; "
            "give the recorder's own offset from UTC, such as --timezone +01:00"
        )
    return moment.timestamp()


def _from_metadata(probed: Probed) -> tuple[datetime, str] | None:
    tags, found = probed.tags, None
    written = tags.get("creation_time", "")
    with contextlib.suppress(ValueError):
        if moth := _AUDIOMOTH.search(tags.get("comment", "")):
            clock, day, month, year, sign, hours, minutes = moth.groups("0")
            offset = timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if sign == "-" else 1)
            moment = datetime.fromisoformat(f"{year}-{month}-{day}T{clock}")
            found = moment.replace(tzinfo=timezone(offset)), "AudioMoth metadata"
        elif re.fullmatch(r"\d\d\D\d\d\D\d\d", written):  # BWF allows any mark between the fields
            digits = re.sub(r"\D", "", tags.get("date", "") + written)
            found = datetime.fromisoformat(f"{digits[:-6]}T{digits[-6:]}"), "BWF metadata"
        elif written := tags.get("com.apple.quicktime.creationdate", written):
            moment = datetime.fromisoformat(written.rpartition(";")[2])  # FFmpeg 9 joins repeats
            if "com.android.version" in tags:  # it stamps a file when it closes it
                found = (
                    moment - timedelta(seconds=probed.duration_s),
                    "creation time, less its length",
                )
            else:
                found = moment, "creation time"
    return found if found and found[0].year in _YEARS else None


def _from_name(name: str, order: DateOrder | None) -> datetime:
    readings = sorted(
        {reading for found in _IN_NAME.finditer(name) for reading in _readings(found, order)},
        key=str,
    )
    if not readings:
        raise StreamsedError(
            "neither its metadata nor its name has a date and a time; give --start"
        )
    if len(readings) > 1:
        cure = "--start" if order else "--date-order, or --start"
        raise StreamsedError(f"its name could mean {readings[0]} or {readings[1]}; give {cure}")
    return readings[0]


def _readings(found: re.Match[str], order: DateOrder | None) -> Iterator[datetime]:
    text, suffix = found["date"], (found["suffix"] or "").upper()
    hour, *rest = map(int, re.findall(r"\d\d?", found["time"]))
    hour = hour % 12 + (12 if suffix == "PM" else 0) if suffix in ("AM", "PM") else hour
    for each in [order] if order else ["ymd", "dmy", "mdy"]:
        if found["mark"]:
            parts = text.split(found["mark"])
        else:
            first = len(text) - 4 if each == "ymd" else 2
            parts = [text[:first], text[first : first + 2], text[first + 2 :]]
        fields = dict(zip(each, parts, strict=True))
        year = int(fields["y"]) + (2000 if len(fields["y"]) == 2 else 0)
        with contextlib.suppress(ValueError):
            if year in _YEARS:
                yield datetime.combine(
                    date(year, int(fields["m"]), int(fields["d"])),
                    time(hour, rest[0], rest[1] if rest[1:] else 0),
                    UTC if suffix in ("Z", "UTC") else None,
                )
