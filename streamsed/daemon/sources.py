"""From what users type to named sources."""

import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamsed.audio.microphone import Microphone
from streamsed.audio.network import SCHEMES, NetworkStream
from streamsed.audio.pipe import Pipe
from streamsed.audio.source import Source
from streamsed.daemon.config import SourceSettings
from streamsed.errors import UsageError
from streamsed.names import as_name, check_name

MAX_SOURCES = 1024


class NamedSource(NamedTuple):
    name: str
    source: Source
    silence_s: float = 0.0


def unused_name(wish: str, taken: Container[str]) -> str:
    name, number = as_name(wish), 1
    while name in taken:
        number += 1
        name = f"{as_name(wish)[:58]}-{number}"
    return name


def choose_sources(
    arguments: Sequence[str], configured: dict[str, SourceSettings]
) -> dict[str, SourceSettings]:
    """Arguments replace the configured sources, but one of the same name keeps its settings."""
    chosen: dict[str, SourceSettings] = {}
    for argument in arguments:
        if named := re.fullmatch(r"([^=:]+)=(.*)", argument, re.DOTALL):
            name, address = named.groups()
        elif argument in configured:
            name, address = argument, configured[argument].input
        else:
            name, address = unused_name(_natural_name(argument), chosen), argument
        if name in chosen:
            raise UsageError(f"two sources are named {name!r}; give each its own NAME=SOURCE")
        chosen[name] = msgspec.structs.replace(
            configured.get(name, SourceSettings()), input=address
        )
    chosen = chosen or configured or {"mic": SourceSettings()}
    if sum(settings.input == "-" for settings in chosen.values()) > 1:
        raise UsageError("only one source can read standard input; remove a `-`")
    return {check_name("source", name): settings for name, settings in chosen.items()}


def _natural_name(address: str) -> str:
    if address == "-":
        return "stdin"
    if "://" in address:  # the host alone: the rest may hold a password
        return re.split(r"[:/?#]", address.partition("://")[2].rpartition("@")[2])[0]
    return address.partition(":")[2] or "mic"


def open_source(name: str, settings: SourceSettings) -> NamedSource:
    address = settings.input.strip()
    source: Source
    if address == "mic" or address.startswith("mic:"):
        source = Microphone(address[4:], settings.channel)
    elif address == "-":
        source = Pipe(
            settings.sample_rate, settings.channels, settings.pcm_format, settings.channel
        )
    elif address.partition("://")[0].lower() in SCHEMES:
        source = NetworkStream(address, settings.channel)
    elif "://" not in address and Path(address).is_file():
        raise UsageError(f"{address} is a file; play it with `streamsed replay`")
    else:
        shown = re.sub(r".*@", "***@", address)
        raise UsageError(
            f"{shown!r} is not a source; give mic, mic:NAME, rtsp://..., http://... or -"
        )
    return NamedSource(name, source, settings.silence_s)
