"""A model folder. docs/training.md has the format."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import numpy as np
import safetensors.numpy

from streamsed.config.paths import find_model
from streamsed.config.schema import SENSITIVITIES, Sensitivity
from streamsed.errors import StreamsedError
from streamsed.model.features import FeatureSettings, LogMel
from streamsed.model.networks.architecture import Architecture
from streamsed.model.rules import Rule
from streamsed.plumbing.files import replace_file
from streamsed.plumbing.names import check_name
from streamsed.units import SAMPLE_RATE, Floats

if TYPE_CHECKING:
    from streamsed.model.taggers import Tagger

FORMAT = 4  # the rules of its lasting labels are fitted to the network's scores
_OLDEST_WRITTEN_FORMAT = 3  # a copy of an older model, which may have been taught a tune
WINDOW_S = 10
MAX_LABELS = 1000
LOUD = "loud"  # the event that fires on level alone
SMOKE_ALARM, CO_ALARM, ALARM = "smoke_alarm", "co_alarm", "alarm"
ALARMS = (ALARM, SMOKE_ALARM, CO_ALARM)  # from the least grave
BEEP, LOW_BATTERY, PHONE_RING = "beep", "low_battery", "phone_ring"
SPEECH, MUSIC = "speech", "music"

SPEC_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
GRAPH_FILE = "model.onnx"
NEGATIVES_FILE = "negatives.safetensors"
TAUGHT_FILE = "taught.safetensors"
LESSONS_FILE = "lessons.safetensors"
CARD_FILE = "README.md"
FILTERS_KEY = "mel_filters"

# The checksums of the earlier releases' `home`.
_EARLIER_WEIGHTS = ("d97e8090e2e34974", "f17ee77284160017", "72638fbd4bdef00d")
_MAX_SPEC_BYTES = 4 << 20
_MAX_FILE_BYTES = 1 << 30

# What raises a label: its sound, the same sound for several seconds, one that comes back, the
# timing of a standard signal alone, the notes of a taught tune, or a tagger.
Evidence = Literal["sound", "lasting", "recurring", "pattern", "tune", "tagger"]


class Traits(msgspec.Struct, frozen=True):
    """What a label means to people."""

    urgent: bool = False  # a danger: red on the dashboard, and through Do Not Disturb
    everyday: bool = False  # heard all day, and no cause for an alert
    device_class: str = "sound"  # Home Assistant's
    prominent: bool = True  # whether a new installation shows its entity
    title: str | msgspec.UnsetType = msgspec.UNSET  # its name as its teacher typed it


# Format 1 had these in the code.
_FORMAT_1_TRAITS = {
    "smoke_alarm": {"urgent": True, "device_class": "smoke"},
    **{name: {"urgent": True} for name in ("glass_break", "gunshot", "scream")},
    **{name: {"everyday": True} for name in ("music", "speech")},
}


class Accuracy(msgspec.Struct, frozen=True):
    """Of one rule, on the scenes that the model was validated on."""

    recall: float
    false_per_hour: float


class Label(msgspec.Struct, frozen=True):
    """Here and in `Spec`, an unknown field is a later version's description, and is skipped."""

    name: str
    rules: dict[Sensitivity, Rule]
    experimental: bool = False
    synthesised: bool = False  # trained partly or wholly on synthesised sound
    taught: bool = False  # scored by a head from `teach`
    traits: Traits = Traits()
    evidence: Evidence = "sound"
    accuracy: dict[Sensitivity, Accuracy] = {}

    def __post_init__(self) -> None:
        if len(self.rules) != len(SENSITIVITIES):
            raise ValueError(f"{self.name} needs a rule for each of {', '.join(SENSITIVITIES)}")


# It needs no weights, so every model that has the smoke alarm gets it when it is loaded.
_CO_LABEL = Label(
    CO_ALARM,
    dict.fromkeys(SENSITIVITIES, Rule(on=0.5, off=0.5)),
    traits=Traits(urgent=True, device_class="carbon_monoxide"),
    evidence="pattern",
)


class Spec(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    format: int = FORMAT
    features: FeatureSettings
    architecture: Architecture
    members: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1  # networks, whose scores are averaged
    outputs: Annotated[int, msgspec.Meta(ge=1)]  # the first labels are the network's own
    labels: Annotated[tuple[Label, ...], msgspec.Meta(min_length=1, max_length=MAX_LABELS)]
    sha256: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        return [label.name for label in self.labels]

    @cached_property
    def traits(self) -> dict[str, Traits]:
        return {label.name: label.traits for label in self.labels}

    @property
    def titles(self) -> dict[str, str]:
        return {name: own.title for name, own in self.traits.items() if own.title}

    @cached_property
    def urgent(self) -> list[str]:
        return [label.name for label in self.labels if label.traits.urgent]

    @cached_property
    def alarm_kinds(self) -> dict[str, str]:
        """By label: the alarm label that it is, or that it was taught as a make of."""
        kinds = {name: name for name in ALARMS}
        by_class = {"safety": ALARM, "smoke": SMOKE_ALARM, "carbon_monoxide": CO_ALARM}
        for label in self.labels[self.outputs :]:
            if label.traits.urgent and label.traits.device_class in by_class:
                kinds.setdefault(label.name, by_class[label.traits.device_class])
        return kinds

    def own_scores(self, members: Floats) -> Floats:
        """[..., member, label] to [..., label]. Until it has gone on, a smoke alarm is a beep."""
        scores: Floats = members.sum(-2) / np.float32(self.members)
        if self._beeping_columns:
            beep, smoke = (scores[..., column] for column in self._beeping_columns)
            beep += smoke * (1 - beep)
        return scores

    @cached_property
    def _beeping_columns(self) -> tuple[int, ...]:
        own = {label.name: label.evidence for label in self.labels[: self.outputs]}
        waits = BEEP in own and own.get(SMOKE_ALARM) == "lasting"
        return tuple(map(self.names.index, (BEEP, SMOKE_ALARM))) if waits else ()

    @property
    def as_stored(self) -> "Spec":
        labels = tuple(label for label in self.labels if label.evidence != "pattern")
        return msgspec.structs.replace(self, labels=labels)

    @property
    def slice_samples(self) -> int:
        return self.architecture.frames_per_slice * self.features.hop_samples

    @property
    def slice_s(self) -> float:
        return self.slice_samples / SAMPLE_RATE

    @property
    def window_slices(self) -> int:
        return max(1, int(WINDOW_S / self.slice_s))


@dataclass(frozen=True)
class Model:
    folder: Path
    spec: Spec
    filters: Floats
    taught: dict[str, np.ndarray]
    taggers: Mapping[str, "Tagger"] = field(default_factory=dict)  # by the labels that they add

    def log_mel(self) -> LogMel:
        return LogMel(self.spec.features, self.filters)

    def tunes_of(self, label: str) -> list[Floats]:
        """The notes of each."""
        return [notes for key, notes in self.taught.items() if key.startswith(f"{label}/notes")]

    @property
    def is_taught_on_an_old_network(self) -> bool:
        return bool(self.taught) and self.spec.sha256[WEIGHTS_FILE].startswith(_EARLIER_WEIGHTS)


class NewerModelError(StreamsedError):
    pass


@contextlib.contextmanager
def reading_model(folder: Path) -> Iterator[None]:
    """Turn whatever a damaged file makes a library raise into one message."""
    try:
        yield
    except NewerModelError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise StreamsedError(
            f"the model in {folder} is damaged ({cause}); copy or train it again"
        ) from error


def load_model(name_or_path: str | Path) -> Model:
    folder = find_model(name_or_path)
    if not (folder / SPEC_FILE).exists():
        raise StreamsedError(
            f"{folder} has no {SPEC_FILE}; give a folder that `train` or `teach` wrote"
        )
    spec = _read_spec(folder)
    with reading_model(folder):
        _check(spec, folder)
        with safetensors.safe_open(folder / WEIGHTS_FILE, "numpy") as weights:
            filters = weights.get_tensor(FILTERS_KEY)
        if filters.shape != (spec.features.frame_samples // 2 + 1, spec.features.bands):
            raise ValueError("its feature settings do not fit its filter bank")
        taught = (
            safetensors.numpy.load_file(folder / TAUGHT_FILE) if TAUGHT_FILE in spec.sha256 else {}
        )
        for index, label in enumerate(spec.labels):
            part = "notes" if label.evidence == "tune" else "output"
            if (label.taught or index >= spec.outputs) and f"{label.name}/{part}" not in taught:
                raise ValueError(f"it has no weights for {label.name}")
    if SMOKE_ALARM in spec.names and CO_ALARM not in spec.names:
        spec = msgspec.structs.replace(spec, labels=(*spec.labels, _CO_LABEL))
    return Model(folder, spec, filters, taught)


def _read_spec(folder: Path) -> Spec:
    newer = f"the model in {folder} needs a newer streamsed"
    with reading_model(folder):
        if (folder / SPEC_FILE).stat().st_size > _MAX_SPEC_BYTES:
            raise ValueError(f"{SPEC_FILE} is over 4 MB")
        table = msgspec.json.decode((folder / SPEC_FILE).read_bytes())
        if table["format"] > FORMAT:
            raise NewerModelError(f"{newer} (it has format {table['format']}); upgrade to use it")
        if table["format"] == 1:
            for label in table["labels"]:
                label.setdefault("traits", _FORMAT_1_TRAITS.get(label["name"], {}))
        try:
            return msgspec.convert(table, Spec)
        except msgspec.ValidationError as error:
            # In a rule, the features or the architecture, it would change what is heard.
            if "unknown field" in str(error):
                raise NewerModelError(f"{newer} ({error}); upgrade to use it") from error
            raise


def _check(spec: Spec, folder: Path) -> None:
    for name in spec.names:
        check_name("label", name)
    if len({*spec.names, LOUD}) != len(spec.labels) + 1 or spec.outputs > len(spec.labels):
        raise ValueError("its labels are repeated, reserved or too few")
    for name in (WEIGHTS_FILE, GRAPH_FILE, *({TAUGHT_FILE} & spec.sha256.keys())):
        if _sha256(folder / name) != spec.sha256.get(name):
            raise ValueError(f"{name} does not match its checksum")


def _sha256(path: Path) -> str:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(f"{path.name} is over 1 GB")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_spec(spec: Spec, folder: Path) -> None:
    """Seal the files that are in `folder`. Until this is done, it does not load as a model."""
    names = [name for name in (WEIGHTS_FILE, GRAPH_FILE, TAUGHT_FILE) if (folder / name).exists()]
    checksums = {name: _sha256(folder / name) for name in names}
    spec = msgspec.structs.replace(
        spec.as_stored, format=max(spec.format, _OLDEST_WRITTEN_FORMAT), sha256=checksums
    )
    replace_file(
        folder / SPEC_FILE, msgspec.json.format(msgspec.json.encode(spec), indent=1) + b"\n"
    )
