"""A configuration file under the flags, and the rules that follow from the two."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from streamsed.config.loading import read_config
from streamsed.config.schema import (
    AlertSettings,
    Config,
    Device,
    EngineName,
    Selection,
    Sensitivity,
    SourceSettings,
)
from streamsed.detection.pipeline import Pipeline, open_pipeline
from streamsed.detection.rulebook import Rulebook, check_labels, resolve
from streamsed.messages import with_carbon_monoxide
from streamsed.model.folder import LOUD, Accuracy, Model, load_model
from streamsed.model.learnt import LearntModels
from streamsed.plumbing.names import split_labels

log = logging.getLogger(__name__)

# The sections whose secrets a command on files needs.
_OFFLINE_SECTIONS = ("model", "labels", "timezone", "zeromq", "metrics", "clips")


@dataclass(frozen=True)
class LayeredSettings:
    config: Config  # with the flags applied, but for those that choose rules
    model: Model  # the one in use, which may have been learnt
    flags: Selection
    path: Path | None
    _sections: tuple[str, ...] | None
    _at_start: Config  # as the file had it
    _latest: Config
    learnt: LearntModels
    _learnt_labels: Sequence[str]

    def rulebook(self, source: str | None = None, *later: Selection) -> Rulebook:
        """The file's general rules, then its rules for this source, the flags, and any others."""
        own = self._latest.sources.get(source or "", SourceSettings())
        selections = self._latest, own, self.flags, *later
        return resolve(self.model.spec, *selections, learnt=self._learnt_labels)

    def sensitivity(self, source: str) -> Sensitivity:
        own = self._latest.sources.get(source, SourceSettings())
        return self.flags.sensitivity or own.sensitivity or self._latest.sensitivity or "normal"

    def site(self, source: str) -> str:
        return self.config.sources.get(source, SourceSettings()).site

    def named_labels(self) -> set[str]:
        """Those that the user has asked for by name."""
        selections = (self.flags, self.config, *self.config.sources.values())
        named = (name for each in selections for name in (*(each.labels or ()), *each.rules))
        return set(with_carbon_monoxide(named))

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
        return replace(self, model=model, _learnt_labels=self.learnt.state().labels)

    def reloaded(self) -> "LayeredSettings":
        """With the rules and the alerts that the file has now."""
        assert self.path
        latest, config = read_config(self.path, self._sections), self.config
        if self._sections is None or "alerts" in self._sections:
            flagged = {name: own for name, own in config.alerts.items() if name.startswith("--")}
            config = msgspec.structs.replace(config, alerts=latest.alerts | flagged)
        return replace(self, config=config, _latest=latest)._checked()

    def unapplied(self) -> list[str]:
        """The names of the settings that have changed in the file, and need a restart."""
        before, now = (_without_rules(config) for config in (self._at_start, self._latest))
        return list(_differences(before, now))

    def _checked(self) -> "LayeredSettings":
        for source in (None, *self._latest.sources):
            self.rulebook(source)
        known = [*self.model.spec.names, *self._learnt_labels, LOUD]
        for wanted in (self.config.clips.labels, *(a.labels for a in self.config.alerts.values())):
            check_labels(wanted or (), known)
        return self


def gather(
    path: Path | None,
    *,
    live: bool = False,
    labels: str | None = None,
    sensitivity: Sensitivity | None = None,
    bind: str | None = None,
    mqtt: str | None = None,
    notify: Sequence[str] | None = None,
    alerts: bool = False,
    web: str | None = None,
    model: str | None = None,
    device: Device | None = None,
    engine: EngineName | None = None,
    threads: int | None = None,
) -> LayeredSettings:
    """Only a `live` command uses the file's broker, page and alerts.

    With a file, every command uses the model that was learnt for it.
    """
    changed = msgspec.structs.replace
    asked = {"mqtt": mqtt, "alerts": alerts, "web": web}
    sections = None if live else (*_OFFLINE_SECTIONS, *(name for name in asked if asked[name]))
    filed = read_config(path, sections) if path else Config()
    flagged = {
        f"--notify {number}" if number > 1 else "--notify": AlertSettings(notify=url)
        for number, url in enumerate(notify or (), 1)
    }
    config = changed(
        filed,
        alerts=(filed.alerts if live or alerts else {}) | flagged,
        zeromq=changed(filed.zeromq, bind=bind or filed.zeromq.bind),
        mqtt=changed(filed.mqtt, url=mqtt or (filed.mqtt.url if live else "")),
        web=changed(filed.web, bind=web or (filed.web.bind if live else None)),
        model=model or filed.model,
        device=device or filed.device,
        engine=engine or filed.engine,
        threads=threads or filed.threads,
    )
    learnt = LearntModels(config.clips.path, load_model(config.model))
    in_use, learnt_labels = learnt.model() if live or path else learnt.base, learnt.state().labels
    if in_use is not learnt.base:
        log.info("using the model that was learnt from your reviews, in %s", in_use.folder)
    warn_of_old_network(learnt.base)
    known = [*in_use.spec.names, *learnt_labels, LOUD]
    listed = None if labels is None else tuple(split_labels(labels, known))
    _ = config.zone  # a wrong one is refused now
    chosen = Selection(labels=listed, sensitivity=sensitivity)
    return LayeredSettings(
        config, in_use, chosen, path, sections, filed, filed, learnt, learnt_labels
    )._checked()


def warn_of_old_network(model: Model) -> None:
    if model.is_taught_on_an_old_network:
        log.warning(
            "%s was taught on an earlier release's network, and still hears with that. To move "
            "it, run `streamsed teach` on the same recordings without --model (%s)",
            model.folder,
            ", ".join(label.name for label in model.spec.labels if label.taught),
        )


def _without_rules(config: Config) -> dict[str, Any]:
    table: dict[str, Any] = msgspec.to_builtins(config)
    del table["alerts"]
    for part in (table, *table["sources"].values()):
        for name in Selection.__struct_fields__:
            del part[name]
    return table


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for name in {**before, **now}:
        if isinstance(before.get(name), dict) and isinstance(now.get(name), dict):
            yield from (f"{name}.{inner}" for inner in _differences(before[name], now[name]))
        elif before.get(name) != now.get(name):
            yield name
