"""What every sender has."""

import contextlib
import email.utils
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus

from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.quota import Quota
from streamsed.alerts.wording import Letter
from streamsed.plumbing import http

_CAUSES = {
    401: "its server refuses the login (401); check the user name, password or token",
    403: "its server denies access (403); check the login, and its rights",
    404: "its server does not know the address (404); check the URL",
    429: "its server takes no more messages for now (429)",
}


class Sender:
    """To one recipient. `send` may be called by several threads at once."""

    name = ""  # among its alert's recipients. It is stored, so it must hold no secret
    deadline_s = http.DEADLINE_S
    has_replies = False

    def __init__(self) -> None:
        self.quota = Quota()

    def send(self, letter: Letter) -> None:
        """Raises DeliveryError."""
        raise NotImplementedError

    def follow_replies(
        self, is_wanted: Callable[[], bool], on_key: Callable[[str], object]
    ) -> None:
        """For as long as that is wanted, where the service has a way back."""

    def try_replies(self) -> None:
        """Raises StreamsedError if the service has a way back that does not work."""


def failure(status: int, headers: Mapping[str, str]) -> DeliveryError:
    if status < HTTPStatus.BAD_REQUEST:
        return DeliveryError(f"its server redirects ({status}); give the URL that it leads to")
    is_busy = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500
    cause = _CAUSES.get(status, f"its server answers {status}")
    return DeliveryError(cause, not is_busy, _wait_s(headers.get("retry-after", "")))


def _wait_s(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0.0
