"""The Python API for detection."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import numpy.typing as npt

from streamsed.audio.conditioning import Conditioner
from streamsed.audio.files import read_blocks
from streamsed.config.schema import Compute, Device, EngineName, Selection, Sensitivity
from streamsed.config.settings_files import convert_settings
from streamsed.detection.message_builder import MessageBuilder, new_run_id
from streamsed.detection.pipeline import Event, open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.detection.tracker import Change
from streamsed.errors import UsageError
from streamsed.messages import Offset, Onset
from streamsed.model.folder import load_model
from streamsed.units import SAMPLE_RATE

_LOUDEST_FLOAT = 8.0  # 18 dB over full scale


class Detector:
    """Finds events in one stream of samples, however it is cut into chunks.

    `model` is a shipped model's name or a folder. `labels` limits the events to those named.
    `rules` is the configuration's table, such as `{"dog_bark": {"on": 0.9}}`.
    Use a detector from one thread at a time.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "home",
        device: Device = "auto",
        *,
        engine: EngineName | None = None,
        labels: Iterable[str] | None = None,
        sensitivity: Sensitivity = "normal",
        rules: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        loaded = load_model(os.fspath(model))
        names = None if labels is None else [labels] if isinstance(labels, str) else list(labels)
        tables = {label: dict(rule) for label, rule in (rules or {}).items()}
        selection = convert_settings(
            {"labels": names, "sensitivity": sensitivity, "rules": tables}, Selection, "Detector"
        )
        compute = convert_settings({"device": device, "engine": engine}, Compute, "Detector")
        self._pipeline = open_pipeline(loaded, compute, resolve(loaded.spec, selection))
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
        array = np.asarray(samples)
        if array.ndim not in (1, 2):
            raise UsageError(
                f"samples must be shaped (samples,) or (samples, channels), not {array.shape}"
            )
        if not len(array):
            return []
        if array.dtype.kind == "f" and _is_integer_scale(array):
            raise UsageError(
                "these floats are far beyond ±1; divide them by 32768, or pass them as int16"
            )
        channels = array.shape[1] if array.ndim == 2 else 1
        self._conditioner = self._conditioner or Conditioner(sample_rate, channels)
        if (self._conditioner.sample_rate, self._conditioner.channels) != (sample_rate, channels):
            raise UsageError(
                "the sample rate or channel count changed; call flush() between streams"
            )
        conditioned = self._conditioner.push(array)
        self._pushed_s += len(array) / sample_rate
        return self._build(self._pipeline.push(conditioned).changes)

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


def _is_integer_scale(samples: np.ndarray) -> bool:
    """A few wild samples are damage, which is passed over."""
    magnitudes = np.abs(samples)
    return bool(((magnitudes > _LOUDEST_FLOAT) & np.isfinite(magnitudes)).mean() > 0.1)


def detect(
    path: str | os.PathLike[str],
    model: str | os.PathLike[str] = "home",
    device: Device = "auto",
    *,
    engine: EngineName | None = None,
    labels: Iterable[str] | None = None,
    sensitivity: Sensitivity = "normal",
    rules: Mapping[str, Mapping[str, object]] | None = None,
) -> list[Event]:
    """The events in an audio file, by onset. The options are those of `Detector`."""
    detector = Detector(
        model, device, engine=engine, labels=labels, sensitivity=sensitivity, rules=rules
    )
    return detector._pipeline.run(read_blocks(Path(path)))
