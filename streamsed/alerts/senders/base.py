"""What every sender has."""

import contextlib
import email.utils
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import msgspec

from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.quota import Quota
from streamsed.alerts.wording import Letter
from streamsed.plumbing import http

if TYPE_CHECKING:
    import httpx2

# Asking for answers spends the allowance of requests that alerts need, so it backs off.
FIRST_PAUSE_S, REFUSED_PAUSE_S, LONGEST_PAUSE_S = 5.0, 60.0, 120.0

_CAUSES = {
    401: "its server refuses the login (401); check the user name, password or token",
    403: "its server denies access (403); check the login, and its rights",
    404: "its server does not know the address (404); check the URL",
    429: "its server takes no more messages for now (429)",
}

IsWanted = Callable[[], bool]
OnKey = Callable[[str], object]


class Sent(msgspec.Struct):
    """A message that may still be on a phone."""

    subject: str  # the id of its notice, which all of an incident's share
    handle: str  # by which the service knows it
    key: str = ""  # with which it is answered
    unix_s: float = 0.0


class Sender:
    """To one recipient. `send` may be called by several threads at once."""

    name = ""  # among its alert's recipients. It is stored, so it must hold no secret
    deadline_s = http.DEADLINE_S
    has_replies = False

    def __init__(self) -> None:
        self.quota = Quota()
        self.sent: list[Sent] = []  # the oldest first. It is stored, so it is changed in place
        self.reply_failure: tuple[float, DeliveryError] | None = None  # since when, and why
        self.is_retired = False  # its alert is gone, or has another address
        self._follower: threading.Thread | None = None

    def send(self, letter: Letter) -> None:
        """Raises DeliveryError."""
        raise NotImplementedError

    def withdraw(self, subject: str) -> None:
        """Take its messages off the phone without a word, where the service can."""

    def try_replies(self) -> None:
        """Raises StreamsedError if the service has a way back that does not work."""

    def follow_replies(self, is_wanted: IsWanted, on_key: OnKey) -> None:
        """For as long as that is wanted, and after a failure until it works again."""
        if not (self._follower and self._follower.is_alive()):
            arguments = is_wanted, on_key
            self._follower = threading.Thread(None, self._follow, "replies", arguments, daemon=True)
            self._follower.start()

    def _take_replies(self, is_wanted: IsWanted, on_key: OnKey) -> None:
        """Clears `reply_failure` once it gets through. Raises DeliveryError."""
        raise NotImplementedError

    def _follow(self, is_wanted: IsWanted, on_key: OnKey) -> None:
        pause_s = 0.0
        while self.has_replies and not self.is_retired and (is_wanted() or self.reply_failure):
            time.sleep(pause_s)
            began_s, least_s = time.monotonic(), FIRST_PAUSE_S
            try:
                self._take_replies(lambda: is_wanted() and not self.is_retired, on_key)
            except DeliveryError as error:
                since_s = self.reply_failure[0] if self.reply_failure else time.monotonic()
                self.reply_failure = since_s, error
                least_s = REFUSED_PAUSE_S if error.refused else FIRST_PAUSE_S
            has_lasted = time.monotonic() - began_s > LONGEST_PAUSE_S
            pause_s = max(least_s, 0 if has_lasted else min(2 * pause_s, LONGEST_PAUSE_S))


def request(
    url: str, body: bytes | None = None, *arguments: Any, **options: Any
) -> "httpx2.Response":
    """As `http.request`, whatever the status. Raises DeliveryError if there is no answer."""
    try:
        return http.request(url, body, *arguments, **options)
    except http.NoAnswerError as error:
        raise DeliveryError(str(error)) from None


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
