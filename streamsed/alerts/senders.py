"""Handing a notice to a webhook, a command or a notification service."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from datetime import tzinfo

import msgspec

from streamsed.alerts.notices import Notice
from streamsed.config.schema import AlertSettings
from streamsed.messages import Onset
from streamsed.plumbing.http import DeliveryError, HttpTarget

_COMMAND_TIMEOUT_S = 60

Sender = Callable[[Notice, bool], None]  # takes whether it is urgent; raises DeliveryError


def open_sender(
    name: str, settings: AlertSettings, zone: tzinfo | None, page_url: str | None = None
) -> Sender:
    """Refuses a setting that can never work. `name` stands for the URL, which is a secret."""

    def link(notice: Notice) -> str:
        return (
            f"{page_url}/events/{notice.id}"
            if page_url and isinstance(notice.message, Onset)
            else ""
        )

    def as_json(notice: Notice) -> bytes:
        fields = notice.fields(time.time())
        return msgspec.json.encode(fields | {"link": link(notice)} if link(notice) else fields)

    if settings.notify is not None:
        from streamsed.alerts.services import Service

        service = Service(f"alert {name}", settings.notify)
        return lambda notice, urgent: service.send(
            notice.headline(),
            f"{notice.sentence(time.time(), zone)}\n{link(notice)}".rstrip(),
            urgent,
        )
    if settings.webhook is not None:
        webhook = HttpTarget(f"the webhook of alert {name}", settings.webhook)
        return lambda notice, _: webhook.request(as_json(notice))
    return lambda notice, _: _run(settings.command or (), as_json(notice) + b"\n")


def _run(command: Sequence[str], given: bytes) -> None:
    try:
        # Its output could hold a secret, and ours is for events.
        process = subprocess.Popen(
            [os.path.expanduser(command[0]), *command[1:]],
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
            process.communicate(given, _COMMAND_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise DeliveryError(f"its command took over {_COMMAND_TIMEOUT_S} s") from None
    if process.returncode:
        raise DeliveryError(f"its command exited with {process.returncode}", refused=True)
