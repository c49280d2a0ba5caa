"""Which labels an alert is for, and whether anything can ever match it."""

from collections.abc import Container, Sequence

from streamsed.alerts.planning import Alert
from streamsed.config.schema import AlertSettings
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import UsageError, unknown_name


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
        labels = alert.labels
    elif alert.unacknowledged_after_s:
        labels = settings.model.spec.urgent
    else:
        everyday = {label for label in traits if traits[label].everyday}
        labels = _AllBut(everyday - settings.named_labels() if alert.notify else ())
    return Alert(name, alert, labels, settings.config.zone)


def check_sources(alert: Alert, settings: LayeredSettings, sources: Sequence[str]) -> None:
    known = {*sources, *settings.config.sources}
    for source in alert.settings.sources or ():
        if source not in known:
            raise UsageError(f"alerts.{alert.name}: {unknown_name('source', source, known)}")


def unheard_labels(alert: Alert, settings: LayeredSettings, sources: Sequence[str]) -> list[str]:
    """Those that it names, and none of its sources listens for. Refuses it if nothing can match."""
    own = [source for source in sources if alert.hears(source)]
    heard = {label for source in own for label in settings.rulebook(source).rules}
    # Without any of its sources, it is for another daemon of the same configuration.
    if own and not any(label in alert.labels for label in heard):
        raise UsageError(
            f"alert {alert.name} can never be sent, since none of its sources listens for any of "
            "its labels; switch one on, or change the alert"
        )
    return sorted({*(alert.settings.labels or ())} - heard) if own else []
