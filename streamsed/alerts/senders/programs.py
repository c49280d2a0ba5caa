"""Webhooks and commands, which get JSON."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence

from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.senders.base import Sender, failure, request
from streamsed.alerts.wording import Letter
from streamsed.plumbing import http


def call(url: str, json: bytes | None = None) -> None:
    """A POST of `json`, or else a GET."""
    response = request(url, json, {"Content-Type": "application/json"} if json else {})
    if not response.is_success:
        raise failure(response.status_code, response.headers)


class Webhook(Sender):
    def __init__(self, setting: str, url: str) -> None:
        super().__init__()
        self._url = http.check_http_url(setting, url)

    def send(self, letter: Letter) -> None:
        call(self._url, letter.json)


class Command(Sender):
    deadline_s = 60.0

    def __init__(self, command: Sequence[str]) -> None:
        super().__init__()
        self._command = [os.path.expanduser(command[0]), *command[1:]]

    def send(self, letter: Letter) -> None:
        try:
            # Its output could hold a secret, and ours is for events.
            process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", "it holds a null byte")
            raise DeliveryError(f"its command does not start ({cause}); check the path") from None
        with process:
            try:
                process.communicate(letter.json + b"\n", self.deadline_s)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise DeliveryError(
                    f"its command took over {self.deadline_s:.0f} s", True
                ) from None
        if process.returncode:
            raise DeliveryError(f"its command exited with {process.returncode}", refused=True)
