"""A daemon's sources, which come, go and change with its configuration."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence

from streamsed.audio.sources.browser import INPUT, MAX_BROWSERS
from streamsed.audio.sources.choice import MAX_SOURCES, NamedSource, open_source
from streamsed.audio.sources.decoders import Decoders
from streamsed.config.schema import SourceSettings
from streamsed.daemon.monitored_source import MonitoredSource
from streamsed.detection.pipeline import Pipeline
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.scorer import Scorer
from streamsed.detection.settings import LayeredSettings
from streamsed.errors import UsageError
from streamsed.model.engines.choice import open_engine

_SPARE_SLOTS = 16  # for sources that are added while it runs, besides phones


class Sources:
    """`all` is replaced whole, so any thread may read it."""

    def __init__(
        self,
        settings: LayeredSettings,
        given: Sequence[NamedSource],
        monitor: Callable[[NamedSource, Pipeline], MonitoredSource],
    ) -> None:
        """The `given` ones, such as recordings, are no part of the configuration."""
        self._given, self._monitor, self._decoders = given, monitor, Decoders()
        self._slots = _checked_count(len(given) + len(settings.sources))
        if settings.flags.live:
            self._slots += _SPARE_SLOTS + (0 if settings.config.web.bind is None else MAX_BROWSERS)
        engine = open_engine(settings.model, settings.config.compute, self._slots)
        self.scorer = Scorer(settings.model, engine, self._slots, runs_taggers=False)
        self._free_slots = deque(range(self._slots))
        self._connections: dict[str, SourceSettings] = {}
        self.all: dict[str, MonitoredSource] = {}

    def prepare(self, settings: LayeredSettings) -> list[NamedSource]:
        """Those that are new or changed. None of them is connected yet."""
        if _checked_count(len(self._given) + len(settings.sources)) > self._slots:
            raise UsageError(f"restart streamsed to add more than {_SPARE_SLOTS} sources")
        opened = [named for named in self._given if named.name not in self.all]
        for name, own in settings.sources.items():
            if own.input.strip() == INPUT and settings.config.web.bind is None:
                raise UsageError(f"the phone in {name} needs the page; set web.bind")
            if self._connections.get(name) != own.connection:
                opened.append(open_source(name, own, self._decoders))
        return opened

    def stop_others(
        self, names: Sequence[str], opened: Sequence[NamedSource]
    ) -> list[MonitoredSource]:
        """End those that are not among `names`, and those that are to be opened anew."""
        kept = {*names} - {named.name for named in opened}
        stopped = [source for name, source in self.all.items() if name not in kept]
        for source in stopped:
            source.stop.set()
            source.abandon("source_lost")
            source.ring.close("source_lost", keep=0)
            self._free_slots.append(source.pipeline.slot)
        return stopped

    def commit(
        self,
        settings: LayeredSettings,
        opened: Sequence[NamedSource],
        rulebooks: Mapping[str, Rulebook],
    ) -> list[MonitoredSource]:
        """There is a rulebook for each source from now on. Returns the new ones."""
        model = self.scorer.model
        if (settings.model.folder, settings.model.spec) != (model.folder, model.spec):
            self.scorer.model = settings.model
        new = {}
        for named in opened:
            pipeline = Pipeline(self.scorer, rulebooks[named.name], self._free_slots.popleft())
            new[named.name] = self._monitor(named, pipeline)
        self.all = {name: new.get(name) or self.all[name] for name in rulebooks}
        self._connections = {name: own.connection for name, own in settings.sources.items()}
        for name, source in self.all.items():
            if source.pipeline.rulebook != rulebooks[name]:
                source.pipeline.rulebook = rulebooks[name]
        return list(new.values())


def _checked_count(sources: int) -> int:
    if sources > MAX_SOURCES:
        raise UsageError(f"one daemon takes up to {MAX_SOURCES} sources; spread them over several")
    return sources
