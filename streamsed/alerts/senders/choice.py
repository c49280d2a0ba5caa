"""The senders of one alert."""

import re

from streamsed.alerts.senders.base import Sender
from streamsed.alerts.senders.ntfy import Ntfy
from streamsed.alerts.senders.programs import Command, Webhook
from streamsed.alerts.senders.pushover import Pushover
from streamsed.alerts.senders.services import Service, load_plugin, recipients_of, scheme_of
from streamsed.config.schema import AlertSettings
from streamsed.errors import UsageError, require_extra

_SERVICES: dict[str, type[Service]] = {"ntfy": Ntfy, "ntfys": Ntfy, "pover": Pushover}
# Apprise would take the server's name for a topic on the public service.
_NTFY_WITHOUT_TOPIC = re.compile(r"(?i)ntfys?://([^/?]*/+|[^/?]*[.:@][^/?]*)(\?(?!(.*&)?to=).*)?")


def open_senders(name: str, settings: AlertSettings) -> list[Sender]:
    """One for each recipient. Refuses what can never work. `name` stands for the secret URL."""
    if settings.webhook is not None:
        return [Webhook(f"the webhook of alert {name}", settings.webhook)]
    if settings.notify is None:
        return [Command(settings.command or ())]
    setting, url = f"alert {name}", settings.notify.strip()
    plugin = load_plugin(setting, url)
    scheme = scheme_of(plugin)
    if scheme in ("ntfy", "ntfys") and (_NTFY_WITHOUT_TOPIC.fullmatch(url) or not plugin.topics):
        raise UsageError(f"{setting} names no topic; put one after the server's name and a /")
    if scheme == "tgram" and not plugin.targets:
        raise UsageError(
            f"{setting} names no chat, and Telegram forgets yours after a day; write to your bot, "
            "find the chat's id at api.telegram.org/botTOKEN/getUpdates, and use tgram://TOKEN/ID"
        )
    if scheme == "pover" and re.search("[?&]key=", url):  # or Apprise would send plain text
        require_extra("cryptography", "notify", f"the key of {setting}")
    kind = _SERVICES.get(scheme, Service)
    return [kind(setting, url, recipient) for recipient in recipients_of(plugin)]
