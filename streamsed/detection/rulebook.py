"""A user's choice of labels and rules, laid over a model's own."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from streamsed.config.schema import Adjustment, Selection
from streamsed.detection.stages.loudness import LOUD_RULE, Limits
from streamsed.errors import UsageError, unknown_name
from streamsed.messages import Pause, with_carbon_monoxide
from streamsed.model.folder import LOUD, Spec
from streamsed.model.rules import Rule

_DEFAULT_LIMITS = Limits(above_floor_db=25.0)


class Rulebook(NamedTuple):
    rules: dict[str, Rule]  # of the labels that are on
    loudness: Limits
    hours: dict[str, tuple[str, ...]]  # of those that have any
    paused: dict[str, Pause]  # only a daemon pauses a label

    @property
    def active(self) -> dict[str, Rule]:
        return {label: rule for label, rule in self.rules.items() if label not in self.paused}


def resolve(spec: Spec, *selections: Selection, learnt: Iterable[str] = ()) -> Rulebook:
    """Later selections win: a source's over the general one, and flags over both.

    They may name the `learnt` labels, which come and go, whether or not the model has them now.
    """
    known = [*spec.names, LOUD]
    for selection in selections:
        check_labels([*(selection.labels or ()), *selection.rules], [*known, *learnt])
    settings = {name: _merged(name, selections) for name in known}
    rules, named = {}, named_in(*selections)
    for label in spec.labels:
        chosen = settings[label.name]
        if chosen.above_dbfs is not None or chosen.above_floor_db is not None:
            raise UsageError(
                f"rules.{label.name}: only {LOUD} has a level; set `on` or `sensitivity` instead"
            )
        is_named = label.evidence != "tagger" or label.name in named
        if chosen.enabled is not False and is_named:
            rules[label.name] = _adjusted(
                label.name, label.rules[chosen.sensitivity or "normal"], chosen
            )
    loud = settings[LOUD]
    if loud.on is not None or loud.off is not None or loud.tag is not None:
        raise UsageError(f"rules.{LOUD} has no score; set `above_dbfs` or `above_floor_db` instead")
    loudness = Limits(loud.above_dbfs, loud.above_floor_db)
    if loud.enabled or (loud.enabled is None and loudness != Limits()):
        rules[LOUD] = _adjusted(LOUD, LOUD_RULE, loud)
    hours = {name: spans for name in rules if (spans := settings[name].hours)}
    return Rulebook(rules, _DEFAULT_LIMITS if loudness == Limits() else loudness, hours, {})


def named_in(*selections: Selection) -> set[str]:
    return {name for each in selections for name in (*(each.labels or ()), *each.rules)}


def with_urgency(spec: Spec, selection: Selection) -> Spec:
    """With the labels urgent, or not, as `rules.LABEL.urgent` has them."""
    if selection.rules.get(LOUD, Adjustment()).urgent:
        raise UsageError(
            f"rules.{LOUD}: any loud sound is too common to be urgent; remove `urgent`"
        )
    labels = []
    for label in spec.labels:
        urgent, traits = selection.rules.get(label.name, Adjustment()).urgent, label.traits
        if urgent is False and label.name in spec.alarm_kinds:
            raise UsageError(f"rules.{label.name}: an alarm is always urgent; remove `urgent`")
        if urgent is not None:
            everyday = traits.everyday and not urgent
            traits = msgspec.structs.replace(traits, urgent=urgent, everyday=everyday)
        labels.append(msgspec.structs.replace(label, traits=traits))
    return msgspec.structs.replace(spec, labels=tuple(labels))


def check_labels(names: Iterable[str], known: list[str]) -> None:
    for name in sorted(names):
        if name not in known:
            raise UsageError(unknown_name("label", name, known))


def _merged(name: str, selections: Iterable[Selection]) -> Adjustment:
    merged, is_off_by_name = Adjustment(), False
    for selection in selections:
        listed = None
        if selection.labels is not None:
            listed = name in with_carbon_monoxide(selection.labels)
            # Only a rule that names it switches it off, and only a list that does so on again.
            if name not in selection.labels and is_off_by_name:
                listed = False
        is_off_by_name |= selection.rules.get(name, Adjustment()).enabled is False
        for layer in (
            Adjustment(enabled=listed, sensitivity=selection.sensitivity),
            selection.rules.get(name, Adjustment()),
        ):
            given = {
                key: value
                for key, value in msgspec.structs.asdict(layer).items()
                if value is not None
            }
            merged = msgspec.structs.replace(merged, **given)
    return merged


def _adjusted(name: str, rule: Rule, chosen: Adjustment) -> Rule:
    fields = ("on", "off", "tag", "min_duration_s", "gap_s")
    given = {
        field: getattr(chosen, field) for field in fields if getattr(chosen, field) is not None
    }
    on = given.get("on", rule.on)
    if chosen.on is not None and given.get("off", 0) > on:
        raise UsageError(f"rules.{name}: `off` is above `on` ({on}); lower it")
    # An `off` that was written for another model must not stop this one from starting.
    given["off"] = min(given.get("off", rule.off), on)
    return msgspec.structs.replace(rule, **given)
