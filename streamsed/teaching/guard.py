"""The sounds that a label must still hear after a correction, since one can be mistaken."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamsed.config.schema import Compute, Selection
from streamsed.detection.pipeline import open_pipeline
from streamsed.detection.rulebook import resolve
from streamsed.errors import StreamsedError
from streamsed.model.folder import ALARM, Label, Model
from streamsed.model.heads import head_logits, sigmoid
from streamsed.model.negatives import Negatives
from streamsed.plumbing.names import spoken
from streamsed.teaching.fitting import Fitted, peaks
from streamsed.training.acoustics import at_level
from streamsed.training.synthesis.catalogue import SYNTHESISERS, synthesise
from streamsed.training.synthesis.decoys import coloured_noise
from streamsed.training.synthesis.signals import Random
from streamsed.training.synthesis.sounders import STANDARD_SIGNALS, sounder
from streamsed.units import SAMPLE_RATE, Floats

_KEPT_SHARE = 0.9
_KEPT_SHARE_IF_URGENT = 0.95  # a margin, since real makes differ from synthesised ones
_MAKES = 60
_COMMONEST_MAKES = 20
_SOUND_S = {"sound": 5, "lasting": 12}


class WouldDeafenError(StreamsedError):
    pass


def other_makes(label: Label, rng: Random, count: int = _MAKES) -> list[Floats]:
    """Synthesised sounds of a label, if it has a synthesiser."""
    names = ["smoke_alarm", "other_alarm"] if label.name == ALARM else [label.name]
    if not (label.synthesised and names[0] in SYNTHESISERS):
        return []
    return [synthesise(names[number % len(names)], rng, recorded=True) for number in range(count)]


def check_hearing(before: Model, after: Model, label: Label, confirmed: Sequence[Floats]) -> None:
    """Refuses a model that has lost too much of any one group of sounds."""
    if label.evidence not in _SOUND_S:
        return
    rng = np.random.default_rng(1)  # not the makes that the correction was trained to keep
    groups = {"other makes": list(_scenes(other_makes(label, rng), label, rng))}
    if label.traits.device_class == "smoke" or label.evidence == "lasting":
        # Most homes have this one signal, so it must not hide among the rare ones.
        cycle = STANDARD_SIGNALS["ISO 8201"]
        commonest = [sounder(rng, cycle, 8).astype(np.float32) for _ in range(_COMMONEST_MAKES)]
        groups["home smoke alarms"] = list(_scenes(commonest, label, rng))
    groups["clips that you confirmed"] = list(confirmed)
    heard_before, heard_after = (hearing(model, label.name) for model in (before, after))
    for group, scenes in groups.items():
        heard = [scene for scene in scenes if heard_before(scene)]
        _refuse_loss(label, group, len(heard), sum(map(heard_after, heard)))


def check_stored(fitted: Fitted, negatives: Negatives, label: Label, column: int) -> None:
    """The same for the real recordings whose activations come with the model."""
    logits = negatives.logits[:, column]
    corrected = logits + head_logits(negatives.points, fitted.hidden, fitted.output)
    before, after = (
        sigmoid(peaks(each, negatives.scenes)) >= label.rules["normal"].on
        for each in (logits, corrected)
    )
    _refuse_loss(label, "known examples", int(before.sum()), int((before & after).sum()))


def _refuse_loss(label: Label, group: str, heard: int, kept: int) -> None:
    if kept < heard * (_KEPT_SHARE_IF_URGENT if label.traits.urgent else _KEPT_SHARE):
        raise WouldDeafenError(
            f"{label.traits.title or spoken(label.name)} was not corrected: that would also "
            f"silence {heard - kept} of {heard} {group}. If the sound truly is something else, "
            "teach it as a label of its own"
        )


def _scenes(sounds: Sequence[Floats], label: Label, rng: Random) -> Iterator[Floats]:
    length = _SOUND_S[label.evidence] * SAMPLE_RATE
    for sound in sounds:
        part = np.resize(sound, length) if label.evidence == "lasting" else sound[:length]
        floor_dbfs = rng.uniform(-62, -42)
        scene = np.pad(at_level(part, floor_dbfs + rng.uniform(10, 28)), SAMPLE_RATE)
        noise = coloured_noise(rng, len(scene) / SAMPLE_RATE + 0.1, 1)[: len(scene)]
        yield (scene + noise * 10 ** (floor_dbfs / 20)).astype(np.float32)


def hearing(model: Model, label: str) -> Callable[[Floats], bool]:
    rulebook = resolve(model.spec, Selection(labels=(label,)))
    pipeline = open_pipeline(model, Compute(device="cpu"), rulebook)
    return lambda scene: bool(pipeline.run([scene]))
