"""RTSP and HTTP streams, through PyAV."""

import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult

from streamsed.audio import ffmpeg
from streamsed.audio.conditioning import Gatherer, Loss, RawBlock
from streamsed.audio.pace import Napper
from streamsed.audio.screening import Verdict
from streamsed.audio.sources.base import BLOCK_S, Blocks, SourceLostError
from streamsed.audio.sources.concealment import Concealer
from streamsed.audio.sources.pinning import PinnedServer
from streamsed.audio.sources.raw import RawFormat, announced_format, raw_format
from streamsed.config.schema import SourceSettings
from streamsed.errors import StreamsedError, UsageError
from streamsed.plumbing import tls
from streamsed.plumbing.urls import shown_url, split_url
from streamsed.units import SAMPLE_RATE

PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}

_OPEN_TIMEOUT_S = 8
_OTHER_CODEC = "in the camera's settings, change the audio codec to AAC or G.711"
_MOST_BAD_PACKETS = 50  # in a row
_WAV_PACKET_BYTES = 5120  # 160 ms of 16 kHz mono; FFmpeg would wait for more


class NetworkStream:
    live = True
    waits = False
    lost_share = 0.0
    verdict: Verdict | None = None

    def __init__(
        self,
        url: str,
        channel: int | None,
        actual_rate: int | None = None,
        raw: RawFormat | None = None,
        verify_tls: bool = False,
        ca_file: str | None = None,
    ) -> None:
        scheme, _, rest = url.partition(":")
        self._url, self._channel = f"{scheme.lower()}:{rest}", channel
        self._parts = split_url(self._url)
        self._rtsp = self._url.startswith("rtsp")
        self._actual_rate, self._raw = actual_rate, None if self._rtsp else raw
        self.jitter_s = 2.5 if self._rtsp else 6.0  # radio servers send seconds at a time
        self.sample_rate = SAMPLE_RATE
        self._ca_file = ca_file and str(Path(ca_file).expanduser())
        self._tls = self._checking_context() if verify_tls or ca_file else None
        self._address = self._parts.hostname or "", self._parts.port or PORTS[self._parts.scheme]
        self._pinned = PinnedServer(*self._address) if self._secure and not self._tls else None
        self._needs_video = self._has_sent_sound = False

    def _checking_context(self) -> ssl.SSLContext:
        if not self._secure:
            raise UsageError(
                f"{shown_url(self._url)} has no certificate to check; "
                f"begin it with {self._parts.scheme}s://, or remove verify_tls and ca_file"
            )
        try:
            return tls.client_context(self._ca_file)
        except OSError as error:
            raise UsageError(
                f"cannot load {self._ca_file} ({error.strerror}); give a PEM file as ca_file"
            ) from error

    def blocks(self, stop: threading.Event) -> Blocks:
        import av

        try:
            with self._route() as url:
                yield from self._with_video_if_needed(url, stop)
            cause = "the stream ended"  # which is also how a killed server looks
        except ssl.SSLCertVerificationError as error:
            raise self._lost(tls.refusal(error)) from None
        except av.ExitError:
            cause = "no data"
        except (av.FFmpegError, OSError) as error:
            cause = error.strerror or "failed"  # its full text holds the URL, password and all
        except (ValueError, UsageError):
            cause = "its audio has a format or channels that cannot be used"
        except StreamsedError as error:
            raise self._lost(str(error)) from None
        raise self._lost(f"{cause}; check the address, the password and the server")

    @contextlib.contextmanager
    def _route(self) -> Iterator[SplitResult]:
        """The URL that FFmpeg is to open."""
        if self._pinned is None:
            yield self._parts
            return
        with self._pinned.tunnel() as port:
            login, at, _ = self._parts.netloc.rpartition("@")
            yield self._parts._replace(
                scheme=self._parts.scheme.removesuffix("s"), netloc=f"{login}{at}127.0.0.1:{port}"
            )

    def _with_video_if_needed(self, url: SplitResult, stop: threading.Event) -> Blocks:
        """Some cameras send no sound unless their video is asked for too."""
        import av

        self._has_sent_sound = False
        may_retry = self._rtsp and not self._needs_video
        try:
            yield from self._read(url, self._needs_video, stop)
        except av.FFmpegError as error:
            is_refusal = isinstance(error, ConnectionRefusedError | av.HTTPUnauthorizedError)
            if self._has_sent_sound or is_refusal or not may_retry:
                raise
        if may_retry and not self._has_sent_sound and not stop.is_set():
            yield from self._read(url, True, stop)

    def _read(self, url: SplitResult, with_video: bool, stop: threading.Event) -> Blocks:
        with self._open(url, with_video) as container:
            track = ffmpeg.sound_track(container, "switch on the camera's audio", _OTHER_CODEC)
            gatherer, napper = Gatherer(round(BLOCK_S * SAMPLE_RATE), self._channel), Napper()
            for block in gatherer.condition(self._decode(container, track.index, stop)):
                self._has_sent_sound, self._needs_video = True, with_video
                received_s = block.seconds if isinstance(block, Loss) else len(block) / SAMPLE_RATE
                streams = threading.active_count() - 1  # a decoder process has a thread for each
                nap_s = napper.nap_s(received_s, gatherer.needed_s, time.monotonic(), streams)
                yield block
                if nap_s:
                    time.sleep(nap_s)

    def _lost(self, cause: str) -> SourceLostError:
        return SourceLostError(f"{shown_url(self._url)}: {cause}")

    def _open(self, url: SplitResult, with_video: bool) -> Any:
        import av

        try:
            return ffmpeg.open_container(
                url.geturl() if self._pinned else self._url,
                format=self._raw and self._raw.encoding,
                options=self._options(with_video),
                timeout=(_OPEN_TIMEOUT_S, self.jitter_s),
            )
        except av.FFmpegError as error:
            # FFmpeg says "I/O error" of a refused certificate, and reads no Content-Type for us.
            if self._tls:
                self._shake_hands(self._tls)
            if self._rtsp or self._raw or isinstance(error, av.HTTPError | ConnectionError):
                raise
            self._raw = announced_format(url, self._tls)
            if not self._raw:
                raise
        return self._open(url, with_video)

    def _shake_hands(self, context: ssl.SSLContext) -> None:
        with socket.create_connection(self._address, _OPEN_TIMEOUT_S) as plain:
            context.wrap_socket(plain, server_hostname=self._parts.hostname).close()

    def _options(self, with_video: bool) -> dict[str, str]:
        # Always said, since FFmpeg's default differs between its versions.
        options = {"analyzeduration": "500000", "tls_verify": "1" if self._tls else "0"}
        options["http_proxy"] = "none"  # or the one in the environment would get the password
        # The FFmpeg in PyAV's wheels does not know where this system keeps its authorities.
        if self._tls and (ca_file := self._ca_file or ssl.get_default_verify_paths().cafile):
            options["ca_file"] = ca_file
        if self._rtsp:
            return options | {
                "rtsp_flags": "prefer_tcp",
                "protocol_whitelist": "rtsp,rtsps,rtp,tcp,tls" + ("" if self._secure else ",udp"),
                "allowed_media_types": "video+audio" if with_video else "audio",
            }
        options |= {"protocol_whitelist": "http,https,tcp,tls", "max_probe_packets": "4"}
        if self._pinned:
            options["headers"] = f"Host: {self._parts.netloc.rpartition('@')[2]}\r\n"
        if self._raw:
            return options | {
                "sample_rate": str(self._raw.sample_rate),
                "ch_layout": f"{self._raw.channels}c",
            }
        return options | {
            "format_whitelist": f"{ffmpeg.CONTAINERS},flv",
            "max_size": str(_WAV_PACKET_BYTES),
        }

    @property
    def _secure(self) -> bool:
        return self._parts.scheme.endswith("s")

    def _decode(
        self, container: Any, track: int, stop: threading.Event
    ) -> Iterator[RawBlock | Loss]:
        heard_at, bad_packets = time.monotonic(), 0
        holes, concealer, self.lost_share = ffmpeg.HoleFinder(adds_up=False), Concealer(), 0.0
        # RTSP's stamps jump whenever the camera's clock is set, and a wrong rate spoils any.
        trusts_stamps = not self._rtsp and not self._actual_rate
        # All streams, or a camera that sends video alone would never time out.
        for packet in ffmpeg.packets(container):
            if stop.is_set() or time.monotonic() - heard_at > 4 * self.jitter_s:
                return
            if packet.stream_index != track:
                continue
            bad_packets = bad_packets + 1 if (frames := ffmpeg.decoded(packet)) is None else 0
            if bad_packets > _MOST_BAD_PACKETS:
                raise StreamsedError(f"its audio cannot be decoded; {_OTHER_CODEC}")
            for frame in frames or ():
                samples, rate = ffmpeg.frame_samples(frame)
                heard_at, self.sample_rate = time.monotonic(), self._actual_rate or rate
                if trusts_stamps and (missing_s := holes.missing_s(frame)):
                    yield Loss(missing_s)
                copies = 1
                if self._rtsp and not self._actual_rate and len(samples):
                    copies += concealer.missing_frames(frame.time, len(samples) / rate)
                    self.lost_share = concealer.lost_share
                yield from [(samples, self.sample_rate)] * copies


def network_stream(settings: SourceSettings) -> NetworkStream:
    return NetworkStream(
        settings.input.strip(),
        settings.channel,
        settings.actual_sample_rate,
        raw_format(settings) if settings.pcm_format else None,
        settings.verify_tls,
        settings.ca_file,
    )
