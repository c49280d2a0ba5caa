"""Bringing all labels' scores to one scale, and fitting one event rule on it.

Thresholds fitted for each label follow the luck of a few recordings, and do not carry over to other
homes. So a label moves only part of the way towards its own level of false scores.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.nn import functional

from streamsed.config.schema import Sensitivity
from streamsed.detection.pipeline import finished
from streamsed.detection.tracker import Tracker
from streamsed.model.heads import sigmoid
from streamsed.model.rules import Rule
from streamsed.training.acoustics import runs
from streamsed.training.evaluation.event_counts import EventCounts
from streamsed.training.recipes import LabelSettings
from streamsed.training.scenes.validation import Truth
from streamsed.units import Floats

# False alerts an hour, over all labels, in validation scenes far busier than a home.
BUDGETS: dict[Sensitivity, float] = {"low": 5.0, "normal": 14.0, "high": 36.0}

_OWN_SHARE = 0.8  # of a label's distance from the others' level of false scores
_WORST_PEAKS_AN_HOUR = 4
_LEFT_OUT_WEIGHT = 2  # a data set that training never saw is most like a stranger's home
_LOWEST_PEAK = -2.0  # from here on, all numbers are logits
_THRESHOLDS = np.arange(-2, 6.01, 0.05)
_SURE_MARGIN = 1.5  # for each second of smoothing that one high slice skips
_OFF_MARGIN = 2.0
# Of labels that must last or recur. Hours hold too few false ones to fit a threshold to. So their
# scores are brought to the others' scale, and the thresholds are points on that.
_STAGED_THRESHOLDS: dict[Sensitivity, float] = {"low": 1.0, "normal": 0.0, "high": -0.8}
_STAGED_OFF = -1.3
_STAGED_SHIFT_S = -0.5  # the network answers late


class Scale(NamedTuple):
    """What each label's logits are multiplied by, and what is then added."""

    slopes: Floats
    biases: Floats

    def scores(self, logits: Floats) -> Floats:
        return sigmoid(logits * self.slopes + self.biases)


class Fit(NamedTuple):
    rule: Rule
    counts: EventCounts


def fit_scale(
    logits: Floats, truths: Sequence[Truth], tables: Mapping[str, LabelSettings], slice_s: float
) -> Scale:
    """`logits` are [minute, slice, label]. A peak score then estimates the chance of being true."""
    slopes, biases = np.ones(len(tables), np.float32), np.zeros(len(tables), np.float32)
    quiet = [minute for minute, truth in enumerate(truths) if truth.everyday]
    peaks, levels = {}, {}
    for column, (label, table) in enumerate(tables.items()):
        # Other labels' sounds, such as beeps, rightly raise one that must then last or recur.
        minutes = list(range(len(truths))) if table.evidence == "sound" else quiet
        own = [truths[minute] for minute in minutes]
        true, false = _peaks(logits[minutes, :, column], label, table, own, slice_s)
        worst = max(1, round(_WORST_PEAKS_AN_HOUR * len(minutes) / 60))
        levels[column] = np.sort(np.append(false, [_LOWEST_PEAK] * worst))[-worst:].mean()
        if table.evidence == "sound":
            peaks[column] = true, false
    common = np.mean([levels[column] for column in peaks] or [0])
    shifts = {column: _OWN_SHARE * (level - common) for column, level in levels.items()}
    true, false = (
        [peak - shifts[column] for column, both in peaks.items() for peak in both[side]]
        for side in (0, 1)
    )
    slope, bias = _logistic_fit(true, false)
    for column, shift in shifts.items():
        slopes[column], biases[column] = slope, bias - slope * shift
    return Scale(slopes, biases)


def _peaks(
    logits: Floats, label: str, table: LabelSettings, truths: Sequence[Truth], slice_s: float
) -> tuple[list[float], list[float]]:
    """As a rule judges them: of each true event, and of each stretch where the label is wrong."""
    true, false = [], []
    slices = max(1, round(table.smoothing_s / slice_s))
    smoothed = sliding_window_view(logits, slices, 1).mean(2)
    steady = np.maximum(smoothed, logits[:, slices - 1 :] - _SURE_MARGIN * table.smoothing_s)
    for minute, truth in zip(steady, truths, strict=True):
        weight, wrong = _LEFT_OUT_WEIGHT if truth.unrelated else 1, minute > _LOWEST_PEAK
        for span in [*truth.events, *truth.maybes]:
            if span.label == label:
                rows = slice(
                    max(0, int((span.onset - 1) / slice_s)), int((span.offset + 1) / slice_s)
                )
                wrong[rows] = False
                if (
                    span in truth.events
                    and (peak := minute[rows].max(initial=-np.inf)) > _LOWEST_PEAK
                ):
                    true += [float(peak)] * weight
        for start, end in runs(wrong, round(1 / slice_s)):
            false += [float(minute[start:end][wrong[start:end]].max())] * weight
    return true, false


def _logistic_fit(true: Sequence[float], false: Sequence[float]) -> tuple[float, float]:
    """A slope and a bias, which stay near 1 and 0 where there are few peaks."""
    peaks = torch.tensor([*true, *false], dtype=torch.float64)
    targets = (torch.arange(len(peaks)) < len(true)).double()
    change = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        fitted = peaks * change[0].exp() + change[1]
        total = functional.binary_cross_entropy_with_logits(fitted, targets, reduction="sum")
        total = total + 2 * change.square().sum()
        torch.autograd.backward(total)
        return total

    optimiser.step(loss)  # type: ignore[no-untyped-call]
    log_slope, bias = change.tolist()
    return float(np.exp(log_slope)), bias


def fit_rules(
    scores: Floats, truths: Sequence[Truth], tables: Mapping[str, LabelSettings], slice_s: float
) -> dict[Sensitivity, dict[str, Fit]]:
    """The lowest common threshold that keeps each budget. `scores` are [minute, slice, label]."""
    columns = {label: scores[:, :, column] for column, label in enumerate(tables)}
    quiet = [minute for minute, truth in enumerate(truths) if truth.everyday]
    alerting = {
        label: columns[label][quiet]
        for label, table in tables.items()
        if table.evidence == "sound" and not table.everyday
    }

    def false_alerts(threshold: float) -> int:
        quiet_truths = [truths[minute] for minute in quiet]
        return sum(
            count(_rule(threshold, tables[label]), label, part, quiet_truths, slice_s).false
            for label, part in alerting.items()
        )

    fits: dict[Sensitivity, dict[str, Fit]] = {}
    for sensitivity, budget in BUDGETS.items():
        allowed = budget * len(quiet) / 60
        index = bisect_left(_THRESHOLDS[:-1], -allowed, key=lambda t: -false_alerts(t))
        # With too few false scores to go by, the sensitivities must still differ.
        threshold = max(_THRESHOLDS[index], -np.log(budget / BUDGETS["normal"]) / 2 - 0.5)
        fits[sensitivity] = {}
        for label, table in tables.items():
            is_staged = table.evidence != "sound"
            rule = staged_rule(sensitivity, table) if is_staged else _rule(threshold, table)
            counts = count(rule, label, columns[label], truths, slice_s)
            fits[sensitivity][label] = Fit(rule if is_staged else _unbiased(rule, counts), counts)
    return fits


def staged_rule(sensitivity: Sensitivity, table: LabelSettings) -> Rule:
    """Of a label that must last or recur. Its stage follows each sound that reaches `off`."""
    on, off = (
        round(float(sigmoid(np.array(logit - table.leniency))), 4)
        for logit in (
            _STAGED_THRESHOLDS[sensitivity],
            _STAGED_OFF,
        )
    )
    shifts_s = {"onset_shift_s": _STAGED_SHIFT_S, "offset_shift_s": _STAGED_SHIFT_S}
    return Rule(on, off, gap_s=table.gap_s, **shifts_s)


def _rule(threshold: float, table: LabelSettings) -> Rule:
    on = threshold - table.leniency
    off = min(on - 1, threshold - _OFF_MARGIN) - table.lasting
    on, off, sure = (
        round(float(sigmoid(np.array(logit))), 4)
        for logit in (on, off, on + _SURE_MARGIN * table.smoothing_s)
    )
    return Rule(on, off, sure, smoothing_s=table.smoothing_s, gap_s=table.gap_s)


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


def _unbiased(rule: Rule, counts: EventCounts) -> Rule:
    """Shift onsets and offsets by their median error. A clear sound's onset is never far late."""
    onset_s, offset_s = (
        round(float(np.clip(-median(errors or [0]), -most_s, 0.2)), 2)
        for errors, most_s in ((counts.onset_errors_s, 0.2), (counts.offset_errors_s, 0.9))
    )
    return msgspec.structs.replace(rule, onset_shift_s=onset_s, offset_shift_s=offset_s)
