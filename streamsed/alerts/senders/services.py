"""Other services, through Apprise. Any part of its URLs can be the secret, even the host."""

import logging
from typing import Any
from urllib.parse import urlencode

from streamsed.alerts.outbox import DeliveryError
from streamsed.alerts.senders.base import Sender
from streamsed.alerts.wording import Letter
from streamsed.errors import UsageError, require_extra

# What gets through Do Not Disturb, by scheme. Each has its own word.
_URGENT = {
    ("priority", "high"): ("gorush", "gorushs", "anypush"),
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


class Service(Sender):
    """Apprise says only whether all of a URL's recipients took a message."""

    deadline_s = 20.0

    def __init__(self, setting: str, url: str) -> None:
        super().__init__()
        self._usual = _load_plugin(setting, url)
        scheme = self._usual.url().partition(":")[0]  # a service's https URL leads to it too
        if scheme == "tgram" and not self._usual.targets:
            raise UsageError(
                f"{setting} names no chat, and Telegram forgets yours after a day; write to your "
                "bot, find the chat's id at api.telegram.org/botTOKEN/getUpdates, and use "
                "tgram://TOKEN/ID"
            )
        self._urgent = self._usual
        if urgency := [pair for pair, schemes in _URGENT.items() if scheme in schemes]:
            self._urgent = _load_plugin(
                setting, f"{url}{'&' if '?' in url else '?'}{urlencode(urgency)}"
            )

    def send(self, letter: Letter) -> None:
        import apprise

        plugin, kind = self._usual, apprise.NotifyType.INFO
        if letter.notice.is_urgent:
            plugin, kind = self._urgent, apprise.NotifyType.FAILURE
        service, form = apprise.Apprise(plugin, plugin.asset), apprise.NotifyFormat.TEXT
        if not service.notify(letter.text, letter.headline, kind, body_format=form):
            raise DeliveryError("its service did not take it; check the URL and the network")


def _load_plugin(setting: str, url: str) -> Any:
    require_extra("apprise", "notify", setting)
    import apprise

    logging.getLogger("apprise").disabled = True  # it logs URLs whole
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
