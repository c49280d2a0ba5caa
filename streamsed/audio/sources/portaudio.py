"""The process's one PortAudio, whose calls can hang and whose rescan ends every stream."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from streamsed.audio.sources.base import SourceLostError
from streamsed.errors import StreamsedError

Result = TypeVar("Result")

_CALL_TIMEOUT_S = 3.0
_FIRST_DISRUPTION_S, _LAST_DISRUPTION_S = 30.0, 1800.0


def import_sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise StreamsedError(
            "PortAudio is missing; install it (on Debian and Ubuntu: "
            "sudo apt install libportaudio2)"
        ) from error
    except Exception as error:  # the import also starts PortAudio
        raise SourceLostError(
            f"the computer's sound does not start ({error}); restart the computer"
        ) from error
    return sounddevice


class PortAudio:
    def __init__(self, load: Callable[[], Any] = import_sounddevice) -> None:
        self.load = load
        self.lock = threading.Lock()  # PortAudio is not thread-safe while it opens and scans
        self.rescanning = threading.Event()  # open streams then close, and open again
        self._streams: set[Any] = set()
        self._hung: dict[object, threading.Thread] = {}
        self._disrupted_at = time.monotonic()
        self._disruption_interval_s = _FIRST_DISRUPTION_S

    @property
    def hangs(self) -> bool:
        """If so, a normal exit would hang too."""
        return any(thread.is_alive() for thread in list(self._hung.values()))

    def call(
        self, owner: object, action: Callable[[], Result], timeout_s: float = _CALL_TIMEOUT_S
    ) -> Result:
        """Run `action` with a deadline, unless the owner's last call still hangs."""
        frozen = SourceLostError("the computer's sound has stopped; restart the computer")
        if owner in self._hung and self._hung[owner].is_alive():
            raise frozen
        future: Future[Result] = Future()

        def run() -> None:
            try:
                future.set_result(action())
            except Exception as error:
                future.set_exception(error)

        self._hung[owner] = threading.Thread(target=run, name="portaudio", daemon=True)
        self._hung[owner].start()
        self._hung[owner].join(timeout_s)
        if not future.done():
            # A stream that opens after all has no reader, and must not keep the card.
            future.add_done_callback(
                lambda late: self.close(None if late.exception() else late.result())
            )
            raise frozen
        return future.result()

    def opened(self, stream: Any) -> None:
        self._streams.add(stream)

    def close(self, stream: Any) -> None:
        if stream in self._streams:
            try:
                stream.abort()
                stream.close()
            finally:
                self._streams.discard(stream)

    def rescan(self) -> None:
        """Refresh the list of devices. While others are in use, that is done ever more rarely.

        The caller holds `lock`.
        """
        if self._streams:
            if time.monotonic() - self._disrupted_at < self._disruption_interval_s:
                return
            self._disrupted_at = time.monotonic()
            self._disruption_interval_s = min(2 * self._disruption_interval_s, _LAST_DISRUPTION_S)
        self.rescanning.set()
        try:
            deadline = time.monotonic() + 1
            while self._streams and time.monotonic() < deadline:
                time.sleep(0.01)
            if not self._streams:
                sounddevice = self.load()
                if sounddevice._initialized:
                    sounddevice._terminate()
                sounddevice._initialize()
        finally:
            self.rescanning.clear()

    def found_device(self) -> None:
        """The next microphone to go missing is looked for soon again."""
        self._disruption_interval_s = _FIRST_DISRUPTION_S


PORTAUDIO = PortAudio()
