"""A microphone, at whatever rate and channel count it offers."""

import contextlib
import queue
import threading
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamsed.audio.conditioning import Conditioner, Loss
from streamsed.audio.screening import Verdict
from streamsed.audio.sources.base import BLOCK_S, Blocks, SourceLostError
from streamsed.audio.sources.portaudio import PORTAUDIO, PortAudio
from streamsed.units import SAMPLE_RATE

# The resampler holds some back, so longer blocks would end within a slice.
_RESAMPLED_BLOCK_S = 0.04
_QUEUE_BLOCKS = 256
_POLL_S = 0.25
_QUIET_POLLS = 7  # counted, not timed, so that a suspended daemon does not blame the microphone
_CLOSE_TIMEOUT_S = 0.4

Received = queue.SimpleQueue[np.ndarray | Loss | None]  # None when the stream has ended


class InputDevice(NamedTuple):
    number: int
    name: str
    channels: int
    sample_rate: int
    default: bool


def input_devices(sounddevice: Any) -> list[InputDevice]:
    default = sounddevice.default.device[0]
    return [
        InputDevice(
            number,
            device["name"],
            device["max_input_channels"],
            round(device["default_samplerate"]),
            number == default,
        )
        for number, device in enumerate(sounddevice.query_devices())
        if device["max_input_channels"] > 0
    ]


def choose_device(devices: list[InputDevice], name: str) -> InputDevice:
    """By name, or part of one, since numbers change with every reboot."""
    if not devices:
        raise SourceLostError("no microphone was found; plug one in")
    if not name:
        return next((device for device in devices if device.default), devices[0])
    exact = [device for device in devices if device.name.casefold() == name.casefold()]
    matches = exact or [device for device in devices if name.casefold() in device.name.casefold()]
    if not matches:
        raise SourceLostError(
            f"no microphone is named {name!r}; plug it in, or see `streamsed devices`"
        )
    if len({device.name for device in matches}) > 1:
        raise SourceLostError(
            f"{name!r} could be {matches[0].name!r} or {matches[1].name!r}; give more of the name"
        )
    return matches[0]


class Microphone:
    live = True
    waits = False
    lost_share = 0.0
    verdict: Verdict | None = None
    jitter_s = 0.6

    def __init__(
        self,
        name: str,
        channel: int | None,
        portaudio: PortAudio = PORTAUDIO,
        actual_rate: int | None = None,
    ) -> None:
        self._name, self._channel, self._portaudio = name, channel, portaudio
        self._actual_rate, self.sample_rate = actual_rate, SAMPLE_RATE
        self._failed = False

    def check(self) -> None:
        """Fail now if PortAudio or the device is missing."""
        self._portaudio.call(
            self,
            lambda: choose_device(input_devices(self._portaudio.load()), self._name),
            timeout_s=10,
        )

    def blocks(self, stop: threading.Event) -> Blocks:
        while not stop.is_set():
            received: Received = queue.SimpleQueue()
            stream = self._portaudio.call(self, partial(self._open, received))
            try:
                yield from self._follow(stream, received, stop)
            finally:
                with contextlib.suppress(Exception):  # a dead stream may refuse, or hang
                    self._portaudio.call(
                        self, partial(self._portaudio.close, stream), _CLOSE_TIMEOUT_S
                    )
            yield Loss()  # another microphone's rescan

    def _follow(
        self,
        stream: Any,
        received: Received,
        stop: threading.Event,
    ) -> Blocks:
        self.sample_rate = self._actual_rate or round(stream.samplerate)
        conditioner = Conditioner(self.sample_rate, stream.channels, self._channel)
        quiet_polls = 0
        while not stop.is_set() and not self._portaudio.rescanning.is_set():
            try:
                block = received.get(timeout=_POLL_S)
            except queue.Empty:
                if (quiet_polls := quiet_polls + 1) == _QUIET_POLLS:
                    raise SourceLostError(
                        "the microphone sends nothing; check its cable, or restart the computer"
                    ) from None
                continue
            quiet_polls = 0
            if block is None:
                raise SourceLostError(
                    "the microphone went away; plug it in again, or restart the computer"
                )
            yield block if isinstance(block, Loss) else conditioner.push(block)

    def _open(self, received: Received) -> Any:
        # These run on PortAudio's thread, and must not block. What a full queue loses shows on the
        # clock.
        def offer(item: np.ndarray | Loss | None) -> None:
            if received.qsize() < _QUEUE_BLOCKS:
                received.put(item)

        def on_audio(samples: np.ndarray, _frames: int, _time: object, status: Any) -> None:
            if status.input_overflow:
                offer(Loss())
            offer(samples.copy())

        with self._portaudio.lock:
            sounddevice = self._portaudio.load()
            failed_before, self._failed = self._failed, True
            try:
                if failed_before:
                    self._portaudio.rescan()
                device = choose_device(input_devices(sounddevice), self._name)
                stream = self._start(
                    sounddevice, device, callback=on_audio, finished_callback=lambda: offer(None)
                )
            except sounddevice.PortAudioError as error:
                raise SourceLostError(
                    f"the microphone does not open ({error.args[0]}); another program may have it"
                ) from error
            if failed_before:
                self._portaudio.found_device()
            self._failed = False
            self._portaudio.opened(stream)
            return stream

    def _start(self, sounddevice: Any, device: InputDevice, **callbacks: Any) -> Any:
        """Raw devices convert nothing, so try what is cheapest first and what is native last.

        Two channels come before one: asked for mono, a stereo card gives its left channel alone.
        """
        counts = [
            count
            for count in dict.fromkeys((2, 1, device.channels))
            if (self._channel or 1) <= count <= device.channels
        ]
        if self._channel and self._channel > 2:
            counts.insert(0, self._channel)
        if not counts or counts[0] > device.channels:
            raise SourceLostError(
                f"{device.name!r} has no channel {self._channel}; "
                f"choose from 1 to {device.channels}"
            )
        formats = [
            (rate, count)
            for count in counts
            for rate in dict.fromkeys((SAMPLE_RATE, device.sample_rate, 48_000))
        ]
        start = partial(_start_stream, sounddevice, device, callbacks)
        for rate, count in formats[:-1]:
            with contextlib.suppress(sounddevice.PortAudioError):
                return start(rate, count)
        return start(*formats[-1])


def _start_stream(
    sounddevice: Any, device: InputDevice, callbacks: dict[str, Any], rate: int, channels: int
) -> Any:
    block_s = BLOCK_S if rate == SAMPLE_RATE else _RESAMPLED_BLOCK_S
    stream = sounddevice.InputStream(
        device=device.number,
        samplerate=rate,
        channels=channels,
        dtype="float32",
        blocksize=round(rate * block_s),
        latency=block_s,
        **callbacks,
    )
    try:
        stream.start()
    except sounddevice.PortAudioError:
        stream.close()
        raise
    return stream
