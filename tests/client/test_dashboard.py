import io
import os
import pty
import select
import subprocess

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from streamsed import messages
from streamsed.client.dashboard.state import DashboardState
from streamsed.client.dashboard.view import render
from testbed.alerting import Home
from testbed.daemons import ENVELOPE, offset, onset, overview, status
from testbed.processes import PATIENCE_S, STREAMSED, free_endpoint, until


def scores(**fields):
    own = {
        "position": 3.5,
        "scores": {"knock": 0.93},
        "tags": {},
        "level_dbfs": -31.0,
        "spectrum": list(range(-90, -26, 2)),
    }
    return messages.Scores(**ENVELOPE | own | fields)


def screen(*received, size=(80, 24), now=0.0):
    state = DashboardState(["here"])
    for message in received:
        state.update("here", message, 0.0)
    console = Console(file=io.StringIO(), width=size[0], height=size[1])
    console.print(render(state, *size, now))
    return console.file.getvalue()


def test_it_shows_open_incidents_and_problems():
    home = Home()
    for source, peak_dbfs in (("kitchen", -50.0), ("hall", -20.0)):
        home.begin("smoke_alarm", source, peak_dbfs)
    home.wait(1)
    text = screen(status(), overview(incidents=home.shown(), problems=["Alert a is failing."]))
    assert "Smoke alarm in hall (also kitchen): sounding, not acknowledged" in text
    assert "Alert a is failing." in text and len(text.splitlines()) <= 24


def test_it_shows_level_scores_events_and_lag():
    text = screen(status(), scores(), offset(id="old", label="cough"), onset())
    for expected in (
        "hall",
        "listening",
        "lag 0.1 s",
        "-31 dBFS",
        "0.93/0.80",
        "● knock",
        "2.5 s",
        "cough",
        "▀",
    ):
        assert expected in text


@pytest.mark.parametrize(
    ("received", "now", "warning"),
    [
        ((), 0, "Waiting for a daemon at here"),
        ((status(), scores()), 9, "quiet for 9 s"),
        ((status(state="ended"),), 0, "has ended"),
        (
            (status(state="offline", detail="the microphone went away"),),
            0,
            "the microphone went away",
        ),
    ],
)
def test_deafness_is_said_plainly(received, now, warning):
    assert warning in screen(*received, now=now)


@pytest.mark.parametrize("size", [(80, 24), (50, 12), (132, 43), (240, 70)])
@pytest.mark.parametrize("sources", [0, 1, 2, 5, 200])
def test_it_fits_the_terminal(size, sources):
    labels = {f"label {number}": 0.5 for number in range(17)}
    received = [
        make(source=f"s{n}")
        for n in range(sources)
        for make in (lambda **f: status(labels=labels, **f), scores, onset)
    ]
    lines = screen(*received, size=size).splitlines()
    assert len(lines) <= size[1] and max(map(cell_len, lines)) <= size[0]


@given(
    st.text() | st.just("[/bold]\x1b[2J\x9b\n"),
    st.lists(st.integers(-200, 100), max_size=40),
    st.floats(0, 1),
    st.floats(0, 1e12),
)
def test_a_strangers_messages_stay_text(text, spectrum, score, seconds):
    received = [
        status(source=text, state=text, detail=text, labels={text: score}, lag_s=seconds),
        scores(source=text, scores={text: score}, spectrum=spectrum, position=seconds),
        onset(source=text, label=text, onset=seconds),
        offset(source=text, id="x", label=text, onset_time=text, offset=seconds),
    ]
    lines = screen(*(messages.decode(msgspec.json.encode(message)) for message in received)).split(
        "\n"
    )
    assert len(lines) <= 25 and all(line.isprintable() for line in lines)


@pytest.mark.parametrize("no_colour", [False, True])
def test_on_a_terminal_the_dashboard_runs_and_is_not_the_awaited_subscriber(
    processes, alarm_wav, no_colour
):
    ours, theirs = pty.openpty()
    environment = os.environ | {
        "TERM": "xterm-256color",
        "COLUMNS": "80",
        "LINES": "24",
        "NO_COLOR": "1" * no_colour,
    }
    command = [
        *STREAMSED,
        "replay",
        alarm_wav,
        "--speed",
        "4",
        "--wait-for-subscriber",
        "--bind",
        endpoint := free_endpoint(),
    ]
    daemon = processes.start(
        command, stdout=theirs, stdin=subprocess.DEVNULL, env=environment, start_new_session=True
    )
    shown = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 1 << 16))
        return text in shown

    until(lambda: shows(b"") and shown.count(b"starting") > 5)
    assert not shows(b"dBFS")
    processes.watch(endpoint)
    until(lambda: shows(b"s  smoke_alarm ("))
    assert daemon.wait(PATIENCE_S) == 0
    assert shows(b"dBFS") and shows(b"38;") != no_colour
    os.close(ours), os.close(theirs)
