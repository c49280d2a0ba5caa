"""What everything else sounds like to the trunk: activations that travel with a model."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from streamsed.model.folder import NEGATIVES_FILE, Model, reading_model
from streamsed.model.trunk import Trunk
from streamsed.units import Floats

_MAX_BYTES = 4_400_000
_DIMENSIONS = 160
_LOGIT_STEP = 0.1
_SLICES_PER_SAMPLE = 12

ORDINARY, OTHER_MAKE = -2, -3  # the kinds of what is added to a model's own


class Sample(NamedTuple):
    log_mel: Floats
    kinds: np.ndarray  # [slice]: a number for each class of sound, negative for none


class Negatives(NamedTuple):
    mean: Floats  # these two take a head's inputs to `points`
    basis: Floats
    points: Floats  # [slice, dimension]
    logits: Floats  # [slice, label]
    scenes: np.ndarray  # [slice]
    kinds: np.ndarray  # [slice]
    hours: float  # of the sound that they were drawn from
    ordinary_hours: float = 0.0  # of the home's own, which have the kind ORDINARY

    def project(self, inputs: Floats) -> Floats:
        return (inputs - self.mean) @ self.basis

    def extended(
        self, points: Floats, logits: Floats, scenes: np.ndarray, kind: int
    ) -> "Negatives":
        return self._replace(
            points=np.concatenate([self.points, points]),
            logits=np.concatenate([self.logits, logits]),
            scenes=np.concatenate([self.scenes, scenes + int(self.scenes.max()) + 1]),
            kinds=np.concatenate([self.kinds, np.full(len(points), kind)]),
        )

    def unproject(self, layer: Floats) -> Floats:
        """A layer on `points`, with its bias last, as the same layer on the raw inputs."""
        weights = self.basis @ layer[:-1]
        return np.vstack([weights, layer[-1] - self.mean @ weights])


def write_negatives(model: Model, samples: Iterable[Sample]) -> None:
    trunk, rng = Trunk(model), np.random.default_rng(0)
    parts, slices = [], 0
    for scene, (log_mel, kinds) in enumerate(samples):
        activations = trunk.run_features(log_mel)
        # Sounds matter more than the pauses between them.
        kept = np.argsort(rng.random(len(kinds)) * np.where(kinds < 0, 3, 1))[:_SLICES_PER_SAMPLE]
        parts.append(
            (
                activations.inputs[kept],
                activations.logits[kept],
                np.full(len(kept), scene),
                kinds[kept],
            )
        )
        slices += len(kinds)
    inputs, logits, scenes, kinds = map(np.concatenate, zip(*parts, strict=True))
    mean, deviation = inputs.mean(0), inputs.std(0) + 0.1 * inputs.std(0).mean()
    standard = (inputs - mean) / deviation
    variances, axes = (
        part[..., : -_DIMENSIONS - 1 : -1]
        for part in np.linalg.eigh(standard.T @ standard / len(inputs))
    )
    # Half whitened: rare directions get a say without drowning the main ones.
    basis = (axes / (np.maximum(variances, 0) + 1e-3) ** 0.25 / deviation[:, None]).astype(
        np.float16
    )
    kept = np.sort(
        rng.permutation(len(inputs))[: _MAX_BYTES // (basis.shape[1] + logits.shape[1] + 4)]
    )
    points = (inputs[kept] - mean) @ basis.astype(np.float32)
    steps = np.abs(points).max(0) / 127 + 1e-9
    tensors = {
        "mean": mean,
        "basis": basis,
        "steps": steps,
        "points": np.round(points / steps).astype(np.int8),
        "logits": np.round(logits[kept] / _LOGIT_STEP).astype(np.int8),
        "scenes": scenes[kept].astype(np.int16),
        "kinds": kinds[kept].astype(np.int16),
        "hours": np.array([slices * model.spec.slice_s / 3600]),
    }
    (model.folder / NEGATIVES_FILE).write_bytes(
        safetensors.numpy.save({name: np.ascontiguousarray(t) for name, t in tensors.items()})
    )


def read_negatives(model: Model) -> Negatives:
    with reading_model(model.folder):
        stored = safetensors.numpy.load_file(model.folder / NEGATIVES_FILE)
        return Negatives(
            stored["mean"],
            stored["basis"].astype(np.float32),
            stored["points"] * stored["steps"],
            stored["logits"] * np.float32(_LOGIT_STEP),
            stored["scenes"],
            stored["kinds"],
            float(stored["hours"][0]),
        )
