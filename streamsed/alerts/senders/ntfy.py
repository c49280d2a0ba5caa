"""ntfy, whose notifications have a button, and whose server says how much of its quota is left.

The button posts to a second topic, which the daemon follows. So it works away from home, and the
daemon needs no open port.
"""

import base64
import contextlib
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec

from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.quota import Quota
from streamsed.alerts.senders.services import Service
from streamsed.alerts.wording import Letter
from streamsed.errors import StreamsedError
from streamsed.plumbing import http
from streamsed.plumbing.logs import RateLimitedLog

log = logging.getLogger(__name__)

_PUBLIC_SERVER, _PUBLIC_LIMIT = "https://ntfy.sh", 250
_QUOTA_USED_UP = b"42908"
_ACCOUNT_INTERVAL_S = 60
_RECONNECT_S = 5
_QUIET_S = 70  # the server sends a line every 45 s
_CURE = "on the server, let everyone write to the topic's name plus -ack, and this login read it"

_quotas: dict[str, Quota] = {}  # by server: it counts all of this machine's topics together


class _Usage(msgspec.Struct):
    messages: int = 0
    messages_remaining: int = 0


class _Account(msgspec.Struct):
    limits: _Usage
    stats: _Usage


class _Line(msgspec.Struct):
    event: str
    message: str = ""


class Ntfy(Service):
    has_replies = True

    def __init__(self, setting: str, url: str, recipient: tuple[str, Any] | None) -> None:
        super().__init__(setting, url, recipient)
        plugin = self._usual
        self._server = _PUBLIC_SERVER
        if plugin.mode != "cloud":
            port = f":{plugin.port}" if plugin.port else ""
            self._server = f"{'https' if plugin.secure else 'http'}://{plugin.host}{port}"
        self._replies = f"{self._server}/{plugin.topics[0][:60]}-ack"
        self._login, self._verify = _login(plugin), bool(plugin.verify_certificate)
        limit = _PUBLIC_LIMIT if self._server == _PUBLIC_SERVER else None
        self.quota = _quotas.setdefault(self._server, Quota(limit))
        self._asked_at = -math.inf
        self._is_real = True  # until it answers like some other server
        self._follower: threading.Thread | None = None
        self._log = RateLimitedLog(log)

    def send(self, letter: Letter) -> None:
        notice, own = letter.notice, self._usual.parse_url(self._url)
        parameters = dict(self._urgent_parameters) if notice.is_urgent else {}
        if letter.link and not own.get("click"):
            parameters["click"] = letter.link
        if notice.asks_answer:
            buttons = [f"http, Acknowledge, {self._replies}, body={notice.key}, clear=true"]
            if self._login and letter.acknowledge_url:  # such a server may refuse the first
                buttons.append(f"http, Acknowledge at home, {letter.acknowledge_url}, clear=true")
            parameters["actions"] = "; ".join(
                [*buttons, *own.get("actions", "").split(";")][:3]
            ).strip("; ")
        response = self._notify(self._load(parameters), letter, [letter.sentence, letter.link])
        self._is_real = b'"event":"message"' in response.content
        if self._is_real and time.monotonic() - self._asked_at > _ACCOUNT_INTERVAL_S:
            self._asked_at = time.monotonic()
            threading.Thread(target=self._ask_quota, name="quota", daemon=True).start()

    def _failure(self, response: Any) -> DeliveryError:
        if response is not None and _QUOTA_USED_UP in response.content:
            return DeliveryError("its server's daily quota of messages is used up (429)", wait_s=60)
        return super()._failure(response)

    def _ask_quota(self) -> None:
        with contextlib.suppress(http.NoAnswerError, msgspec.DecodeError):
            answer = self._request(f"{self._server}/v1/account", None, self._login)
            account = msgspec.json.decode(answer.content, type=_Account)
            if account.limits.messages:
                left = account.stats.messages_remaining
                self.quota.note(account.limits.messages, left, time.time())

    def follow_replies(
        self, is_wanted: Callable[[], bool], on_key: Callable[[str], object]
    ) -> None:
        if self._is_real and not (self._follower and self._follower.is_alive()):
            arguments = is_wanted, on_key
            self._follower = threading.Thread(None, self._follow, "replies", arguments, daemon=True)
            self._follower.start()

    def _follow(self, is_wanted: Callable[[], bool], on_key: Callable[[str], object]) -> None:
        """From the start of the server's cache, since a reply may have come while it was away."""
        while self._is_real and is_wanted():
            try:
                url = f"{self._replies}/json?since=all"
                for line in http.lines(url, self._login, self._verify, _QUIET_S):
                    on_key(msgspec.json.decode(line, type=_Line).message.strip())
                    if not is_wanted():
                        return
            except (http.NoAnswerError, msgspec.DecodeError) as error:
                self._log.write(
                    logging.WARNING, f"the button of {self._setting} is not heard: {error}"
                )
            time.sleep(_RECONNECT_S)

    def try_replies(self) -> None:
        """As a phone presses the button: without a login."""
        if not self._is_real:
            return
        token = secrets.token_hex(16).encode()
        self._request(self._replies, token, {})
        for _ in range(10):  # the server stores messages in batches
            if token in self._request(f"{self._replies}/json?poll=1", None, self._login).content:
                return
            time.sleep(0.3)
        raise StreamsedError(f"its Acknowledge button cannot work; {_CURE}")

    def _request(self, url: str, body: bytes | None, headers: dict[str, str]) -> Any:
        return http.request(url, body, headers, verify=self._verify, with_content=True)


def _login(plugin: Any) -> dict[str, str]:
    if plugin.auth == "token" and plugin.token:
        return {"Authorization": f"Bearer {plugin.token}"}
    if plugin.user:
        pair = base64.b64encode(f"{plugin.user}:{plugin.password or ''}".encode()).decode()
        return {"Authorization": f"Basic {pair}"}
    return {}
