"""From recordings to a calibrated model, by way of mixed scenes."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from streamsed.annotations.reading import readable_recordings, report_skipped
from streamsed.annotations.recordings import Recording, labels_of
from streamsed.audio.conditioning import Floats
from streamsed.detection.features import LogMel
from streamsed.detection.model import Accuracy, Label
from streamsed.detection.repetition import STAGES
from streamsed.errors import StreamsedError
from streamsed.networks.capsules import CapsuleHead
from streamsed.networks.network import Network
from streamsed.training.cache import cache_root
from streamsed.training.recipes import LabelSettings, Recipe, SceneTraining
from streamsed.training.run import Run
from streamsed.training.saving import Trained
from streamsed.training.scenes.bank import Sound, recorded_sounds, synthesised_sounds
from streamsed.training.scenes.calibration import Scale, fit_rules, fit_scale
from streamsed.training.scenes.loop import Loop
from streamsed.training.scenes.mixer import Mixer
from streamsed.training.scenes.scoring import scene_logits
from streamsed.training.scenes.summary import validation_tables
from streamsed.training.scenes.validation import Validation, validation_scenes
from streamsed.training.teachers.loading import TeacherError
from streamsed.training.teachers.whisper import recording_descriptions
from streamsed.training.teaching.negatives import Sample

log = logging.getLogger(__name__)

_EXPERIMENTAL_F1 = 0.5
_NEGATIVE_SCENES = 3000


def train_on_scenes(
    recipe: Recipe,
    training: SceneTraining,
    kept: Sequence[Recording],
    held: Sequence[Recording],
    log_mel: LogMel,
    run: Run,
    identity: str,
) -> Trained | None:
    """Only the leading process returns a result."""
    everyday = [name for name, table in recipe.labels.items() if table.everyday]
    with run.one_per_machine_first():
        sounds = _sounds(kept, held, training, log_mel, recipe.seed, run)
        validation = validation_scenes(held, training, everyday, log_mel, recipe.seed)
    names = labels_of(sound.recording for sound in sounds if not sound.held_out)
    tables = {name: recipe.label(name) for name in names}
    mixer = Mixer(sounds, tables, training, log_mel, recipe.architecture.frames_per_slice)
    network, validated = Loop(recipe, training, names, mixer, validation, run, identity).fit()
    if not run.leads:
        return None
    scores = _calibrate(network, validated, validation, tables, recipe.slice_s)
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
        + validation_tables(fits, scores, validation, tables, recipe.slice_s)
    )
    rng = np.random.default_rng(recipe.seed)
    scenes = min(_NEGATIVE_SCENES, recipe.epochs * training.steps_per_epoch * recipe.batch_size)
    samples = (
        Sample(scene.log_mel, scene.sounds) for scene in (mixer.scene(rng) for _ in range(scenes))
    )
    return Trained([network], labels, summary, samples)


def _calibrate(
    network: Network,
    validated: Network,
    validation: Validation,
    tables: dict[str, LabelSettings],
    slice_s: float,
) -> Floats:
    """Rescale `network`, and give the scores [minute, slice, label] that rules will meet."""
    logits = scene_logits(validated, validation.log_mel)
    scale = Scale(np.ones(1, np.float32), np.zeros(1, np.float32))
    if isinstance(network.head, CapsuleHead) and network.architecture.learned_temperature:
        scale = fit_scale(logits, validation.truths, tables, slice_s)
        network.head.rescale(*map(torch.from_numpy, scale))
    scores = scale.scores(logits)
    for column, table in enumerate(tables.values()):
        if table.evidence != "sound":
            for minute, log_mel in zip(scores, validation.log_mel, strict=True):
                minute[:, column] = STAGES[table.evidence](slice_s).push(minute[:, column], log_mel)
    return scores


def _sounds(
    kept: Sequence[Recording],
    held: Sequence[Recording],
    training: SceneTraining,
    log_mel: LogMel,
    seed: int,
    run: Run,
) -> list[Sound]:
    """All that scenes are mixed from."""
    skipped: list[str] = []
    responses = [recording for recording in kept if recording.kind == "room"]
    rooms = [samples for _, samples in readable_recordings(responses, "reading rooms", skipped)]
    recordings = [
        recording
        for recording in [*kept, *(held if training.refit_epochs else ())]
        if recording.kind != "room"
    ]
    sounds = recorded_sounds(recordings, rooms, training, log_mel, seed)
    kept_paths, descriptions = {recording.path for recording in kept}, {}
    if training.teachers.whisper:
        # Those that are in the cache are the excerpts and the packages' sounds.
        own = [
            recording for recording in recordings if not recording.path.is_relative_to(cache_root())
        ] or recordings
        own.sort(key=lambda recording: recording.path)
        try:
            descriptions = recording_descriptions(training.teachers.whisper, own, kept_paths)
        except TeacherError as error:
            log.warning("training without Whisper, so it will hear less well: %s", error)
    sounds = [
        sound._replace(
            held_out=sound.recording.path not in kept_paths,
            description=descriptions.get(sound.recording.path),
        )
        for sound in sounds
    ]
    prepared = {sound.recording.path for sound in sounds}
    skipped += [
        f"{recording.path}: it is missing, unreadable or silent"
        for recording in recordings
        if recording.path not in prepared
    ]
    if run.leads:
        report_skipped(skipped, run.folder / "skipped.txt")
    if not sounds:
        raise StreamsedError(
            "none of the training recordings can be read; say where they are with --audio"
        )
    return sounds + [
        synthesised_sounds(entry, rooms, log_mel, seed) for entry in training.synthesised
    ]
