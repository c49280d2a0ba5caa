"""A whole configuration: the file, the flags over it, and what a daemon has been told since."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from streamsed.audio.sources import browser
from streamsed.audio.sources.choice import choose_sources
from streamsed.config.hours import within
from streamsed.config.loading import parse_config
from streamsed.config.schema import (
    AlertSettings,
    Config,
    Device,
    EngineName,
    Selection,
    Sensitivity,
    SourceSettings,
    SwitchState,
)
from streamsed.config.settings_files import read_settings_text
from streamsed.detection.pipeline import Pipeline, open_pipeline
from streamsed.detection.rulebook import Rulebook, check_labels, named_in, resolve, with_urgency
from streamsed.messages import Pause, with_carbon_monoxide
from streamsed.model.folder import CO_ALARM, LOUD, Accuracy, Model, Traits, load_model
from streamsed.model.learnt import LearntModels
from streamsed.model.taggers import Tagger, load_taggers, offered_labels, with_taggers
from streamsed.plumbing.names import split_labels

log = logging.getLogger(__name__)

changed = msgspec.structs.replace

# The sections whose secrets a command on files needs.
_OFFLINE_SECTIONS = ("name", "model", "taggers", "labels", "timezone", "zeromq", "metrics", "clips")
# A daemon keeps these as they were at its start.
_FIXED = ("model", "device", "engine", "threads", "half_precision", "zeromq", "history", "web")
_TAGGERS_ALARMS = {"fire_alarm", "smoke_detector"}


@dataclass(frozen=True)
class Flags:
    """Only a `live` command uses the file's sources, broker, page and alerts."""

    live: bool = False
    sources: Sequence[str] = ()
    of_sources: Mapping[str, object] = field(default_factory=dict)  # such as `channel`
    labels: str | None = None
    sensitivity: Sensitivity | None = None
    bind: str | None = None
    mqtt: str | None = None
    notify: Sequence[str] | None = None
    alerts: bool = False
    web: str | None = None
    model: str | None = None
    device: Device | None = None
    engine: EngineName | None = None
    threads: int | None = None
    clips_folder: str | None = None  # which switches clips on too

    def parse(self, text: str, path: Path) -> Config:
        asked = [name for name in ("mqtt", "alerts", "web") if getattr(self, name)]
        return parse_config(text, path, None if self.live else (*_OFFLINE_SECTIONS, *asked))

    def over(self, filed: Config) -> Config:
        """But for those that choose rules or sources."""
        flagged = {
            f"--notify {number}" if number > 1 else "--notify": AlertSettings(notify=url)
            for number, url in enumerate(self.notify or (), 1)
        }
        clips = changed(filed.clips, enabled=True, folder=self.clips_folder)
        return changed(
            filed,
            alerts=(filed.alerts if self.live or self.alerts else {}) | flagged,
            zeromq=changed(filed.zeromq, bind=self.bind or filed.zeromq.bind),
            mqtt=changed(filed.mqtt, url=self.mqtt or (filed.mqtt.url if self.live else "")),
            web=changed(filed.web, bind=self.web or (filed.web.bind if self.live else None)),
            clips=clips if self.clips_folder else filed.clips,
            model=self.model or filed.model,
            device=self.device or filed.device,
            engine=self.engine or filed.engine,
            threads=self.threads or filed.threads,
        )


@dataclass(frozen=True, eq=False)
class LayeredSettings:
    flags: Flags
    path: Path | None
    text: str = field(repr=False)  # of the file
    filed: Config = field(repr=False)
    filed_at_start: Config = field(repr=False)
    learnt: LearntModels
    stored_model: Model  # the one in use, which may have been learnt
    learnt_labels: Sequence[str]
    taggers: Sequence[Tagger]
    # The rest is a daemon's.
    switches: Mapping[str, SwitchState] = field(default_factory=dict)  # by source
    phones: Sequence[str] = ()
    keeps_clips: bool = False  # since the page's switch says so
    has_default_microphone: bool = True  # for when no source is named

    @cached_property
    def config(self) -> Config:
        """As it is in force."""
        wanted, at_start = self.flags.over(self.filed), self.flags.over(self.filed_at_start)
        fixed = {name: getattr(at_start, name) for name in _FIXED}
        # A page that is open to the network must never lose its password.
        fixed["web"] = changed(at_start.web, password=wanted.web.password or at_start.web.password)
        return changed(wanted, **fixed, clips=changed(wanted.clips, folder=at_start.clips.folder))

    def unapplied(self) -> list[str]:
        """The names of the settings that have changed in the file, and need a restart."""
        tables = (msgspec.to_builtins(each) for each in (self.config, self.flags.over(self.filed)))
        return list(_differences(*tables))

    @cached_property
    def model(self) -> Model:
        model = with_taggers(self.stored_model, self.taggers, self.named_labels())
        return replace(model, spec=with_urgency(model.spec, self.filed))

    @cached_property
    def sources(self) -> dict[str, SourceSettings]:
        """Those that a live command opens."""
        if not self.flags.live:
            return {}
        chosen = choose_sources(self.flags.sources, self.filed.sources)
        if not (self.flags.sources or self.filed.sources or self.has_default_microphone):
            chosen = {}
        phones = {name: SourceSettings(input=browser.INPUT) for name in self.phones}
        return {name: changed(own, **self.flags.of_sources) for name, own in chosen.items()} | {
            name: phone for name, phone in phones.items() if name not in chosen
        }

    @cached_property
    def selection(self) -> Selection:
        """The flags'."""
        labels = self.flags.labels
        listed = None if labels is None else tuple(split_labels(labels, self._known_labels))
        return Selection(labels=listed, sensitivity=self.flags.sensitivity)

    def rulebook(self, source: str | None = None) -> Rulebook:
        """The file's general rules, then its rules for this source, the flags, and its switch."""
        switched = Selection(sensitivity=self.switch(source or "").sensitivity)
        selections = self.filed, self._own(source or ""), self.selection, switched
        return resolve(self.model.spec, *selections, learnt=self.learnt_labels)

    def rulebooks(self, sources: Iterable[str], unix_s: float | None) -> dict[str, Rulebook]:
        """With what is paused at that time. Without one, hours do not count."""
        rulebooks, alike = {}, dict[str, Rulebook]()
        for source in sources:
            own = self._own(source)
            key = repr((own.sensitivity, own.labels, own.rules, self.switch(source)))
            if key not in alike:
                alike[key] = self._paused(source, unix_s)
            rulebooks[source] = alike[key]
        return rulebooks

    def _paused(self, source: str, unix_s: float | None) -> Rulebook:
        rulebook, switch = self.rulebook(source), self.switch(source)
        paused: dict[str, Pause] = {}
        for label, hours in rulebook.hours.items():
            if unix_s is not None and not within(hours, unix_s, self.config.zone):
                paused[label] = "outside_hours"
        for label in rulebook.rules:
            if label in switch.labels_off or not switch.listening:
                paused[label] = "switched_off"
        return rulebook._replace(paused=paused)

    def switch(self, source: str) -> SwitchState:
        """A switch counts only while there is a way to switch it back."""
        has_switches = self.config.mqtt.url and self.config.mqtt.control
        return self.switches.get(source, SwitchState()) if has_switches else SwitchState()

    def sensitivity(self, source: str) -> Sensitivity:
        """Without its switch."""
        own = self._own(source).sensitivity
        return self.flags.sensitivity or own or self.filed.sensitivity or "normal"

    def site(self, source: str) -> str:
        return self._own(source).site

    def _own(self, source: str) -> SourceSettings:
        return self.filed.sources.get(source, SourceSettings())

    def named_labels(self) -> set[str]:
        """Those that the user has asked for by name."""
        return set(
            with_carbon_monoxide(named_in(self.selection, self.filed, *self.filed.sources.values()))
        )

    @cached_property
    def traits(self) -> dict[str, Traits]:
        """A label that is named is prominent."""
        named = self.named_labels()
        return {
            label: changed(own, prominent=own.prominent or label in named)
            for label, own in self.model.spec.traits.items()
        }

    def accuracy(self) -> dict[str, Accuracy | None]:
        """For each label that is on. None if its rule is not one that was measured."""
        rules = self.rulebook().rules
        return {
            label.name: next(
                (
                    each
                    for key, each in label.accuracy.items()
                    if label.rules[key] == rules[label.name]
                ),
                None,
            )
            for label in self.model.spec.labels
            if label.name in rules
        }

    def pipeline(self) -> Pipeline:
        return open_pipeline(self.model, self.config.compute, self.rulebook())

    def with_model(self, model: Model) -> "LayeredSettings":
        return replace(self, stored_model=model, learnt_labels=self.learnt.state().labels)

    def with_text(self, text: str) -> "LayeredSettings":
        """As if the file had this. Refuses what is wrong in it."""
        assert self.path
        filed = self.flags.parse(text, self.path)
        taggers = load_taggers(filed.taggers, self.path.parent, self.taggers)
        settings = replace(self, text=text, filed=filed, taggers=taggers)
        if "model" in settings.unapplied():
            load_model(settings.filed.model)
        return settings.checked()

    def checked(self) -> "LayeredSettings":
        _ = self.config.zone
        check_labels(self.named_labels() - {CO_ALARM}, self._known_labels)
        self.rulebooks(["", *self.filed.sources], None)
        for wanted in (self.config.clips.labels, *(a.labels for a in self.config.alerts.values())):
            check_labels(wanted or (), self._known_labels)
        return self

    @cached_property
    def _known_labels(self) -> list[str]:
        return [
            *self.stored_model.spec.names,
            *self.learnt_labels,
            LOUD,
            *offered_labels(self.stored_model, self.taggers),
        ]


def gather(path: Path | None, **given: Any) -> LayeredSettings:
    """`given` are `Flags`. With a file, every command uses the model that was learnt for it."""
    return settings_of(read_settings_text(path) if path else "", path, **given)


def settings_of(text: str, path: Path | None, **given: Any) -> LayeredSettings:
    """As if the file at `path` had this `text`."""
    flags = Flags(**given)
    filed = flags.parse(text, path) if path else Config()
    config = flags.over(filed)
    learnt = LearntModels(config.clips.path, load_model(config.model))
    in_use = learnt.model() if flags.live or path else learnt.base
    if in_use is not learnt.base:
        log.info("using the model that was learnt from your reviews, in %s", in_use.folder)
    warn_of_old_network(learnt.base)
    labels = learnt.state().labels
    taggers = load_taggers(filed.taggers, path.parent if path else Path())
    settings = LayeredSettings(
        flags, path, text, filed, filed, learnt, in_use, labels, taggers
    ).checked()
    for label in settings.model.taggers.keys() & _TAGGERS_ALARMS:
        log.warning("%s is a tagger's label, and no alarm; listen for smoke_alarm and alarm", label)
    return settings


def warn_of_old_network(model: Model) -> None:
    if model.is_taught_on_an_old_network:
        log.warning(
            "%s was taught on an earlier release's network, and still hears with that. To move "
            "it, run `streamsed teach` on the same recordings without --model (%s)",
            model.folder,
            ", ".join(label.name for label in model.spec.labels if label.taught),
        )


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for name in {**before, **now}:
        if isinstance(before.get(name), dict) and isinstance(now.get(name), dict):
            yield from (f"{name}.{inner}" for inner in _differences(before[name], now[name]))
        elif before.get(name) != now.get(name):
            yield name
