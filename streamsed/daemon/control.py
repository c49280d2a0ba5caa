"""The one way to change a running daemon."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from streamsed.alerts.matching import can_match, open_recipients, resolve_alert, unheard_labels
from streamsed.alerts.service import Alerts
from streamsed.config.hours import within
from streamsed.config.schema import Selection
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import StreamsedError
from streamsed.messages import Pause
from streamsed.model.folder import Model
from streamsed.plumbing.output import Failure

log = logging.getLogger(__name__)


class Control:
    """Each source's rules are layers: the file, the flags, and then any that were set here.

    Changing one layer leaves the others as they are. Over them all, a label can be paused by a
    switch or its hours. Any thread may call this.
    """

    def __init__(
        self,
        settings: LayeredSettings,
        sources: Sequence[str],
        apply: Callable[[Model, Mapping[str, Rulebook]], None],
        alerts: Alerts,
        is_live: bool = True,
    ) -> None:
        self.settings = settings
        self._apply, self.alerts, self._is_live = apply, alerts, is_live
        self._layers: dict[str, dict[str, Selection]] = {source: {} for source in sources}
        self._off: dict[str, Collection[str] | None] = dict.fromkeys(sources, ())
        self._lock = threading.Lock()
        self.rulebooks = {name: self._paused(name, settings.rulebook(name)) for name in sources}

    @property
    def sources(self) -> list[str]:
        return list(self.rulebooks)

    def add_source(self, source: str) -> None:
        with self._lock:
            self._layers[source], self._off[source] = {}, ()
            rulebook = self._paused(source, self.settings.rulebook(source))
            self.rulebooks = self.rulebooks | {source: rulebook}
            incidents = self.alerts.incidents
            incidents.sites = {**incidents.sites, source: self.settings.site(source)}

    def remove_source(self, source: str) -> None:
        with self._lock:
            self.rulebooks = {name: book for name, book in self.rulebooks.items() if name != source}
            del self._layers[source], self._off[source]

    def failures(self) -> list[Failure]:
        """Of the alerts that can never be sent."""
        settings, cause = (
            self.settings,
            "it can never be sent, since no source listens for its labels",
        )
        return [
            Failure(f"alert {name}", 0, cause, 0)
            for name, own in settings.config.alerts.items()
            if self._is_live and not can_match(resolve_alert(name, own, settings), self.rulebooks)
        ]

    def set_layer(self, source: str, name: str, selection: Selection) -> None:
        with self._lock:
            layers = self._layers[source] | {name: selection}
            self._put(source, self.settings.rulebook(source, *layers.values()))
            self._layers[source] = layers

    def switch_off(self, source: str, labels: Collection[str] | None) -> None:
        """These and no others, or with None the whole source."""
        with self._lock:
            self._off[source] = labels
            self._put(source, self.rulebooks[source])

    def follow_hours(self) -> None:
        """To be called every second or so."""
        with self._lock:
            for source, rulebook in self.rulebooks.items():
                if rulebook.hours or rulebook.paused:
                    self._put(source, rulebook)

    def set_model(self, model: Model) -> None:
        """One of the same trunk, so that no audio is dropped."""
        with self._lock:
            if model.folder != self.settings.model.folder:
                self._adopt(self.settings.with_model(model))
                log.info("now using the model in %s", model.folder)

    def reload(self) -> None:
        """Read the file again. If it is wrong, say so and change nothing."""
        if self.settings.path is None:
            log.warning("there is nothing to reload; start with --config FILE")
            return
        try:
            with self._lock:
                settings = self.settings.reloaded()
                recipients = open_recipients(settings, self.sources if self._is_live else None)
                rulebooks = {source: settings.rulebook(source) for source in self.sources}
                for alert, _ in recipients:
                    unheard_labels(alert, rulebooks)
                self._adopt(settings)
                self.alerts.set_recipients(recipients)
        except StreamsedError as error:
            log.error("the old rules stay: %s", error)
            return
        log.info("reloaded the rules and alerts from %s", settings.path)
        if unapplied := settings.unapplied():
            log.warning("restart streamsed to apply the changes to %s", ", ".join(unapplied))

    def _adopt(self, settings: LayeredSettings) -> None:
        """Wholly or, if any source's rules are wrong, not at all."""
        rulebooks = {
            source: self._paused(source, settings.rulebook(source, *layers.values()))
            for source, layers in self._layers.items()
        }
        self.settings, self.rulebooks = settings, rulebooks
        self.alerts.incidents.spec = settings.model.spec
        self._apply(settings.model, rulebooks)

    def _put(self, source: str, rulebook: Rulebook) -> None:
        if (rulebook := self._paused(source, rulebook)) != self.rulebooks[source]:
            self.rulebooks[source] = rulebook
            self._apply(self.settings.model, {source: rulebook})

    def _paused(self, source: str, rulebook: Rulebook) -> Rulebook:
        paused: dict[str, Pause] = {}
        now, off = time.time(), self._off[source]
        for label, hours in rulebook.hours.items():
            if self._is_live and not within(hours, now, self.settings.config.zone):
                paused[label] = "outside_hours"
        for label in rulebook.rules:
            if off is None or label in off:
                paused[label] = "switched_off"
        return rulebook._replace(paused=paused)
