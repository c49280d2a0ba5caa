"""From recordings to a calibrated model, by way of mixed scenes."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from streamsed.config.schema import SENSITIVITIES, Sensitivity
from streamsed.errors import StreamsedError
from streamsed.model.features import LogMel
from streamsed.model.folder import Accuracy, Label, load_model
from streamsed.model.negatives import Sample
from streamsed.model.networks.capsules import CapsuleHead
from streamsed.model.networks.export import exported_graph
from streamsed.model.networks.quantisation import quantised
from streamsed.model.networks.step import Step
from streamsed.training.datasets.reading import readable_recordings, report_skipped
from streamsed.training.datasets.recordings import Recording, labels_of
from streamsed.training.recipes import LabelSettings, Recipe, SceneTraining
from streamsed.training.run import Run
from streamsed.training.saving import Trained, save_model
from streamsed.training.scenes.bank import Sound, Studio, prepared_sounds
from streamsed.training.scenes.calibration import Fit, fit_rules, fit_scale, staged_rule
from streamsed.training.scenes.earlier_model import EarlierModel
from streamsed.training.scenes.loop import fit_network
from streamsed.training.scenes.mixer import Mixer
from streamsed.training.scenes.scoring import scene_logits, staged_scores
from streamsed.training.scenes.summary import validation_tables
from streamsed.training.scenes.validation import validation_scenes
from streamsed.training.scenes.yamnet import Yamnet

_EXPERIMENTAL_F1 = 0.5
_NEGATIVE_SCENES, _QUANTISED_SCENES = 3000, 100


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
        validation = validation_scenes(split.held, split.unrelated, training, everyday, recipe.seed)
    names, earlier = labels_of(sound.recording for sound in sounds), None
    if training.start_from:
        earlier = EarlierModel(training.start_from, recipe, run.device)
        if training.imitation_weight:
            earlier.kept = sorted({*earlier.labels} - {*labels_of(split.kept)})
            names = sorted({*names, *earlier.kept})
    tables = {name: recipe.label(name) for name in names}
    mixer = Mixer(sounds, tables, training, log_mel, recipe.architecture.frames_per_slice)
    network = fit_network(recipe, training, names, mixer, validation, earlier, run, identity)
    if not run.leads:
        return None
    kept = {name: earlier.labels[name] for name in earlier.kept} if earlier else {}
    fitted = {name: table for name, table in tables.items() if name not in kept}
    columns, rng = [names.index(name) for name in fitted], np.random.default_rng(recipe.seed)
    if isinstance(network.head, CapsuleHead) and network.architecture.learned_temperature:
        logits = scene_logits(network, validation.minutes(), log_mel)[..., columns]
        scale = fit_scale(logits, validation.truths, fitted, recipe.slice_s)
        network.head.rescale(columns, *map(torch.from_numpy, scale))
    ranges = (mixer.scene(rng).log_mel for _ in range(_QUANTISED_SCENES))
    graph = quantised(exported_graph(Step([network])), ranges)
    # The stages read only the rules of labels that must last or recur, which are known already.
    drafts = [kept.get(name) or _draft(name, table) for name, table in tables.items()]
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), [network], drafts, recipe.features, graph)
        scores = staged_scores(load_model(folder), validation.minutes(), list(fitted))
    fits = fit_rules(scores, validation.truths, fitted, recipe.slice_s)
    synthesised, hours = {entry.label for entry in training.synthesised}, len(scores) / 60
    labels = [
        kept.get(name) or _label(name, table, fits, name in synthesised, hours)
        for name, table in tables.items()
    ]
    summary = (
        f"Trained on scenes mixed from {len(sounds) - len(training.synthesised)} recordings. "
        + validation_tables(fits, validation, fitted)
    )
    scenes = min(_NEGATIVE_SCENES, recipe.epochs * training.steps_per_epoch * recipe.batch_size)
    samples = (
        Sample(scene.log_mel, scene.sounds) for scene in (mixer.scene(rng) for _ in range(scenes))
    )
    return Trained([network], labels, summary, samples, graph)


def _draft(name: str, table: LabelSettings) -> Label:
    rules = {sensitivity: staged_rule(sensitivity, table) for sensitivity in SENSITIVITIES}
    return Label(name, rules, evidence=table.evidence)


def _label(
    name: str,
    table: LabelSettings,
    fits: Mapping[Sensitivity, Mapping[str, Fit]],
    is_synthesised: bool,
    hours: float,
) -> Label:
    own = {sensitivity: fitted[name] for sensitivity, fitted in fits.items()}
    is_judged = table.evidence == "sound"
    return Label(
        name,
        {sensitivity: fit.rule for sensitivity, fit in own.items()},
        experimental=is_judged and own["normal"].counts.f1 < _EXPERIMENTAL_F1,
        synthesised=is_synthesised,
        traits=table.traits,
        evidence=table.evidence,
        accuracy={
            sensitivity: Accuracy(
                round(counts.found / counts.events, 3), round(counts.false / hours, 2)
            )
            for sensitivity, (_, counts) in own.items()
            if is_judged and counts.events
        },
    )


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
    path = training.teachers.yamnet
    teacher = Yamnet(Path(path).expanduser()) if path else None
    sounds = prepared_sounds(recordings, training, Studio(rooms, log_mel, teacher, seed))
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
