"""Training a label's head in numpy, with each example left out in turn."""

from typing import NamedTuple

import numpy as np

from streamsed.model.heads import head_logits, sigmoid, to_logits
from streamsed.model.negatives import ORDINARY, OTHER_MAKE, Negatives
from streamsed.plumbing.progress import progress
from streamsed.teaching.lessons import Lesson
from streamsed.training.synthesis.signals import Random
from streamsed.units import Floats

FOLDS = 5

_HIDDEN = 24
_STEPS = 900
_DECAY = 2.0
_NOISE = 1.2  # on the examples, in units of the negatives' spread
_SAME_KIND_SHARE = 0.12
# Among the model's negatives, which are sounds back to back, and in the home's ordinary sound.
_FALSE_ALARMS_PER_HOUR = 1.1, 0.5


class Fitted(NamedTuple):
    hidden: Floats  # the folds' heads side by side, on `Negatives.points`
    output: Floats
    lesson_logits: Floats  # each from the head that did not see the row
    negative_logits: Floats


def set_aside(lesson: Lesson, negatives: Negatives) -> np.ndarray:
    """Which negatives are the taught sound itself, and so must not be trained against."""
    rows = np.flatnonzero(lesson.targets > 0)
    rows = rows[:: max(1, len(rows) // 1500)]
    sound, others = (
        points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-9)
        for points in (lesson.points[rows], negatives.points)
    )
    groups = lesson.groups[rows]
    mutual = np.where(groups[:, None] != groups, sound @ sound.T, -1).max(1)
    nearness = np.concatenate([(part @ sound.T).max(1) for part in np.array_split(others, 16)])
    near = nearness > max(np.median(mutual), np.quantile(nearness, 0.98))
    kinds, counts = np.unique(negatives.kinds[near & (negatives.kinds >= 0)], return_counts=True)
    shares = counts / np.array([max(20, (negatives.kinds == kind).sum()) for kind in kinds])
    # Being merely near makes a negative valuable. It goes if it is as near as a copy, or if its
    # whole class crowds in, because the sound is then of that kind.
    same = nearness > max(np.quantile(mutual, 0.75), np.quantile(nearness, 0.9997))
    if len(kinds) and shares.max() > _SAME_KIND_SHARE:
        same |= negatives.kinds == kinds[shares.argmax()]
    return np.isin(negatives.scenes, negatives.scenes[same])


def fit(
    lesson: Lesson, negatives: Negatives, usable: np.ndarray, column: int | None, rng: Random
) -> Fitted:
    """With a `column`, it corrects that label of the network, and leaves the negatives alone."""
    points = np.concatenate([lesson.points, negatives.points])
    own = np.arange(len(points)) < len(lesson.points)
    bases = (
        np.zeros(len(points), np.float32)
        if column is None
        else np.concatenate([lesson.logits, negatives.logits])[:, column]
    )
    targets = np.concatenate([lesson.targets, np.zeros(len(negatives.points), np.float32)])
    if column is not None:
        targets[~own] = sigmoid(bases[~own])
    # A single example cannot be left out, and what the user refused never is.
    leaves_out = (lesson.groups >= 0) & (lesson.groups.max() > 0)
    folds = np.concatenate(
        [np.where(leaves_out, lesson.groups % FOLDS, -1), negatives.scenes % FOLDS]
    )
    allowed = np.concatenate([np.ones(len(lesson.points), bool), usable])
    refused = np.concatenate([lesson.refused, np.zeros(len(usable), bool)])
    heads, logits = [], np.zeros((FOLDS, len(points)), np.float32)
    for fold in progress(range(FOLDS), "training"):
        seen = allowed & (folds != fold)
        pools = [own & (targets > 0), refused, own & (targets == 0), ~own & (targets > 0.3), ~own]
        heads.append(
            _train(points, bases, targets, [np.flatnonzero(seen & pool) for pool in pools], rng)
        )
        logits[fold] = bases + head_logits(points, *heads[-1])
    unseen = np.where(folds >= 0, logits[folds, np.arange(len(points))], logits.mean(0))
    output = (
        np.concatenate([*(head[1][:-1] for head in heads), [sum(head[1][-1] for head in heads)]])
        / FOLDS
    )
    return Fitted(
        np.concatenate([head[0] for head in heads], axis=1),
        output.astype(np.float32),
        unseen[own],
        unseen[~own],
    )


def peaks(logits: Floats, keys: np.ndarray) -> Floats:
    """The highest logit of each take or scene."""
    unique, index = np.unique(keys, return_inverse=True)
    highest = np.full(len(unique), -np.inf, np.float32)
    np.maximum.at(highest, index, logits)
    return highest


def false_peaks(
    fitted: Fitted, negatives: Negatives, usable: np.ndarray
) -> list[tuple[Floats, float]]:
    """Each scene's highest logit, and their hours: the model's own, then any of the home's."""
    ordinary = negatives.kinds == ORDINARY
    own = ~ordinary & (negatives.kinds != OTHER_MAKE)
    return [
        (peaks(fitted.negative_logits[rows], negatives.scenes[rows]), hours * usable[part].mean())
        for part, hours in ((own, negatives.hours), (ordinary, negatives.ordinary_hours))
        if (rows := part & usable).any()
    ]


def calibrated(
    fitted: Fitted, lesson: Lesson, negatives: Negatives, usable: np.ndarray, on: float
) -> Fitted:
    """Shifted so that `on` lies above nearly all negatives, and higher where the examples allow."""
    threshold = max(
        np.sort(false)[::-1][min(len(false) - 1, int(tolerated * hours))]
        for (false, hours), tolerated in zip(
            false_peaks(fitted, negatives, usable), _FALSE_ALARMS_PER_HOUR, strict=False
        )
    ).item()
    sound = lesson.targets > 0
    weakest = float(np.quantile(peaks(fitted.lesson_logits[sound], lesson.takes[sound]), 0.05))
    threshold += max(0.0, weakest - threshold) / 2
    shift = float(to_logits(np.array([on], np.float32))[0]) - threshold
    output = fitted.output.copy()
    output[-1] += shift
    return Fitted(
        fitted.hidden, output, fitted.lesson_logits + shift, fitted.negative_logits + shift
    )


def _train(
    points: Floats, bases: Floats, targets: Floats, pools: list[np.ndarray], rng: Random
) -> tuple[Floats, Floats]:
    """AdamW on batches drawn from each of the `pools`, and from the hardest of the last."""
    hidden = (rng.standard_normal((points.shape[1] + 1, _HIDDEN)) * 0.03).astype(np.float32)
    output = np.append(rng.standard_normal(_HIDDEN) * 0.05, 0).astype(np.float32)
    moments = [np.zeros((2, *weights.shape), np.float32) for weights in (hidden, output)]
    negatives = hard = pools[-1]
    noise = (
        _NOISE * rng.standard_normal((2048, points.shape[1])) * points[negatives].std(0)
    ).astype(np.float32)
    for step in range(1, _STEPS + 1):
        if step % 100 == 0:
            errors = np.abs(sigmoid(bases + head_logits(points, hidden, output)) - targets)[
                negatives
            ]
            hard = negatives[np.argsort(-errors)[: max(8, len(negatives) // 30)]]
        draws = zip([*pools, hard], (48, 32, 16, 32, 160, 64), strict=True)
        batch = np.concatenate(
            [pool[rng.integers(len(pool), size=count)] for pool, count in draws if len(pool)]
        )
        inputs = points[batch] + noise[rng.integers(len(noise), size=len(batch))]
        activations = np.maximum(inputs @ hidden[:-1] + hidden[-1], 0)
        error = (
            sigmoid(bases[batch] + activations @ output[:-1] + output[-1]) - targets[batch]
        ) / len(batch)
        back = error[:, None] * output[:-1] * (activations > 0)
        gradients = (
            np.vstack([inputs.T @ back, back.sum(0)]),
            np.append(error @ activations, error.sum()),
        )
        rate = 0.01 * (1 - step / _STEPS)
        for weights, gradient, (mean, square) in zip(
            (hidden, output), gradients, moments, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            weights[:-1] *= 1 - rate * _DECAY
            weights -= rate * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    return hidden, output
