"""Which sounds are listened for, how keenly, and which are urgent."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from streamsed.config.editing import Draft
from streamsed.config.schema import Adjustment, Selection, Sensitivity
from streamsed.detection.rulebook import resolve
from streamsed.detection.settings import LayeredSettings
from streamsed.model.folder import ALARM, CO_ALARM, SMOKE_ALARM


class Sound(NamedTuple):
    """As the file's general rules have it."""

    is_on: bool
    sensitivity: Sensitivity
    is_urgent: bool


def alarms_first(labels: Iterable[str]) -> list[str]:
    first = [SMOKE_ALARM, CO_ALARM, ALARM]
    return sorted(
        labels, key=lambda label: (first.index(label) if label in first else len(first), label)
    )


def sounds_of(settings: LayeredSettings) -> dict[str, Sound]:
    """By label, with the alarms first."""
    filed, spec = settings.filed, settings.model.spec
    on, sounds = _labels_on(settings, filed), {}
    for label in alarms_first(spec.names):
        sensitivity = filed.rules.get(label, Adjustment()).sensitivity or filed.sensitivity
        sounds[label] = Sound(label in on, sensitivity or "normal", label in spec.urgent)
    return sounds


def change_sound(draft: Draft, settings: LayeredSettings, label: str, after: Sound) -> None:
    """A rule is written only where it differs from what would hold without it."""
    filed, before = settings.filed, sounds_of(settings)[label]

    def put(setting: str, value: object, usual: object) -> None:
        draft.set(["rules", label, setting], None if value == usual else value)

    if label in settings.model.taggers:  # it would leave the list with its last rule
        put("enabled", after.is_on, None)
    elif after.is_on != before.is_on:
        put(
            "enabled",
            after.is_on,
            label in _labels_on(settings, msgspec.structs.replace(filed, rules={})),
        )
    if after.sensitivity != before.sensitivity:
        put("sensitivity", after.sensitivity, filed.sensitivity or "normal")
        for threshold in ("on", "off"):  # they would win over it
            draft.remove(["rules", label, threshold])
    if after.is_urgent != before.is_urgent:
        put("urgent", after.is_urgent, label in settings.stored_model.spec.urgent)
    if draft.get("rules", label) == {}:
        draft.remove(["rules", label])


def _labels_on(settings: LayeredSettings, selection: Selection) -> set[str]:
    return {*resolve(settings.model.spec, selection, learnt=settings.learnt_labels).rules}
