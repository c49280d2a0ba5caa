"""The senders of one alert."""

from streamsed.alerts.senders.addresses import ntfy_addresses, split_service_url
from streamsed.alerts.senders.base import Sender
from streamsed.alerts.senders.ntfy import Ntfy
from streamsed.alerts.senders.programs import Command, Webhook
from streamsed.alerts.senders.pushover import pushover_senders
from streamsed.alerts.senders.services import Service
from streamsed.config.schema import AlertSettings
from streamsed.plumbing import http


def open_senders(name: str, settings: AlertSettings) -> list[Sender]:
    """One for each recipient. Refuses what can never work. `name` stands for the secret URL."""
    if settings.command is not None:
        return [Command(settings.command)]
    if settings.notify is None:
        http.prepare()
        return [Webhook(f"the webhook of alert {name}", settings.webhook or "")]
    setting, url = f"alert {name}", split_service_url(settings.notify)
    if not url.is_ntfy and url.scheme != "pover":  # Apprise has a client of its own
        return [Service(setting, settings.notify.strip())]
    http.prepare()
    if url.is_ntfy:
        return [Ntfy(address, url) for address in ntfy_addresses(setting, url)]
    return [*pushover_senders(setting, url)]
