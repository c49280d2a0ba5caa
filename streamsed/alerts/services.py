"""Notification services, through Apprise. Any part of its URLs can be the secret, even the host."""

import logging
import re
from typing import Any

from streamsed.errors import UsageError, require_extra
from streamsed.plumbing.http import DeliveryError

# What gets through Do Not Disturb, by scheme. Each has its own word: for Pushover, `max` is quiet.
_URGENT = {
    "priority=max": ("ntfy", "ntfys"),
    "priority=high": ("pover", "gorush", "gorushs", "anypush"),
    "priority=emergency": ("gotify", "gotifys", "prowl", "join", "psafer", "psafers", "wirepusher"),
    "priority=critical": ("lametric", "lametrics", "youlmk"),
    "priority=urgent": ("pinglet", "pinglets"),
    "level=critical": ("bark", "barks", "opush", "pushward"),
}
_ALREADY_EMERGENCY = re.compile(r"(?i)^pover://.*[?&]priority=(e|2)")
# Apprise would take the server's name for a topic on the public service.
_NTFY_WITHOUT_TOPIC = re.compile(r"(?i)ntfys?://([^/?]*/+|[^/?]*[.:@][^/?]*)(\?(?!(.*&)?to=).*)?")


class Service:
    def __init__(self, setting: str, url: str) -> None:
        require_extra("apprise", "notify", setting)
        logging.getLogger("apprise").disabled = True  # it logs URLs whole
        url = url.strip()
        if _NTFY_WITHOUT_TOPIC.fullmatch(url):
            raise UsageError(f"{setting} names no topic; put one after the server's name and a /")
        self._usual = self._urgent = _load(setting, url)
        for parameter, schemes in _URGENT.items():
            # By the plugin's scheme, since a service's own https URL leads to it too.
            scheme = self._usual[0].url().partition(":")[0]
            if scheme in schemes and not _ALREADY_EMERGENCY.match(url):
                self._urgent = _load(setting, f"{url}{'&' if '?' in url else '?'}{parameter}")

    def send(self, title: str, body: str, urgent: bool) -> None:
        service = self._urgent if urgent else self._usual
        if not service.notify(body, title, "failure" if urgent else "info", body_format="text"):
            raise DeliveryError("its service did not take it; check the URL and the network")


def _load(setting: str, url: str) -> Any:
    import apprise

    # No icon, which the phone would fetch from elsewhere. A redirect would lose the message.
    asset = apprise.AppriseAsset(
        app_id="streamsed",
        image_url_mask="",
        image_url_logo="",
        http_redirects=False,
        async_mode=False,
    )
    plugin = apprise.Apprise.instantiate(url, asset=asset)
    if plugin is None:
        raise UsageError(
            f"Apprise does not take the URL of {setting}; see appriseit.com for your service's form"
        )
    return apprise.Apprise(plugin, asset)
