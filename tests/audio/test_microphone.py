"""What a virtual sound card cannot do: refuse formats, and change its list of devices."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import soxr

from streamsed.audio.sources import portaudio
from streamsed.audio.sources.base import SourceLostError
from streamsed.audio.sources.microphone import Microphone
from testbed import sounds
from testbed.daemons import make_daemon, running
from testbed.processes import until


class StubbornBackend:
    """Its cards take 48 kHz alone, and have their sound on the right channel.

    Asked for mono, they give the left. It sees new cards only when it is restarted.
    """

    class PortAudioError(Exception):
        pass

    default = SimpleNamespace(device=(0, 0))

    def __init__(self, *names):
        self.plugged, self.scans = list(names), 0
        self._initialize()

    def _initialize(self):
        self._seen, self._initialized, self.scans = list(self.plugged), True, self.scans + 1

    def _terminate(self):
        self._initialized = False

    def query_devices(self):
        return [
            {"name": name, "max_input_channels": 2, "default_samplerate": 48_000.0}
            for name in self._seen
        ]

    def InputStream(self, samplerate, channels, blocksize, callback, **_):
        if samplerate != 48_000:
            raise self.PortAudioError("Invalid sample rate", -9997)
        samples, aborted = (
            soxr.resample(sounds.endless_alarm(30), 16_000, 48_000),
            threading.Event(),
        )

        def play():
            started = time.monotonic()
            for start in range(0, len(samples), blocksize):
                if aborted.wait(started + start / 48_000 - time.monotonic()):
                    return
                block = samples[start : start + blocksize]
                callback(
                    np.stack([0 * block, block], 1)[:, :channels],
                    blocksize,
                    None,
                    SimpleNamespace(input_overflow=False),
                )

        return type(
            "Stream",
            (),
            {
                "samplerate": samplerate,
                "channels": channels,
                "start": threading.Thread(target=play, daemon=True).start,
                "abort": aborted.set,
                "close": aborted.set,
            },
        )()


def test_a_card_that_refuses_16_khz_mono_is_converted(home):
    """Many USB speakerphones take 48 kHz stereo alone."""
    system = portaudio.PortAudio(lambda backend=StubbornBackend("USB Speakerphone"): backend)  # noqa: B008
    daemon, heard = make_daemon(home, phone=Microphone("speaker", None, system))
    with running(daemon):
        assert until(lambda: heard.of("onset"))[0].label == "smoke_alarm"


def test_a_late_card_is_found_by_name_and_costs_the_other_one_gap(home):
    """Cards get new numbers, and PortAudio sees new ones only when it restarts."""
    backend = StubbornBackend("Built-in")
    system = portaudio.PortAudio(lambda: backend)
    daemon, heard = make_daemon(
        home, inside=Microphone("built", None, system), late=Microphone("usb", None, system)
    )

    def alarms(kind, source):
        return [m for m in heard.of(kind) if (m.source, m.label) == (source, "smoke_alarm")]

    with running(daemon):
        until(lambda: alarms("onset", "inside"))
        scans = backend.scans
        backend.plugged.insert(0, "USB")
        system._disrupted_at -= portaudio._FIRST_DISRUPTION_S
        until(lambda: alarms("onset", "late") and len(alarms("onset", "inside")) == 2)
    assert [offset.reason for offset in alarms("offset", "inside")] == ["gap", "shutdown"]
    assert backend.scans == scans + 1
    assert "offline" not in {
        status.state for status in heard.of("status") if status.source == "inside"
    }


def test_an_ambiguous_name_is_explained():
    backend = StubbornBackend("USB one", "USB two")
    with pytest.raises(SourceLostError, match="give more of the name"):
        Microphone("usb", None, portaudio.PortAudio(lambda: backend)).check()
