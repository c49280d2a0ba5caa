"""The machine's microphones, as a new process finds them.

PortAudio's list is frozen in a running one, and a sound system that hangs would hang it too.
"""

import contextlib
import subprocess
import sys

import msgspec

from streamsed.audio.sources.microphone import input_devices
from streamsed.audio.sources.portaudio import import_sounddevice

_PATIENCE_S = 20


def free_microphones() -> dict[str, str]:
    """Each one's name by its `input`, with the default first. A card that is in use is left out."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired, msgspec.DecodeError):
        command = [sys.executable, "-Pm", __name__]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S
        )
        return msgspec.json.decode(done.stdout, type=dict[str, str])
    return {}


def _list() -> dict[str, str]:
    devices = sorted(input_devices(import_sounddevice()), key=lambda device: not device.default)
    found = {}
    for device in devices:
        short = device.name.partition(" (hw:")[0]  # a card's number changes between boots
        is_unique = sum(short in other.name for other in devices) == 1
        found[f"mic:{short if is_unique else device.name}"] = device.name
    return found


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(_list()))
