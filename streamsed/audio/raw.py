"""Samples without a header."""

import io
import ssl
from typing import Literal, NamedTuple
from urllib.parse import SplitResult, unquote

import numpy as np
import soundfile

from streamsed.audio.conditioning import SAMPLE_RATE

PcmFormat = Literal["s16le", "s32le", "f32le", "u8", "mulaw", "alaw"]

G711 = {"mulaw": "ULAW", "alaw": "ALAW"}  # and libsndfile's names for them
_G711_RATE = 8000
_TYPES = {"s16le": "<i2", "s32le": "<i4", "f32le": "<f4"}  # the others have one byte a sample
_CONTENT_TYPES: dict[PcmFormat, tuple[str, ...]] = {
    "mulaw": ("basic", "pcmu", "x-mulaw", "mulaw", "ulaw", "g.711mu", "g.711u", "g711u"),
    "alaw": ("x-alaw-basic", "pcma", "x-alaw", "alaw", "g.711a", "g711a"),
}
_TIMEOUT_S = 5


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


def usual_rate(encoding: PcmFormat) -> int:
    return _G711_RATE if encoding in G711 else SAMPLE_RATE


def announced_format(url: SplitResult, context: ssl.SSLContext | None) -> RawFormat | None:
    """What an HTTP server's Content-Type says, if that is G.711."""
    import http.client
    import urllib.request

    bare = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    passwords.add_password(None, bare, unquote(url.username or ""), unquote(url.password or ""))
    opener = urllib.request.build_opener(
        urllib.request.HTTPSHandler(context=context or ssl._create_unverified_context()),
        urllib.request.HTTPDigestAuthHandler(passwords),
        urllib.request.HTTPBasicAuthHandler(passwords),
    )
    try:
        with opener.open(bare, timeout=_TIMEOUT_S) as response:
            headers = response.headers
        for encoding, names in _CONTENT_TYPES.items():
            if headers.get_content_subtype() in names:
                rate, channels = headers.get_param("rate"), headers.get_param("channels")
                return RawFormat(encoding, int(rate or _G711_RATE), int(channels or 1))
    except (OSError, ValueError, http.client.HTTPException):
        pass
    return None
