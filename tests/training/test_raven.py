import pytest
import soundfile

from streamsed.errors import StreamsedError
from streamsed.training.datasets.label_files import read_entries
from streamsed.training.datasets.layouts import read_dataset
from testbed import sounds

HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\t{}\n"


def table(folder, columns, *selections):
    rows = (
        f"{number}\t{view} 1\t1\t{begin_s}\t{end_s}\t200\t{rest}\n"
        for number, (begin_s, end_s, rest) in enumerate(selections, 1)
        for view in ("Waveform", "Spectrogram")
    )
    (path := folder / "hall.Table.1.selections.txt").write_text(
        HEADER.format(columns) + "".join(rows)
    )
    return path


def test_a_selection_counts_once_in_the_recording_that_its_table_is_named_after(tmp_path):
    soundfile.write(tmp_path / "hall.flac", sounds.hiss(10), 16_000)
    path = table(tmp_path, "Species", (1.5, 3, "wren"), (4, 5, ""), (7, 9.8, "owl"))
    for data in (path, tmp_path):
        (recording,) = read_dataset(data)
        assert recording.path.name == "hall.flac"
        assert recording.spans == (("wren", 1.5, 3), ("owl", 7, 9.8))


def test_times_that_run_through_several_files_need_their_offsets(tmp_path):
    columns = "Begin File\tFile Offset (s)\tAnnotation"
    path = table(tmp_path, columns, (1, 2, "a.wav\t1\towl"), (64, 66.5, "b.wav\t4\towl"))
    assert [(e.file, e.times) for e in read_entries(path)] == [
        ("a.wav", (1, 2)),
        ("b.wav", (4, 6.5)),
    ]
    table(tmp_path, "Begin File\tAnnotation", (1, 2, "a.wav\towl"), (64, 66.5, "b.wav\towl"))
    with pytest.raises(StreamsedError, match="File Offset"):
        read_entries(path)
