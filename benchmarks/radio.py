"""One server for hundreds of live streams, in the forms that cameras send."""

import contextlib
import io
import re
import socket
import struct
import threading
import time
from typing import NamedTuple
from urllib.parse import urlsplit

import av
import numpy as np
import soundfile
import soxr

from streamsed.training.synthesis.demo import demo_scene
from testbed import sounds

_TICK_S = 0.005
_STARTS = 32  # so many listeners are each at another place in the scene


class Programme(NamedTuple):
    packets: list[bytes]
    packet_samples: int
    sample_rate: int
    rtp_format: str = ""  # without one, it is a WAV file over HTTP


def plain_pcm() -> Programme:
    return Programme([sounds.pcm(part) for part in demo_scene().reshape(-1, 2560)], 2560, 16_000)


def g711() -> Programme:
    samples = soxr.resample(demo_scene(), 16_000, 8000)
    soundfile.write(file := io.BytesIO(), samples, 8000, "ULAW", format="RAW")
    packets = [file.getvalue()[start : start + 160] for start in range(0, len(samples), 160)]
    return Programme(packets, 160, 8000, "PCMU/8000/1")


def aac() -> Programme:
    mono = soxr.resample(demo_scene(), 16_000, 48_000).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(np.stack([mono, 0.8 * mono]), "fltp", "stereo")
    encoder = av.CodecContext.create("aac", "w")
    encoder.sample_rate, encoder.layout, encoder.format = 48_000, "stereo", "fltp"
    frame.sample_rate = 48_000
    packets = [struct.pack(">HH", 16, p.size << 3) + bytes(p) for p in encoder.encode(frame)]
    settings = "mode=AAC-hbr;sizelength=13;indexlength=3;indexdeltalength=3;config=1190"
    return Programme(packets, 1024, 48_000, f"MPEG4-GENERIC/48000/2\r\na=fmtp:97 {settings}")


PROGRAMMES = {"pcm": plain_pcm, "g711": g711, "aac": aac}


class Radio:
    """Plays the demo's scene without end. Its listeners' packets are spread evenly in time."""

    def __init__(self, programme: Programme) -> None:
        self._programme, self._listeners = programme, []
        self._server = socket.create_server(("127.0.0.1", 0), backlog=2048)
        scheme = "rtsp" if programme.rtp_format else "http"
        self.url = f"{scheme}://127.0.0.1:{self._server.getsockname()[1]}/"
        self.began_at: dict[str, float] = {}  # by the path that a listener asked for
        self._stop = threading.Event()
        for work in (self._accept, self._play):
            threading.Thread(target=work, daemon=True).start()

    def close(self) -> None:
        self._stop.set()
        self._server.shutdown(socket.SHUT_RDWR)
        for connection in (*self._listeners, self._server):
            connection.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while connection := self._server.accept()[0]:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._greet, args=[connection], daemon=True).start()

    def _greet(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while request := connection.recv(4096).decode():
                connection.sendall(self._answer(request))
                if request.startswith(("GET", "PLAY")):
                    self.began_at[urlsplit(request.split()[1]).path.strip("/")] = time.time()
                    self._listeners.append(connection)
                    return

    def _answer(self, request: str) -> bytes:
        if request.startswith("GET"):
            soundfile.write(wav := io.BytesIO(), np.zeros(0), 16_000, format="WAV")
            return b"HTTP/1.0 200 OK\r\n\r\n" + wav.getvalue()[:40] + b"\xff" * 4
        number, body = re.search(r"CSeq: (\d+)", request)[1], ""
        if request.startswith("DESCRIBE"):
            body = "v=0\r\nc=IN IP4 127.0.0.1\r\nm=audio 0 RTP/AVP 97\r\n"
            body += f"a=rtpmap:97 {self._programme.rtp_format}\r\n"
        return (
            f"RTSP/1.0 200 OK\r\nCSeq: {number}\r\nSession: 1;timeout=3600\r\n"
            "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    def _play(self) -> None:
        packet_s = self._programme.packet_samples / self._programme.sample_rate
        phases = round(packet_s / _TICK_S)
        tick, started = 0, time.monotonic()
        while not self._stop.wait(started + tick * packet_s / phases - time.monotonic()):
            number, phase = divmod(tick, phases)
            for start in range(phase, min(_STARTS, len(self._listeners)), phases):
                packet = self._packet(number, start)
                for listener in self._listeners[start::_STARTS]:
                    with contextlib.suppress(OSError):
                        listener.send(packet, socket.MSG_DONTWAIT)
            tick += 1

    def _packet(self, number: int, start: int) -> bytes:
        packets, packet_samples, _, rtp_format = self._programme
        payload = packets[(number + start * len(packets) // _STARTS) % len(packets)]
        if not rtp_format:
            return payload
        header = struct.pack(">BBHII", 0x80, 0x80 | 97, number % 2**16, number * packet_samples, 1)
        return struct.pack(">cBH", b"$", 0, len(header + payload)) + header + payload
