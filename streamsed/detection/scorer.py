"""The list of stages, which all sources of an engine share."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from streamsed.detection.frames import Frames
from streamsed.detection.stages.background import Background
from streamsed.detection.stages.base import Scores, Slots, Stage
from streamsed.detection.stages.lasting import Lasting, alarm_labels
from streamsed.detection.stages.loudness import Loudness
from streamsed.detection.stages.network import Network
from streamsed.detection.stages.recurring import Recurring
from streamsed.detection.stages.signals.stage import Signals
from streamsed.detection.stages.taggers import Taggers
from streamsed.detection.stages.taught import Heads, Tunes
from streamsed.model.engines.base import Engine
from streamsed.model.folder import LOUD, SMOKE_ALARM, Model, Spec
from streamsed.units import Floats


class Scorer:
    """Any thread may replace `model` by one of the same trunk. That holds from the next step on."""

    def __init__(self, model: Model, engine: Engine, slots: int, runs_taggers: bool = True) -> None:
        """A daemon runs its taggers elsewhere."""
        self.model, self.engine, self._slots = model, engine, slots
        self.features, spec = model.log_mel(), model.spec
        self.loudness = Loudness(spec, slots)
        self.taggers = Taggers(model) if model.taggers and runs_taggers else None
        recurring = [label for label in spec.labels if label.evidence == "recurring"]
        # In this order. A model without alarms has no use for some.
        self.stages: dict[str, Stage | None] = {
            "network": Network(spec, engine, slots),
            "heads": None,
            "tunes": None,
            "background": Background(spec, slots),
            "taggers": self.taggers,
            "lasting": Lasting(spec, slots) if alarm_labels(spec) else None,
            **{f"recurring {label.name}": Recurring(spec, label, slots) for label in recurring},
            "signals": Signals(spec, slots) if SMOKE_ALARM in spec.names else None,
            "loudness": self.loudness,
        }
        self._taught: object = None
        self._adopt(model)

    def _adopt(self, model: Model) -> None:
        self.spec, self._adopted = model.spec, model
        self.labels = [*model.spec.names, LOUD]
        self._columns = {label: column for column, label in enumerate(self.labels)}
        if model.taught is not self._taught and (model.taught or self.stages["heads"]):
            self._taught = model.taught
            self.stages |= {"heads": Heads(model, self._slots), "tunes": Tunes(model)}

    def step(self, slots: Slots, frames: Frames) -> Scores:
        if (model := self.model) is not self._adopted:
            self._adopt(model)
        scores = Scores(self._columns, *frames.levels_dbfs.shape)
        for stage in filter(None, self.stages.values()):
            stage.step(slots, frames, scores)
        return scores

    def skip(self, slots: Slots, seconds: float) -> None:
        for stage in filter(None, self.stages.values()):
            stage.skip(slots, seconds)

    def reset(self, slots: Slots) -> None:
        for stage in filter(None, self.stages.values()):
            stage.reset(slots)


@dataclass(slots=True)
class Reading:
    """Consecutive slices of one source."""

    end_s: float  # where the last of them ends
    labels: list[str]
    scores: Floats  # [slice, label]
    log_mel: Floats  # [frame, band]
    levels_dbfs: Floats  # [slice]
    embedding: Floats  # [slice, width]
    _recent_outputs: Floats
    _spec: Spec

    def of(self, labels: list[str]) -> Floats:
        """[slice, these labels]"""
        return self.scores[:, [self.labels.index(label) for label in labels]]

    @property
    def attention(self) -> Floats:
        """[slice, member, the network's labels]."""
        return _weights(self._recent_outputs[-len(self.scores) :, 1]).astype(np.float32)

    def tags(self) -> Floats:
        """[slice, label]: the paper's equation 6 over the 10 s up to each slice.

        Few readers want them, so they are made on demand. A label whose score is not the network's
        own gets that score.
        """
        weights = _weights(self._recent_outputs[:, 1])
        totals = np.stack([self._recent_outputs[:, 0] * weights, weights], 1).cumsum(0)
        sums = totals[self._spec.window_slices :] - totals[: len(self.scores)]
        own = self._spec.labels[: self._spec.outputs]
        plain = [
            at for at, label in enumerate(own) if label.evidence == "sound" and not label.taught
        ]
        tags = self.scores.copy()
        tags[:, plain] = (sums[:, 0] / (sums[:, 1] + 1e-7)).mean(1).clip(0, 1)[:, plain]
        return tags


def _weights(attention_logits: Floats) -> npt.NDArray[np.float64]:
    """A sigmoid that stays exact near 0."""
    return np.exp(-np.logaddexp(0, -attention_logits, dtype=np.float64))
