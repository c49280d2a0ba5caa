"""From recordings to a calibrated model, by way of mixed scenes."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from streamsed.detection.repetition import STAGES
from streamsed.detection.room_tone import RoomTone
from streamsed.errors import StreamsedError
from streamsed.model.features import LogMel
from streamsed.model.folder import Accuracy, Label
from streamsed.model.negatives import Sample
from streamsed.model.networks.capsules import CapsuleHead
from streamsed.model.networks.network import Network
from streamsed.training.datasets.reading import readable_recordings, report_skipped
from streamsed.training.datasets.recordings import Recording, labels_of
from streamsed.training.recipes import LabelSettings, Recipe, SceneTraining
from streamsed.training.run import Run
from streamsed.training.saving import Trained
from streamsed.training.scenes.bank import Sound, Studio, prepared_sounds
from streamsed.training.scenes.calibration import Scale, fit_rules, fit_scale
from streamsed.training.scenes.loop import fit_network
from streamsed.training.scenes.mixer import Mixer
from streamsed.training.scenes.scoring import scene_logits
from streamsed.training.scenes.summary import validation_tables
from streamsed.training.scenes.validation import Validation, validation_scenes
from streamsed.training.scenes.yamnet import Yamnet
from streamsed.units import Floats

log = logging.getLogger(__name__)

_EXPERIMENTAL_F1 = 0.5
_NEGATIVE_SCENES = 3000


class Split(NamedTuple):
    kept: list[Recording]  # the only ones that are trained on
    held: list[Recording]  # from the same data sets
    unrelated: list[Recording]  # from others


def train_on_scenes(
    recipe: Recipe,
    training: SceneTraining,
    split: Split,
    log_mel: LogMel,
    run: Run,
    identity: str,
) -> Trained | None:
    """Only the leading process returns a result."""
    everyday = [name for name, table in recipe.labels.items() if table.everyday]
    with run.one_per_machine_first():
        sounds = _sounds(split.kept, training, log_mel, recipe.seed, run)
        validation = validation_scenes(
            split.held, split.unrelated, training, everyday, log_mel, recipe.seed
        )
    names = labels_of(sound.recording for sound in sounds)
    tables = {name: recipe.label(name) for name in names}
    mixer = Mixer(sounds, tables, training, log_mel, recipe.architecture.frames_per_slice)
    network = fit_network(recipe, training, names, mixer, validation, run, identity)
    if not run.leads:
        return None
    scores = _calibrate(network, validation, tables, recipe.slice_s)
    fits = fit_rules(scores, validation.truths, tables, recipe.slice_s)
    synthesised = {entry.label for entry in training.synthesised}
    hours = len(validation.truths) / 60
    labels = [
        Label(
            name,
            {sensitivity: chosen[name].rule for sensitivity, chosen in fits.items()},
            experimental=table.evidence == "sound"
            and fits["normal"][name].counts.f1 < _EXPERIMENTAL_F1,
            synthesised=name in synthesised,
            traits=table.traits,
            evidence=table.evidence,
            accuracy={
                sensitivity: Accuracy(round(c.found / c.events, 3), round(c.false / hours, 2))
                for sensitivity, chosen in fits.items()
                if (c := chosen[name].counts).events and table.evidence == "sound"
            },
        )
        for name, table in tables.items()
    ]
    summary = (
        f"Trained on scenes mixed from {len(sounds) - len(training.synthesised)} recordings. "
        + validation_tables(fits, validation, tables)
    )
    rng = np.random.default_rng(recipe.seed)
    scenes = min(_NEGATIVE_SCENES, recipe.epochs * training.steps_per_epoch * recipe.batch_size)
    samples = (
        Sample(scene.log_mel, scene.sounds) for scene in (mixer.scene(rng) for _ in range(scenes))
    )
    return Trained([network], labels, summary, samples)


def _calibrate(
    network: Network,
    validation: Validation,
    tables: dict[str, LabelSettings],
    slice_s: float,
) -> Floats:
    """Rescale `network`, and give the scores [minute, slice, label] that rules will meet."""
    logits = scene_logits(network, validation.log_mel)
    scale = Scale(np.ones(1, np.float32), np.zeros(1, np.float32))
    if isinstance(network.head, CapsuleHead) and network.architecture.learned_temperature:
        scale = fit_scale(logits, validation.truths, tables, slice_s)
        network.head.rescale(*map(torch.from_numpy, scale))
    scores = scale.scores(logits)
    for column, table in enumerate(tables.values()):
        if table.evidence != "sound":
            for minute, log_mel in zip(scores, validation.log_mel, strict=True):
                levels_db = log_mel.reshape(len(minute), -1, log_mel.shape[1]).mean(1)
                stage, is_new = STAGES[table.evidence](slice_s), RoomTone(slice_s).push(levels_db)
                minute[:, column] = stage.push(minute[:, column], log_mel, is_new)
    return scores


def _sounds(
    kept: Sequence[Recording],
    training: SceneTraining,
    log_mel: LogMel,
    seed: int,
    run: Run,
) -> list[Sound]:
    """All that scenes are mixed from."""
    skipped: list[str] = []
    responses = [recording for recording in kept if recording.kind == "room"]
    rooms = [samples for _, samples in readable_recordings(responses, "reading rooms", skipped)]
    recordings = [recording for recording in kept if recording.kind != "room"]
    sounds = prepared_sounds(recordings, training, Studio(rooms, log_mel, _teacher(training), seed))
    prepared = {sound.recording.path for sound in sounds}
    skipped += [
        f"{recording.path}: it is missing, unreadable or silent"
        for recording in recordings
        if recording.path not in prepared
    ]
    if run.leads:
        report_skipped(skipped, run.folder / "skipped.txt")
    if all(sound.synthetic_share for sound in sounds):
        raise StreamsedError(
            "none of the training recordings can be read; say where they are with --audio"
        )
    return sounds


def _teacher(training: SceneTraining) -> Yamnet | None:
    if not training.teachers.yamnet:
        return None
    try:
        return Yamnet(Path(training.teachers.yamnet).expanduser())
    except StreamsedError as error:
        log.warning("training without a teacher, so it will hear less well: %s", error)
        return None
