"""An RTSP camera with faults that no real server can be given. It sends an endless alarm."""

import contextlib
import random
import re
import socketserver
import struct
import threading
import time

from testbed import sounds

_DESCRIPTION = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
    "m=video 0 RTP/AVP 26\r\na=control:video\r\n"
    "m=audio 0 RTP/AVP 97\r\na=rtpmap:97 L16/16000/1\r\na=control:audio\r\n"
)
_PACKET_SAMPLES = 320


@contextlib.contextmanager
def fake_camera(needs_video=False, lost_share=0.0):
    """Yields its URL."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.channels = {}
            with contextlib.suppress(OSError):
                while request := b"".join(iter(self.line, b"")).decode():
                    self.answer(request)

        def line(self):
            return line if (line := self.rfile.readline()).strip() else b""

        def answer(self, request):
            method, url = request.split()[:2]
            number = re.search(r"CSeq: (\d+)", request)[1]
            head, body = f"RTSP/1.0 200 OK\r\nCSeq: {number}\r\nSession: 1\r\n", ""
            if method == "DESCRIBE":
                head, body = f"{head}Content-Length: {len(_DESCRIPTION)}\r\n", _DESCRIPTION
            elif method == "SETUP":
                pair = re.search(r"interleaved=(\d+)-\d+", request)
                self.channels[url.rpartition("/")[2]] = int(pair[1])
                head += f"Transport: RTP/AVP/TCP;unicast;{pair[0]}\r\n"
            self.wfile.write(f"{head}\r\n{body}".encode())
            if method == "PLAY" and ("video" in self.channels or not needs_video):
                self.play()

        def play(self):
            samples = (sounds.endless_alarm(90) * 32767).astype(">i2")
            rng, started = random.Random(0), time.monotonic()
            for number, start in enumerate(range(0, len(samples), _PACKET_SAMPLES)):
                time.sleep(max(0, started + start / sounds.RATE - time.monotonic()))
                packet = struct.pack(">BBHII", 0x80, 97, number, start, 1)
                packet += samples[start : start + _PACKET_SAMPLES].tobytes()
                if rng.random() >= lost_share:
                    self.wfile.write(
                        struct.pack(">cBH", b"$", self.channels["audio"], len(packet)) + packet
                    )

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"rtsp://127.0.0.1:{server.server_address[1]}/camera"
        finally:
            server.shutdown()
