"""The polyphonic sound detection score (Bilen et al., 2020), over all thresholds at once."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamsed.training.datasets.recordings import Span

_MOST_FALSE_PER_HOUR = 100
_DECIMALS = 6  # of a second, so that an intersection of exactly the share that is asked counts


class Scenario(NamedTuple):
    share: float  # of a detection that must be true, and of an event that must be detected
    cross_share: float  # of a false detection that must lie on another label to be its trigger
    cross_cost: float


# DCASE's: the first wants exact times, and the second few confusions.
SCENARIOS = {"scenario_1": Scenario(0.7, 1.0, 0.0), "scenario_2": Scenario(0.1, 0.3, 0.5)}


class Scored(NamedTuple):
    edges_s: np.ndarray  # [slice + 1]
    scores: dict[str, np.ndarray]  # by label, [slice]
    truth: Sequence[Span]


def psds(recordings: Sequence[Scored]) -> dict[str, float]:
    """Over the labels that the reference has. One without scores is never detected."""
    labels = sorted({span.label for recording in recordings for span in recording.truth})
    truths = [[_merged(recording.truth, label) for label in labels] for recording in recordings]
    events = [np.concatenate(part) for part in zip(*truths, strict=True)]
    label_hours = np.array([np.diff(part).sum() for part in events]) / 3600
    hours = sum(each.edges_s[-1] - each.edges_s[0] for each in recordings) / 3600
    curves: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {name: [] for name in SCENARIOS}
    for column, label in enumerate(labels):
        steps: dict[str, list[np.ndarray]] = {name: [np.empty((0, 3))] for name in SCENARIOS}
        for recording, truth in zip(recordings, truths, strict=True):
            if len(recording.scores.get(label, ())):
                detections = _all_detections(recording.scores[label], recording.edges_s)
                for name, scenario in SCENARIOS.items():
                    costs = scenario.cross_cost / np.maximum(label_hours, 1e-12)
                    costs = costs / max(1, len(labels) - 1) * (np.arange(len(labels)) != column)
                    steps[name] += _steps(detections, truth, column, scenario, 1 / hours, costs)
        for name, parts in steps.items():
            found, false = _running_totals(np.concatenate(parts))[1].T
            curves[name].append((false.round(9), found / max(1, len(events[column]))))
    return {name: _area(each) for name, each in curves.items()}


def _merged(spans: Iterable[Span], label: str) -> np.ndarray:
    """[event, (onset, offset)], with overlapping ones as one."""
    merged: list[list[float]] = []
    for _, onset, offset in sorted(span for span in spans if span.label == label):
        if merged and onset <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], offset)
        elif offset > onset:
            merged.append([onset, offset])
    return np.array(merged).reshape(-1, 2)


def _all_detections(scores: np.ndarray, edges_s: np.ndarray) -> np.ndarray:
    """[detection, (onset, offset, the threshold at which it appears, and at which it grows)]"""
    found = []
    rising = [(0, -np.inf)]  # (first slice, lowest score since)
    for end, score in enumerate([*scores.tolist(), -np.inf]):
        first = end
        while rising[-1][1] > score:
            first, lowest = rising.pop()
            found.append((edges_s[first], edges_s[end], lowest, max(score, rising[-1][1])))
        if rising[-1][1] < score:
            rising.append((first, score))
    return np.array(found)


def _steps(
    detections: np.ndarray,
    truth: Sequence[np.ndarray],
    column: int,
    scenario: Scenario,
    false_cost: float,
    cross_costs: np.ndarray,
) -> list[np.ndarray]:
    """Each is [step, (threshold, change in events found, change in the rate of false ones)]."""
    onsets, offsets = detections[:, :1], detections[:, 1:2]
    overlaps = [
        (np.minimum(offsets, part[:, 1]) - np.maximum(onsets, part[:, 0])).clip(0) for part in truth
    ]
    shared_s = np.stack([part.sum(1) for part in overlaps], 1).round(_DECIMALS)
    valid = shared_s[:, column] >= (scenario.share * (offsets - onsets))[:, 0].round(_DECIMALS)
    crosses = shared_s >= (scenario.cross_share * (offsets - onsets)).round(_DECIMALS)
    thresholds, false = _while_there(
        detections[~valid], (false_cost + crosses @ cross_costs)[~valid]
    ).T
    steps = [np.stack([thresholds, 0 * false, false], 1)]
    for (onset, offset), overlap in zip(truth[column], overlaps[column].T, strict=True):
        rows = valid & (overlap > 0)
        thresholds, covered_s = _running_totals(_while_there(detections[rows], overlap[rows]))
        is_found = covered_s[:, 0].round(_DECIMALS) >= round(
            scenario.share * (offset - onset), _DECIMALS
        )
        changes = np.diff(is_found.astype(float), prepend=0)
        steps.append(np.stack([thresholds, changes, 0 * changes], 1)[changes != 0])
    return steps


def _while_there(detections: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """[step, (threshold, change)]: each amount counts from its detection's appearing to its end."""
    steps = np.concatenate(
        [np.stack([detections[:, 2], amounts], 1), np.stack([detections[:, 3], -amounts], 1)]
    )
    finite: np.ndarray = steps[np.isfinite(steps[:, 0])]
    return finite


def _running_totals(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct threshold, from the highest down, and the other columns' sums so far."""
    steps = steps[np.argsort(-steps[:, 0], kind="stable")]
    is_last = np.diff(steps[:, 0], append=-np.inf) != 0
    return steps[is_last, 0], steps[:, 1:].cumsum(0)[is_last]


def _area(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """Under the labels' mean recall less its deviation, against the rate of false detections."""
    rates = np.unique(np.concatenate([[0], *(false for false, _ in curves)]).clip(0))
    rates = rates[rates < _MOST_FALSE_PER_HOUR]
    recalls = []
    for false, recall in curves:
        order = np.argsort(false)
        best = np.maximum.accumulate(np.append(0, recall[order]))
        recalls.append(best[np.searchsorted(false[order], rates, "right")])
    effective = (np.mean(recalls, 0) - np.std(recalls, 0)).clip(0)
    return float(effective @ np.diff(rates, append=_MOST_FALSE_PER_HOUR)) / _MOST_FALSE_PER_HOUR
