"""The small heads that `teach` adds. They read the trunk, and leave routing untouched."""

import numpy as np

from streamsed.model.folder import ALARM, SMOKE_ALARM, Label, Model
from streamsed.units import Floats

_CONTEXT_SLICES = 3
_LASTING_S, _PAUSE_S = (
    6.0,
    5.0,
)  # a microwave's beeps are over by then; some alarms speak in a pause


class Describer:
    """What a head reads: the trunk's activations and the spectral peaks, which keep exact pitch.

    Each is the mean over the last few slices.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._recent: Floats | None = None

    def push(self, embedding: Floats, log_mel: Floats) -> Floats:
        spectra = log_mel.reshape(len(embedding), -1, log_mel.shape[1]).max(1)
        peaks = (spectra[:, 2:-2] - (spectra[:, :-4] + spectra[:, 4:]) / 2).clip(0, 30) / 10
        rows = np.concatenate([embedding, peaks], axis=1, dtype=np.float32)
        joined = np.concatenate(
            [rows[[0] * (_CONTEXT_SLICES - 1)] if self._recent is None else self._recent, rows]
        )
        self._recent = joined[len(rows) :]
        for start in range(_CONTEXT_SLICES - 1):
            rows += joined[start : start + len(rows)]
        rows /= _CONTEXT_SLICES
        return rows


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def head_logits(inputs: Floats, hidden: Floats, output: Floats) -> Floats:
    """One hidden layer. The last row of each matrix is its bias."""
    logits: Floats = np.maximum(inputs @ hidden[:-1] + hidden[-1], 0) @ output[:-1] + output[-1]
    return logits


class _LastingSound:
    """Whether a label's own scores have said, for several seconds now, that it sounds."""

    def __init__(self, label: Label, slice_s: float) -> None:
        self._on = label.rules["high"].on
        self._pause, self._lasting = round(_PAUSE_S / slice_s), round(_LASTING_S / slice_s)
        self.reset()

    def reset(self) -> None:
        self._since_first, self._since_last = 0, self._pause

    def push(self, scores: Floats) -> np.ndarray:
        is_lasting = np.zeros(len(scores), bool)
        for index, score in enumerate(scores.tolist()):
            self._since_first = 0 if self._since_last >= self._pause else self._since_first + 1
            self._since_last = 0 if score >= self._on else self._since_last + 1
            is_lasting[index] = self._since_first >= self._lasting
        return is_lasting


class TaughtHeads:
    """No correction lowers `alarm`, or `smoke_alarm` once that has gone on.

    That is done here, and not in teaching, so that it holds for every model that was ever taught.
    """

    def __init__(self, model: Model) -> None:
        spec, self._weights = model.spec, model.taught
        self._names = {
            column: label.name
            for column, label in enumerate(spec.labels)
            if label.taught and label.evidence != "tune"
        }
        self._outputs = spec.outputs
        self.columns = list(self._names)
        self._describer = Describer()
        smoke = (label for label in spec.labels if label.name == SMOKE_ALARM)
        self._smoke = next((_LastingSound(label, spec.slice_s) for label in smoke), None)

    def reset(self) -> None:
        self._describer.reset()

    def apply(self, scores: Floats, embedding: Floats, log_mel: Floats) -> None:
        """Fill in the taught columns of `scores` [slice, label]."""
        inputs = self._describer.push(embedding, log_mel)
        for column, name in self._names.items():
            logits = head_logits(
                inputs, self._weights[f"{name}/hidden"], self._weights[f"{name}/output"]
            )
            if column < self._outputs:  # a correction to what the network says
                if name == ALARM:
                    logits = np.maximum(logits, 0)
                elif name == SMOKE_ALARM and self._smoke:
                    is_lasting = self._smoke.push(scores[:, column])
                    logits[is_lasting] = np.maximum(logits[is_lasting], 0)
                logits += to_logits(scores[:, column])
            scores[:, column] = sigmoid(logits)


def to_logits(scores: Floats) -> Floats:
    bounded = np.clip(scores, 1e-4, 1 - 1e-4)
    logits: Floats = np.log(bounded / (1 - bounded))
    return logits
