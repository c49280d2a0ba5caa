import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsed.errors import StreamsedError
from streamsed.training.datasets.label_files import read_entries
from streamsed.training.datasets.layouts import read_dataset
from streamsed.training.datasets.recordings import Recording, Span, hold_out, labels_of
from testbed import sounds

ROWS = [
    ("a.wav", 0.5, 2.25, "Air horn, truck horn"),
    ("a.wav", 1.0, 3.0, "Café"),
    ("b 1.wav", 10.125, 11.0, "Café"),
    ("c.wav", 4.0, 5.5, "Café"),
]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("labels") / "labels.txt"


@given(
    st.sampled_from("\t;,|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(
        [
            None,
            ["filename", "onset", "offset", "event_label"],
            ["File Name", " START (s)", "End", "Label"],
        ]
    ),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
    st.booleans(),
)
def test_any_way_of_saving_gives_the_same_rows(
    scratch, delimiter, encoding, newline, header, quoting, decimal_comma, shout
):
    rows = [
        [file, *(str(t).replace(".", "," if decimal_comma else ".") for t in times), label]
        for file, *times, label in ROWS
    ]
    rows[-1][-1] = rows[-1][-1].upper() if shout else rows[-1][-1]
    csv.writer(
        text := io.StringIO(), delimiter=delimiter, lineterminator=newline, quoting=quoting
    ).writerows([header] * bool(header) + rows)
    scratch.write_bytes(text.getvalue().encode(encoding))
    assert [(entry.file, *entry.times, entry.label) for entry in read_entries(scratch)] == ROWS


@given(st.binary(max_size=60) | st.text('ab.wav01,;\t"\n{}:-e', max_size=60).map(str.encode))
def test_anything_else_is_read_or_refused_with_the_files_name(scratch, content):
    scratch.write_bytes(content)
    try:
        entries = read_entries(scratch)
    except StreamsedError as error:
        assert scratch.name in str(error)
    else:
        assert all(
            entry.times is None or 0 <= entry.times[0] <= entry.times[1] + 0.5 for entry in entries
        )


@pytest.mark.parametrize(
    "line",
    [
        "b.wav,1,5,2,5,dog",
        "b.wav,3,2,dog",
        "b.wav,1:30,2:00,dog",
        "b.wav,1,2",
        'b.wav,"1,234",2000,dog',
        "b.wav,-1,2,dog",
        "b.wav,1,2,Air horn, truck horn",
        'b.wav,1,2,"dog\nc.wav,1,2,cat',
    ],
)
def test_an_ambiguous_row_is_named(scratch, line):
    scratch.write_text(f"a.wav,0.5,1.5,dog\n\n{line}\n")
    with pytest.raises(StreamsedError, match=r"labels\.txt, line 3: "):
        read_entries(scratch)


@sounds.needs_shared
@pytest.mark.parametrize(
    ("name", "labels", "timed"),
    [
        ("dcase2017_strong_evaluation.tsv", 17, True),
        ("dcase2017_strong_testing.tsv", 17, True),
        ("dcase2017_weak_training_sample.tsv", 17, False),
        ("esc50.csv", 50, False),
        ("UrbanSound8K_sample.csv", 10, False),
    ],
)
def test_published_label_files(name, labels, timed):
    recordings = read_dataset(sounds.SHARED / "labels" / name)
    spans = [span for recording in recordings for span in recording.spans]
    assert (len(labels_of(recordings)), bool(spans)) == (labels, timed)
    assert all(0 <= span.onset < span.offset + 0.5 < 10.6 and span.offset > 0 for span in spans)
    assert all(recording.fold and recording.group for recording in recordings) == name.endswith(
        ".csv"
    )


ESC_50 = "filename,fold,target,category,esc10,src_file,take\n1-7-A-0.wav,1,0,dog,True,7,A"
URBAN_SOUND = (
    "slice_file_name,fsID,start,end,salience,fold,classID,class\n7-3.wav,7,50,54,1,2,3,siren"
)
DCASE_WEAK = "x_30.000_40.000.wav\t30.000\t40.000\tCar\nx_30.000_40.000.wav\t30.000\t40.000\tBus"


def layout(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("files", "data", "expected"),
    [
        pytest.param(
            {
                "meta/esc50.csv": ESC_50,
                "audio/1-7-A-0.wav": "",
            },
            ".",
            [("audio/1-7-A-0.wav", ("dog",), ())],
            id="ESC-50",
        ),
        pytest.param(
            {
                "metadata/UrbanSound8K.csv": URBAN_SOUND,
                "audio/fold2/7-3.wav": "",
            },
            "metadata/UrbanSound8K.csv",
            [("audio/fold2/7-3.wav", ("siren",), ())],
            id="UrbanSound8K",
        ),
        pytest.param(
            {
                "weak.tsv": DCASE_WEAK,
                "audio/Yx_30.000_40.000.flac": "",
            },
            "weak.tsv",
            [("audio/Yx_30.000_40.000.flac", ("Car", "Bus"), ())],
            id="DCASE",
        ),
        pytest.param(
            {"a.wav": "", "a.txt": "1.5\t2\tknock\n\\\t100\t900\n"},
            ".",
            [("a.wav", ("knock",), (Span("knock", 1.5, 2),))],
            id="Audacity",
        ),
        pytest.param(
            {"dog/1.WAV": "", "dog/._1.wav": "", "dog/notes.md": "", "_other/2.mp3": ""},
            ".",
            [("_other/2.mp3", (), ()), ("dog/1.WAV", ("dog",), ())],
            id="folders",
        ),
    ],
)
def test_layouts(tmp_path, files, data, expected):
    layout(tmp_path, files)
    assert [
        (str(recording.path.relative_to(tmp_path)), recording.labels, recording.spans)
        for recording in read_dataset(tmp_path / data)
    ] == expected


def test_no_group_is_on_both_sides_of_a_split(tmp_path):
    recordings = [
        Recording(tmp_path / str(n), ("ab"[n % 2],), group=str(n // 3)) for n in range(120)
    ]
    kept, held = hold_out(recordings, 0.2, seed=0)
    assert not {recording.group for recording in kept} & {recording.group for recording in held}
    assert labels_of(held) == ["a", "b"] and 20 <= len(held) <= 36


@pytest.mark.parametrize(
    "text",
    [
        "file,start_sec,end_sec,label\na.wav,1,2.5,dog",
        "file,from,to,label\na.wav,1,2.5,dog",
        "file,Start (s),duration,label\na.wav,1,1.5,dog",
        '{"file": "a.wav", "start_seconds": 1, "end_seconds": 2.5, "label": "dog"}',
    ],
)
def test_times_under_other_headings(scratch, caplog, text):
    scratch.write_text(text)
    assert [entry.times for entry in read_entries(scratch)] == [(1, 2.5)] and not caplog.records


@pytest.mark.parametrize("times", ["t0,t1", "start_ms,end_ms", "Start (ms),End (ms)"])
def test_times_that_cannot_be_used_are_refused(scratch, times):
    scratch.write_text(f"file,{times},label\na.wav,1,2,dog")
    with pytest.raises(StreamsedError, match="in seconds"):
        read_entries(scratch)


def test_an_unused_column_is_named(scratch, caplog):
    scratch.write_text("file,von,bis,label\na.wav,1,2,dog")
    read_entries(scratch)
    assert "von, bis" in caplog.text


def test_one_track_hides_no_other_recording(tmp_path, caplog):
    layout(tmp_path, dict.fromkeys(["dog/1.wav", "dog/2.wav", "cat/3.wav", "stray.wav"], ""))
    (tmp_path / "dog/1.txt").write_text("1\t2\tdog\n3\t4\t\n5\t6\t1\n")
    assert [(r.path.name, r.labels, len(r.spans)) for r in read_dataset(tmp_path)] == [
        ("3.wav", ("cat",), 0),
        ("1.wav", ("dog", "1"), 2),
        ("2.wav", ("dog",), 0),
    ]
    assert "stray.wav" in caplog.text and "line 2: left out a label that has no name" in caplog.text


def test_among_tracks_a_folder_is_no_class(tmp_path, caplog):
    layout(tmp_path, {f"monday/{n}.wav": "" for n in range(3)})
    layout(tmp_path, {f"monday/{n}.txt": "1\t2\tdog" for n in range(2)})
    assert labels_of(read_dataset(tmp_path)) == ["dog"] and "monday/2.wav" in caplog.text
