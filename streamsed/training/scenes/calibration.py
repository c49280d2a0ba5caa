"""Fitting each label's event rules on validation scenes."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import msgspec
import numpy as np

from streamsed.audio.conditioning import Floats
from streamsed.detection.pipeline import finished
from streamsed.detection.rules import Rule, Sensitivity
from streamsed.detection.taught import sigmoid, to_logits
from streamsed.detection.tracker import Tracker
from streamsed.evaluation.event_counts import EventCounts
from streamsed.progress import progress
from streamsed.training.scenes.validation import Truth

EVERYDAY_LABELS = ("speech", "music")

# Expected false alerts an hour, over all labels, in validation scenes far busier than a home.
BUDGETS: dict[Sensitivity, float] = {"low": 1.5, "normal": 12.0, "high": 40.0}

_THRESHOLD_LOGITS = np.arange(-1.5, 6.1, 0.25)
_SMOOTHING_SLICES = (1, 2, 3, 5, 8)
_GAP_S = 1.6
_DELAY_COST = 0.1  # F1 given up for each second of median delay
_SYNTHETIC_HANDICAP = 1.5  # in logits


class _Policy(NamedTuple):
    false_alert_weight: float = 1.0
    kept_share: float = 0.2  # of what its laxest rule finds, so that no budget silences a label
    sure_margin: float = 1.0  # these two are logits
    highest_off: float = 0.0


_POLICIES = {
    # An alarm goes on for long, so it need not be judged by one slice. Its first pulse scores low,
    # and still dates the onset.
    "smoke_alarm": _Policy(10.0, kept_share=0.88, sure_margin=2.5, highest_off=-0.5),
    **dict.fromkeys(EVERYDAY_LABELS, _Policy(false_alert_weight=0.0)),
}


class Fit(NamedTuple):
    rule: Rule
    counts: EventCounts


def calibrate(
    scores: Floats,
    truths: Sequence[Truth],
    labels: Sequence[str],
    slice_s: float,
    synthetic_shares: dict[str, float],
) -> dict[Sensitivity, dict[str, Fit]]:
    """`scores` are [minute, slice, label].

    A false alert has one price for all labels, raised until the sensitivity's budget is met, so
    the budget goes to the labels that find the most with it.
    """
    hours = max(1, sum(truth.everyday for truth in truths)) / 60
    policies = {label: _POLICIES.get(label, _Policy()) for label in labels}
    lowered = handicapped(scores, truths, synthetic_shares, labels, slice_s)
    grids = {
        label: [
            [
                Fit(rule, count(rule, label, lowered[:, :, labels.index(label)], truths, slice_s))
                for rule in row
            ]
            for row in _candidates(slice_s, policies[label])
        ]
        for label in progress(labels, "calibrating")
    }
    merits = {label: _merits(grid, policies[label].kept_share) for label, grid in grids.items()}
    expected = _expected_false_alerts(grids)
    alerting = [label for label in labels if label not in EVERYDAY_LABELS]
    unavoidable = sum(expected[label][np.isfinite(merits[label])].min() for label in alerting)
    fits: dict[Sensitivity, dict[str, Fit]] = {}
    for sensitivity, budget in BUDGETS.items():
        # One label that a weak model cannot make quiet must not use up all the others' budget.
        allowed = max(budget * hours, unavoidable + budget * hours / 2)
        for price in np.geomspace(0.001, 30, 150):
            best = {}
            for label, merit in merits.items():
                cost = price * policies[label].false_alert_weight * expected[label]
                best[label] = divmod(int(np.argmax(merit - cost)), merit.shape[1])
            if sum(expected[label][best[label]] for label in alerting) <= allowed:
                break
        fits[sensitivity] = {}
        for label, (row, column) in best.items():
            rule, counts = grids[label][row][column]
            # A handicap would make every onset look late.
            timing = count(rule, label, scores[:, :, labels.index(label)], truths, slice_s)
            fits[sensitivity][label] = Fit(_unbiased(rule, timing), counts)
    return fits


def handicapped(
    scores: Floats,
    truths: Sequence[Truth],
    synthetic_shares: dict[str, float],
    labels: Sequence[str],
    slice_s: float,
) -> Floats:
    """With lower scores for the events of labels that are validated on synthesised sound.

    The network is surer of its own synthesiser than of any real device, and thresholds fitted to
    that would be too high.
    """
    logits = to_logits(scores)
    for minute, truth in zip(logits, truths, strict=True):
        for label in synthetic_shares.keys() & labels:
            during = np.zeros(len(minute), bool)
            for span in truth.events:
                if span.label == label:
                    during[int(span.onset / slice_s) : int((span.offset + 1) / slice_s)] = True
            minute[during, labels.index(label)] -= _SYNTHETIC_HANDICAP * synthetic_shares[label]
    return sigmoid(logits)


def count(
    rule: Rule, label: str, scores: Floats, truths: Sequence[Truth], slice_s: float
) -> EventCounts:
    """Run the real tracker over one label's scores [minute, slice]."""
    counts, tracker = EventCounts(), Tracker([label], {label: rule}, slice_s)
    for minute, truth in zip(scores, truths, strict=True):
        detections = []
        if minute.max() >= rule.on:
            detections = finished(
                tracker.push(minute[:, None], minute[:, None]) + tracker.flush("ended")
            )
        events, maybes = (
            [span for span in spans if span.label == label]
            for spans in (truth.events, truth.maybes)
        )
        counts.add(detections, events, maybes, truth.everyday)
    return counts


def _candidates(slice_s: float, policy: _Policy) -> list[list[Rule]]:
    def score(logit: float) -> float:
        return round(float(1 / (1 + np.exp(-logit))), 4)

    return [
        [
            Rule(
                on=score(logit),
                off=score(min(logit - 1, policy.highest_off)),
                sure=score(max(logit, 1) + policy.sure_margin),
                smoothing_s=round(slices * slice_s, 3),
                gap_s=_GAP_S,
            )
            for logit in _THRESHOLD_LOGITS
        ]
        for slices in _SMOOTHING_SLICES
    ]


def _merits(grid: list[list[Fit]], kept_share: float) -> np.ndarray:
    """Each averaged with its neighbours', since few recordings make it jumpy."""
    rows = [[t.f1 - _DELAY_COST * median(t.delays_s or [0]) for _, t in row] for row in grid]
    kernel = np.array([1, 2, 3, 2, 1]) / 9
    merits = np.array([np.convolve(np.pad(row, 2, "edge"), kernel, "valid") for row in rows])
    found = np.array([[counts.found for _, counts in row] for row in grid])
    return np.where(found >= kept_share * found.max(), merits, -np.inf)


def _expected_false_alerts(grids: dict[str, list[list[Fit]]]) -> dict[str, np.ndarray]:
    """The counts, but falling no faster with the threshold than all labels' do together.

    Two hours without a false alert do not show that a rule raises none, and the rules that
    happened to be lucky are the very ones that would be chosen.
    """
    counts = {
        label: np.array([[counts.false_everyday for _, counts in row] for row in grid], float)
        for label, grid in grids.items()
    }
    pooled = np.sum(list(counts.values()), axis=(0, 1))
    falls = pooled[1:] / np.maximum(pooled[:-1], 1)
    for table in counts.values():
        for column in range(1, table.shape[1]):
            table[:, column] = np.maximum(
                table[:, column], falls[column - 1] * table[:, column - 1]
            )
    return counts


def _unbiased(rule: Rule, counts: EventCounts) -> Rule:
    """Shift onsets and offsets by their median error."""
    onset_s, offset_s = (
        round(float(np.clip(-median(errors or [0]), -0.7, 0.2)), 2)
        for errors in (counts.onset_errors_s, counts.offset_errors_s)
    )
    return msgspec.structs.replace(rule, onset_shift_s=onset_s, offset_shift_s=offset_s)
