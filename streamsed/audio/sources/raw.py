"""Samples without a header."""

import contextlib
import io
import ssl
from email.message import Message
from functools import partial
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

import numpy as np
import soundfile

from streamsed.config.schema import PcmFormat, SourceSettings
from streamsed.plumbing import http
from streamsed.units import SAMPLE_RATE

G711 = {"mulaw": "ULAW", "alaw": "ALAW"}  # and libsndfile's names for them
_G711_RATE = 8000
_TYPES = {"s16le": "<i2", "s32le": "<i4", "f32le": "<f4"}  # the others have one byte a sample
_CONTENT_TYPES: dict[PcmFormat, tuple[str, ...]] = {
    "mulaw": ("basic", "pcmu", "x-mulaw", "mulaw", "ulaw", "g.711mu", "g.711u", "g711u"),
    "alaw": ("x-alaw-basic", "pcma", "x-alaw", "alaw", "g.711a", "g711a"),
}


class RawFormat(NamedTuple):
    encoding: PcmFormat
    sample_rate: int
    channels: int

    @property
    def sample_type(self) -> np.dtype:
        return np.dtype(_TYPES.get(self.encoding, "u1"))

    def decode(self, data: bytes) -> np.ndarray:
        if self.encoding not in G711:
            return np.frombuffer(data, self.sample_type)
        settings = {"format": "RAW", "subtype": G711[self.encoding], "channels": 1}
        samples: np.ndarray = soundfile.read(
            io.BytesIO(data), dtype="int16", samplerate=self.sample_rate, **settings
        )[0]
        return samples


def raw_format(settings: SourceSettings) -> RawFormat:
    encoding = settings.pcm_format or "s16le"
    usual_rate = _G711_RATE if encoding in G711 else SAMPLE_RATE
    rate = usual_rate if settings.sample_rate is None else settings.sample_rate
    return RawFormat(encoding, rate, settings.channels)


def announced_format(url: SplitResult, context: ssl.SSLContext | None) -> RawFormat | None:
    """What an HTTP server's Content-Type says, if that is G.711."""
    import httpx2

    ask = partial(http.request, url.geturl(), verify=context or False, is_direct=True)
    with contextlib.suppress(http.NoAnswerError, ValueError):
        response = ask()
        if response.headers.get("www-authenticate", "").lower().startswith("digest"):
            login = httpx2.DigestAuth(unquote(url.username or ""), unquote(url.password or ""))
            response = ask(auth=login)
        header = Message()
        header["Content-Type"] = response.headers.get("content-type", "")
        for encoding, names in _CONTENT_TYPES.items():
            if header.get_content_subtype() in names:
                rate = header.get_param("rate", _G711_RATE)
                channels = header.get_param("channels", 1)
                return RawFormat(encoding, int(str(rate)), int(str(channels)))
    return None
