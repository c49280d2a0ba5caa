"""Pushover, whose emergency priority rings by itself until it is answered or cancelled."""

import base64
import contextlib
import gzip
import hashlib
import hmac
import re
import secrets
import time
from urllib.parse import urlencode

import msgspec

from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.planning import PHONE_REPEAT_S
from streamsed.alerts.senders.addresses import ServiceUrl
from streamsed.alerts.senders.base import IsWanted, OnKey, Sender, Sent, failure, request
from streamsed.alerts.wording import Letter
from streamsed.errors import UsageError
from streamsed.messages import Incident

API = "https://api.pushover.net/1"
POLL_S = 5.0  # the shortest that Pushover allows

_HIGH, _EMERGENCY = 1, 2
# By how a URL's word begins.
_PRIORITIES = {"l": -2, "-2": -2, "m": -1, "-1": -1, "h": 1, "1": 1, "e": 2, "2": 2}
_SHORTEST_RETRY_S, _LONGEST_EXPIRY_S, _MOST_RETRIES = 30, 10_800, 50
_REPEAT_LIFE_S = 600  # then the app deletes it, and Android has room for the next


class _Reply(msgspec.Struct):
    receipt: str = ""
    acknowledged: int = 0
    expired: int = 0


def pushover_senders(setting: str, url: ServiceUrl) -> list["Pushover"]:
    """One for the user's devices, and one for each group, whose key begins with #."""
    if not (url.user and url.host):
        raise UsageError(f"{setting} needs both of Pushover's keys; write pover://USER@TOKEN")
    if not re.fullmatch("([0-9a-fA-F]{64})?", url.options.get("key", "")):
        raise UsageError(f"the key of {setting} must be 64 hexadecimal digits")
    groups = [target[1:] for target in url.targets if target.startswith("#")]
    devices = ",".join(target for target in url.targets if not target.startswith("#"))
    recipients = [{"user": group} for group in groups]
    if devices or not groups:
        recipients.append({"user": url.user, "device": devices})
    return [Pushover(url, recipient) for recipient in recipients]


def rings_until_answered(url: ServiceUrl) -> bool:
    return _priority_of(url) == _EMERGENCY


def _priority_of(url: ServiceUrl) -> int:
    word = url.options.get("priority", "").lower()
    return next((_PRIORITIES[start] for start in _PRIORITIES if word.startswith(start)), 0)


class Pushover(Sender):
    def __init__(self, url: ServiceUrl, recipient: dict[str, str]) -> None:
        super().__init__()
        self._token, self._recipient, self._options = url.host, recipient, url.options
        self.name = hashlib.sha256(repr(recipient).encode()).hexdigest()[:8]
        self._priority, self.has_replies = _priority_of(url), rings_until_answered(url)
        retry_s = self._number("interval") or self._number("retry") or int(PHONE_REPEAT_S)
        self._retry_s = max(retry_s, _SHORTEST_RETRY_S)
        self._expire_s = min(self._number("expire") or _LONGEST_EXPIRY_S, _LONGEST_EXPIRY_S)
        self._key = bytes.fromhex(url.options.get("key", "")) if url.is_on("e2ee", True) else b""

    def _number(self, option: str) -> int:
        text = self._options.get(option, "")
        return int(text) if text.isdecimal() else 0

    def send(self, letter: Letter) -> None:
        notice, form = letter.notice, self._form(letter)
        message = notice.message
        if notice.kind == "acknowledged" or (notice.is_of_a_drill and notice.kind == "ended"):
            self.withdraw(notice.id)
        rings = self.has_replies and notice.is_urgent and (notice.asks_answer or not notice.key)
        if (
            rings
            and notice.kind == "repeat"
            and any(s.subject == notice.id for s in self._ringing())
        ):
            return
        if rings and notice.kind != "test":
            form |= {"priority": _EMERGENCY, "retry": self._retry_s, "expire": self._expire_s}
            form["tags"] = self._tag(notice.id)
        elif notice.kind == "repeat" and (not isinstance(message, Incident) or message.sounding):
            form["ttl"] = _REPEAT_LIFE_S
        if receipt := self._call("messages.json", form).receipt:
            self.sent[:] = [*self._ringing(), Sent(notice.id, receipt, notice.key, time.time())]

    def _form(self, letter: Letter) -> dict[str, object]:
        texts = {"title": letter.headline, "message": letter.text[:1024]}
        texts |= {name: self._options.get(name, "") for name in ("url", "url_title")}
        form: dict[str, object] = {
            name: _encrypted(text, self._key) if self._key else text
            for name, text in texts.items()
            if text
        }
        priority = 0 if self._priority == _EMERGENCY else self._priority
        form["priority"] = _HIGH if letter.notice.is_urgent else priority
        extras = {"sound": self._options.get("sound"), "encrypted": "1" if self._key else None}
        return form | {name: value for name, value in (self._recipient | extras).items() if value}

    def withdraw(self, subject: str) -> None:
        """By its tag, which needs no receipt, and so works whatever a restart has lost."""
        if self.has_replies:
            self._call(f"receipts/cancel_by_tag/{self._tag(subject)}.json", {})
            self.sent[:] = [sent for sent in self.sent if sent.subject != subject]

    def _tag(self, subject: str) -> str:
        """Several people may share one token, and a second person's answer stops only theirs."""
        return f"{subject}-{self.name}"

    def _ringing(self) -> list[Sent]:
        rings_s = min(self._expire_s, _MOST_RETRIES * self._retry_s)
        return [sent for sent in self.sent.copy() if 0 <= time.time() - sent.unix_s < rings_s]

    def _take_replies(self, is_wanted: IsWanted, on_key: OnKey) -> None:
        while is_wanted():
            if not self.sent:
                time.sleep(POLL_S)
            for sent in self.sent.copy():
                time.sleep(POLL_S)
                reply = self._call(f"receipts/{sent.handle}.json?token={self._token}", None)
                self.reply_failure = None
                if reply.acknowledged:
                    on_key(sent.key)
                if reply.acknowledged or reply.expired:
                    self.sent[:] = [other for other in self.sent if other is not sent]
        self.reply_failure = None  # no receipt is left with which to try it

    def _call(self, path: str, form: dict[str, object] | None) -> _Reply:
        body = None if form is None else urlencode({"token": self._token, **form}).encode()
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        response = request(f"{API}/{path}", body, headers, with_content=True)
        if response.status_code == 400:
            raise DeliveryError(
                "Pushover refuses it (400); check the user's key and the token", True
            )
        if not response.is_success:
            raise failure(response.status_code, response.headers)
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(response.content, type=_Reply)
        raise DeliveryError("something other than Pushover answers; check the network")


def _encrypted(text: str, key: bytes) -> str:
    """Pushover's end-to-end scheme: gzip, AES-256 in CBC mode, and an HMAC of that."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.padding import PKCS7

    vector, padder = secrets.token_bytes(16), PKCS7(128).padder()
    padded = padder.update(gzip.compress(text.encode())) + padder.finalize()
    encryptor = Cipher(algorithms.AES(key), modes.CBC(vector)).encryptor()
    sealed = vector + encryptor.update(padded) + encryptor.finalize()
    return base64.b64encode(sealed + hmac.digest(key, sealed, "sha256")).decode()
