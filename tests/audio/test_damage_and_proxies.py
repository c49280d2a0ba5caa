"""Packets and tracks that cannot be decoded, and proxies that must not see a password."""

import io
import random
import threading

import av
import numpy as np
import pytest

from streamsed.audio.files import read_file
from streamsed.audio.sources.base import SourceLostError
from streamsed.audio.sources.stream import NetworkStream
from streamsed.errors import StreamsedError
from streamsed.plumbing import http
from testbed import sounds
from testbed.servers import http_server


def encoded(container, *codecs):
    with av.open(file := io.BytesIO(), "w", container) as output:
        streams = [output.add_stream(codec, rate=16_000, layout="mono") for codec in codecs]
        for stream in streams:
            frame = sounds.audio_frame(sounds.scene(8, (1, sounds.pulses(6))))
            output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def served(content):
    def respond(request):
        request.send_response(200)
        request.end_headers()
        request.wfile.write(content)

    return http_server(respond)


def streamed(url):
    """The seconds that were heard, and why it ended."""
    heard_s = 0.0
    with pytest.raises(SourceLostError) as lost:
        for block in NetworkStream(url, None).blocks(threading.Event()):
            heard_s += len(block) / 16_000 if isinstance(block, np.ndarray) else 0
    return heard_s, str(lost.value)


@pytest.fixture(scope="module")
def damaged_aac():
    """With one flipped bit, for which the decoder gives another error than the usual one."""
    whole, rng = encoded("adts", "aac"), random.Random(0)
    for _ in range(2000):
        content = bytearray(whole)
        content[rng.randrange(len(whole) // 4, len(whole) // 2)] ^= 1 << rng.randrange(8)
        try:
            with av.open(io.BytesIO(content)) as container:
                list(container.decode())
        except av.FFmpegError as error:
            if not isinstance(error, av.InvalidDataError):
                return bytes(content)
    pytest.skip("this FFmpeg calls all damage invalid data")


def test_a_damaged_packet_costs_only_itself(damaged_aac, tmp_path):
    (path := tmp_path / "porch.aac").write_bytes(damaged_aac)
    assert len(read_file(path)) / 16_000 == pytest.approx(8, abs=0.2)
    with served(damaged_aac) as url:
        assert streamed(url)[0] == pytest.approx(8, abs=0.2)


def test_a_track_in_an_unknown_codec_gives_way_to_the_next_or_is_named(tmp_path):
    both, alone = (
        encoded("matroska", *codecs).replace(b"A_FLAC", b"A_ODDS")
        for codecs in (["flac", "aac"], ["flac"])
    )
    (path := tmp_path / "memo.mka").write_bytes(both)
    assert len(read_file(path)) / 16_000 == pytest.approx(8, abs=0.2)
    with served(both) as url:
        assert streamed(url)[0] == pytest.approx(8, abs=0.2)
    with served(alone) as url:
        assert "change the audio codec" in streamed(url)[1]
    path.write_bytes(alone)
    with pytest.raises(StreamsedError, match="codec cannot be decoded"):
        read_file(path)


@pytest.mark.parametrize("content", [b"no audio", encoded("adts", "aac")], ids=["raw", "aac"])
def test_a_proxy_in_the_environment_gets_no_password(monkeypatch, content):
    seen = []
    with http_server(lambda request: seen.append(request.path)) as proxy, served(content) as url:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, proxy)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        url = url.replace("//", "//viewer:hunter2@")
        heard_s, _ = streamed(url)
        assert http.request(url, b"{}").is_success
    assert not seen and (heard_s > 7) == (content != b"no audio")
