"""ntfy, whose notifications have a button, and can be deleted from the phone.

The button posts to a second topic, which the daemon follows. So it works away from home, and the
daemon needs no open port.

Android drops an app's new notifications once 25 are uncleared, and sounds only once for each. So a
repeat is a new message, after which the old one is deleted.
"""

import base64
import contextlib
import hashlib
import math
import secrets
import threading
import time
from typing import TYPE_CHECKING, Any

import msgspec

from streamsed.alerts import clock
from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.quota import Quota
from streamsed.alerts.senders.addresses import PUBLIC_NTFY, NtfyAddress, ServiceUrl
from streamsed.alerts.senders.base import IsWanted, OnKey, Sender, Sent, failure, request
from streamsed.alerts.wording import Letter
from streamsed.errors import StreamsedError
from streamsed.plumbing import http

if TYPE_CHECKING:
    import httpx2

MOST_ON_A_PHONE = 20

_PUBLIC_LIMIT = 250
_QUOTA_USED_UP = b"42908"
_ACCOUNT_INTERVAL_S = 60
_MOST_DELETES_AT_ONCE, _MOST_REMEMBERED = 2, 100
_QUIET_S = 70  # the server sends a line every 45 s
_CURE = "on the server, let everyone write to the topic's name plus -ack, and this login read it"
# By how a URL's word begins.
_PRIORITIES = {"mi": "min", "1": "min", "l": "low", "mo": "low", "2": "low"}
_PRIORITIES |= {"h": "high", "4": "high", "ma": "max", "e": "max", "5": "max"}
_HEADERS = {"click": "X-Click", "tags": "X-Tags", "xtags": "X-Tags", "email": "X-Email"}
_HEADERS |= {"delay": "X-Delay", "attach": "X-Attach", "filename": "X-Filename"}
_HEADERS |= {"avatar_url": "X-Icon", "actions": "X-Actions"}

_quotas: dict[str, Quota] = {}  # by server: it counts all of this machine's topics together


class _Usage(msgspec.Struct):
    messages: int = 0
    messages_remaining: int = 0


class _Account(msgspec.Struct):
    limits: _Usage
    stats: _Usage


class _Line(msgspec.Struct):
    event: str
    id: str = ""
    message: str = ""


class Ntfy(Sender):
    has_replies = True  # until it answers like some other server

    def __init__(self, address: NtfyAddress, url: ServiceUrl) -> None:
        super().__init__()
        self._server, self._topic, self._login = address
        self._options, self._verify = url.options, url.is_on("verify", True)
        self.name = hashlib.sha256(repr(("topics", self._topic)).encode()).hexdigest()[:8]
        self._replies = f"{self._server}/{self._topic[:60]}-ack"
        # To wake an iPhone, a server passes each message on to ntfy.sh, and hides a refusal there.
        self._counted_by = PUBLIC_NTFY if url.is_on("upstream") else self._server
        limit = _PUBLIC_LIMIT if self._counted_by == PUBLIC_NTFY else None
        self.quota = _quotas.setdefault(self._counted_by, Quota(limit))
        self._asked_at = -math.inf
        self._tidying = threading.Lock()

    def send(self, letter: Letter) -> None:
        notice = letter.notice
        text = "\n".join(filter(None, [letter.sentence, letter.link]))
        message = {"topic": self._topic, "title": letter.headline, "message": text}
        earlier = [sent for sent in self.sent.copy() if sent.subject == notice.id]
        # Deleting an alarm that nobody has answered could silence the phone, so it is reworded.
        if rewords := notice.kind == "ended" and bool(earlier) and not notice.is_of_a_drill:
            message["sequence_id"] = earlier[-1].handle
        headers = self._headers(letter) | self._login | {"Content-Type": "application/json"}
        response = self._request(self._server, msgspec.json.encode(message), headers)
        if not response.is_success:
            raise _failure(response)
        try:
            handle = msgspec.json.decode(response.content, type=_Line).id
        except msgspec.DecodeError:
            self.has_replies = False
            return
        self.has_replies = True
        if not rewords:
            self.sent.append(Sent(notice.id, handle))
        threading.Thread(target=self._tidy, name="tidying", daemon=True).start()

    def _headers(self, letter: Letter) -> dict[str, str]:
        notice, options = letter.notice, self._options
        headers = {"X-Click": letter.link}
        headers |= {_HEADERS[name]: value for name, value in options.items() if name in _HEADERS}
        for start, priority in _PRIORITIES.items():
            if options.get("priority", "").lower().startswith(start):
                headers["X-Priority"] = priority
        if notice.is_urgent:
            headers["X-Priority"] = "max"
        if notice.asks_answer:
            buttons = [f"http, Acknowledge, {self._replies}, body={notice.key}, clear=true"]
            if self._login and letter.acknowledge_url:  # such a server may refuse the first
                buttons.append(f"http, Acknowledge at home, {letter.acknowledge_url}, clear=true")
            buttons += filter(None, options.get("actions", "").split(";"))
            headers["X-Actions"] = "; ".join(buttons[:3])
        return {name: _header_text(value) for name, value in headers.items() if value}

    def withdraw(self, subject: str) -> None:
        with self._tidying:
            for sent in [sent for sent in self.sent.copy() if sent.subject == subject]:
                self._delete(sent)

    def _tidy(self) -> None:
        """After the alert, and never in its way. What fails is tried again after the next one."""
        with self._tidying, contextlib.suppress(DeliveryError, msgspec.DecodeError):
            del self.sent[:-_MOST_REMEMBERED]
            sent = self.sent.copy()
            newest = {each.subject: each for each in sent}
            kept = [each for each in sent if newest[each.subject] is each][-MOST_ON_A_PHONE:]
            for each in [each for each in sent if each not in kept][:_MOST_DELETES_AT_ONCE]:
                if self.quota.can_spare_one(clock.now()):
                    self._delete(each)
            self._ask_quota()

    def _delete(self, sent: Sent) -> None:
        url = f"{self._server}/{self._topic}/{sent.handle}"
        response = self._request(url, None, self._login, "DELETE")
        if response.is_success:
            self.quota.count(clock.now())
        elif not (error := _failure(response)).refused:  # a server before 2.16 cannot delete
            raise error
        self.sent.remove(sent)

    def _ask_quota(self) -> None:
        is_due = time.monotonic() - self._asked_at > _ACCOUNT_INTERVAL_S
        if is_due and self._counted_by == self._server:
            self._asked_at = time.monotonic()
            answer = self._request(f"{self._server}/v1/account", None, self._login)
            account = msgspec.json.decode(answer.content, type=_Account)
            if account.limits.messages:
                left = account.stats.messages_remaining
                self.quota.note(account.limits.messages, left, time.time())

    def _take_replies(self, is_wanted: IsWanted, on_key: OnKey) -> None:
        """From the start of the server's cache, since a reply may have come while it was away."""
        url = f"{self._replies}/json?since=all"
        try:
            for line in http.lines(url, self._login, self._verify, _QUIET_S):
                on_key(msgspec.json.decode(line, type=_Line).message.strip())
                self.reply_failure = None
                if not is_wanted():
                    return
        except http.RefusedError as error:
            raise DeliveryError(f"{error}; {_CURE}", refused=True) from None
        except (http.NoAnswerError, msgspec.DecodeError) as error:
            raise DeliveryError(str(error)) from None

    def try_replies(self) -> None:
        """As a phone presses the button: without a login."""
        if not self.has_replies:
            return
        token = secrets.token_hex(16).encode()
        self._request(self._replies, token, {})
        for _ in range(10):  # the server stores messages in batches
            answer = self._request(f"{self._replies}/json?poll=1", None, self._login)
            if token in answer.content:
                return
            if not answer.is_success:
                break
            time.sleep(0.3)
        raise StreamsedError(f"its Acknowledge button cannot work; {_CURE}")

    def _request(self, *arguments: Any) -> "httpx2.Response":
        return request(*arguments, verify=self._verify, with_content=True)


def _failure(response: "httpx2.Response") -> DeliveryError:
    if _QUOTA_USED_UP in response.content:
        return DeliveryError("its server's daily quota of messages is used up (429)", wait_s=60)
    return failure(response.status_code, response.headers)


def _header_text(value: str) -> str:
    if value.isascii() and value.isprintable():
        return value.strip()
    return f"=?UTF-8?B?{base64.b64encode(value.encode()).decode()}?="
