"""`streamsed train`: a recipe and recordings in, a model folder out."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import msgspec
import torch

from streamsed.errors import UsageError
from streamsed.model.features import LogMel, design_filters
from streamsed.model.folder import CARD_FILE, LOUD, MAX_LABELS, SPEC_FILE, load_model
from streamsed.model.negatives import write_negatives
from streamsed.model.networks.multi_scale import build_network
from streamsed.plumbing.names import check_name
from streamsed.training.cache import digest
from streamsed.training.datasets.recordings import Recording, hold_out, labels_of
from streamsed.training.plot import plot_history
from streamsed.training.recipes import LabelSettings, Recipe
from streamsed.training.run import Run
from streamsed.training.saving import save_model
from streamsed.training.scenes.earlier_model import EarlierModel
from streamsed.training.scenes.excerpts import cut_at_labels
from streamsed.training.scenes.packages import packaged_recordings
from streamsed.training.scenes.trainer import Split, train_on_scenes
from streamsed.training.scenes.yamnet import Yamnet
from streamsed.training.weak_labels.trainer import train_on_recordings

log = logging.getLogger(__name__)

_PLENTY_OF_RECORDINGS = 100


def train(recipe: Recipe, recordings: Sequence[Recording], out: Path, device: str = "auto") -> None:
    """The `test` split is never used. Without a `validation` split, one is held out."""
    _check(recipe, recordings, out)
    torch.set_flush_denormal(True)  # decayed weights would otherwise slow a CPU severalfold
    log_mel = LogMel(recipe.features, design_filters(recipe.features))
    with Run(out, device) as run:
        kept, held, unrelated = split_recordings(recipe, recordings, run.one_per_machine_first)
        if not labels_of(kept) or not held + unrelated:
            raise UsageError(
                "too few recordings to train and validate on; give at least three of each class"
            )
        log.info(
            "%d training and %d validation recordings, %d labels, on %s",
            len(kept),
            len(held + unrelated),
            len(labels_of(kept)),
            run.device,
        )
        identity = digest(
            [_trajectory(recipe), [(recording.path.name, recording.labels) for recording in kept]]
        )
        if recipe.scenes:
            trained = train_on_scenes(
                recipe, recipe.scenes, Split(kept, held, unrelated), log_mel, run, identity
            )
        elif recipe.clips:
            trained = train_on_recordings(recipe, recipe.clips, kept, held, log_mel, run, identity)
    if trained is None:
        return
    save_model(out, trained.members, trained.labels, recipe.features, trained.graph)
    write_negatives(load_model(out.resolve()), trained.samples)
    plot_history(run.history, run.folder / "history.png")
    (run.folder / "recipe.json").write_bytes(msgspec.json.format(msgspec.json.encode(recipe)))
    (out / CARD_FILE).write_text(
        f"# {out.resolve().name}\n\n{trained.summary}\n\n"
        "The terms of the training data apply to these weights: "
        "state them here before sharing the model.\n"
    )
    log.info("wrote %s; try it with: streamsed listen --model %s", out, out)


def split_recordings(
    recipe: Recipe,
    recordings: Sequence[Recording],
    fetching: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Split:
    kept = [recording for recording in recordings if recording.split == "train"]
    given = [recording for recording in recordings if recording.split == "validation"]
    if recipe.scenes is None:
        if not given:
            kept, given = hold_out(kept, recipe.validation_share, recipe.seed)
        return Split(kept, given, [])
    with fetching():
        packaged, stylised = packaged_recordings(recipe.scenes.packaged)
        kept = _labelled(cut_at_labels(kept) + packaged, recipe)
        given = _labelled(cut_at_labels(given), recipe)
    left_out = recipe.scenes.left_out
    unrelated = given + [recording for recording in kept if recording.data_set in left_out]
    kept = [recording for recording in kept if recording.data_set not in left_out]
    # False alerts are counted on held-out recordings, so some are held out in any case. A rare
    # label keeps all of its own, if the unrelated recordings have it.
    sizes = Counter(recording.category for recording in kept)
    spared = [label for label in labels_of(unrelated) if sizes[label] < _PLENTY_OF_RECORDINGS]
    kept, held = hold_out(kept, recipe.validation_share, recipe.seed, spared)
    return Split(kept + stylised, held, unrelated)


def _labelled(recordings: Sequence[Recording], recipe: Recipe) -> list[Recording]:
    """A recording without a label gets the one that includes its finer class."""
    labels = {sound: (name,) for name, table in recipe.labels.items() for sound in table.includes}
    return [
        msgspec.structs.replace(
            recording, labels=recording.labels or labels.get(recording.sound, ())
        )
        for recording in recordings
    ]


def _trajectory(recipe: Recipe) -> Recipe:
    """What the steps so far depend on, so that a run can be prolonged or calibrated again."""
    tables = {name: table.for_training for name, table in recipe.labels.items()}
    tables = {name: table for name, table in tables.items() if table != LabelSettings()}
    recipe = msgspec.structs.replace(recipe, labels=tables)
    scenes = recipe.scenes and msgspec.structs.replace(
        recipe.scenes, cooling_epochs=1, validation_minutes=1
    )
    return msgspec.structs.replace(recipe, epochs=1, scenes=scenes)


def _check(recipe: Recipe, recordings: Sequence[Recording], out: Path) -> None:
    """Refuse now what would otherwise fail after hours."""
    if out.exists() and not (out / "training").is_dir() and (out.is_file() or any(out.iterdir())):
        kind = "holds a model" if (out / SPEC_FILE).exists() else "is not an empty folder"
        raise UsageError(f"{out} {kind}; choose another --out")
    labels = labels_of(recordings)
    for label in labels:
        check_name("label", label)
    if LOUD in labels or len(labels) > MAX_LABELS:
        raise UsageError(
            f"a model takes up to {MAX_LABELS} labels, none named {LOUD!r}; rename or merge classes"
        )
    if recipe.scenes and recipe.scenes.teachers.yamnet:
        Yamnet(Path(recipe.scenes.teachers.yamnet).expanduser())
    if recipe.scenes and recipe.scenes.start_from:
        EarlierModel(recipe.scenes.start_from, recipe, torch.device("cpu"))
    try:
        network = build_network(recipe.architecture, recipe.features.bands, 2).eval()
        network(torch.zeros(1, recipe.architecture.frames_per_slice, recipe.features.bands))
    except (ValueError, RuntimeError) as error:
        raise UsageError(
            f"the recipe's layers do not fit together: {str(error).splitlines()[0]}"
        ) from error
