"""Which labels an alert is for, and whether anything can ever match it."""

from collections.abc import Container, Mapping, Sequence

import msgspec

from streamsed.alerts.engine import Recipient
from streamsed.alerts.planning import Alert, person_of
from streamsed.alerts.senders.choice import open_senders
from streamsed.alerts.wording import Context, PageUrls
from streamsed.config.schema import AlertSettings
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import UsageError, unknown_name
from streamsed.messages import with_carbon_monoxide


class _AllBut:
    """Also the labels that are yet to be learnt."""

    def __init__(self, unwanted: Container[object]) -> None:
        self._unwanted = unwanted

    def __contains__(self, label: object) -> bool:
        return label not in self._unwanted


def resolve_alert(name: str, alert: AlertSettings, settings: LayeredSettings) -> Alert:
    """Unless it names them, a person gets no speech or music, and a second person only dangers."""
    traits = settings.model.spec.traits
    labels: Container[str]
    if alert.labels is not None:
        kinds = settings.model.spec.alarm_kinds
        named = with_carbon_monoxide(alert.labels)
        labels = {*named, *(label for label, kind in kinds.items() if kind in named)}
    elif alert.unacknowledged_after_s:
        labels = settings.model.spec.urgent
    else:
        everyday = {label for label in traits if traits[label].everyday}
        labels = _AllBut(everyday - settings.named_labels() if alert.notify else ())
    return Alert(name, alert, labels, settings.config.zone)


def open_recipients(settings: LayeredSettings, sources: Sequence[str] | None) -> list[Recipient]:
    """Without live `sources`, an alert is for whatever files are replayed."""
    recipients = []
    for name, own in settings.config.alerts.items():
        own = msgspec.structs.replace(own, sources=None) if sources is None else own
        check_sources(alert := resolve_alert(name, own, settings), settings, sources or ())
        senders = open_senders(name, own)  # a paused one's address is checked too
        recipients += [Recipient(alert, sender) for sender in senders if own.enabled]
    return recipients


def context_of(settings: LayeredSettings, urls: PageUrls) -> Context:
    people = {name: person_of(name, own) for name, own in settings.config.alerts.items()}
    return Context(urls, settings.config.name, settings.model.spec.titles, people)


def unmatched_alerts(settings: LayeredSettings, rulebooks: Mapping[str, Rulebook]) -> list[str]:
    """Those that can never be sent."""
    return [
        name
        for name, own in settings.config.alerts.items()
        if own.enabled and not can_match(resolve_alert(name, own, settings), rulebooks)
    ]


def never_sent(name: str) -> UsageError:
    return UsageError(
        f"alert {name} can never be sent, since none of its sources listens for any of "
        "its labels; switch one on, or change the alert"
    )


def can_match(alert: Alert, rulebooks: Mapping[str, Rulebook]) -> bool:
    own = [rulebook for source, rulebook in rulebooks.items() if alert.hears(source)]
    # Without any of its sources, it is for another daemon of the same configuration.
    return not own or any(label in alert.labels for book in own for label in book.rules)


def check_sources(alert: Alert, settings: LayeredSettings, sources: Sequence[str]) -> None:
    known = {*sources, *settings.config.sources}
    for source in alert.settings.sources or ():
        if source not in known:
            raise UsageError(f"alerts.{alert.name}: {unknown_name('source', source, known)}")


def unheard_labels(alert: Alert, rulebooks: Mapping[str, Rulebook]) -> list[str]:
    """Those that it names, and none of its sources listens for. Refuses it if nothing can match."""
    if not can_match(alert, rulebooks):
        raise never_sent(alert.name)
    heard = {label for name, book in rulebooks.items() if alert.hears(name) for label in book.rules}
    return sorted({*(alert.settings.labels or ())} - heard) if heard else []
