"""From what users type to named sources."""

import logging
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamsed.audio.sources import browser
from streamsed.audio.sources.base import Source
from streamsed.audio.sources.decoders import Decoders
from streamsed.audio.sources.microphone import Microphone
from streamsed.audio.sources.pipe import Pipe
from streamsed.audio.sources.raw import raw_format
from streamsed.audio.sources.stream import PORTS, network_stream
from streamsed.config.schema import SourceSettings
from streamsed.errors import UsageError
from streamsed.plumbing.names import as_name, check_name
from streamsed.plumbing.urls import shown_url, split_url

log = logging.getLogger(__name__)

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
        return split_url(address.strip()).hostname or ""
    return address.removeprefix("mic:") or "mic" if address.startswith("mic") else "unnamed"


def open_source(
    name: str, settings: SourceSettings, decoders: Decoders | None = None
) -> NamedSource:
    """Without `decoders`, a network stream is decoded in this process."""
    address = settings.input.strip()
    source: Source
    if address == "mic" or address.startswith("mic:"):
        source = Microphone(address[4:], settings.channel, actual_rate=settings.actual_sample_rate)
    elif address == browser.INPUT:
        source = browser.Browser()
    elif address == "-":
        source = Pipe(raw_format(settings), settings.channel)
    elif address.partition("://")[0].lower() in PORTS:
        if settings.pcm_format and address.lower().startswith("rtsp"):
            log.warning("%s: an RTSP camera says what it sends, so pcm_format is not used", name)
        source = decoders.stream(settings) if decoders else network_stream(settings)
    elif "://" not in address and Path(address).is_file():
        raise UsageError(f"{address} is a file; play it with `streamsed replay`")
    else:
        # A URL that has lost its scheme still has its password.
        shown = repr(address) if re.fullmatch(r"[\w .-]*", address) else "that address"
        shown = shown_url(address) if "://" in address else shown
        raise UsageError(f"{shown} is not a source; give mic, mic:NAME, an RTSP or HTTP URL, or -")
    return NamedSource(name, source, settings.silence_s)
