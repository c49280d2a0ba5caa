import struct
from datetime import UTC, datetime

import av
import numpy as np
import pytest
import soundfile

import streamsed
from streamsed.errors import StreamsedError
from streamsed.reports.clock_times import Probed, probe, start_of
from streamsed.reports.streams import Clock, timed_files
from testbed import sounds
from testbed.reports import LONDON


def with_chunk(path, name, content):
    body = path.read_bytes()[8:] + name + struct.pack("<I", len(content)) + content
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)


def began(path, probed=None, order=None):
    start = start_of(path, probed or probe(path), LONDON, order)
    return f"{datetime.fromtimestamp(start.unix_s, UTC):%Y-%m-%d %H:%M:%S}", start.origin


@pytest.mark.parametrize(
    ("name", "order", "expected"),
    [
        ("REC_20260302_235950", None, "2026-03-02 23:59:50"),
        ("20260702120000", None, "2026-07-02 11:00:00"),
        ("0007_2026-07-02T12-00-00Z", None, "2026-07-02 12:00:00"),
        ("Memo 2026-03-02 at 9.05.01\u202fPM", None, "2026-03-02 21:05:01"),
        ("25.03.2026 14h30", None, "2026-03-25 14:30:00"),
        ("02-03-2026_14-30-00", "mdy", "2026-02-03 14:30:00"),
        ("260302_143000", "ymd", "2026-03-02 14:30:00"),
        ("20220301T020000+1000_REC", None, "2022-02-28 16:00:00"),
        ("20220301T020000-0330", None, "2022-03-01 05:30:00"),
        ("2022-03-01 02.00.00 UTC-5", None, "2022-03-01 07:00:00"),
        ("S20220303T091100.000000+1000_E20220303T091114.000000+1000", None, "2022-03-02 23:11:00"),
        ("20220303_091100-20220303_091101", None, "2022-03-03 09:11:00"),
        ("20220303_091100-0001", None, "2022-03-03 09:11:00"),
        ("220728_0744", "ymd", "2022-07-28 06:44:00"),
        ("SM4_20220729$143444", None, "2022-07-29 13:34:44"),
        ("Audio 2026-03-14 at 9.41.07 p.m.", None, "2026-03-14 21:41:07"),
        ("Audio 2026-03-14 a la(s) 12.41.07 a. m.", None, "2026-03-14 00:41:07"),
        ("2026-03-14 오후 9.41.07", None, "2026-03-14 21:41:07"),
        ("2026_0314_214107_F", None, "2026-03-14 21:41:07"),
        ("2026_0314_214107_F", "dmy", "2026-03-14 21:41:07"),
        ("2026-03-14-birdnet-21:41:07", None, "2026-03-14 21:41:07"),
        ("2026-03-14_cam1_21-41-07", None, "2026-03-14 21:41:07"),
        ("Audio 2026-03-14 a las 21.41.07_0a1b2c3d", None, "2026-03-14 21:41:07"),
        ("Porch 1a2b - 2026-03-14 - 21.41.07-0400", None, "2026-03-15 01:41:07"),
        ("2023_01_05_17/17", None, "2023-01-05 17:17:00"),
        ("2023/01/05/17/17.30", None, "2023-01-05 17:17:30"),
        ("2026-03-14/214107", None, "2026-03-14 21:41:07"),
        ("2026-03-14/ZOOM0123", None, "give --start"),
        ("2026-03-14 take 0123", None, "give --start"),
        ("2026-03-14_01_21-41-07", None, "give --start"),
        ("20220303_091100-0500", None, "could mean"),
        ("20220303_091100_20220304_120000", None, "could mean"),
        ("02-03-2026_14-30-00", None, "could mean .* --date-order"),
        ("260302_143000", None, "could mean"),
        ("20261025_013000", None, "the clocks changed"),
        ("2026-03-02", None, "give --start"),
        ("19700101_000000", None, "give --start"),
    ],
)
def test_a_time_in_a_name_is_read_or_refused_and_never_guessed(tmp_path, name, order, expected):
    arguments = tmp_path / f"{name}.wav", Probed({}, 1), order
    if expected[0].isdigit():
        assert began(*arguments) == (expected, "name")
    else:
        with pytest.raises(StreamsedError, match=expected):
            began(*arguments)


@pytest.mark.parametrize(
    ("name", "expected", "is_doubted"),
    [
        ("20260714214107", ("2026-07-14 20:41:07", "name"), False),
        ("20260714_224109", ("2026-07-14 21:41:07", "creation time"), False),
        ("20260714_171107", ("2026-07-14 16:11:07", "name"), False),
        ("PXL_20260714_214107", ("2026-07-14 21:41:07", "creation time"), False),
        ("20260714_222607", ("2026-07-14 21:41:07", "creation time"), True),
        ("20260715_224107", ("2026-07-14 21:41:07", "creation time"), True),
    ],
)
def test_a_name_corrects_a_creation_time_by_a_zone_alone(tmp_path, name, expected, is_doubted):
    path, probed = tmp_path / f"{name}.mp4", Probed({"creation_time": "2026-07-14T21:41:07Z"}, 5)
    assert began(path, probed) == expected
    assert bool(start_of(path, probed, LONDON, None).doubt) == is_doubted


def test_chapters_with_one_creation_time_follow_each_other(tmp_path):
    for seed, name in enumerate(("GX020042.m4a", "GX010042.m4a", "GX030042.m4a")):
        with av.open(str(tmp_path / name), "w") as output:
            output.metadata.update(creation_time="2026-07-02T12:00:00Z")
            stream = output.add_stream("aac", rate=16_000, layout="mono")
            frame = sounds.audio_frame(sounds.scene(10, seed=seed))
            output.mux([*stream.encode(frame), *stream.encode(None)])
    timed, findings = timed_files({path: path.name for path in tmp_path.glob("GX*")}, Clock())
    starts_s = [file.started % 3600 for file in sorted(timed)]
    assert starts_s == pytest.approx([0, 10, 20], abs=0.3) and not findings.doubts


def test_a_recorders_own_metadata_wins(tmp_path):
    with soundfile.SoundFile(moth := tmp_path / "20200101_000000.wav", "w", 16_000, 1) as file:
        file.comment = "Recorded at 23:59:50 02/03/2026 (UTC-3:30) by AudioMoth 24 at medium gain"
        file.write(sounds.hiss(1))
    assert began(moth) == ("2026-03-03 03:29:50", "AudioMoth metadata")

    soundfile.write(bwf := tmp_path / "bwf.wav", sounds.hiss(1), 16_000)
    chunk = (
        b"bext" + struct.pack("<I", 602) + (bytes(320) + b"2026:07:0212.00.05").ljust(602, b"\0")
    )
    body = b"WAVE" + chunk + bwf.read_bytes()[12:]
    bwf.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert began(bwf) == ("2026-07-02 11:00:05", "BWF metadata")

    for tags, expected in (({}, "12:00:10"), ({"com.android.version": "15"}, "12:00:08")):
        options = {"movflags": "use_metadata_tags"} if tags else {}
        with av.open(str(phone := tmp_path / "memo.m4a"), "w", options=options) as output:
            output.metadata.update(tags, creation_time="2026-07-02T12:00:10.500Z")
            stream = output.add_stream("aac", rate=16_000, layout="mono")
            output.mux([*stream.encode(sounds.audio_frame(sounds.hiss(1.9))), *stream.encode(None)])
        assert began(phone)[0] == f"2026-07-02 {expected}"


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
def test_guano_is_read_with_its_own_offset_or_the_file_is_left_out(tmp_path, subtype):
    for stamp, expected in (
        ("2026-04-10 21:30:00+00:00", "2026-04-10 21:30:00"),
        ("2026-04-10T21:30:00-03:30", "2026-04-11 01:00:00"),
        ("2026-04-10T21:30:00", "2026-04-10 20:30:00"),
        ("last night", None),
    ):
        soundfile.write(path := tmp_path / "20260410_213000.wav", sounds.hiss(1), 16_000, subtype)
        with_chunk(path, b"guan", f"GUANO|Version: 1.0\nTimestamp: {stamp}\n".encode().ljust(80))
        if expected:
            assert began(path) == (expected, "GUANO metadata")
        else:
            with pytest.raises(StreamsedError, match="GUANO metadata cannot be read"):
                began(path)


@pytest.mark.parametrize("lead", [0, 12, 327_560])  # the last puts a marker across two blocks
def test_a_triggered_audiomoth_file_gets_its_quiet_stretches_back(tmp_path, lead):
    alarm = (sounds.scene(12, (2, sounds.pulses(3))) * 32_767).astype(np.int16)
    marker = np.pad(np.int16([1 if 3750 >> bit & 1 else -1 for bit in range(32)]), (0, 224))
    samples = np.concatenate([alarm[:1].repeat(lead), marker, alarm, marker, marker, alarm])
    soundfile.write(path := tmp_path / "20260301_220000T.WAV", samples, 16_000)
    onsets = [
        event.onset - lead / 16_000 for event in streamsed.detect(path, labels=["smoke_alarm"])
    ]
    assert onsets == pytest.approx([62, 194], abs=0.4)
    assert probe(path).duration_s == pytest.approx(204 + lead / 16_000)
