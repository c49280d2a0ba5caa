"""RTSP and HTTP streams, through PyAV."""

import threading
import time
from collections.abc import Iterator
from typing import Any

from streamsed.audio.files import CONTAINERS, RawBlock, condition, frame_samples
from streamsed.audio.source import Blocks, SourceLostError
from streamsed.errors import UsageError
from streamsed.terminal import redacted

SCHEMES = ("rtsp", "rtsps", "http", "https")

_OPEN_TIMEOUT_S = 8
_WAV_PACKET_BYTES = 5120  # 160 ms of 16 kHz mono; FFmpeg would wait for more
# PyAV lets go of the interpreter's lock a dozen times for each packet. Threads that decode at the
# same time pass it to and fro at each of them, which costs more than the decoding.
_DECODING = threading.Lock()


class NetworkStream:
    live = True
    waits = False

    def __init__(self, url: str, channel: int | None) -> None:
        scheme, _, rest = url.partition(":")
        self._url, self._channel = f"{scheme.lower()}:{rest}", channel
        self._rtsp = self._url.startswith("rtsp")
        self.jitter_s = 2.5 if self._rtsp else 6.0  # radio servers send seconds at a time

    def blocks(self, stop: threading.Event) -> Blocks:
        import av

        options = {"analyzeduration": "500000"}
        if self._rtsp:
            options |= {
                "rtsp_transport": "tcp",
                "protocol_whitelist": "rtsp,rtsps,rtp,tcp,tls",
                "allowed_media_types": "audio",
            }
        else:
            options |= {
                "protocol_whitelist": "http,https,tcp,tls",
                "format_whitelist": f"{CONTAINERS},flv",
                "max_size": str(_WAV_PACKET_BYTES),
                "max_probe_packets": "4",  # or it holds back the first 4 s of a WAV stream
            }
        try:
            with av.open(
                self._url,
                options=options,
                timeout=(_OPEN_TIMEOUT_S, self.jitter_s),
                metadata_errors="ignore",
            ) as container:
                if not container.streams.audio:
                    raise SourceLostError(
                        f"{redacted(self._url)} has no sound track; switch on the camera's audio"
                    )
                yield from condition(self._decode(container, stop), self._channel)
            cause = "the stream ended"  # which is also how a killed server looks
        except av.ExitError:
            cause = "no data"
        except (av.FFmpegError, OSError) as error:
            cause = error.strerror or "failed"  # its full text holds the URL, password and all
        except (ValueError, UsageError):
            cause = "its audio has a format or channels that cannot be used"
        raise SourceLostError(
            f"{redacted(self._url)}: {cause}; check the address, the password and the server"
        )

    def _decode(self, container: Any, stop: threading.Event) -> Iterator[RawBlock]:
        import av

        heard_at, sound_index = time.monotonic(), container.streams.audio[0].index
        # All streams, or a camera that sends video alone would never time out.
        for packet in container.demux():
            if stop.is_set() or time.monotonic() - heard_at > 4 * self.jitter_s:
                return
            if packet.stream_index == sound_index:
                try:
                    with _DECODING:
                        blocks = [frame_samples(frame) for frame in packet.decode()]
                except av.InvalidDataError:
                    continue
                if blocks:
                    heard_at = time.monotonic()
                yield from blocks
