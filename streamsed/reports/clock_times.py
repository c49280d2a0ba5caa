"""When a recording began, by its metadata or else by its name."""

import contextlib
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path
from typing import NamedTuple

import av
from guano import GuanoFile

from streamsed.audio import audiomoth, headers
from streamsed.audio.ffmpeg import open_file
from streamsed.audio.files import read_blocks
from streamsed.errors import StreamsedError
from streamsed.reports.name_times import YEARS, DateOrder, time_in_path
from streamsed.units import SAMPLE_RATE

CREATION_TIME = "creation time"

_DISAGREEMENT_S = 120
_FARTHEST_ZONE_S = 14 * 3600
_AUDIOMOTH = re.compile(
    r"Recorded at (\d\d:\d\d:\d\d)\S* (\d\d)/(\d\d)/(\d{4}) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)"
)


class Probed(NamedTuple):
    tags: Mapping[str, str]
    duration_s: float


class Start(NamedTuple):
    unix_s: float
    origin: str  # where that comes from, for the report
    doubt: str = ""


def probe(path: Path) -> Probed:
    tags, duration_s = {}, 0.0
    if path.is_file():
        with contextlib.suppress(av.FFmpegError, OSError), open_file(path) as container:
            tags = {name.lower(): value for name, value in container.metadata.items()}
            duration_s = (container.duration or 0) / av.time_base
            with path.open("rb") as file:
                tags["guano"] = headers.wav_chunk(file, b"guan").decode(errors="replace")
    if audiomoth.is_triggered(path.name, tags.get("comment", "")):
        duration_s = 0.0
    # Decoding finds the length where no header has it, and says what is wrong with a bad file.
    return Probed(tags, duration_s or sum(map(len, read_blocks(path))) / SAMPLE_RATE)


def start_of(path: Path, probed: Probed, zone: tzinfo | None, order: DateOrder | None) -> Start:
    """Times without a zone are in `zone`."""
    noted, named = _from_metadata(probed), None
    if noted is None:
        named = time_in_path(path, order, probed.duration_s)
        return Start(unix_time_of(named.moment, zone), "name", named.doubt)
    moment, origin = noted
    with contextlib.suppress(StreamsedError):
        named = time_in_path(path, order, probed.duration_s)
    unix_s = unix_time_of(moment, (named and named.moment.tzinfo) or zone)
    if named is None or named.doubt:
        return Start(unix_s, origin)
    # Many cameras put local time in a field that means UTC. A recorder that states its offset is
    # believed, and may name its files in that or in UTC.
    states_offset = moment.tzinfo and not (
        origin.startswith(CREATION_TIME) and moment.tzinfo is UTC
    )
    states_offset = states_offset or path.name.startswith("PXL_")  # Google's names are in UTC
    zones = [zone, moment.tzinfo, UTC] if states_offset else [zone]
    named_s = [named.moment.replace(tzinfo=named.moment.tzinfo or z).timestamp() for z in zones]
    if (apart_s := min(abs(each_s - unix_s) for each_s in named_s)) <= _DISAGREEMENT_S:
        return Start(unix_s, origin)
    is_a_zone = min(apart_s % 1800, -apart_s % 1800) <= _DISAGREEMENT_S
    if is_a_zone and not states_offset and apart_s <= _FARTHEST_ZONE_S + _DISAGREEMENT_S:
        return Start(unix_time_of(named.moment, zone), "name")
    return Start(unix_s, origin, f"its name gives another time than its {origin}")


def unix_time_of(moment: datetime, zone: tzinfo | None) -> float:
    moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
    if moment.replace(fold=0).timestamp() != moment.replace(fold=1).timestamp():
        raise StreamsedError(
            f"the clocks changed at about {moment:%Y-%m-%d %H:%M}, so that is two times or none; "
            "give the recorder's own offset from UTC, such as --timezone +01:00"
        )
    return moment.timestamp()


def _from_guano(text: str) -> datetime | None:
    try:
        moment: datetime | str | None = GuanoFile.from_string(text).get("Timestamp")
    except ValueError:
        moment = text
    if isinstance(moment, str):
        raise StreamsedError("the time in its GUANO metadata cannot be read; give --start")
    return moment


def _from_metadata(probed: Probed) -> tuple[datetime, str] | None:
    tags, found = probed.tags, None
    written = tags.get("creation_time", "")
    with contextlib.suppress(ValueError):
        if moth := _AUDIOMOTH.search(tags.get("comment", "")):
            clock, day, month, year, sign, hours, minutes = moth.groups("0")
            offset = timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if sign == "-" else 1)
            moment = datetime.fromisoformat(f"{year}-{month}-{day}T{clock}")
            found = moment.replace(tzinfo=timezone(offset)), "AudioMoth metadata"
        elif stamp := _from_guano(tags.get("guano", "")):
            found = stamp, "GUANO metadata"
        elif re.fullmatch(r"\d\d\D\d\d\D\d\d", written):  # BWF allows any mark between the fields
            digits = re.sub(r"\D", "", tags.get("date", "") + written)
            found = datetime.fromisoformat(f"{digits[:-6]}T{digits[-6:]}"), "BWF metadata"
        elif written := tags.get("com.apple.quicktime.creationdate", written):
            moment = datetime.fromisoformat(written.rpartition(";")[2])  # FFmpeg 9 joins repeats
            if "com.android.version" in tags:  # it stamps a file when it closes it
                moment -= timedelta(seconds=probed.duration_s)
                found = moment, f"{CREATION_TIME}, less its length"
            else:
                found = moment, CREATION_TIME
    return found if found and found[0].year in YEARS else None
