"""The Python API for detection."""

import array
import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from streamsed.audio.conditioning import Conditioner
from streamsed.audio.files import read_blocks
from streamsed.config.paths import find_model
from streamsed.config.schema import Config, Device, EngineName, Sensitivity
from streamsed.config.settings_files import convert_settings
from streamsed.detection.message_builder import MessageBuilder, new_run_id
from streamsed.detection.pipeline import Event, Pipeline, open_pipeline
from streamsed.detection.rulebook import check_labels, named_in, resolve
from streamsed.detection.scorer import Reading
from streamsed.detection.tracker import Change
from streamsed.errors import UsageError
from streamsed.messages import Offset, Onset
from streamsed.model.folder import LOUD, SPEC_FILE, load_model
from streamsed.model.taggers import load_taggers, offered_labels, with_taggers
from streamsed.plumbing.blas import one_blas_thread
from streamsed.units import SAMPLE_RATE, Floats

_LOUDEST_FLOAT = 8.0  # 18 dB over full scale
_BLOCK_S = 20

Audio = str | os.PathLike[str] | npt.ArrayLike
Tables = Mapping[str, Mapping[str, object]]


class Scores(NamedTuple):
    """One row for each slice. They are what the tracker made its events of."""

    times: npt.NDArray[np.float64]  # [slice]: where each begins, in seconds
    labels: list[str]
    scores: Floats  # [slice, label]
    embeddings: Floats  # [slice, width]: the network's trunk, below its capsules


class Detector:
    """Finds events in one stream of samples, however it is cut into chunks.

    `model` is a shipped model's name or a folder. `labels` limits the events to those named.
    `rules` and `taggers` are the configuration's tables, such as `{"dog_bark": {"on": 0.9}}` and
    `{"yamnet": {"file": "yamnet.tflite"}}`. Use a detector from one thread at a time.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "home",
        device: Device = "auto",
        *,
        engine: EngineName | None = None,
        labels: Iterable[str] | None = None,
        sensitivity: Sensitivity = "normal",
        rules: Tables | None = None,
        taggers: Tables | None = None,
    ) -> None:
        self._pipeline = _open(_config(model, device, engine, labels, sensitivity, rules, taggers))
        self._conditioner: Conditioner | None = None
        self._pushed_s = 0.0
        self.reset()

    @property
    def labels(self) -> list[str]:
        """The labels that can raise events."""
        return list(self._pipeline.rulebook.rules)

    def push(self, samples: npt.ArrayLike, sample_rate: int = SAMPLE_RATE) -> list[Onset | Offset]:
        """Take the next samples, and return the onsets and offsets that they settle.

        `samples` is shaped (samples,) or (samples, channels), as floats within ±1, int16 or int32.
        """
        if not len(given := _checked_shape(samples)):
            return []
        channels = given.shape[1] if given.ndim == 2 else 1
        self._conditioner = self._conditioner or Conditioner(sample_rate, channels)
        if (self._conditioner.sample_rate, self._conditioner.channels) != (sample_rate, channels):
            raise UsageError(
                "the sample rate or channel count changed; call flush() between streams"
            )
        with one_blas_thread():
            update = self._pipeline.push(self._conditioner.push(_checked_scale(given)))
        self._pushed_s += len(given) / sample_rate
        return self._build(update.changes)

    def flush(self) -> list[Onset | Offset]:
        """End the stream, closing every open event. The next sample is at 0 s again."""
        changes = (
            self._pipeline.push(self._conditioner.flush()).changes if self._conditioner else []
        )
        messages = self._build(changes + self._pipeline.flush().changes)
        self.reset()
        return messages

    def reset(self) -> None:
        """Drop the stream, and its open events with it."""
        self._pipeline.reset()
        self._conditioner = None
        self._builder = MessageBuilder("detector", new_run_id())
        self._pushed_s = 0.0

    def _build(self, changes: list[Change]) -> list[Onset | Offset]:
        return [self._builder.build(change, self._pushed_s) for change in changes]


def detect(
    path: Audio,
    model: str | os.PathLike[str] = "home",
    device: Device = "auto",
    *,
    sample_rate: int = SAMPLE_RATE,
    engine: EngineName | None = None,
    labels: Iterable[str] | None = None,
    sensitivity: Sensitivity = "normal",
    rules: Tables | None = None,
    taggers: Tables | None = None,
) -> list[Event]:
    """The events in an audio file, or in samples at `sample_rate`, by onset.

    The options are those of `Detector`. The model stays loaded while they stay the same.
    """
    config = _config(model, device, engine, labels, sensitivity, rules, taggers)
    with _SHELF.lend(config) as pipeline:
        return pipeline.run(_blocks(path, sample_rate))


def scores(
    audio: Audio,
    model: str | os.PathLike[str] = "home",
    device: Device = "auto",
    *,
    sample_rate: int = SAMPLE_RATE,
    engine: EngineName | None = None,
    labels: Iterable[str] | None = None,
    sensitivity: Sensitivity = "normal",
    rules: Tables | None = None,
    taggers: Tables | None = None,
) -> Scores:
    """The scores and embeddings behind `detect`'s events, for all of the model's labels."""
    # They grow in place, where joining pieces at the end would need the memory twice.
    values, embeddings = array.array("f"), array.array("f")
    config = _config(model, device, engine, labels, sensitivity, rules, taggers)
    with _SHELF.lend(config) as pipeline:
        names, spec = pipeline.scored_labels, pipeline.model.spec

        def keep(reading: Reading) -> None:
            values.frombytes(reading.of(names).tobytes())
            embeddings.frombytes(reading.embedding.astype(np.float32).tobytes())

        pipeline.run(_blocks(audio, sample_rate), keep)
    table = np.frombuffer(values, np.float32).reshape(-1, len(names))
    width = len(embeddings) // max(1, len(table))
    rows = np.frombuffer(embeddings, np.float32).reshape(len(table), width)
    return Scores(np.arange(len(table)) * spec.slice_samples / SAMPLE_RATE, names, table, rows)


class _Shelf:
    """The idle pipelines of the last options. Each is lent to one thread at a time."""

    def __init__(self) -> None:
        self._lock, self._key, self._idle = threading.Lock(), object(), list[Pipeline]()

    @contextlib.contextmanager
    def lend(self, config: Config) -> Iterator[Pipeline]:
        files = [find_model(config.model) / SPEC_FILE]
        files += [
            Path(name).expanduser()
            for own in config.taggers.values()
            for name in (own.file, own.labels_file)
            if name
        ]
        key = config, [(file.resolve(), file.stat().st_mtime_ns) for file in files if file.exists()]
        with self._lock:
            if key != self._key:
                self._key, self._idle = key, []
            idle = self._idle
            pipeline = idle.pop() if idle else None
        pipeline = pipeline or _open(config)
        try:
            with one_blas_thread():
                yield pipeline
        finally:
            idle.append(pipeline)


_SHELF = _Shelf()


def _config(
    model: str | os.PathLike[str],
    device: Device,
    engine: EngineName | None,
    labels: Iterable[str] | None,
    sensitivity: Sensitivity,
    rules: Tables | None,
    taggers: Tables | None,
) -> Config:
    names = None if labels is None else [labels] if isinstance(labels, str) else list(labels)
    table: dict[str, Any] = {
        "model": os.fspath(model),
        "device": device,
        "engine": engine,
        "labels": names,
        "sensitivity": sensitivity,
        "rules": _plain(rules),
        "taggers": _plain(taggers),
    }
    return convert_settings(table, Config, "Detector")


def _plain(tables: Tables | None) -> dict[str, dict[str, object]]:
    return {
        name: {
            key: os.fspath(value) if isinstance(value, os.PathLike) else value
            for key, value in table.items()
        }
        for name, table in (tables or {}).items()
    }


def _open(config: Config) -> Pipeline:
    model, taggers = load_model(config.model), load_taggers(config.taggers, Path())
    named = named_in(config)
    check_labels(named, [*model.spec.names, LOUD, *offered_labels(model, taggers)])
    model = with_taggers(model, taggers, named)
    return open_pipeline(model, config.compute, resolve(model.spec, config))


def _blocks(audio: Audio, sample_rate: int) -> Iterator[Floats]:
    """Samples are taken piece by piece, so that no copy of them all is made."""
    if isinstance(audio, str | os.PathLike):
        yield from read_blocks(Path(audio))
        return
    given = _checked_shape(audio)
    conditioner = Conditioner(sample_rate, given.shape[1] if given.ndim == 2 else 1)
    for start in range(0, len(given), length := int(_BLOCK_S * sample_rate)):
        yield conditioner.push(_checked_scale(given[start : start + length]))
    yield conditioner.flush()


def _checked_shape(samples: npt.ArrayLike) -> np.ndarray:
    if (given := np.asarray(samples)).ndim not in (1, 2):
        raise UsageError(
            f"samples must be shaped (samples,) or (samples, channels), not {given.shape}"
        )
    return given


def _checked_scale(samples: np.ndarray) -> np.ndarray:
    """A few wild samples are damage, which is passed over."""
    if samples.dtype.kind == "f":
        magnitudes = np.abs(samples)
        if ((magnitudes > _LOUDEST_FLOAT) & np.isfinite(magnitudes)).mean() > 0.1:
            raise UsageError(
                "these floats are far beyond ±1; divide them by 32768, or pass them as int16"
            )
    return samples
