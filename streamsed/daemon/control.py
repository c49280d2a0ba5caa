"""The one way to change a running daemon."""

import logging
import threading
from collections.abc import Callable, Sequence

from streamsed.daemon.settings import LayeredSettings
from streamsed.detection.selection import Rulebook, Selection
from streamsed.errors import StreamsedError

log = logging.getLogger(__name__)


class Control:
    """Each source's rules are layers: the file, the flags, and then any that were set here.

    Changing one layer leaves the others as they are. Any thread may call this.
    """

    def __init__(
        self,
        settings: LayeredSettings,
        sources: Sequence[str],
        apply: Callable[[str, Rulebook], None],
    ) -> None:
        self._settings, self._apply = settings, apply
        self._layers: dict[str, dict[str, Selection]] = {source: {} for source in sources}
        self._lock = threading.Lock()

    def rulebook(self, source: str) -> Rulebook:
        return self._settings.rulebook(source, *self._layers[source].values())

    def set_layer(self, source: str, name: str, selection: Selection) -> None:
        with self._lock:
            layers = self._layers[source] | {name: selection}
            self._apply(source, self._settings.rulebook(source, *layers.values()))
            self._layers[source] = layers

    def reload(self) -> None:
        """Read the file again. If it is wrong, say so and change nothing."""
        if self._settings.path is None:
            log.warning("there is nothing to reload; start with --config FILE")
            return
        try:
            settings = self._settings.reloaded()
        except StreamsedError as error:
            log.error("the old rules stay: %s", error)
            return
        with self._lock:
            self._settings = settings
            for source in self._layers:
                self._apply(source, self.rulebook(source))
        log.info("reloaded the rules from %s", settings.path)
        if unapplied := settings.unapplied():
            log.warning("restart streamsed to apply the changes to %s", ", ".join(unapplied))
