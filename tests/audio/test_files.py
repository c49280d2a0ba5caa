import re
import shutil
import struct
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr

import streamsed
from streamsed.audio.files import read_file
from testbed import sounds

FORMATS = sorted(path for path in (sounds.SHARED / "formats").glob("*/*"))


def assert_is_the_alarm(path):
    found = [(event.label, event.onset, event.offset) for event in streamsed.detect(path)]
    assert found == [
        pytest.approx(("smoke_alarm", sounds.ALARM_ONSET_S, sounds.ALARM_OFFSET_S), abs=0.6)
    ]


@sounds.needs_shared
@pytest.mark.parametrize("path", FORMATS, ids=lambda path: path.name)
def test_ordinary_files_are_read(path):
    try:
        samples = read_file(path)
    except streamsed.StreamsedError as error:
        assert re.search(r"-(36|45|53|64)bit\.wav", path.name), error
    else:
        assert len(samples) and np.isfinite(samples).all()


@pytest.mark.parametrize(
    ("container", "codec", "video"),
    [
        ("flac", "flac", False),
        ("mp3", "libmp3lame", False),
        ("ipod", "aac", False),
        ("ogg", "libopus", False),
        ("webm", "libopus", False),
        ("mp4", "aac", True),
    ],
)
def test_any_format_under_a_wrong_extension(tmp_path, caplog, container, codec, video):
    sounds.encode(tmp_path / "sound.WAV", sounds.alarm_scene(), container, codec, video)
    assert_is_the_alarm(tmp_path / "sound.WAV")
    assert not caplog.records


@pytest.mark.parametrize(
    ("rate", "subtype", "gains", "offset"),
    [
        (192_000, "PCM_24", [1], 0),
        (44_100, "PCM_32", [1, -1], 0),
        (48_000, "FLOAT", [0, 0, 1, 0, -1, 0], 0),
        (22_050, "PCM_16", [1, 0], 0.4),
        (8000, "ULAW", [1], 0),
        (16_000, "PCM_U8", [1], 0),
    ],
)
def test_any_rate_depth_and_channels(tmp_path, rate, subtype, gains, offset):
    samples = soxr.resample(sounds.alarm_scene(), 16_000, rate)[:, None] * gains + offset
    soundfile.write(tmp_path / "sound.wav", samples, rate, subtype)
    assert_is_the_alarm(tmp_path / "sound.wav")
    assert read_file(tmp_path / "sound.wav").std() == pytest.approx(
        sounds.alarm_scene().std(), rel=0.1
    )


@pytest.mark.parametrize(("container", "channels"), [("FLAC", 8), ("CAF", 16), ("W64", 33)])
def test_many_channels_through_ffmpeg(tmp_path, container, channels):
    samples = np.zeros((len(sounds.alarm_scene()), channels))
    samples[:, -1] = sounds.alarm_scene()
    soundfile.write(tmp_path / "sound", samples, 16_000, format=container)
    assert_is_the_alarm(tmp_path / "sound")


def test_one_channel_can_be_picked(tmp_path):
    soundfile.write(
        tmp_path / "two.wav", np.stack([sounds.hiss(12), sounds.alarm_scene()], 1), 16_000, "FLOAT"
    )
    assert np.array_equal(read_file(tmp_path / "two.wav", channel=2), sounds.alarm_scene())
    with pytest.raises(streamsed.StreamsedError, match="no channel 3"):
        read_file(tmp_path / "two.wav", channel=3)


@pytest.mark.parametrize(
    "name", ["café [1] (2).mp3", "rec:12:30.mp3", "http:x.m3u8", "%d\udcff.mp3"]
)
def test_any_name(tmp_path, monkeypatch, alarm_wav, name):
    (tmp_path / "home").symlink_to(Path("home").resolve())  # the same model as elsewhere
    monkeypatch.chdir(tmp_path)
    sounds.encode(tmp_path / "plain", sounds.alarm_scene(), "mp3", "libmp3lame")
    for source in (tmp_path / "plain", alarm_wav):
        assert_is_the_alarm(shutil.copy(source, name))


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("wav", "pcm_s16le"),
        ("flac", "flac"),
        ("mp3", "libmp3lame"),
        ("ogg", "libopus"),
        ("webm", "libopus"),
    ],
)
def test_a_cut_off_file_gives_what_it_holds(tmp_path, caplog, container, codec):
    sounds.encode(path := tmp_path / "cut", sounds.hiss(8, 0.1), container, codec)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert 4.5 < len(read_file(path)) / 16_000 < 6.5
    assert "cut off" in caplog.text


def test_a_wav_whose_length_was_never_written(tmp_path, alarm_wav):
    raw = alarm_wav.read_bytes()
    (tmp_path / "died.wav").write_bytes(raw[:4] + bytes(4) + raw[8:40] + bytes(4) + raw[44:])
    assert_is_the_alarm(tmp_path / "died.wav")


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile alarm.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:8,\nalarm.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_does_not_open_other_files(tmp_path, alarm_wav, script):
    shutil.copy(alarm_wav, tmp_path)
    (tmp_path / "list.wav").write_text(script)
    with pytest.raises(streamsed.StreamsedError, match="no audio that can be decoded"):
        read_file(tmp_path / "list.wav")


def onsets(path):
    return [event.onset for event in streamsed.detect(path, labels="smoke_alarm")]


@pytest.mark.parametrize(
    ("container", "codec"), [("mpegts", "aac"), ("webm", "libopus"), ("matroska", "flac")]
)
def test_times_are_right_after_missing_packets(tmp_path, caplog, container, codec):
    scene = sounds.scene(26, (21, sounds.pulses(3)))
    sounds.encode_with_hole(tmp_path / "a", scene, container, codec, 5, 14)
    assert onsets(tmp_path / "a") == [pytest.approx(21, abs=0.4)] and "damaged" in caplog.text


def test_times_are_right_after_missing_ogg_pages(tmp_path):
    sounds.encode(
        path := tmp_path / "a", sounds.scene(26, (21, sounds.pulses(3))), "ogg", "libopus"
    )
    pages = path.read_bytes().split(b"OggS")
    path.write_bytes(b"OggS".join(pages[:8] + pages[17:]))
    assert onsets(path) == [pytest.approx(21, abs=0.4)]


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_every_link_of_a_chained_ogg_file_is_read(tmp_path, subtype):
    links = []
    for samples in (sounds.hiss(5), sounds.alarm_scene(), sounds.hiss(4), sounds.alarm_scene()):
        soundfile.write(tmp_path / "link.ogg", samples, 16_000, subtype)
        links.append((tmp_path / "link.ogg").read_bytes())
    (tmp_path / "chain.ogg").write_bytes(b"".join(links))
    assert onsets(tmp_path / "chain.ogg") == pytest.approx([7, 23], abs=0.4)


@pytest.mark.parametrize("riff_too", [False, True])
def test_a_wav_that_holds_more_than_its_header_says(tmp_path, alarm_wav, caplog, riff_too):
    raw = bytearray(alarm_wav.read_bytes())
    struct.pack_into("<I", raw, 40, 32_000)
    if riff_too:
        struct.pack_into("<I", raw, 4, 32_036)
    (tmp_path / "died.wav").write_bytes(raw)
    assert np.array_equal(read_file(tmp_path / "died.wav"), read_file(alarm_wav))
    assert "more than its header says" in caplog.text


@pytest.mark.parametrize("tail", [b"LIST\x88\x13\0\0", b"ID3\x04\0\0\0\0"])
def test_a_tag_after_a_wavs_samples_is_not_taken_for_more(tmp_path, alarm_wav, caplog, tail):
    (tmp_path / "tagged.wav").write_bytes(alarm_wav.read_bytes() + tail + bytes(5000))
    assert len(read_file(tmp_path / "tagged.wav")) == 12 * 16_000 and not caplog.records


def test_a_transport_stream_that_gains_a_track(tmp_path):
    sounds.encode(tmp_path / "a", sounds.scene(400, (2, sounds.pulses(3))), "mpegts", "mp2")
    with av.open(str(tmp_path / "b"), "w", format="mpegts") as output:
        for stream in [output.add_stream("mp2", rate=48_000, layout="stereo") for _ in range(2)]:
            output.mux([*stream.encode(sounds.audio_frame(sounds.hiss(2))), *stream.encode(None)])
    (tmp_path / "both").write_bytes((tmp_path / "a").read_bytes() + (tmp_path / "b").read_bytes())
    assert len(read_file(tmp_path / "both")) / 16_000 == pytest.approx(402, abs=0.3)


def test_a_tag_that_is_not_utf_8(tmp_path):
    with av.open(str(tmp_path / "a"), "w", format="flac") as output:
        output.metadata["title"] = "bebe"
        stream = output.add_stream("flac", rate=16_000, layout="mono")
        output.mux([*stream.encode(sounds.audio_frame(sounds.hiss(1))), *stream.encode(None)])
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes().replace(b"bebe", b"b\xe9b\xe9"))
    assert len(read_file(tmp_path / "a")) == 16_000
