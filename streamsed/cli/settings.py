"""Merging a configuration file with the flags, which win."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from streamsed.cli.options import split_labels
from streamsed.daemon.config import Config, SourceSettings, read_config
from streamsed.detection.model import LOUD, Model, load_model
from streamsed.detection.pipeline import Pipeline
from streamsed.detection.selection import Rulebook, Selection, check_labels, resolve

# The sections whose secrets a command on files needs.
_OFFLINE_SECTIONS = ("model", "zeromq", "metrics")


@dataclass(frozen=True)
class Chosen:
    path: Path | None
    config: Config
    model: Model
    flags: Selection

    def rulebook(self, source: str | None = None, config: Config | None = None) -> Rulebook:
        """A source's rules under `config`, by default the one that was read at the start."""
        config = config or self.config
        own = config.sources.get(source or "", SourceSettings())
        return resolve(self.model.spec, config, own, self.flags)


def gather(
    path: Path | None,
    *,
    live: bool = False,
    labels: str | None = None,
    sensitivity: Any = None,
    bind: str | None = None,
    mqtt: str | None = None,
    **flags: Any,
) -> Chosen:
    """Only a `live` command takes its broker from the file. `flags` are `Config`'s fields."""
    replace = msgspec.structs.replace
    config = (
        read_config(path, None if live else _OFFLINE_SECTIONS + ("mqtt",) * bool(mqtt))
        if path
        else Config()
    )
    config = replace(
        config,
        zeromq=replace(config.zeromq, bind=bind or config.zeromq.bind),
        mqtt=replace(config.mqtt, url=mqtt or (config.mqtt.url if live else "")),
        **{name: value for name, value in flags.items() if value is not None},
    )
    model = load_model(config.model)
    known = [*model.spec.names, LOUD]
    listed = None if labels is None else tuple(split_labels(labels, known))
    check_labels(config.clips.labels or (), known)
    chosen = Chosen(path, config, model, Selection(labels=listed, sensitivity=sensitivity))
    for source in (None, *config.sources):
        chosen.rulebook(source)
    return chosen


def open_pipeline(chosen: Chosen) -> Pipeline:
    return Pipeline(chosen.model, chosen.config.compute, chosen.rulebook())
