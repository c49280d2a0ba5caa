"""Training recipes: everything but the data that a model is rebuilt from."""

import logging
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from streamsed.config.paths import find_recipe
from streamsed.config.settings_files import Settings, convert_settings, read_toml
from streamsed.errors import UsageError, unknown_name
from streamsed.model.features import FeatureSettings
from streamsed.model.folder import Evidence, Traits
from streamsed.model.networks.architecture import Architecture, Share
from streamsed.model.rules import Rule
from streamsed.training.synthesis.catalogue import SYNTHESISERS
from streamsed.units import SAMPLE_RATE, Seconds

log = logging.getLogger(__name__)

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Weight = Annotated[float, Meta(ge=0)]


class Synthesised(Settings, frozen=True):
    sound: str
    count: Count
    label: str = ""
    share: Share = 0.3  # of the label's draws, where it has recordings too
    may_contain: tuple[str, ...] = ()
    background: bool = False

    def __post_init__(self) -> None:
        if self.sound not in SYNTHESISERS:
            raise ValueError(unknown_name("synthesised sound", self.sound, SYNTHESISERS))


class Packaged(Settings, frozen=True):
    """Sounds from a Debian package."""

    package: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.+-]+$")]
    files: str  # a regular expression, searched for in each path
    label: str = ""
    sound: str = ""
    may_contain: tuple[str, ...] = ()
    validate: bool = True  # false for stylised sounds, which must not set thresholds


class LabelSettings(Settings, frozen=True):
    """All that is particular to one label. A label without a table gets these defaults."""

    includes: tuple[str, ...] = ()  # labels and finer classes that are this label as well
    overlaps: tuple[str, ...] = ()  # where one of these may sound, this label is not judged
    patience_s: Weight = 0  # how much of its sound need not raise it yet
    lasting: bool = False  # it can fill a whole scene
    everyday: bool = False  # heard all day, also behind other sounds, and no cause for an alert
    # The rest does not change what the network learns.
    evidence: Evidence = "sound"
    leniency: Annotated[float, Meta(ge=-5, le=5)] = 0  # logits below the common threshold
    smoothing_s: Annotated[float, Meta(ge=0, le=5)] = 0.32
    gap_s: Seconds = 1.6
    urgent: bool = False
    device_class: str = "sound"
    prominent: bool = True

    @property
    def traits(self) -> Traits:
        return Traits(self.urgent, self.everyday, self.device_class, self.prominent)

    @property
    def for_training(self) -> "LabelSettings":
        return LabelSettings(
            self.includes, self.overlaps, self.patience_s, self.lasting, self.everyday
        )


class Teachers(Settings, frozen=True):
    yamnet: str = ""  # the path of its TFLite file


class SceneTraining(Settings, frozen=True):
    """Targets per slice, on scenes that are mixed afresh for every batch."""

    steps_per_epoch: Count = 500
    scene_slices: Count = 40
    weight_decay: Weight = 0.1
    label_seconds: Positive = 2400  # of varied copies to prepare for each label
    sound_seconds: Positive = 500  # and for each unlabelled sound
    labelled_share: Share = 0.55
    masked_share: Share = 0.6  # of the scenes, under a television, steady noise or clatter
    start_from: str = ""  # a model, as with --from
    imitation_weight: Weight = 0  # above 0, its labels that the data lacks are kept as they are
    hard_negative_weight: Weight = 4.0
    sound_loss_weight: Weight = 0.3
    peak_loss_weight: Weight = 0.25
    band_masks: Annotated[int, Meta(ge=0)] = 1
    validation_minutes: Count = 240
    left_out: tuple[str, ...] = ()  # data sets, by their folders' names, to validate on whole
    cooling_epochs: Count = 4  # after the recipe's `epochs`, at a falling learning rate
    pooled_sounds: tuple[str, ...] = ()  # finer classes whose recordings have nothing in common
    teachers: Teachers = Teachers()
    synthesised: tuple[Synthesised, ...] = ()
    packaged: tuple[Packaged, ...] = ()


class WeakLabelTraining(Settings, frozen=True):
    """The paper's training: one set of labels for each whole recording."""

    rule: Rule
    decay: Positive = 0.9
    decay_epochs: Count = 2
    best_epochs: Count = 5
    patience_epochs: Count | None = None  # stop after this many without a lower validation loss


class Recipe(Settings, frozen=True):
    features: FeatureSettings
    architecture: Architecture
    epochs: Count
    batch_size: Count
    learning_rate: Positive
    seed: Annotated[int, Meta(ge=0)] = 0
    validation_share: Share = 0.15
    scenes: SceneTraining | None = None
    clips: WeakLabelTraining | None = None
    labels: dict[str, LabelSettings] = {}

    def __post_init__(self) -> None:
        if (self.scenes is None) == (self.clips is None):
            raise ValueError("a recipe needs either a [scenes] or a [clips] table")
        if self.scenes and not self.architecture.causal:
            raise ValueError("[scenes] needs an architecture with causal = true")
        if self.scenes and self.architecture.segment_slices:
            raise ValueError("segment_slices needs a [clips] table in place of [scenes]")

    def label(self, name: str) -> LabelSettings:
        return self.labels.get(name, LabelSettings())

    @property
    def slice_s(self) -> float:
        return self.architecture.frames_per_slice * self.features.hop_samples / SAMPLE_RATE


def read_recipe(path: Path) -> Recipe:
    return convert_settings(_read_extended(path, ()), Recipe, path)


def _read_extended(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    """`extends` names a shipped recipe or a file beside this one, which gives the defaults."""
    table = _migrated(read_toml(path))
    if "extends" not in table:
        return table
    name = str(table.pop("extends"))
    parent = path.parent / name if (path.parent / name).is_file() else find_recipe(name)
    if parent.resolve() in children:
        raise UsageError(f"{path} extends itself; remove one `extends`")
    return _merged(_read_extended(parent, (*children, path.resolve())), table)


def _migrated(table: dict[str, Any]) -> dict[str, Any]:
    """A recipe that was saved for an earlier release. What is malformed is left to be refused."""
    scenes = table.get("scenes")
    if not isinstance(scenes, dict):
        return table
    if refit_epochs := scenes.pop("refit_epochs", 0):
        scenes.setdefault("cooling_epochs", refit_epochs)
    if isinstance(teachers := scenes.get("teachers"), dict):
        teachers.pop("resnet_epochs", None)
        if (earlier := teachers.pop("earlier_models", [])) and isinstance(earlier, list):
            scenes.setdefault("start_from", earlier[0])
            if len(earlier) > 1:
                log.warning("only the first of teachers.earlier_models is used, as with --from")
        for name in ("whisper", "resnet"):
            if teachers.pop(name, ""):
                log.warning("%s is no longer a teacher; set teachers.yamnet in its place", name)
    if isinstance(scenes.get("patience_s"), dict):
        labels = {name: {"patience_s": s} for name, s in scenes.pop("patience_s").items()}
        return _merged(table, {"labels": labels})
    return table


def _merged(defaults: dict[str, Any], table: dict[str, Any]) -> dict[str, Any]:
    both = {
        key for key in table if isinstance(table[key], dict) and isinstance(defaults.get(key), dict)
    }
    return defaults | table | {key: _merged(defaults[key], table[key]) for key in both}
