"""Notification services, through Apprise. Any part of its URLs can be the secret, even the host."""

import hashlib
import logging
import threading
from typing import Any
from urllib.parse import quote, urlencode

from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.senders.base import Sender, failure
from streamsed.alerts.wording import Letter
from streamsed.errors import UsageError, require_extra

# What gets through Do Not Disturb, by scheme. Each has its own word: for Pushover, `max` is quiet.
_URGENT = {
    ("priority", "max"): ("ntfy", "ntfys"),
    ("priority", "high"): ("pover", "gorush", "gorushs", "anypush"),
    ("priority", "emergency"): (
        "gotify",
        "gotifys",
        "prowl",
        "join",
        "psafer",
        "psafers",
        "wirepusher",
    ),
    ("priority", "critical"): ("lametric", "lametrics", "youlmk"),
    ("priority", "urgent"): ("pinglet", "pinglets"),
    ("level", "critical"): ("bark", "barks", "opush", "pushward"),
}
_RECIPIENT_LISTS = ("targets", "topics", "channels")

_this_thread = threading.local()


def load_plugin(setting: str, url: str, parameters: dict[str, str] | None = None) -> Any:
    """`parameters` win over those of the URL."""
    require_extra("apprise", "notify", setting)
    import apprise

    logging.getLogger("apprise").disabled = True  # it logs URLs whole
    _keep_responses()
    if parameters:
        url += ("&" if "?" in url else "?") + urlencode(parameters, quote_via=quote)
    # No icon, which the phone would fetch from elsewhere. A redirect would lose the message.
    asset = apprise.AppriseAsset(
        app_id="streamsed",
        image_url_mask="",
        image_url_logo="",
        http_redirects=False,
        async_mode=False,
        service_timeout=0,  # or it sends from a small pool, where a hung service holds up others
    )
    if (plugin := apprise.Apprise.instantiate(url, asset=asset)) is None:
        raise UsageError(
            f"Apprise does not take the URL of {setting}; see appriseit.com for your service's form"
        )
    return plugin


def _keep_responses() -> None:
    """Apprise says only that a service failed. Its HTTP library can be asked how."""
    import requests.sessions

    def keep(response: Any, **_: object) -> None:
        _this_thread.response = response

    requests.sessions.default_hooks = lambda: {"response": [keep]}  # type: ignore[attr-defined]


def scheme_of(plugin: Any) -> str:
    """The plugin's own, since a service's https URL leads to it too."""
    return str(plugin.url().partition(":")[0])


def recipients_of(plugin: Any) -> list[tuple[str, Any] | None]:
    """Each as its list's name and its entry there, or a single None if they cannot be parted."""
    lists = [name for name in _RECIPIENT_LISTS if getattr(plugin, name, None)]
    entries = getattr(plugin, lists[0]) if len(lists) == 1 else None
    if isinstance(entries, list) and len(entries) == len(plugin):
        return [(lists[0], entry) for entry in entries]
    return [None]


class Service(Sender):
    deadline_s = 20.0

    def __init__(self, setting: str, url: str, recipient: tuple[str, Any] | None) -> None:
        super().__init__()
        self._setting, self._url, self._recipient = setting, url, recipient
        self.name = hashlib.sha256(repr(recipient).encode()).hexdigest()[:8]
        self._usual = self._load({})
        scheme = scheme_of(self._usual)
        self._urgent_parameters = dict(pair for pair, each in _URGENT.items() if scheme in each)
        self._urgent = self._load(self._urgent_parameters)

    def send(self, letter: Letter) -> None:
        plugin = self._urgent if letter.notice.is_urgent else self._usual
        self._notify(plugin, letter, self._lines(letter))

    def _lines(self, letter: Letter) -> list[str]:
        answer = letter.acknowledge_url and f"Acknowledge: {letter.acknowledge_url}"
        return [letter.sentence, answer, letter.link]

    def _load(self, parameters: dict[str, str]) -> Any:
        plugin = load_plugin(self._setting, self._url, parameters)
        if self._recipient:
            setattr(plugin, self._recipient[0], [self._recipient[1]])
        return plugin

    def _notify(self, plugin: Any, letter: Letter, lines: list[str]) -> Any:
        """Returns the service's last HTTP response, if there was one."""
        import apprise

        _this_thread.response = None
        kind = apprise.NotifyType.FAILURE if letter.notice.is_urgent else apprise.NotifyType.INFO
        body, service = "\n".join(filter(None, lines)), apprise.Apprise(plugin, plugin.asset)
        if service.notify(body, letter.headline, kind, body_format=apprise.NotifyFormat.TEXT):
            return _this_thread.response
        raise self._failure(_this_thread.response)

    def _failure(self, response: Any) -> DeliveryError:
        if response is None:
            return DeliveryError(
                "its service did not answer or take it; check the URL and the network"
            )
        if response.status_code // 100 == 2:
            return DeliveryError("its service answered, but did not take it; check the URL", True)
        return failure(response.status_code, response.headers)
